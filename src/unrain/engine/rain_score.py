"""The dry decision: one score for a whole frame, from the logits of its cells.

Within one cell, a reed or a railing resembles a streak. Rain covers a large part of the frame.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.errors import InvalidValueError


@dataclass(frozen=True)
class DryThresholds:
    """The calibration of a model's detector. A range is the logits that score 0 and 1."""

    mean_range: tuple[float, float] = (-1.4, -0.6)
    """For the mean over all cells. It lies under 0 because real rain is often faint."""
    partial_range: tuple[float, float] = (2.0, 4.0)
    """For the local mean that `partial_fraction` of the cells exceed."""
    partial_fraction: float = 0.1
    window_cells: int = 10
    """The side of the local mean's window."""

    def __post_init__(self) -> None:
        if not all(low < high for low, high in (self.mean_range, self.partial_range)):
            raise InvalidValueError(f"mean_range and partial_range must increase: {self}")
        if not 0 <= self.partial_fraction <= 1 or self.window_cells < 1:
            raise InvalidValueError(
                f"partial_fraction must be from 0 to 1, and window_cells at least 1: {self}"
            )


def summarise_logits(logits: NDArray[np.float32], thresholds: DryThresholds) -> tuple[float, float]:
    """Return the two statistics of `logits` that `mean_range` and `partial_range` apply to."""
    local_means = cv2.blur(logits, (thresholds.window_cells,) * 2)
    return float(logits.mean()), float(np.quantile(local_means, 1 - thresholds.partial_fraction))


def compute_rain_score(logits: NDArray[np.float32], thresholds: DryThresholds) -> float:
    """Return 0 for a dry frame and 1 for a rainy one, from its ``(rows, columns)`` `logits`.

    Weak evidence over the whole frame is sufficient, and so is strong evidence in a part of it.
    """
    mean_logit, partial_logit = summarise_logits(logits, thresholds)
    mean_score = np.interp(mean_logit, thresholds.mean_range, (0, 1))
    return float(max(mean_score, np.interp(partial_logit, thresholds.partial_range, (0, 1))))

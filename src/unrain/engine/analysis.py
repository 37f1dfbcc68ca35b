"""The base stage: one pass over a whole frame at the working size, and the dry decision."""

from dataclasses import dataclass, field
from itertools import count

import numpy as np
from numpy.typing import NDArray

from unrain.engine.backends import Tensors
from unrain.engine.inputs import BINNED_KINDS, Frame, Kind
from unrain.engine.rain_score import compute_rain_score
from unrain.engine.runner import Runner
from unrain.engine.tiling import Window
from unrain.errors import InvalidValueError


@dataclass(frozen=True, eq=False)
class RainAnalysis:
    """What the base network finds in one photo. Its arrays are upright."""

    score: float
    """From 0, dry, to 1, rainy. It scales the estimate. A model without a detector gives 1."""
    logits: NDArray[np.float32] | None = field(repr=False)
    """``(rows, columns)`` log-odds of rain in each cell; None without a detector."""
    factor: int
    """The side of the blocks that the photo was binned in; 1 if it was not binned."""
    base_output: NDArray[np.float32] = field(repr=False)
    """``(C, H, W)`` at the working size: the correction if `factor` is 1, or else the guide."""
    checksums: tuple[int, int] | None = field(default=None, repr=False)
    """Of the photo and of the model."""

    def __post_init__(self) -> None:
        if not 0 <= self.score <= 1:
            raise InvalidValueError(f"score must be from 0 to 1, not {self.score}")


def choose_factor(pixel_count: int, working_pixels: int | None) -> int:
    """Return 1, or the smallest even factor that bins `pixel_count` to `working_pixels` or less."""
    if working_pixels is None or pixel_count <= working_pixels:
        return 1
    return next(factor for factor in count(2, 2) if pixel_count <= working_pixels * factor**2)


def choose_base_kind(kind: Kind, factor: int) -> Kind:
    """Return the kind of the base graph for a frame of `kind` that is binned by `factor`."""
    return kind if factor == 1 else BINNED_KINDS[kind]


def analyse_frame(runner: Runner, frame: Frame) -> RainAnalysis:
    factor = choose_factor(frame.shape[0] * frame.shape[1], runner.model.working_pixels)
    kind = choose_base_kind(frame.kind, factor)
    shape = -(-frame.shape[0] // factor), -(-frame.shape[1] // factor)

    def read_inputs(window: Window) -> Tensors:
        return {
            "values": frame.read_tile(window) if factor == 1 else frame.read_binned(factor, window)
        }

    name = "correction" if factor == 1 else "guide"
    outputs = runner.run_frame("base", kind, read_inputs, shape, (name, "logits"))
    if factor > 1:
        runner.get_session("base", kind).graph.release_memory()
    if "logits" not in outputs:
        return RainAnalysis(1.0, None, factor, outputs[name])
    [logits] = outputs["logits"]
    score = compute_rain_score(logits, runner.model.dry_thresholds)
    return RainAnalysis(score, logits, factor, outputs[name])

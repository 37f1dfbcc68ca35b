"""The dry decision of a sequence, over a window of frames, so that the strength never flickers."""

from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from unrain.engine.rain_score import DryThresholds, compute_rain_score
from unrain.photo.levels import FloatImage

LOOKAHEAD_COUNT = 2
_HISTORY_COUNT = 12
_MAX_BASE_LOGIT = 3  # a railing reaches 12, which the fusion network could not outweigh
_MEAN_SCORE_RANGE = (0.3, 0.6)  # the mean scores that give the weights 0 and 1
_MAX_WEIGHT_STEP = 0.1  # from one frame to the next


def compute_fused_score(fusion_logits: FloatImage, base_logits: FloatImage | None) -> float:
    """Return a frame's rain score from the mean logits of both detectors.

    The base network is misled by railings, and the fusion network by anything that twinkles.
    """
    logits = fusion_logits
    if base_logits is not None:
        limited_logits = np.minimum(cv2.resize(base_logits, logits.shape[::-1]), _MAX_BASE_LOGIT)
        logits = (logits + limited_logits) / np.float32(2)
    return compute_rain_score(logits, DryThresholds())


class ScoreSmoother:
    """Follows the rain scores of one scene."""

    def __init__(self) -> None:
        self._history, self._weight = deque[float](maxlen=_HISTORY_COUNT), -1.0

    def reset_history(self) -> None:
        self._history.clear()

    def compute_weight(
        self, score: float, later_scores: Sequence[float], *, is_duplicate: bool = False
    ) -> float:
        """Return the factor on the correction of the next frame, whose score is `score`.

        A frame that `is_duplicate` of its neighbours adds no evidence, and keeps the last factor.
        """
        if is_duplicate and self._history:
            return self._weight
        self._history.append(score)
        weight = np.interp(np.mean([*self._history, *later_scores]), _MEAN_SCORE_RANGE, (0, 1))
        if len(self._history) > 1:
            weight = np.clip(weight, *self._weight + np.array([-1, 1]) * _MAX_WEIGHT_STEP)
        self._weight = float(weight)
        return self._weight

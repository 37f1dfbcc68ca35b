"""Finding the subjects that move further between two frames than dense optical flow can follow."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.tiling import Window
from unrain.sequence.images import resize_image

_SEARCH_SIDE = 200  # pixels of the longer side at which subjects are matched
_MIN_DIFFERENCE, _MIN_SIDE = 20, 4  # in 8-bit steps; in search pixels
_MAX_SUBJECT_COUNT, _MAX_AREA_FRACTION = 4, 0.25
_MAX_ERROR_RATIO = 0.3  # of a match's squared error to that of the existing flow
_MIN_WINDOW_SIDE, _MARGIN = 16, 2  # in pixels of the target; in search pixels


def match_subjects(
    target: NDArray[np.uint8], source: NDArray[np.uint8], warped_source: NDArray[np.uint8]
) -> Iterator[tuple[Window, Window]]:
    """Yield equally sized windows of `target` and of `source` that show the same subject.

    A subject is a wide area in which `target` differs from `warped_source`.
    """
    factor = -(-max(target.shape) // _SEARCH_SIDE)
    shape = max(len(target) // factor, 1), max(target.shape[1] // factor, 1)
    small_target, small_source, small_warped = (
        resize_image(x[: shape[0] * factor, : shape[1] * factor], shape)
        for x in (target, source, warped_source)
    )
    difference = cv2.absdiff(small_target, small_warped)
    kernel = np.ones((_MIN_SIDE, _MIN_SIDE), np.uint8)
    mask = cv2.morphologyEx((difference > _MIN_DIFFERENCE).view(np.uint8), cv2.MORPH_OPEN, kernel)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask)
    for label in 1 + np.argsort(-statistics[1:, cv2.CC_STAT_AREA])[:_MAX_SUBJECT_COUNT]:
        left, top, width, height, _ = statistics[label].tolist()
        if width * height > _MAX_AREA_FRACTION * mask.size:
            continue
        box = slice(top, top + height), slice(left, left + width)
        is_subject = labels[box] == label
        errors = cv2.matchTemplate(
            small_source, small_target[box], cv2.TM_SQDIFF, mask=is_subject.view(np.uint8)
        )
        error, _, (x, y), _ = cv2.minMaxLoc(errors)
        if error < _MAX_ERROR_RATIO * np.square(difference[box][is_subject], dtype=float).sum():
            rows, source_rows = _pad_spans(top, y, height, factor, len(target))
            columns, source_columns = _pad_spans(left, x, width, factor, target.shape[1])
            if min(target[rows, columns].shape) >= _MIN_WINDOW_SIDE:
                yield (rows, columns), (source_rows, source_columns)


def _pad_spans(first: int, second: int, length: int, factor: int, size: int) -> tuple[slice, slice]:
    """Return the spans of `length` from `first` and `second`, scaled and padded within `size`."""
    margin = _MARGIN + length // 2
    before = min(margin, first, second)
    after = min(margin, size // factor - max(first, second) - length)
    first_span, second_span = (
        slice(factor * (start - before), factor * (start + length + after))
        for start in (first, second)
    )
    return first_span, second_span

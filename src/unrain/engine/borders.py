"""Preserving a bright strip along a frame's left or right border, which resembles a streak."""

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.inputs import Frame, Tile
from unrain.engine.tiling import round_up

_BORDER_WIDTH = 4  # pixels at the working size
_MIN_STRIP_LENGTH = 128  # likewise. A streak stays in one column for fewer rows


class BorderLimiter:
    """Limits corrections in the border columns of `frame` to what is not constant down a column."""

    def __init__(self, frame: Frame, factor: int) -> None:
        height, width = (round_up(size, 2) for size in frame.shape)
        column_count = _BORDER_WIDTH * factor
        left = 0, min(round_up(frame.phase_offset[1] + column_count, 2), width)
        right = max(frame.shape[1] - column_count, 0) & ~1, width
        kernel = np.ones((_MIN_STRIP_LENGTH * factor // 2 + 1, 1), np.uint8)
        self._limits: dict[int, NDArray[np.float32]] = {}
        for start, stop in (left, right):
            values = frame.read_tile((slice(0, height), slice(start, stop)))
            row_pairs = values.reshape(len(values), height // 2, -1)  # a column has one colour
            opened_planes = [cv2.morphologyEx(plane, cv2.MORPH_OPEN, kernel) for plane in row_pairs]
            self._limits[start] = (row_pairs - np.stack(opened_planes)).reshape(values.shape)

    def limit_tile(self, tile: Tile) -> Tile:
        """Return `tile`, with a limited copy of its correction if it overlaps a border."""
        (rows, columns), correction = tile
        for start, limits in self._limits.items():
            x_start, stop = max(start, columns.start), min(start + limits.shape[2], columns.stop)
            if x_start < stop:
                limit = limits[:, rows, x_start - start : stop - start]
                correction, offset = correction.copy(), x_start - columns.start
                border = correction[:, : limit.shape[1], offset : offset + limit.shape[2]]
                np.minimum(border, limit, out=border)
        return (rows, columns), correction

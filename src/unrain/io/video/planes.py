"""Converting a frame's planes to RGB, and adding an RGB difference back onto them."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.errors import UnsupportedError

type Planes = list[NDArray[Any]]
"""Grey; Y, Cb and Cr; or R, G and B. Each is ``(H, W)``, and chroma may be subsampled."""

RGB_MATRIX, BT709_MATRIX, UNSPECIFIED_MATRIX, BT601_MATRIX = 0, 1, 2, 6
_LUMA_WEIGHTS = {  # of red and blue, by H.273 matrix coefficients
    BT709_MATRIX: (0.2126, 0.0722),
    4: (0.30, 0.11),
    **dict.fromkeys((5, BT601_MATRIX), (0.299, 0.114)),
    7: (0.212, 0.087),
    **dict.fromkeys((9, 10), (0.2627, 0.0593)),
}


@dataclass(frozen=True)
class PlaneCoding:
    """How the samples of `Planes` encode colour."""

    plane_count: int
    bit_depth: int
    matrix_code: int
    """The H.273 matrix coefficients."""
    is_full_range: bool
    subsampling: tuple[int, int]
    """The pixel rows and columns for each chroma sample."""

    def __post_init__(self) -> None:
        if self.matrix_code not in (RGB_MATRIX, *_LUMA_WEIGHTS):
            raise UnsupportedError(
                f"its colour matrix, H.273 code {self.matrix_code}, is unsupported"
            )

    def convert_to_rgb(self, planes: Planes) -> NDArray[Any]:
        """Return `planes` as ``(H, W, 1 or 3)`` pixels that span the range of their dtype."""
        (height, width), (row_step, column_step) = planes[0].shape, self.subsampling
        channels = [planes[0]]
        for plane in planes[1:]:
            channels.append(cv2.resize(plane, None, fx=column_step, fy=row_step)[:height, :width])
        matrix, offsets = self._build_transform()
        inverse = np.linalg.inv(matrix)
        pixels = cv2.transform(cv2.merge(channels), np.column_stack([inverse, -inverse @ offsets]))
        return np.reshape(pixels, (height, width, -1))

    def add_difference(self, planes: Planes, before: NDArray[Any], after: NDArray[Any]) -> None:
        """Add `after` minus `before`, which is `convert_to_rgb(planes)`, to `planes` in place.

        A sample keeps its value if the pixels that it covers are equal in `before` and `after`.
        """
        matrix, _ = self._build_transform()
        differences = cv2.split(
            cv2.transform(cv2.subtract(after, before, dtype=cv2.CV_32F), matrix)
        )
        for plane, difference in zip(planes, differences, strict=True):
            if plane.shape != difference.shape:
                difference = self._subsample_chroma(difference)
            if plane is planes[0] and not self.is_full_range:
                # `before` lacks the part of a streak that is above nominal white.
                excess = np.maximum(plane - np.float32(235 << self.bit_depth - 8), 0)
                difference = difference - np.minimum(np.maximum(-difference, 0), excess)
            plane[:] = np.clip(plane + np.rint(difference), 0, 2**self.bit_depth - 1)

    def _subsample_chroma(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the mean of `values` over the pixels of each chroma sample."""
        (height, width), (row_step, column_step) = values.shape, self.subsampling
        padded = np.pad(values, ((0, -height % row_step), (0, -width % column_step)), "edge")
        size = padded.shape[1] // column_step, padded.shape[0] // row_step
        return cv2.resize(padded, size, interpolation=cv2.INTER_AREA)

    def _build_transform(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the matrix and the offsets that map a pixel of `convert_to_rgb` to samples."""
        unit, white = 1 << self.bit_depth - 8, 255 if self.bit_depth == 8 else 65535
        black, luma_span, chroma_span = 16 * unit, 219 * unit, 224 * unit
        if self.is_full_range:
            black, luma_span, chroma_span = 0, 256 * unit - 1, 256 * unit - 1
        if self.plane_count == 1 or self.matrix_code == RGB_MATRIX:
            return np.eye(self.plane_count) * luma_span / white, np.full(self.plane_count, black)
        red, blue = _LUMA_WEIGHTS[self.matrix_code]
        luma = np.array([red, 1 - red - blue, blue])
        rows = [
            luma_span * luma,
            chroma_span * ((0, 0, 1) - luma) / (2 - 2 * blue),
            chroma_span * ((1, 0, 0) - luma) / (2 - 2 * red),
        ]
        return np.array(rows) / white, np.array([black, 128 * unit, 128 * unit])

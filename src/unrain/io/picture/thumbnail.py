"""Recognition of a thumbnail that its file does not mark as one."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_GRID_SIZE = (12, 12)
_MAX_RELATIVE_ERROR, _MAX_ABSOLUTE_ERROR = 0.3, 0.01  # of the contrast, and of white


def is_thumbnail(candidate: NDArray[Any], pixels: NDArray[Any]) -> bool:
    """Return whether `candidate` is a reduced copy of `pixels`. Both are ``(H, W, C)`` integers."""
    if candidate.shape[0] >= pixels.shape[0] or candidate.shape[1] >= pixels.shape[1]:
        return False
    actual, expected = _reduce_to_grid(candidate), _reduce_to_grid(pixels)
    error = np.sqrt(np.mean((actual - expected) ** 2))
    return bool(error <= _MAX_RELATIVE_ERROR * expected.std() + _MAX_ABSOLUTE_ERROR)


def _reduce_to_grid(pixels: NDArray[Any]) -> NDArray[Any]:
    grid = np.atleast_3d(cv2.resize(pixels, _GRID_SIZE, interpolation=cv2.INTER_AREA))
    return np.asarray(
        grid[..., : 1 if grid.shape[2] < 3 else 3].mean(2) / np.iinfo(pixels.dtype).max
    )

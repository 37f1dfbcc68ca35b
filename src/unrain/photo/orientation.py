"""The eight EXIF orientations."""

import numpy as np
from numpy.typing import NDArray

from unrain.errors import InvalidValueError


def check_orientation(orientation: int) -> None:
    if orientation not in range(1, 9):
        raise InvalidValueError(f"orientation must be 1 to 8, as in EXIF, not {orientation}")


def get_axis_steps(orientation: int) -> tuple[int, int]:
    """Return the row and column steps of the upright view: -1 if reversed, otherwise 1."""
    return -1 if orientation in (3, 4, 7, 8) else 1, -1 if orientation in (2, 3, 6, 7) else 1


def view_upright[Scalar: np.generic](pixels: NDArray[Scalar], orientation: int) -> NDArray[Scalar]:
    """Return a view of the ``(H, W, ...)`` array `pixels` with `orientation` applied."""
    view = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    row_step, column_step = get_axis_steps(orientation)
    return view[::row_step, ::column_step]

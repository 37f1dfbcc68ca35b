"""The colour filter patterns that a RAW photo can have. Colour 0 is red, 1 green and 2 blue."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

BAYER_PATTERNS = ("RGGB", "GRBG", "GBRG", "BGGR")
X_TRANS = "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"


def format_pattern(cell: ArrayLike) -> str:
    """Return the letters of the colour indices in `cell`, row by row; ``?`` for one over 2."""
    return "".join("RGB?"[min(colour, 3)] for colour in np.ravel(cell))


def _build_shifted_cells(pattern: str, cell_size: int) -> dict[str, NDArray[np.intp]]:
    cell = np.reshape(["RGB".index(letter) for letter in pattern], (cell_size, cell_size))
    shifted_cells = (np.roll(cell, shift, (0, 1)) for shift in np.ndindex(cell_size, cell_size))
    return {format_pattern(shifted_cell): shifted_cell for shifted_cell in shifted_cells}


PATTERN_CELLS = {
    **_build_shifted_cells("RGGB", 2),
    **_build_shifted_cells(X_TRANS, 6),
    "mono": np.array([[1]]),
    "linear": np.array([[[0, 1, 2]]]),
}


def tile_cell(cell: NDArray[Any], rows: slice, width: int) -> NDArray[Any]:
    """Return `rows` of an image `width` pixels wide that is tiled with `cell`."""
    cell_size = len(cell)
    return np.asarray(
        cell[:, np.arange(width) % cell_size][np.arange(rows.start, rows.stop) % cell_size]
    )

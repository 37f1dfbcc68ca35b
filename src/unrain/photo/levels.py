"""Level normalisation, and the row bands that bound the memory of float temporaries."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type FloatImage = NDArray[np.float32]


def iterate_row_bands(
    height: int,
    row_pixel_count: int,
    band_pixel_count: int = 2**19,
    min_row_count: int = 64,
    row_multiple: int = 1,
) -> Iterator[slice]:
    """Yield consecutive slices that cover `height` rows of `row_pixel_count` pixels each.

    Each but the last has about `band_pixel_count` pixels, in a multiple of `row_multiple` rows,
    and at least `min_row_count` rows.
    """
    row_count = max(band_pixel_count // (row_pixel_count * row_multiple), 1) * row_multiple
    row_count = max(row_count, min_row_count)
    return (slice(top, min(top + row_count, height)) for top in range(0, height, row_count))


def normalise_levels(values: NDArray[Any], black: NDArray[Any], white: ArrayLike) -> NDArray[Any]:
    """Return `values`, unclipped, with `black` at 0 and `white` at 1.

    Both must broadcast to `values`. With float32 `black`, a mosaic gives a float32 result.
    """
    return np.asarray((values - black) / (np.asarray(white, black.dtype) - black))

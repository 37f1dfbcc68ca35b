"""Rectangular windows of a frame, and overlapping tiles whose results join exactly."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unrain.errors import InvalidValueError

Window = tuple[slice, slice]
"""Rows and columns, each with an explicit start and stop."""


@dataclass(frozen=True)
class Geometry:
    """What a graph requires of its input tiles, in pixels."""

    multiple: int
    """Sizes and positions are multiples of this."""
    halo: int
    """An output depends on no input further than this from its `multiple`-sized cell."""
    tile: int = 1344
    """The default side of a tile, without its halo."""

    def __post_init__(self) -> None:
        if min(self.multiple, self.tile) < 2 or self.multiple % 2:
            raise InvalidValueError(f"multiple must be even, and it and tile at least 2: {self}")
        if self.halo < 0 or self.halo % self.multiple:
            raise InvalidValueError(f"halo must be 0 or more times multiple: {self}")


UNPADDED_TILES = Geometry(multiple=2, halo=0, tile=512)
"""For passes over a frame that run no graph."""


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def plan_tiles(shape: Sequence[int], geometry: Geometry) -> list[Window]:
    """Return near-equal windows that partition `shape`, rounded up to `geometry.multiple`.

    The one with the largest input is first, so that a backend allocates its memory once.
    """
    windows = product(_split_axis(shape[0], geometry), _split_axis(shape[1], geometry))
    return sorted(windows, key=lambda w: -math.prod(get_shape(add_halo(w, shape, geometry))))


def _split_axis(size: int, geometry: Geometry) -> list[slice]:
    cell_count = -(-size // geometry.multiple)
    tile_count = -(-cell_count // max(geometry.tile // geometry.multiple, 1))
    edges = [cell_count * i // tile_count * geometry.multiple for i in range(tile_count + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def add_halo(window: Window, shape: Sequence[int], geometry: Geometry) -> Window:
    """Return the input window that the outputs in `window` depend on.

    It ends at `shape` rounded up to `geometry.multiple`, so every tiling has the same border.
    """
    multiple, halo = geometry.multiple, geometry.halo
    rows, columns = (
        slice(
            max(span.start // multiple * multiple - halo, 0),
            round_up(min(span.stop + halo, size), multiple),
        )
        for span, size in zip(window, shape, strict=True)
    )
    return rows, columns


def get_shape(window: Window) -> tuple[int, int]:
    rows, columns = window
    return rows.stop - rows.start, columns.stop - columns.start


def shift_window(window: Window, top: int, left: int) -> Window:
    """Return `window` moved `top` pixels down and `left` pixels to the right."""
    rows, columns = window
    return (
        slice(rows.start + top, rows.stop + top),
        slice(columns.start + left, columns.stop + left),
    )


def divide_window(window: Window, divisor: int) -> Window:
    """Return `window` in units of `divisor` pixels."""
    rows, columns = (slice(span.start // divisor, span.stop // divisor) for span in window)
    return rows, columns


def read_mirrored(
    read: Callable[[Window], NDArray[Any]], shape: Sequence[int], window: Window, axis: int = 0
) -> NDArray[Any]:
    """Return `window` of an image of `shape`, which is mirrored beyond its borders.

    `read` returns a window inside the image, with its rows on `axis` and its columns on the next.
    The border pixel is not repeated, which preserves a Bayer phase.
    """
    indices = [_mirror_indices(span, size) for span, size in zip(window, shape, strict=False)]
    rows, columns = (slice(int(index.min()), int(index.max()) + 1) for index in indices)
    tile = read((rows, columns))
    for offset, (span, source) in enumerate(zip(window, (rows, columns), strict=True)):
        if span != source:
            tile = tile.take(indices[offset] - source.start, axis + offset)
    return tile


def _mirror_indices(span: slice, size: int) -> NDArray[np.intp]:
    period = max(2 * size - 2, 1)
    indices = np.arange(span.start, span.stop) % period
    return np.asarray(np.minimum(indices, period - indices))

"""Keeping clipped highlights from turning grey or magenta."""

from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.mask import MaskSampler
from unrain.photo.clipping import estimate_clip_levels
from unrain.photo.raw import Raw

_MIN_REGION_CELLS = 7  # a clipped region this many 2x2 cells wide is scene content, not a streak
_PROTECTION_CELLS, _FEATHER_CELLS = 27, 11
_PROTECTION_START = 0.7  # of the clip level, on a perceptual scale
_BACKGROUND_DISTANCE = 12  # pixels from a streak; a multiple of every pattern's side
_NEIGHBOUR_OFFSETS = list(product((-1, 0, 1), repeat=2))

type _Indices = NDArray[np.intp]


def find_clipped_regions(
    is_clipped: NDArray[np.bool_], phase_offset: tuple[int, int]
) -> NDArray[np.uint8] | None:
    """Return a feathered mask around the wide regions of `is_clipped`; None if it has none.

    It has a value in 0..255 for each 2x2 cell of a grid that starts at -`phase_offset`.
    """
    if not is_clipped.any():
        return None
    sizes = zip(phase_offset, is_clipped.shape, strict=True)
    padded_mask = np.pad(is_clipped, [(offset, (offset + size) % 2) for offset, size in sizes])
    row_pairs = padded_mask[::2] | padded_mask[1::2]
    cells = np.ascontiguousarray(row_pairs[:, ::2] | row_pairs[:, 1::2]).view(np.uint8)
    eroded_mask = cv2.erode(cells, np.ones((_MIN_REGION_CELLS,) * 2, np.uint8))
    if not eroded_mask.any():
        return None
    dilated_mask = cv2.dilate(255 * eroded_mask, np.ones((_PROTECTION_CELLS,) * 2, np.uint8))
    return np.asarray(cv2.blur(dilated_mask, (_FEATHER_CELLS,) * 2), np.uint8)


def compute_protection(
    region_mask: NDArray[np.uint8], brightness: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return the fraction of each pixel's correction to drop, without an edge in either input.

    `region_mask` is from `find_clipped_regions`, and `brightness` is 1 at the clip level.
    """
    ramp = ((brightness - _PROTECTION_START) / (1 - _PROTECTION_START)).clip(0, 1)
    return np.asarray(ramp * region_mask.repeat(2, 0).repeat(2, 1) / 255, np.float32)


def limit_highlight_chroma(source: Raw, result: Raw, sampler: MaskSampler | None = None) -> None:
    """Lower the red and blue of `result`, in place, around green that is clipped only in `source`.

    White-balanced red and blue exceed the level at which green clips. An editor hides that only
    while green is clipped, so their excess over green is limited to that of the background.
    A site where `sampler` is 0 keeps its value.
    """
    clip_level = estimate_clip_levels(source)[1]
    if source.pattern == "mono" or source.visible.max() < clip_level:
        return
    raw_in, raw_out = (np.atleast_3d(raw.visible) for raw in (source, result))
    sites, green = _SiteReader(result), raw_in.shape[2] // 2
    y, x = np.nonzero((raw_in[..., green] >= clip_level) & (raw_out[..., green] < clip_level))
    is_green = sites.get_colours(y, x, green) == 1
    neighbours = sites.get_neighbours(y[is_green], x[is_green])
    flat_indices = np.unique([np.ravel_multi_index(yx_pair, result.size) for yx_pair in neighbours])
    for plane in {0, raw_in.shape[2] - 1}:
        y, x = np.unravel_index(flat_indices, result.size)
        is_chroma = sites.get_colours(y, x, plane) != 1
        if sampler is not None:
            is_chroma &= sampler.read_points(y, x) > 0
        y, x = y[is_chroma], x[is_chroma]
        background = (
            sites.offset_indices(y, x, _BACKGROUND_DISTANCE * dy, _BACKGROUND_DISTANCE * dx)
            for dy, dx in filter(any, _NEIGHBOUR_OFFSETS)
        )
        excesses = [sites.read_balanced(*yx, plane) - sites.read_green(*yx) for yx in background]
        limit = sites.read_green(y, x) + np.median(excesses, 0).clip(0)
        raw_out[y, x, plane] = np.minimum(raw_out[y, x, plane], sites.to_stored(limit, y, x, plane))


class _SiteReader:
    """Reads white-balanced values at arbitrary indices of a photo's active area."""

    def __init__(self, raw: Raw) -> None:
        self._values, self._colours = np.atleast_3d(raw.visible), np.atleast_3d(raw.cell_colours)
        self._black, self._side = np.atleast_3d(raw.cell_black), len(self._colours)
        self._gains = np.array(raw.white_balance)[self._colours] / (raw.plane_white - self._black)

    def get_colours(self, y: _Indices, x: _Indices, plane: int) -> NDArray[Any]:
        return np.asarray(self._colours[y % self._side, x % self._side, plane])

    def read_balanced(self, y: _Indices, x: _Indices, plane: int) -> NDArray[Any]:
        site = (y % self._side, x % self._side, plane)
        return np.asarray((self._values[y, x, plane] - self._black[site]) * self._gains[site])

    def to_stored(self, values: NDArray[Any], y: _Indices, x: _Indices, plane: int) -> NDArray[Any]:
        """Invert `read_balanced`."""
        site = (y % self._side, x % self._side, plane)
        return np.asarray(values.clip(0) / self._gains[site] + self._black[site])

    def read_green(self, y: _Indices, x: _Indices) -> NDArray[Any]:
        """Return the mean of the green sites among `get_neighbours`."""
        green, neighbours = self._values.shape[2] // 2, self.get_neighbours(y, x)
        weights = np.array([self.get_colours(*yx, green) == 1 for yx in neighbours])
        values = np.array([self.read_balanced(*yx, green) for yx in neighbours])
        return np.asarray((weights * values).sum(0) / weights.sum(0).clip(1))

    def get_neighbours(self, y: _Indices, x: _Indices) -> list[tuple[_Indices, _Indices]]:
        """Return the indices of the neighbourhood that demosaicing reads: 3x3, or 1x1 if linear."""
        offsets = _NEIGHBOUR_OFFSETS if self._side > 1 else [(0, 0)]
        return [self.offset_indices(y, x, *offset) for offset in offsets]

    def offset_indices(
        self, y: _Indices, x: _Indices, dy: int, dx: int
    ) -> tuple[_Indices, _Indices]:
        """Return ``y + dy`` and ``x + dx``; an index that leaves the image keeps its value."""
        rows, columns = (
            np.where((index + offset >= 0) & (index + offset < size), index + offset, index)
            for index, offset, size in zip((y, x), (dy, dx), self._values.shape, strict=False)
        )
        return rows, columns

"""The lower limit of a sample at a strength over 1: the level beside its streak."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unrain.engine.photos import get_samples, select_image
from unrain.engine.tiling import Geometry, Window, plan_tiles, read_mirrored
from unrain.photo.levels import FloatImage
from unrain.photo.patterns import tile_cell
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw

# Most are even, and the longest are multiples of 6, so that they reach a site of the same colour.
_DISTANCES = (1, 2, 3, 4, 6, 8, 12, 18, 24, 36, 48)
_HALO = _DISTANCES[-1]
_RAIN_RATIO = 10  # a neighbour is background if a sample has this many times its rain, or more
_DIRECTIONS = ((0, -1), (0, 1), (-1, 0), (1, 0))
_TILES = Geometry(multiple=2, halo=0, tile=384)  # small enough for the processor's cache


def iterate_headroom(
    source: Raw | Picture, derained_image: NDArray[Any]
) -> Iterator[tuple[Window, FloatImage, FloatImage]]:
    """Yield windows with each sample's removed rain, and its excess over its surroundings.

    `derained_image` is `select_image` of `source` at strength 1. No yielded value is negative.
    """
    image = select_image(source, get_samples(source))
    dtype = np.result_type(image, np.float32) if image.dtype.kind == "f" else image.dtype
    for window in plan_tiles(image.shape[:2], _TILES):
        if np.array_equal(image[window], derained_image[window]):
            continue
        rows, columns = (slice(span.start - _HALO, span.stop + _HALO) for span in window)
        rainy, values = (
            read_mirrored(array.__getitem__, image.shape, (rows, columns)).astype(dtype, "C")
            for array in (image, derained_image)
        )
        rain, colours = np.maximum(rainy, values) - values, None
        if isinstance(source, Raw) and len(source.cell_colours) > 1:
            read_colours = partial(_read_colours, source.cell_colours.astype(np.uint8))
            colours = read_mirrored(read_colours, image.shape, (rows, columns))
        crop = slice(0, len(image) - window[0].start), slice(0, image.shape[1] - window[1].start)
        headroom = _compute_headroom(values, rain, colours)
        yield window, _shift_view(rain)[crop].astype(np.float32), headroom[crop].astype(np.float32)


def _read_colours(cell: NDArray[Any], window: Window) -> NDArray[Any]:
    return tile_cell(cell, window[0], window[1].stop)[:, window[1]]


def _shift_view(array: NDArray[Any], dy: int = 0, dx: int = 0) -> NDArray[Any]:
    """Return `array` without its halo, read `dy` rows down and `dx` columns to the right."""
    height, width = array.shape[:2]
    return array[_HALO + dy : height - _HALO + dy, _HALO + dx : width - _HALO + dx]


def _compute_headroom(
    values: NDArray[Any], rain: NDArray[Any], colours: NDArray[Any] | None
) -> NDArray[Any]:
    """Return how far each of `values` is above its surroundings; 0 without `rain`.

    `rain` was subtracted from `values`, and `colours` has the colour of each site of a mosaic.
    All have a halo, which the result lacks. From each sample, the search runs left, right, up and
    down to the nearest background of its colour, and ends when that is found on two opposite
    sides. The surroundings are the brightest that was found. Where none is, the headroom is 0.
    """
    limits = (_shift_view(rain) / np.float32(_RAIN_RATIO)).astype(rain.dtype)
    levels, is_pending = np.zeros_like(limits), _shift_view(rain) > 0
    is_found = np.zeros((len(_DIRECTIONS), *limits.shape), bool)
    for distance in _DISTANCES:
        for (dy, dx), is_side_found in zip(_DIRECTIONS, is_found, strict=True):
            offset = distance * dy, distance * dx
            is_match = (_shift_view(rain, *offset) <= limits) & is_pending & ~is_side_found
            if colours is not None:
                is_match &= _shift_view(colours, *offset) == _shift_view(colours)
            is_side_found |= is_match
            np.maximum(levels, _shift_view(values, *offset) * is_match.view(np.uint8), out=levels)
        is_pending &= ~(is_found[0] & is_found[1] | is_found[2] & is_found[3])
    return np.asarray((np.maximum(_shift_view(values), levels) - levels) * is_found.any(0))

"""Frames: a photo's pixels as a graph's input, and a graph's correction in stored values.

Rain falls down the picture, so a frame is always upright.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from copy import copy
from functools import cached_property, reduce
from typing import Any, ClassVar, Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.highlights import compute_protection, find_clipped_regions
from unrain.engine.photos import view_stored
from unrain.engine.tiling import Window, divide_window, get_shape, read_mirrored, shift_window
from unrain.photo.clipping import estimate_clip_levels
from unrain.photo.levels import iterate_row_bands
from unrain.photo.orientation import get_axis_steps, view_upright
from unrain.photo.picture import Picture
from unrain.photo.raw import CLIP_FRACTION, Raw
from unrain.photo.reshape import find_phase_offset, orient_cell

Kind = Literal["mosaic", "picture", "binned", "reference", "burst"]
"""``binned`` is a mosaic reduced to linear RGB. ``reference`` is a mosaic, then its picture.

``burst`` is a frame's luma with that of `NEIGHBOUR_COUNT` registered neighbours.
"""
NEIGHBOUR_COUNT = 4
CHANNEL_COUNTS: dict[Kind, int] = {
    "mosaic": 1,
    "picture": 3,
    "binned": 3,
    "reference": 4,
    "burst": 2 + 3 * NEIGHBOUR_COUNT,
}
BINNED_KINDS: dict[Kind, Kind] = {"mosaic": "binned", "picture": "picture"}
"""The kind that each kind of frame has after `Frame.read_binned`."""
MEAN_LEVEL = 0.15
"""The mean of a whole frame's linear, white-balanced mosaic as a model gets it."""
SQRT_OFFSET = 0.01
"""Added to a linear value under a network's square root, to keep its slope finite at black."""
GUIDE_SCALE = 8
"""The factor on the encoded rain in a guide."""

Tile = tuple[Window, NDArray[np.float32]]
"""A window, and a correction for it."""

_MAX_EXPOSURE = 32.0
_RGGB = np.array([[0, 1], [1, 2]])
_BAND_PIXELS = 2**18


class Frame(ABC):
    """An upright view of a photo's pixels, which are mirrored beyond their borders.

    Its origin is `phase_offset` before the first pixel, so that a mosaic starts at a red site.
    Windows start and stop at even coordinates.
    """

    kind: ClassVar[Kind]

    def __init__(
        self, stored_pixels: NDArray[Any], orientation: int, phase_offset: tuple[int, int]
    ) -> None:
        self.pixels, self.phase_offset = view_upright(stored_pixels, orientation), phase_offset
        self.shape = (len(self.pixels) + phase_offset[0], self.pixels.shape[1] + phase_offset[1])
        self._orientation = orientation

    @abstractmethod
    def read_tile(self, window: Window) -> NDArray[np.float32]:
        """Return the ``(C, H, W)`` values in `window`."""

    def read_binned(self, factor: int, window: Window) -> NDArray[np.float32]:
        """Return the ``(3, H, W)`` mean of each colour in blocks of an even side, `factor`.

        `window` is in blocks.
        """
        (rows, columns), (height, width) = window, get_shape(window)
        binned_values = np.empty((3, height, width), np.float32)
        for band in iterate_row_bands(height, width * factor**2, _BAND_PIXELS, 1):
            spans = shift_window((band, columns), rows.start, 0)
            pixel_rows, pixel_columns = (slice(s.start * factor, s.stop * factor) for s in spans)
            pixels = self._read_pixels((pixel_rows, pixel_columns))
            binned_values[:, band] = self._bin_pixels(pixels.astype(np.float32, "C"), factor)
        return binned_values

    def convert_tiles(self, tiles: Iterable[Tile]) -> Iterator[Tile]:
        """Yield ``(C, H, W)`` corrections of the frame as corrections of the stored values.

        These are in the stored orientation, layout and units, and 0 in wide clipped areas.
        """
        for window, correction in tiles:
            if self._region_mask is not None:
                mask = read_mirrored(
                    self._region_mask.__getitem__, self._region_mask.shape, divide_window(window, 2)
                )
                if mask.any():
                    protection = compute_protection(mask, self._read_brightness(window))
                    correction = correction * (1 - protection)
            yield self._restore_orientation(window, self._convert_units(correction))

    def subtract_tiles(self, tiles: Iterable[Tile]) -> Self:
        """Return a frame with the same exposure, whose values are lower by the corrections `tiles`.

        It is only for reading. Its pixels keep their type, so the corrections are rounded.
        """
        result = copy(self)
        result.pixels = self.pixels.copy()
        stored_pixels = view_stored(result.pixels, self._orientation)
        for window, correction in tiles:
            pixel_window, steps = self._restore_orientation(window, self._convert_units(correction))
            values = stored_pixels[pixel_window] - steps
            if stored_pixels.dtype.kind != "f":
                values = np.rint(values, out=values).clip(0, np.iinfo(stored_pixels.dtype).max)
            stored_pixels[pixel_window] = values
        return result

    @abstractmethod
    def _bin_pixels(self, pixels: NDArray[np.float32], factor: int) -> NDArray[np.float32]:
        """Return `read_binned`'s values for one band of `pixels`."""

    @abstractmethod
    def _convert_units(self, correction: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return a copy of the ``(C, H, W)`` `correction` in the layout and units of `pixels`."""

    @abstractmethod
    def _find_clipped_pixels(self) -> NDArray[np.bool_]: ...

    @abstractmethod
    def _read_brightness(self, window: Window) -> NDArray[np.float32]:
        """Return ``(H, W)`` perceptual values in `window`, which are 1 at the clip level."""

    @cached_property
    def _region_mask(self) -> NDArray[np.uint8] | None:
        """The surroundings of wide clipped areas, which would turn grey or magenta if dimmed."""
        return find_clipped_regions(self._find_clipped_pixels(), self.phase_offset)

    def _to_pixel_window(self, window: Window) -> Window:
        return shift_window(window, -self.phase_offset[0], -self.phase_offset[1])

    def _read_pixels(self, window: Window) -> NDArray[Any]:
        pixels = self.pixels
        return read_mirrored(pixels.__getitem__, pixels.shape, self._to_pixel_window(window))

    def _restore_orientation(self, window: Window, correction: NDArray[np.float32]) -> Tile:
        """Return the part of a tile that has pixels, in the stored orientation."""
        spans, crop, orientation = [], [], self._orientation
        for span, size, direction in zip(
            self._to_pixel_window(window),
            self.pixels.shape,
            get_axis_steps(orientation),
            strict=False,
        ):
            start, stop = max(span.start, 0), min(span.stop, size)
            crop.append(slice(start - span.start, stop - span.start))
            spans.append(slice(start, stop) if direction > 0 else slice(size - stop, size - start))
        rows, columns = reversed(spans) if orientation > 4 else spans
        return (rows, columns), view_stored(correction[*crop], orientation)


class MosaicFrame(Frame):
    """A linear RGGB mosaic: black is 0, white-balanced, and exposed to `MEAN_LEVEL`."""

    kind = "mosaic"

    def __init__(self, raw: Raw) -> None:
        """`raw` is a Bayer mosaic of integer counts."""
        super().__init__(raw.visible, raw.orientation, find_phase_offset(raw))
        black = np.roll(orient_cell(raw, raw.cell_black), self.phase_offset, (0, 1))
        self._black = black.astype(np.float32)
        self._clip_levels = estimate_clip_levels(raw)[_RGGB].astype(np.float32)
        self.white_balance = np.divide(raw.white_balance, raw.white_balance[1])
        """Red, green and blue gains, green 1."""
        level = float(np.mean(raw.compute_site_means() * self.white_balance[raw.cell_colours]))
        self.exposure = MEAN_LEVEL / max(level, MEAN_LEVEL / _MAX_EXPOSURE)
        gains = self.exposure * self.white_balance[_RGGB]
        self._scale = (gains / (raw.white - black)).astype(np.float32)

    def read_tile(self, window: Window) -> NDArray[np.float32]:
        values = self._read_pixels(window).astype(np.float32, "C")
        row_pairs, cell_count = values.reshape(-1, 2, values.shape[1]), values.shape[1] // 2
        row_pairs -= np.tile(self._black, cell_count)
        row_pairs *= np.tile(self._scale, cell_count)
        return values[None]

    def _bin_pixels(self, pixels: NDArray[np.float32], factor: int) -> NDArray[np.float32]:
        # Each row of the cell is an image with two channels.
        rows = (pixels[y::2].reshape(len(pixels) // 2, -1, 2) for y in range(2))
        sites = np.concatenate([_average_blocks(row, factor // 2) for row in rows])
        sites -= self._black.reshape(4, 1, 1)
        sites *= self._scale.reshape(4, 1, 1)
        return np.stack([sites[0], (sites[1] + sites[2]) / 2, sites[3]])

    def _convert_units(self, correction: NDArray[np.float32]) -> NDArray[np.float32]:
        width = correction.shape[2]
        counts = correction.reshape(-1, 2, width) / np.tile(self._scale, width // 2)
        return np.asarray(counts.reshape(-1, width))

    def _find_clipped_pixels(self) -> NDArray[np.bool_]:
        levels = np.ceil(np.roll(self._clip_levels, self.phase_offset, (0, 1))).astype(np.uint16)
        is_clipped = np.empty_like(self.pixels, bool)
        for y, row_levels in enumerate(levels):
            thresholds = np.resize(row_levels, self.pixels.shape[1])
            np.greater_equal(self.pixels[y::2], thresholds, out=is_clipped[y::2])
        return is_clipped

    def _read_brightness(self, window: Window) -> NDArray[np.float32]:
        # The brightest site decides for its whole cell, so that the colour does not change.
        pixels = self._read_pixels(window)
        sites = (
            (pixels[y::2, x::2] - black) / (self._clip_levels[y, x] - black)
            for (y, x), black in np.ndenumerate(self._black)
        )
        return np.asarray(np.sqrt(reduce(np.maximum, sites).clip(0)).repeat(2, 0).repeat(2, 1))


class PictureFrame(Frame):
    """Gamma-encoded RGB in 0..1. Grey is repeated, and alpha is left out."""

    kind = "picture"

    def __init__(self, picture: Picture) -> None:
        super().__init__(picture.pixels[..., : picture.colour_count], picture.orientation, (0, 0))
        self.white = np.float32(picture.white)

    def read_tile(self, window: Window) -> NDArray[np.float32]:
        planes = self._read_pixels(window).transpose(2, 0, 1)
        values = np.empty((3, *planes.shape[1:]), np.float32)
        values[:] = planes
        values /= self.white
        return values

    def _bin_pixels(self, pixels: NDArray[np.float32], factor: int) -> NDArray[np.float32]:
        return _average_blocks(pixels, factor) / self.white

    def _convert_units(self, correction: NDArray[np.float32]) -> NDArray[np.float32]:
        if self.pixels.shape[2] == 1:
            return np.asarray(correction.mean(0)[..., None] * self.white)
        return np.asarray(cv2.merge(list(correction)) * self.white, np.float32)

    def _find_clipped_pixels(self) -> NDArray[np.bool_]:
        minima = reduce(np.minimum, self.pixels.transpose(2, 0, 1))
        return np.asarray(minima >= CLIP_FRACTION * float(self.white))

    def _read_brightness(self, window: Window) -> NDArray[np.float32]:
        return np.asarray(self.read_tile(window).min(0) / CLIP_FRACTION)


def _average_blocks(image: NDArray[np.float32], side: int) -> NDArray[np.float32]:
    """Return the ``(C, H / side, W / side)`` block means of an ``(H, W, C)`` `image`."""
    size = (image.shape[1] // side, image.shape[0] // side)
    means = np.atleast_3d(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    return np.ascontiguousarray(means.transpose(2, 0, 1))

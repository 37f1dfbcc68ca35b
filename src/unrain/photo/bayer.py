"""Conversion of any RAW photo to a Bayer mosaic, and of a correction to that mosaic back.

Both directions keep each pixel's detail and change only its colour, by the local differences of
red and blue from green. Rain is nearly grey, so it hardly affects those.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.photo.clipping import estimate_clip_levels
from unrain.photo.levels import FloatImage, iterate_row_bands, normalise_levels
from unrain.photo.patterns import BAYER_PATTERNS, PATTERN_CELLS, tile_cell
from unrain.photo.raw import Raw

_BLACK, _WHITE = 2048, 65535
_GREEN_SIGMA, _CHROMA_SIGMA, _HALO = 0.5, 2.8, 10  # pixels
_MIN_LEVEL = 0.015  # added to a divisor, since noise reaches 0
_OPAQUE_FRACTION = 0.3  # from this fraction of rain in a pixel, its own colour is discarded
_KERNEL = np.ones((3, 3), np.uint8)
_FLOAT_HEADROOM = 64  # times the mean. An HDR merge's white level is too high for 16 bits


class BayerProxy:
    """`bayer` is a 16-bit Bayer mosaic of `raw`, with one pixel for each of its active area."""

    def __init__(self, raw: Raw) -> None:
        self._raw, self._has_same_sites = raw, raw.pattern in ("mono", *BAYER_PATTERNS)
        self._tile_cell = partial(tile_cell, width=raw.size[1])
        self._gains = np.divide(raw.white_balance, raw.white_balance[1], dtype=np.float32)
        if raw.is_mono:
            self._gains[:] = 1
        upper_bound = 1.0
        if raw.is_float:
            upper_bound = float(np.clip(_FLOAT_HEADROOM * raw.compute_site_means().mean(), 1e-6, 1))
        pattern = raw.pattern if raw.pattern in BAYER_PATTERNS else "RGGB"
        self._cell, mosaic = PATTERN_CELLS[pattern], np.empty(raw.size, np.uint16)
        self._scales = ((_WHITE - _BLACK) / upper_bound / self._gains)[self._cell]
        for rows, input_rows, crop in self._iterate_bands():
            values = self._convert_to_bayer(self._read_samples(input_rows), input_rows)
            counts = values[crop] * self._tile_cell(self._scales, rows)
            mosaic[rows] = np.rint(counts + _BLACK).clip(0, _WHITE)
        self.bayer = replace(
            raw,
            mosaic=mosaic,
            pattern=pattern,
            black=_BLACK,
            white=_WHITE,
            white_balance=tuple(self._gains.tolist()),
            active=None,
            calibration={},
        )

    def compute_differences(self, corrected_raw: Raw) -> Iterator[tuple[slice, FloatImage]]:
        """Yield row bands with `bayer` minus `corrected_raw`, in the source's sites and units.

        The difference is 0 where the two are equal. A band that is all 0 is omitted.
        """
        raw = self._raw
        ranges = raw.plane_white - raw.cell_black
        scales = (ranges / self._gains[raw.cell_colours]).astype(np.float32)
        for rows, input_rows, crop in self._iterate_bands():
            input_mosaic, output_mosaic = (
                photo.mosaic[input_rows] for photo in (self.bayer, corrected_raw)
            )
            difference = np.subtract(input_mosaic, output_mosaic, dtype=np.float32)
            if difference[crop].any():
                bayer_scales = self._tile_cell(self._scales, input_rows)
                difference /= bayer_scales
                if not self._has_same_sites:
                    background = np.subtract(output_mosaic, _BLACK, dtype=np.float32) / bayer_scales
                    difference = self._convert_from_bayer(difference, background, input_rows)
                yield rows, difference[crop] * self._tile_cell(scales, rows)

    def _iterate_bands(self) -> Iterator[tuple[slice, slice, slice]]:
        """Yield each band's rows, the rows with their halo, and the first within the second."""
        height, width = self._raw.size
        for rows in iterate_row_bands(height, width):
            top, bottom = max(rows.start - _HALO, 0), min(rows.stop + _HALO, height)
            yield rows, slice(top, bottom), slice(rows.start - top, rows.stop - top)

    def _read_samples(self, rows: slice) -> FloatImage:
        gains = self._tile_cell(self._gains[self._raw.cell_colours], rows)
        return np.asarray(self._raw.normalise_rows(rows) * gains)

    @cached_property
    def _green_clip_level(self) -> float:
        raw, is_green = self._raw, self._raw.cell_colours == 1
        levels = normalise_levels(estimate_clip_levels(raw)[1], raw.cell_black, raw.plane_white)
        return float(levels[is_green].min())

    def _convert_to_bayer(self, samples: FloatImage, rows: slice) -> FloatImage:
        """Return the values that Bayer sites would have recorded in place of `samples`."""
        if self._has_same_sites:
            return samples
        bayer_colours, level = self._tile_cell(self._cell, rows), self._green_clip_level
        # Where green is clipped, an excess of red or blue is not the colour of the rain.
        if samples.ndim == 3:
            values, green = np.choose(bayer_colours, samples.transpose(2, 0, 1)), samples[..., 1]
            return np.asarray(np.minimum(values, green, out=values, where=green >= level))
        colours = self._tile_cell(self._raw.cell_colours, rows)
        maximum_green = cv2.dilate(samples * (colours == 1), _KERNEL)
        np.minimum(samples, maximum_green, out=samples, where=maximum_green >= level)
        # A thin streak covers the colours unequally, so bright pixels get less weight.
        brightness = cv2.GaussianBlur(cv2.dilate(samples, _KERNEL), (3, 3), 0).clip(0)
        chroma = _estimate_chroma(samples, colours, np.square(1 / (brightness + _MIN_LEVEL)))
        offsets = np.choose(bayer_colours, chroma) - np.choose(colours, chroma)
        return np.asarray(samples + offsets * (np.minimum(samples, maximum_green) < level))

    def _convert_from_bayer(
        self, difference: FloatImage, background: FloatImage, rows: slice
    ) -> FloatImage:
        """Return the Bayer `difference` at the source's sites. Subtracting it left `background`.

        Faint rain counts as grey. Under opaque rain, a site takes the colour of `background`.
        """
        bayer_colours = self._tile_cell(self._cell, rows)
        chroma = _estimate_chroma(background, bayer_colours, 1)
        green = background - np.choose(bayer_colours, chroma)
        rain_fraction = difference / (np.abs(background + difference) + _MIN_LEVEL)
        weight = (rain_fraction / _OPAQUE_FRACTION).clip(0, 1)
        if self._raw.pattern == "linear":
            target = np.dstack([green + offset for offset in chroma])
            difference, weight = difference[..., None], weight[..., None]
        else:
            target = green + np.choose(self._tile_cell(self._raw.cell_colours, rows), chroma)
        return np.asarray(difference + weight * (self._read_samples(rows) - target - difference))


def _estimate_chroma(
    mosaic: FloatImage, colours: NDArray[np.intp], weights: FloatImage | float
) -> list[FloatImage]:
    """Return the local means of red, green and blue minus green, at every pixel of `mosaic`."""
    red, green, blue = ((colours == colour).astype(np.float32) for colour in range(3))
    chroma = mosaic - _compute_local_mean(mosaic, green, _GREEN_SIGMA)
    means = [_compute_local_mean(chroma, mask * weights, _CHROMA_SIGMA) for mask in (red, blue)]
    return [means[0], np.zeros_like(mosaic), means[1]]


def _compute_local_mean(values: FloatImage, weights: FloatImage, sigma: float) -> FloatImage:
    size = (2 * round(2.5 * sigma) + 1,) * 2
    sums, weight_sums = (cv2.GaussianBlur(x, size, sigma) for x in (values * weights, weights))
    return np.asarray(sums / weight_sums)


def convert_to_bayer(raw: Raw) -> Raw:
    """Return `raw` if it is an integer Bayer mosaic, and otherwise its `BayerProxy` mosaic."""
    return raw if raw.is_bayer else BayerProxy(raw).bayer

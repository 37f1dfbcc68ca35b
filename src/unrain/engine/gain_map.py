"""Removal of rain from an HDR gain map, given the rain that was removed from its base picture.

A gain map is no photograph, so no network runs on it. Locally it is fitted as a linear function of
the clean picture and of the rain, and the rain's term is subtracted. That needs none of the map's
encoding parameters, which differ between vendors, and it changes no value away from rain.
"""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.mask import MaskSampler
from unrain.photo.levels import FloatImage, iterate_row_bands
from unrain.photo.picture import Picture

_WINDOW_SIDE = 9
_RIDGE = 1e-5  # added to the variances of values in 0..1; about that of one 8-bit level


def correct_gain_map(
    source: Picture, result: Picture, strength: float, sampler: MaskSampler | None = None
) -> Picture:
    """Return `result`, which is `source` derained at `strength`, with a derained gain map.

    `sampler` is the mask that scaled `strength`. Where it is 0, the gains keep their values.
    """
    if source.gain_map is None or not strength:
        return result
    gains = source.gain_map.pixels
    rgb_in, rgb_out = (_resize_pixels(picture, gains.shape[:2]) for picture in (source, result))
    corrected_gains = gains.copy()
    y, x = (  # the picture's pixel at the centre of each gain
        (2 * np.arange(count) + 1) * size // (2 * count)
        for count, size in zip(gains.shape[:2], source.pixels.shape, strict=False)
    )
    for band in iterate_row_bands(len(gains), gains.shape[1]):
        top = max(band.start - _WINDOW_SIDE, 0)
        rows = slice(top, band.stop + _WINDOW_SIDE)
        if np.array_equal(rgb_in[band], rgb_out[band]):
            continue
        rainy, derained = (_normalise_pixels(p[rows], gains.shape[2]) for p in (rgb_in, rgb_out))
        strengths = np.full((*rainy.shape[:2], 1), strength, np.float32)
        if sampler is not None:
            strengths[..., 0] *= sampler.read_points(y[rows, None], x)
        strengths = np.minimum(strengths, 1)  # a strength over 1 means that there is more rain
        rain = np.divide(rainy - derained, strengths, out=np.zeros_like(rainy), where=strengths > 0)
        slope = _fit_rain_slope(gains[rows].astype(np.float32), rainy - rain, rain)
        values = np.rint(gains[rows] - strengths * slope * rain).clip(0, np.iinfo(gains.dtype).max)
        corrected_gains[band] = values[band.start - top : band.stop - top]
    return replace(result, gain_map=replace(source.gain_map, pixels=corrected_gains))


def _resize_pixels(picture: Picture, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return the colour channels of `picture` at the height and width `shape`, as integers."""
    is_float = picture.pixels.dtype.kind == "f"
    pixels = picture.quantise_pixels(np.uint16) if is_float else picture.pixels
    if pixels.shape[:2] != shape:
        pixels = np.atleast_3d(cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_AREA))
    return pixels[..., : picture.colour_count]


def _normalise_pixels(pixels: NDArray[Any], channel_count: int) -> FloatImage:
    """Return the integer `pixels` in 0..1, as their mean unless they have `channel_count`."""
    values = pixels / np.float32(np.iinfo(pixels.dtype).max)
    return np.asarray(values if values.shape[2] == channel_count else values.mean(2, keepdims=True))


def _fit_rain_slope(gains: FloatImage, clean: FloatImage, rain: FloatImage) -> NDArray[Any]:
    """Return the coefficient of `rain` in the local regression of `gains` on `clean` and `rain`."""

    def compute_mean(image: NDArray[Any]) -> NDArray[Any]:
        return np.atleast_3d(cv2.blur(image, (_WINDOW_SIDE, _WINDOW_SIDE)))

    gain_mean, clean_mean, rain_mean = map(compute_mean, (gains, clean, rain))
    clean_variance = compute_mean(clean * clean) - clean_mean**2 + _RIDGE
    rain_variance = compute_mean(rain * rain) - rain_mean**2 + _RIDGE
    clean_rain = compute_mean(clean * rain) - clean_mean * rain_mean
    gain_clean = compute_mean(gains * clean) - gain_mean * clean_mean
    gain_rain = compute_mean(gains * rain) - gain_mean * rain_mean
    determinant = np.maximum(clean_variance * rain_variance - clean_rain**2, _RIDGE**2)
    return np.asarray((gain_rain * clean_variance - gain_clean * clean_rain) / determinant)

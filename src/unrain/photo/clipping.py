"""Estimating where a sensor saturates, which is often under the nominal white level."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unrain.photo.raw import CLIP_FRACTION, Raw

_MAX_SAMPLED_PIXELS = 2**22
_MIN_SATURATION = 0.6  # of the range from black to white
_OUTLIER_COUNT = 8  # hot pixels may exceed the saturation level
_PEAK_DENSITY_RATIO, _COMPARED_BINS = 5, 4


def estimate_clip_levels(raw: Raw) -> NDArray[np.float64]:
    """Return the stored value from which each of red, green and blue of `raw` is clipped."""
    cell_size, planes = len(raw.cell_colours), np.atleast_3d(raw.visible)
    row_step = cell_size * -(-raw.visible.size // _MAX_SAMPLED_PIXELS)
    white_levels, black = np.broadcast_to(raw.plane_white, 3), float(raw.cell_black.mean())
    samples: list[list[NDArray[Any]]] = [[np.empty(0, planes.dtype)] for _ in range(3)]
    for (y, x, plane), colour in np.ndenumerate(np.atleast_3d(raw.cell_colours)):
        samples[colour].append(planes[y::row_step, x::cell_size, plane].ravel())
    levels = map(_find_saturation, map(np.concatenate, samples), [black] * 3, white_levels)
    return np.array([CLIP_FRACTION * level for level in levels])


def _find_saturation(samples: NDArray[Any], black: float, white: float) -> float:
    """Return the start of a peak that ends the histogram of `samples`, or else `white`."""
    minimum = black + _MIN_SATURATION * (white - black)
    highlights = samples[samples > minimum].astype(np.float64)
    if len(highlights) <= _OUTLIER_COUNT:
        return white
    maximum = np.partition(highlights, -_OUTLIER_COUNT)[-_OUTLIER_COUNT]
    bin_width = (1 - CLIP_FRACTION) * maximum
    peak = highlights[highlights >= maximum - bin_width]
    lower_bound = maximum - (1 + _COMPARED_BINS) * bin_width
    density = (np.count_nonzero(highlights >= lower_bound) - len(peak)) / _COMPARED_BINS
    is_saturated = lower_bound > minimum and len(peak) > _PEAK_DENSITY_RATIO * (density + 3)
    is_below_white = maximum < CLIP_FRACTION * white
    return float(np.quantile(peak, 0.05)) if is_saturated and is_below_white else white

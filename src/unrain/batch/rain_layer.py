"""The rain layer: what was removed from a photo, as a picture for an editor."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.estimate import RainEstimate, apply_estimate
from unrain.engine.photos import Photo, get_samples, wrap_array
from unrain.errors import InvalidValueError
from unrain.io.develop import develop
from unrain.io.dng.warp import list_lens_corrections
from unrain.photo.orientation import view_upright
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw

_DEMOSAIC_RADIUS = 16


def compute_rain_layer(source: Photo, result: Photo | RainEstimate) -> Picture:
    """Return `source` minus `result`, its derained copy, as an upright 16-bit picture.

    RAW photos are developed first, so the layer has the size and the encoding of `develop`.
    It has no alpha, and is 0 wherever `result` is not darker. An estimate of `source` is applied
    at strength 1.
    """
    if isinstance(result, RainEstimate):
        result = apply_estimate(source, result)
    source, result = wrap_array(source), wrap_array(result)
    if (actual := _describe_layout(result)) != (expected := _describe_layout(source)):
        raise InvalidValueError(f"`result` must be {expected}, like `source`, not {actual}")
    before, after = _render_upright(source), _render_upright(result)
    layer = np.atleast_3d(cv2.subtract(before.pixels, after.pixels))
    if isinstance(source, Raw) and isinstance(result, Raw) and not list_lens_corrections(source):
        # LibRaw's parallel X-Trans demosaicing gives a few other values in each run.
        # A lens correction moves pixels away from their sites, so this cannot follow one.
        layer[_find_affected_pixels(source, result, layer.shape) == 0] = 0
    return Picture(layer, icc_profile=before.icc_profile)


def _find_affected_pixels(source: Raw, result: Raw, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return 1 at each pixel of a development of `shape` that is near a changed site, else 0."""
    is_changed = np.atleast_3d(source.visible != result.visible).any(2).view(np.uint8)
    is_near = cv2.dilate(is_changed, np.ones((2 * _DEMOSAIC_RADIUS + 1,) * 2, np.uint8))
    upright_area = view_upright(is_near[source.display_area.slices], source.orientation)
    return cv2.resize(upright_area, shape[1::-1], interpolation=cv2.INTER_NEAREST)


def _describe_layout(photo: Raw | Picture) -> str:
    shape = get_samples(photo).shape
    return f"a {type(photo).__name__} of shape {shape} in orientation {photo.orientation}"


def _render_upright(photo: Raw | Picture) -> Picture:
    """Return the colour channels of `photo`, upright and in 16 bits."""
    if isinstance(photo, Raw):
        return develop(photo)
    colours = photo.pixels[..., : photo.colour_count]
    if colours.dtype == np.uint8:  # avoids a float temporary
        pixels = colours * np.uint16(257)
    else:
        pixels = Picture(colours).quantise_pixels(np.uint16)
    return Picture(view_upright(pixels, photo.orientation), icc_profile=photo.icc_profile)

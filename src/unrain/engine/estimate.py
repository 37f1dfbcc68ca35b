"""The rain estimate as a value, and its subtraction from a photo."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from unrain.engine.gain_map import correct_gain_map
from unrain.engine.highlights import limit_highlight_chroma
from unrain.engine.inputs import Tile
from unrain.engine.mask import Mask, MaskSampler
from unrain.engine.options import MAX_STRENGTH
from unrain.engine.photos import (
    Photo,
    compute_checksum,
    copy_photo,
    get_samples,
    match_type,
    select_image,
    wrap_array,
)
from unrain.engine.surroundings import iterate_headroom
from unrain.engine.tiling import UNPADDED_TILES, Window, plan_tiles
from unrain.errors import InvalidValueError
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw


@dataclass(frozen=True, eq=False)
class RainEstimate:
    """The rain in one photo."""

    correction: NDArray[np.float32] = field(repr=False)
    """What to subtract from the photo's array, in that array's shape, orientation and units.

    It is exactly 0 away from rain, in masked margins and in alpha.
    """
    checksum: int
    """Of the photo."""
    score: float = 1.0
    """The photo's rain score, as in `RainAnalysis`."""
    weight: float = 1.0
    """The factor that `correction` includes: `score`, or 1 if rain was assumed."""

    def __post_init__(self) -> None:
        if not np.isfinite(self.correction).all():
            raise InvalidValueError("correction must be finite")


def collect_estimate(
    photo: Photo, tiles: Iterable[Tile], score: float = 1.0, weight: float = 1.0
) -> RainEstimate:
    """Return the estimate of `photo` that `tiles`, from `Frame.convert_tiles`, make up."""
    wrapped_photo, correction = wrap_array(photo), np.zeros(get_samples(photo).shape, np.float32)
    image = select_image(wrapped_photo, correction)
    for window, tile in tiles:
        image[window] = tile
    return RainEstimate(correction, compute_checksum(wrapped_photo), score, weight)


def apply_estimate[PhotoType: Photo](
    photo: PhotoType, estimate: RainEstimate, strength: float = 1.0, *, mask: Mask | None = None
) -> PhotoType:
    """Return a copy of `photo` minus `strength`, from 0 to 2, times its `estimate`.

    `mask` scales `strength` at each pixel: where it is black, every value is kept.
    Integers are rounded, and no value is moved past 0 or the white level. The part of a strength
    over 1 moves no value below its surroundings.
    Raises `InvalidValueError` if `estimate` is of another photo.
    """
    check_strength(strength)
    wrapped_photo = wrap_array(photo)
    image = select_correction(wrapped_photo, estimate)
    tiles = ((window, image[window]) for window in plan_tiles(image.shape[:2], UNPADDED_TILES))
    return match_type(apply_tiles(wrapped_photo, tiles, strength, mask), photo)


def select_correction(photo: Raw | Picture, estimate: RainEstimate) -> NDArray[np.float32]:
    """Return `select_image` of the correction, after checking that `estimate` is of `photo`."""
    if not isinstance(estimate, RainEstimate):
        raise InvalidValueError(f"estimate must be a RainEstimate, not {type(estimate).__name__}")
    if estimate.checksum != compute_checksum(photo):
        raise InvalidValueError("estimate is of another photo; call Derainer.estimate on this one")
    shape = get_samples(photo).shape
    if np.atleast_3d(estimate.correction).shape != (*shape, 1)[:3]:
        shapes = f"{shape}, not {estimate.correction.shape}"
        raise InvalidValueError(f"estimate.correction must have the photo's shape {shapes}")
    return select_image(photo, estimate.correction.reshape(shape))


def apply_tiles(
    photo: Raw | Picture, tiles: Iterable[Tile], strength: float, mask: Mask | None = None
) -> Raw | Picture:
    """Return what `apply_estimate` does, for an estimate that arrives as `tiles`."""
    sampler = None if mask is None else MaskSampler(photo, mask)
    result = subtract_tiles(photo, tiles, strength, sampler)
    if isinstance(result, Picture):
        return correct_gain_map(cast(Picture, photo), result, strength, sampler)
    photo = cast(Raw, photo)
    limit_highlight_chroma(photo, result, sampler)
    if photo.has_zero_bad_pixels:  # a 0 marks a defective pixel, so none may appear or disappear
        np.maximum(result.visible, 1, out=result.visible)
        result.visible[photo.visible == 0] = 0
    return result


def subtract_tiles[PhotoType: Raw | Picture](
    photo: PhotoType, tiles: Iterable[Tile], strength: float, sampler: MaskSampler | None = None
) -> PhotoType:
    """Return a copy of `photo` minus `strength` times `tiles`, which are not read at strength 0.

    `sampler` scales `strength` at each pixel.
    """
    result = match_type(copy_photo(photo), photo)
    image = select_image(result, get_samples(result))
    white = photo.plane_white.astype(np.float32) if isinstance(photo, Raw) else photo.white
    # The surroundings come from the whole result at strength 1, so no tile or mask affects them.
    derained_image = image.copy() if strength > 1 else None
    for window, correction in tiles if strength else ():
        strengths = _read_strengths(strength, sampler, window, image.ndim)
        _subtract_in_place(image[window], np.minimum(strengths, 1) * correction, white)
        if derained_image is not None:
            _subtract_in_place(derained_image[window], correction.copy(), white)
    if derained_image is not None:
        for window, rain, headroom in iterate_headroom(photo, derained_image):
            excess = np.maximum(_read_strengths(strength, sampler, window, image.ndim) - 1, 0)
            _subtract_in_place(image[window], np.minimum(excess * rain, headroom), white)
    return result


def _read_strengths(
    strength: float, sampler: MaskSampler | None, window: Window, dimension_count: int
) -> NDArray[np.float32] | np.float32:
    """Return `strength` times the mask in `window`, for an image of `dimension_count` axes."""
    if sampler is None:
        return np.float32(strength)
    strengths = np.float32(strength) * sampler.read_window(window)
    return strengths[..., None] if dimension_count == 3 else strengths


def _subtract_in_place(samples: NDArray[Any], steps: NDArray[np.float32], white: Any) -> None:
    """Subtract `steps`, which is overwritten. A sample outside 0..`white` moves no further out."""
    if samples.dtype.kind != "f":
        np.rint(steps, out=steps)
    input_values = samples.astype(np.result_type(samples, np.float32))
    output_values = input_values - steps
    np.maximum(output_values, np.minimum(input_values, 0), out=output_values)
    np.minimum(output_values, np.maximum(input_values, white, out=input_values), out=output_values)
    samples[:] = output_values


def check_strength(strength: float) -> None:
    if not isinstance(strength, Real):
        raise InvalidValueError(f"`strength` must be a number, not {type(strength).__name__}")
    if not 0 <= strength <= MAX_STRENGTH:
        raise InvalidValueError(f"`strength` must be from 0 to {MAX_STRENGTH}, not {strength}")

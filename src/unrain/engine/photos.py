"""Uniform access to the three types of photo that the engine accepts."""

import zlib
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from unrain.errors import InvalidValueError
from unrain.photo.orientation import view_upright
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw

Photo = Raw | Picture | NDArray[Any]
"""An array is an upright picture: ``(H, W)`` grey, or ``(H, W, C)`` as in `Picture`."""


def wrap_array(photo: Photo) -> Raw | Picture:
    """Return an array as a `Picture`, and a `Raw` or `Picture` as it is."""
    if isinstance(photo, np.ndarray):
        return Picture(photo[..., None] if photo.ndim == 2 else photo)
    if not isinstance(photo, Raw | Picture):
        raise InvalidValueError(
            f"expected a Raw, a Picture or an array, not {type(photo).__name__}"
        )
    return photo


def match_type[PhotoType: Photo](result: Raw | Picture, input_photo: PhotoType) -> PhotoType:
    """Return `result` as the type of `input_photo`: the inverse of `wrap_array`."""
    if isinstance(input_photo, np.ndarray):
        return cast(PhotoType, get_samples(result).reshape(input_photo.shape))
    return cast(PhotoType, result)


def get_kind(photo: Raw | Picture) -> Literal["mosaic", "picture"]:
    return "mosaic" if isinstance(photo, Raw) else "picture"


def get_samples(photo: Photo) -> NDArray[Any]:
    """Return the whole array that `photo` stores."""
    if isinstance(photo, np.ndarray):
        return photo
    return photo.mosaic if isinstance(photo, Raw) else photo.pixels


def copy_photo(photo: Raw | Picture) -> Raw | Picture:
    if isinstance(photo, Raw):
        return replace(photo, mosaic=photo.mosaic.copy())
    return replace(photo, pixels=photo.pixels.copy())


def select_image(photo: Raw | Picture, array: NDArray[Any]) -> NDArray[Any]:
    """Return a view of `array`, shaped like `photo`'s samples, without masked margins or alpha."""
    if isinstance(photo, Raw):
        return array[photo.active.slices] if photo.active else array
    return np.atleast_3d(array)[..., : photo.colour_count]


def view_stored(array: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return a view of the upright `array` in storage order: the inverse of `view_upright`."""
    return view_upright(array, {6: 8, 8: 6}.get(orientation, orientation))


def compute_checksum(photo: Raw | Picture) -> int:
    """Return a CRC-32 of the samples of `photo`, and of the fields that give their geometry."""
    samples = get_samples(photo)
    layout = (photo.pattern, photo.active) if isinstance(photo, Raw) else None
    header = repr((samples.shape, samples.dtype, photo.orientation, layout))
    return zlib.crc32(np.ascontiguousarray(samples).data, zlib.crc32(header.encode()))

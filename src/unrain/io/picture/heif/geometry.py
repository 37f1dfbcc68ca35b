"""The size of an image item, and the properties that crop, rotate and mirror it."""

import math
import struct
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unrain.io.picture.boxes import Box
from unrain.io.picture.heif.container import Container, Item
from unrain.photo.limit import check_size
from unrain.photo.orientation import view_upright

TRANSFORMS = (b"clap", b"irot", b"imir")
_ROTATION_AND_MIRROR = {  # anticlockwise quarter turns, then the reversed axis, by EXIF code
    1: (0, None),
    2: (0, 1),
    3: (2, None),
    4: (0, 0),
    5: (1, 0),
    6: (3, None),
    7: (3, 0),
    8: (1, None),
}
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # each of the others is its own inverse


def check_sizes(container: Container) -> None:
    """Raise `UnsupportedError` if an image of `container` declares too many pixels."""
    for item in container.items.values():
        if item.find_property(b"ispe"):
            check_size(*get_size(item))
        if item.type == b"grid":
            width, height = struct.unpack_from(">II" if item.data[1] & 1 else ">HH", item.data, 4)
            check_size(height, width)


def get_size(item: Item) -> tuple[int, int]:
    """Return the height and the width of `item`, before its transforms."""
    width, height = struct.unpack(">4xII", item.find_property(b"ispe"))
    return height, width


def build_size_property(height: int, width: int) -> Box:
    return Box(b"ispe", struct.pack(">4xII", width, height))


def find_orientation(properties: list[Box]) -> int:
    """Return the EXIF code that equals the rotations and mirrorings in `properties`."""
    probe = result = np.arange(6).reshape(2, 3)
    for name, body in properties:
        if name == b"irot":
            result = np.rot90(result, body[0] % 4)
        elif name == b"imir":
            result = np.flip(result, body[0] % 2)
    return next(code for code in range(1, 9) if np.array_equal(view_upright(probe, code), result))


def set_orientation(item: Item, orientation: int) -> None:
    """Replace the rotation and the mirroring of `item` with those of the EXIF `orientation`."""
    turn_count, axis = _ROTATION_AND_MIRROR[orientation]
    item.remove_properties(b"irot", b"imir")
    item.properties.sort(key=lambda box: box.name == b"clap")  # transforms follow descriptions
    item.properties += [Box(b"irot", bytes([turn_count]))] if turn_count else []
    item.properties += [] if axis is None else [Box(b"imir", bytes([axis]))]


def align_pixels(pixels: NDArray[Any], item: Item, primary: Item) -> NDArray[Any]:
    """Return `pixels`, those of the gain map or auxiliary `item`, in `primary`'s storage order."""
    height, width = get_size(primary)
    # Some writers omit the transforms of an image that is stored as the primary image is.
    is_transposed = (pixels.shape[0] - pixels.shape[1]) * (height - width) < 0
    if is_transposed or item.find_property(b"irot") or item.find_property(b"imir"):
        pixels = view_upright(pixels, find_orientation(item.properties))
        pixels = _view_stored(pixels, find_orientation(primary.properties))
    return np.ascontiguousarray(pixels)


def _view_stored(upright_pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return the view of `upright_pixels` that `orientation` turns upright."""
    return view_upright(upright_pixels, _INVERSE_ORIENTATIONS.get(orientation, orientation))


def crop_pixels(pixels: NDArray[Any], properties: list[Box]) -> NDArray[Any]:
    """Return the clean aperture that `properties` select in `pixels`, both in storage order."""
    for index, (name, body) in enumerate(properties):
        if name == b"clap":
            orientation = find_orientation(properties[:index])
            view, fields = view_upright(pixels, orientation), struct.unpack(">4IiIiI", body)
            width, height, x, y = map(Fraction, fields[::2], fields[1::2])
            view = view[_get_slice(len(view), height, y), _get_slice(view.shape[1], width, x)]
            pixels = _view_stored(view, orientation)
    return np.ascontiguousarray(pixels)


def _get_slice(full_size: int, size: Fraction, centre_offset: Fraction) -> slice:
    start = max(math.floor(centre_offset + (full_size - size) / 2), 0)
    if start >= full_size or size < 1:
        raise ValueError("the clean aperture is outside the image")
    return slice(start, start + round(size))

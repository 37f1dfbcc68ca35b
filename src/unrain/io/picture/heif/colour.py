"""The colr properties of an image item, as an ICC profile and back."""

import struct
from contextlib import suppress

from unrain.errors import UnsupportedError
from unrain.io.picture.boxes import Box
from unrain.io.picture.heif.codecs import UNSPECIFIED
from unrain.io.picture.heif.container import Item
from unrain.photo import colour_space, icc

_SRGB_PRIMARIES, _SRGB_TRANSFER = 1, 13


def parse_nclx(item: Item) -> tuple[int, int, int]:
    """Return the H.273 primaries, transfer function and matrix of `item`."""
    nclx = item.find_property(b"colr", b"nclx")
    return struct.unpack_from(">3H", nclx, 4) if nclx else (UNSPECIFIED,) * 3


def find_profile(item: Item, *, is_grey: bool) -> bytes | None:
    """Return the colour space of `item` as an ICC profile; None for sRGB.

    An embedded profile takes precedence, unless it hides that the code points are PQ or HLG.
    """
    profile, (primaries, transfer, _) = _get_embedded_profile(item), parse_nclx(item)
    if profile and (transfer not in colour_space.HDR_TRANSFERS or icc.get_cicp(profile)):
        return profile
    return _build_profile(primaries, transfer, is_grey=is_grey)


def describe_profile(
    profile: bytes | None, source: Item, *, is_grey: bool
) -> tuple[int, int, list[Box]]:
    """Return the primaries, the transfer function and any ICC property that declare `profile`.

    They are those of the item `source`, if its colour space is `profile`.
    """
    if source.find_property(b"colr") and find_profile(source, is_grey=is_grey) == profile:
        (primaries, transfer, _), profile = parse_nclx(source), _get_embedded_profile(source)
    elif not profile:
        primaries, transfer = _SRGB_PRIMARIES, _SRGB_TRANSFER
    else:
        primaries, transfer, *_ = icc.get_cicp(profile) or (UNSPECIFIED, UNSPECIFIED)
        with suppress(UnsupportedError):
            if profile == _build_profile(primaries, transfer, is_grey=is_grey):
                profile = None
    return primaries, transfer, [Box(b"colr", b"prof" + profile)] if profile else []


def _get_embedded_profile(item: Item) -> bytes:
    return (item.find_property(b"colr", b"prof") or item.find_property(b"colr", b"rICC"))[4:]


def _build_profile(primaries: int, transfer: int, *, is_grey: bool) -> bytes | None:
    """Return the profile of the code points, of which 0 is reserved; None for sRGB."""
    primaries, transfer = primaries or UNSPECIFIED, transfer or UNSPECIFIED
    if primaries in (_SRGB_PRIMARIES, UNSPECIFIED) and transfer in (_SRGB_TRANSFER, UNSPECIFIED):
        return None
    return colour_space.build_cicp_profile(bytes([primaries, transfer, 0, 1]), is_grey=is_grey)

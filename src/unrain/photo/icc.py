"""Building and editing ICC profiles of the matrix and tone curve type."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unrain.photo.codecs import imagecodecs

type IccTags = dict[bytes, bytes]

_HEADER_SIZE = 128
_CURVE_TAGS = (b"rTRC", b"gTRC", b"bTRC")
_MATRIX_TAGS = (b"rXYZ", b"gXYZ", b"bXYZ", b"wtpt", b"chad")
_VERSION_4_4 = b"\4\x40\0\0"  # the first with a cicp tag
_CREATION_TIME = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)  # constant, so that outputs are repeatable


def is_grey_profile(profile: bytes) -> bool:
    return profile[16:20] == b"GRAY"


def parse_profile_tags(profile: bytes) -> IccTags:
    """Return the data of each tag of `profile` by signature; none if its table is truncated."""
    table_size = 12 * int.from_bytes(profile[_HEADER_SIZE : _HEADER_SIZE + 4])
    table = profile[_HEADER_SIZE + 4 : _HEADER_SIZE + 4 + table_size]
    entries = struct.iter_unpack(">4sII", table) if len(table) == table_size else ()
    return {name: profile[offset : offset + size] for name, offset, size in entries}


def get_cicp(profile: bytes) -> bytes:
    """Return the four H.273 code points in `profile`; empty if it has none."""
    cicp = parse_profile_tags(profile).get(b"cicp", b"")[8:12]
    return cicp if len(cicp) == 4 else b""


def build_curve(linear: NDArray[Any]) -> bytes:
    """Return the tone curve tag that maps evenly spaced stored values to `linear`, in 0..1."""
    table = np.rint(65535 * linear.clip(0, 1)).astype(">u2")
    return struct.pack(">4s4xI", b"curv", len(table)) + bytes(table)


def build_power_curve(exponent: float) -> bytes:
    """Return the tone curve tag that raises stored values to `exponent`."""
    return struct.pack(">4s8xI", b"para", round(65536 * exponent))


def build_profile(
    curve: bytes, chromaticities: Sequence[float] | None, description: str, cicp: bytes = b""
) -> bytes:
    """Return a profile with the tone curve tag `curve`, and the H.273 code points `cicp` if given.

    `chromaticities` are x and y of white, red, green and blue. None gives a grey profile.
    """
    if chromaticities is None:
        template = imagecodecs.cms_profile("sgray")
    else:
        white, primaries = chromaticities[:2], chromaticities[2:]
        template = imagecodecs.cms_profile("rgb", whitepoint=white, primaries=primaries, gamma=1.0)
    tags = parse_profile_tags(template) | ({b"cicp": b"cicp" + bytes(4) + cicp} if cicp else {})
    return _serialise_profile(template, tags, curve, description)


def build_srgb_profile() -> bytes:
    """Return Little CMS's sRGB profile, with a constant creation time."""
    profile = bytes(imagecodecs.cms_profile("srgb"))
    return profile[:24] + _CREATION_TIME + profile[36:]


def replace_curves(profile: bytes, curve: bytes, description: str) -> bytes | None:
    """Return `profile` with the tone curve tag `curve`; None if a lookup table defines it."""
    tags = parse_profile_tags(profile)
    if any(name.startswith((b"A2B", b"D2B")) for name in tags):
        return None
    tags = {name: data for name, data in tags.items() if name in _MATRIX_TAGS}
    return _serialise_profile(profile, tags, curve, description)


def _serialise_profile(template: bytes, tags: IccTags, curve: bytes, description: str) -> bytes:
    """Return a profile of `tags`, `curve` and `description`, with the header of `template`."""
    curves = dict.fromkeys([b"kTRC"] if is_grey_profile(template) else _CURVE_TAGS, curve)
    texts = {b"desc": _build_text(description), b"cprt": _build_text("No copyright")}
    tags = tags | curves | texts
    header = template[4:8] + _VERSION_4_4 + template[12:24] + _CREATION_TIME + template[36:84]
    header = header.ljust(_HEADER_SIZE - 4, b"\0")
    offsets: dict[bytes, int] = {}
    body, start = b"", _HEADER_SIZE + 4 + 12 * len(tags)
    for data in dict.fromkeys(tags.values()):
        offsets[data] = start + len(body)
        body += data + bytes(-len(data) % 4)
    table = [struct.pack(">4sII", name, offsets[data], len(data)) for name, data in tags.items()]
    return b"".join([(start + len(body)).to_bytes(4), header, len(tags).to_bytes(4), *table, body])


def _build_text(text: str) -> bytes:
    text_bytes = text.encode("utf-16-be")
    return struct.pack(">4s4xII4sII", b"mluc", 1, 12, b"enUS", len(text_bytes), 28) + text_bytes

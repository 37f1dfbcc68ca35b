"""Conversion of Apple's gain map to that of ISO 21496-1, for formats in which only that applies.

Apple's "Applying Apple HDR effect to your photos" gives the gain and the headroom.
"""

import math
import re
import struct
from contextlib import suppress
from dataclasses import replace

import numpy as np

from unrain.io.metadata import xmp
from unrain.io.picture import gain_map
from unrain.photo.colour_space import decode_bt709
from unrain.photo.picture import Picture
from unrain.photo.tiff import get_maker_note

_HEADROOM_PROPERTY = "http://ns.apple.com/HDRGainMap/1.0/HDRGainMapHeadroom"
_HEADROOM_TAG, _GAIN_TAG = 33, 48  # in the maker note
_MAX_STOPS = 16


def convert_apple_gain_map(picture: Picture) -> Picture:
    """Return `picture` with an ISO gain map, if it has only Apple's and its headroom is known."""
    if not (gains := picture.gain_map):
        return picture
    parameters = gain_map.parse_parameters(gains)
    if parameters.iso_metadata or parameters.auxiliary_type != gain_map.APPLE_TYPE:
        return picture
    if not 0 < (stops := _find_stops(picture, parameters.packet)) < _MAX_STOPS:
        return picture
    white = np.iinfo(gains.pixels.dtype).max
    factors = 1 + (2**stops - 1) * decode_bt709(np.linspace(0, 1, white + 1))
    table = np.rint(white * np.log2(factors) / stops).astype(gains.pixels.dtype)
    metadata = gain_map.build_iso_metadata([0, stops], [[0, stops, 1, 0, 0]])
    converted_gains = gain_map.build_gain_map(table[gains.pixels], gain_map.Parameters(metadata))
    return replace(picture, gain_map=converted_gains)


def _find_stops(picture: Picture, packet: bytes) -> float:
    """Return the binary logarithm of the headroom in `packet` or in the maker note; 0 if none."""
    document, note = xmp.parse_packet(packet), get_maker_note(picture.tags)
    with suppress(ValueError, ZeroDivisionError, struct.error):
        for node in xmp.find_nodes(document, _HEADROOM_PROPERTY) if document else ():
            return math.log2(float(xmp.get_value(node)))
        if note and note.data.startswith(b"Apple iOS"):
            headroom, gain = (_parse_rational(note.data, tag) for tag in (_HEADROOM_TAG, _GAIN_TAG))
            if headroom < 1:
                return 1.8 - 20 * gain if gain <= 0.01 else 1.601 - 0.101 * gain
            return 3 - 70 * gain if gain <= 0.01 else 2.303 - 0.303 * gain
    return 0


def _parse_rational(note: bytes, tag: int) -> float:
    """Return the signed rational `tag` of Apple's maker `note`. Raises `ValueError` if absent."""
    entry = re.escape(struct.pack(">HHI", tag, 10, 1))
    if not (match := re.search(entry + b"(....)", note, re.DOTALL)):
        raise ValueError(f"no tag {tag}")
    numerator, denominator = struct.unpack_from(">ii", note, int.from_bytes(match[1]))
    return float(numerator / denominator)

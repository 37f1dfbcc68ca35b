"""The serialised form of a DNG's opcode lists, which is big-endian in any file."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from tifffile import DATATYPE

from unrain.errors import translate_decode_errors
from unrain.photo.tiff import TAG_CODES, Directory, Tag, get_bytes, omit_tags

BEFORE_LINEARISATION, BEFORE_DEMOSAIC, AFTER_DEMOSAIC = (f"OpcodeList{n}" for n in (1, 2, 3))
_HEADER = struct.Struct(">4I")
_DNG_1_3, _OPTIONAL_FLAG = 0x01030000, 1


class OpcodeId(IntEnum):
    WARP_RECTILINEAR = 1
    WARP_FISHEYE = 2
    FIX_VIGNETTE_RADIAL = 3
    FIX_BAD_PIXELS_CONSTANT = 4
    FIX_BAD_PIXELS_LIST = 5
    MAP_TABLE = 7
    MAP_POLYNOMIAL = 8
    GAIN_MAP = 9
    DELTA_PER_ROW = 10
    DELTA_PER_COLUMN = 11
    SCALE_PER_ROW = 12
    SCALE_PER_COLUMN = 13


class Opcode(NamedTuple):
    """A processing step. With the default `flags`, a reader that lacks it may skip it."""

    id: int
    parameters: bytes
    version: int = _DNG_1_3
    flags: int = _OPTIONAL_FLAG

    @property
    def marks_zero_as_bad(self) -> bool:
        return self.id == OpcodeId.FIX_BAD_PIXELS_CONSTANT and self.parameters[:4] == bytes(4)


def parse_opcodes(tags: Directory, list_name: str) -> list[Opcode]:
    """Return the opcodes of the tag `list_name` in `tags`; none if it is absent."""
    data, opcodes, end = get_bytes(tags, list_name), [], 4
    with translate_decode_errors("DNG opcodes"):
        for _ in range(int.from_bytes(data[:4])):
            opcode_id, version, flags, size = _HEADER.unpack_from(data, end)
            end += _HEADER.size + size
            opcodes.append(Opcode(opcode_id, data[end - size : end], version, flags))
    return opcodes


def replace_opcodes(tags: Directory, list_name: str, opcodes: Sequence[Opcode]) -> Directory:
    """Return `tags` with `opcodes` in the tag `list_name`, which is omitted if there are none."""
    code = TAG_CODES[list_name]
    data = len(opcodes).to_bytes(4) + b"".join(
        _HEADER.pack(opcode_id, version, flags, len(parameters)) + parameters
        for opcode_id, parameters, version, flags in opcodes
    )
    return tags | {code: Tag(DATATYPE.UNDEFINED, data)} if opcodes else omit_tags(tags, [code])

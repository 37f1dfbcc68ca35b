"""The SEF trailer of a Samsung JPEG: named blocks, and a directory that locates them backwards."""

import struct
from typing import NamedTuple

_ENTRY = struct.Struct("<4sII")  # type, distance to the directory, and size
_HEADER_SIZE, _FOOTER_SIZE = 12, 8
_AUDIO_FOOTER_SIZE = 30  # an old index of file offsets, which repeats an entry of the directory


class Block(NamedTuple):
    type: bytes
    name: str
    extent: range


def parse_directory(data: bytes, min_offset: int) -> tuple[range, list[Block]]:
    """Return the extent of the directory that ends `data`, and its blocks from `min_offset` on.

    Both are empty if there is no valid directory.
    """
    end = len(data) - _AUDIO_FOOTER_SIZE * data.endswith(b"QDIOBS")
    footer = data[end - _FOOTER_SIZE : end]
    size = int.from_bytes(footer[:4], "little")
    start = end - _FOOTER_SIZE - size
    if footer[4:] != b"SEFT" or start < min_offset or not data.startswith(b"SEFH", start):
        return range(len(data), len(data)), []
    count = min(int.from_bytes(data[start + 8 : start + 12], "little"), size // _ENTRY.size - 1)
    blocks = []
    for index in range(count):
        type_id, distance, size = _ENTRY.unpack_from(
            data, start + _HEADER_SIZE + index * _ENTRY.size
        )
        if 8 <= size <= distance <= start - min_offset:
            offset = start - distance
            name_size = min(int.from_bytes(data[offset + 4 : offset + 8], "little"), size - 8)
            name = data[offset + 8 : offset + 8 + name_size].decode("latin-1")
            blocks.append(Block(type_id, name, range(offset, offset + size)))
    return range(start, len(data)), blocks


def build_directory(source_directory: bytes, blocks: list[Block], offset: int) -> bytes:
    """Return a directory of `blocks` to store at `offset`, in the version of `source_directory`."""
    entries = (
        _ENTRY.pack(type_id, offset - extent.start, len(extent)) for type_id, _, extent in blocks
    )
    directory = source_directory[:8] + struct.pack("<I", len(blocks)) + b"".join(entries)
    return directory + struct.pack("<I4s", len(directory), b"SEFT")

"""The proprietary metadata outside EXIF of CRW, MRW, RW2 and ARW files, as DNGPrivateData.

The layouts are those of Adobe's converter, as ExifTool's DNG module reads them.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress

from unrain.errors import CorruptError
from unrain.io.metadata.private_data import build_private_tags, serialise_block
from unrain.io.raw.metadata import MINOLTA_SIGNATURE, PANASONIC_SIGNATURE, parse_minolta_blocks
from unrain.io.tiff import parse_directory_at
from unrain.photo import tiff
from unrain.photo.tiff import Directory, MakerNote, Tag

_CIFF_IMAGE_IDS = (0x2005, 0x2007, 0x2008)  # the sensor data and two previews
_CIFF_HEAP_TYPES, _CIFF_INLINE_FLAG = (0x2800, 0x3000), 0x4000
_MAX_CIFF_ENTRY_COUNT, _MAX_RECORD_SIZE = 1024, 2**22
_MINOLTA_BLOCK_NAMES = (b"\0PRD", b"\0WBG", b"\0RIF")
_PANASONIC_OMITTED_CODES = (0x2E, 0x111, 0x117, 0x118, 0x127, 0x2BC, 0x83BB)
"""Previews, the location of the sensor data, XMP and IPTC."""
_SONY_DATA_OFFSET, _SONY_DATA_SIZE = 0x7200, 0x7201


def extract_private_tags(data: bytes, root: Directory) -> Directory:
    """Return the DNGPrivateData tag for the file `data`; none if it has no such metadata.

    `root` is its first directory, or empty.
    """
    with suppress(struct.error, CorruptError):  # as for EXIF, damaged metadata is omitted
        if data.startswith(b"HEAPCCDR", 6):
            return build_private_tags(b"CRW ", _build_canon_record(data))
        if data.startswith(MINOLTA_SIGNATURE):
            return build_private_tags(b"MRW ", _build_minolta_record(data))
        if data.startswith(PANASONIC_SIGNATURE):
            return build_private_tags(b"Pano", _build_panasonic_record(root))
        if tiff.get_text(root, "Make").upper().startswith("SONY"):
            return build_private_tags(b"SR2 ", _build_sony_record(data, root))
    return {}


def _join_entries(byte_order: bytes, entries: list[bytes]) -> bytes:
    return byte_order + struct.pack(">H", len(entries)) + b"".join(entries)


def _build_canon_record(data: bytes) -> bytes:
    """Return the entries of the CRW file `data` as a flat list, without its images."""
    entries, size = [], 0
    for code, value in _iterate_ciff_entries(data):
        if code not in _CIFF_IMAGE_IDS and size + len(value) <= _MAX_RECORD_SIZE:
            entries.append(struct.pack(">HI", code, len(value)) + value)
            size += len(value)
    return _join_entries(b"II", entries)


def _iterate_ciff_entries(data: bytes) -> Iterator[tuple[int, memoryview]]:
    """Yield the code and the value of each entry in the nested heaps of the CRW file `data`."""
    entry_budget = _MAX_CIFF_ENTRY_COUNT  # a damaged heap may contain itself

    def list_entries(heap: memoryview) -> list[tuple[int, memoryview]]:
        (offset,) = struct.unpack("<I", heap[-4:])
        (count,) = struct.unpack_from("<H", heap, offset)
        table = heap[offset + 2 :][: 10 * min(count, entry_budget)]
        return [
            (code, table[10 * index + 2 :][:8] if code & _CIFF_INLINE_FLAG else heap[start:][:size])
            for index, (code, size, start) in enumerate(struct.iter_unpack("<HII", table))
        ]

    stack = list_entries(memoryview(data)[int.from_bytes(data[2:6], "little") :])[::-1]
    while stack and (entry_budget := entry_budget - 1):
        code, value = stack.pop()
        if code & 0xF800 in _CIFF_HEAP_TYPES:
            stack += list_entries(value)[::-1]
        else:
            yield code, value


def _build_minolta_record(data: bytes) -> bytes:
    """Return the sensor, white balance and settings blocks of the MRW file `data`."""
    blocks = parse_minolta_blocks(data)
    names = (name for name in blocks if name in _MINOLTA_BLOCK_NAMES)
    return _join_entries(b"MM", [n + len(blocks[n]).to_bytes(4) + blocks[n] for n in names])


def _build_panasonic_record(root: Directory) -> bytes:
    """Return the tags of the RW2 directory `root`, each followed by its values."""
    entries = [
        struct.pack(">HHI", code, tag.type, len(tag.values)) + tag.data
        for code, tag in tiff.omit_tags(root, _PANASONIC_OMITTED_CODES).items()
        if isinstance(tag, Tag)
    ]
    return _join_entries(b"II", entries)


def _build_sony_record(data: bytes, root: Directory) -> bytes:
    """Return the SR2Private directory of the ARW file `data`, up to the end of its enciphered data.

    That holds the white balance presets, and the lens corrections of the earlier models.
    """
    pointer = tiff.get_bytes(root, "DNGPrivateData")
    start = int.from_bytes(pointer, "little") if len(pointer) == 4 else 0
    tags = (
        parse_directory_at(data[: start + _MAX_RECORD_SIZE], b"II", start)
        if data.startswith(b"II")
        else {}
    )
    offset, size = (int(tiff.get_number(tags, c)) for c in (_SONY_DATA_OFFSET, _SONY_DATA_SIZE))
    if not start < offset < offset + size <= min(len(data), start + _MAX_RECORD_SIZE):
        return b""
    return serialise_block(MakerNote(data[start : offset + size], start, "<"))

"""The metadata of Canon's CR3 files, which is stored as TIFF files in ISO media boxes."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from tifffile import DATATYPE

from unrain.errors import CorruptError
from unrain.io.metadata import exif
from unrain.io.tiff import parse_tiff
from unrain.photo import tiff
from unrain.photo.tiff import TAG_CODES, Directory, MakerNote, Tag

_HEADER_SIZE = 2**20  # the metadata boxes are within this many bytes
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_MAKER_NOTE, _NOTE_OFFSET = TAG_CODES["MakerNote"], 8
_EXIF_RECORD_TYPES = (7, 8, 9)
_RECORD_HEADER, _BLOCK_HEADER = struct.Struct("<IH6x"), struct.Struct("<II")  # size and type


def parse_cr3_tags(data: bytes) -> Directory:
    """Return the tags of the file `data`. CMT1 to CMT4 hold the root, EXIF, maker note and GPS."""
    header = data[:_HEADER_SIZE]
    tags = tiff.omit_tags(exif.parse_exif(_find_box(header, b"CMT1")), (tiff.EXIF, tiff.GPS))
    for code, name in ((tiff.EXIF, b"CMT2"), (tiff.GPS, b"CMT4")):
        with suppress(CorruptError):
            tags[code] = [parse_tiff(_find_box(header, name), code)]
    note_tags: Directory = {}
    for block in (*_iterate_timed_notes(data, header), _find_box(header, b"CMT3")):
        with suppress(CorruptError):
            note_tags |= parse_tiff(block, _MAKER_NOTE)
    if note_tags:
        note = _build_maker_note(note_tags)
        tags = exif.replace_exif(tags, tiff.get_exif(tags) | {_MAKER_NOTE: note})
    if packet := _find_box(header, b"uuid" + _XMP_UUID):
        tags[exif.XMP] = Tag(DATATYPE.BYTE, packet)
    return tags


def _find_box(data: bytes, name: bytes) -> bytes:
    """Return the body of the first box `name` in `data`, which is empty if there is none."""
    match = re.search(b"(....)" + re.escape(name), data, re.DOTALL)
    return data[match.end() : match.start() + int.from_bytes(match[1])] if match else b""


def _iterate_timed_notes(data: bytes, header: bytes) -> Iterator[bytes]:
    """Yield the maker notes in the first sample of the CTMD track of the file `data`.

    They hold the colour data and the lens correction tables, which CMT3 lacks.
    """
    track = header.partition(b"CTMD")[2]
    sizes, offset = _find_box(track, b"stsz"), int.from_bytes(_find_box(track, b"co64")[8:16])
    size = int.from_bytes(sizes[4:8]) or int.from_bytes(sizes[12:16])
    sample = data[offset : offset + min(size, _HEADER_SIZE)]
    for record_type, record in _iterate_records(sample, _RECORD_HEADER):
        if record_type in _EXIF_RECORD_TYPES:
            blocks = _iterate_records(record, _BLOCK_HEADER)
            yield from (block for code, block in blocks if code == _MAKER_NOTE)


def _iterate_records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the body of each record in `data`. A size includes the `header`."""
    offset = 0
    while offset + header.size <= len(data):
        size, record_type = header.unpack_from(data, offset)
        yield record_type, data[offset + header.size : offset + size]
        offset += max(size, header.size)


def _build_maker_note(tags: Directory) -> MakerNote:
    """Return `tags` as in a CR2: a directory, its values, and a footer with its offset."""
    entries = [(code, tag) for code, tag in sorted(tags.items()) if isinstance(tag, Tag)]
    table, values = bytearray(struct.pack("<H", len(entries))), bytearray()
    values_offset = _NOTE_OFFSET + 6 + 12 * len(entries)
    for code, tag in entries:
        field = tag.data
        if len(field) > 4:
            field = struct.pack("<I", values_offset + len(values))
            values += tag.data + bytes(len(tag.data) % 2)
        table += struct.pack("<HHI4s", code, tag.type, len(tag.values), field)
    footer = struct.pack("<4sI", b"II*\0", _NOTE_OFFSET)
    return MakerNote(b"".join([table, bytes(4), values, footer]), _NOTE_OFFSET, "<")

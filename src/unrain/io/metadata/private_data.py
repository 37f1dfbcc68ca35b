"""Adobe's layout of DNGPrivateData: named records that hold a maker's proprietary metadata."""

import struct

from tifffile import DATATYPE

from unrain.photo.tiff import TAG_CODES, Directory, MakerNote, Tag, get_bytes

PRIVATE_DATA = TAG_CODES["DNGPrivateData"]
_SIGNATURE, _MAKER_NOTE_NAME = b"Adobe\0", b"MakN"
_RECORD_HEADER = struct.Struct(">4sI")  # name and size
_BLOCK_HEADER = struct.Struct(">2sI")  # byte order and offset in the source


def build_private_tags(name: bytes, body: bytes) -> Directory:
    """Return a DNGPrivateData tag with the record `name`; no tag if `body` is empty."""
    record = _RECORD_HEADER.pack(name, len(body)) + body + bytes(len(body) % 2)
    return {PRIVATE_DATA: Tag(DATATYPE.BYTE, _SIGNATURE + record)} if body else {}


def serialise_block(block: MakerNote) -> bytes:
    """Return the body of a record that holds `block`, with its byte order and source offset."""
    byte_order = b"II" if block.byte_order == "<" else b"MM"
    return _BLOCK_HEADER.pack(byte_order, block.offset) + block.data


def insert_maker_note(tags: Directory, note: MakerNote) -> Directory | None:
    """Return `tags` with `note` as the first record of their private data.

    Returns None if that data has another layout, or already holds a maker note.
    """
    data = get_bytes(tags, "DNGPrivateData") or _SIGNATURE
    if not data.startswith(_SIGNATURE) or extract_maker_note(tags):
        return None
    head = get_bytes(build_private_tags(_MAKER_NOTE_NAME, serialise_block(note)), "DNGPrivateData")
    return tags | {PRIVATE_DATA: Tag(DATATYPE.BYTE, head + data.removeprefix(_SIGNATURE))}


def extract_maker_note(tags: Directory) -> MakerNote | None:
    """Return the maker note in the private data of `tags`, or None."""
    data, offset = get_bytes(tags, "DNGPrivateData"), len(_SIGNATURE)
    while data.startswith(_SIGNATURE) and offset + _RECORD_HEADER.size <= len(data):
        name, size = _RECORD_HEADER.unpack_from(data, offset)
        start = offset + _RECORD_HEADER.size
        body, offset = data[start : start + size], start + size + size % 2
        if name == _MAKER_NOTE_NAME and len(body) > _BLOCK_HEADER.size + 4:
            byte_order, source_offset = _BLOCK_HEADER.unpack_from(body)
            order = "<" if byte_order == b"II" else ">"
            return MakerNote(body[_BLOCK_HEADER.size :], source_offset, order)
    return None

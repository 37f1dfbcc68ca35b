"""Identifying a container and its truncation, and the metadata boxes of MP4 and MOV files."""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from unrain.errors import CorruptError, UnsupportedError
from unrain.io.video import matroska

_FIRST_BOX_NAMES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip", b"pnot")
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_MAX_METADATA_SIZE = 2**26


class Box(NamedTuple):
    """`start`, `payload_start` and `end` are offsets in the file."""

    name: bytes
    start: int
    payload_start: int
    end: int


class MetadataBoxes(NamedTuple):
    user_data: bytes = b""
    """The children of ``moov/udta``, except XMP: Android's location, camera data, cover art."""
    keyed_data: bytes = b""
    """The box ``moov/meta``, with Apple's and Android's keys."""
    xmp: bytes = b""


def check_container(file: BinaryIO) -> str:
    """Return the muxer for the container of `file`: ``mp4``, ``mov`` or ``matroska``.

    Raises `CorruptError` if `file` is truncated, and `UnsupportedError` for another container.
    """
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    header = file.read(12)
    if not header:
        raise CorruptError("the file is empty")
    if header.startswith(matroska.SIGNATURE):
        muxer, end = "matroska", matroska.find_segment_end(file) or 0
    elif header[4:8] in _FIRST_BOX_NAMES:
        muxer = "mp4" if header[4:8] == b"ftyp" and header[8:] != b"qt  " else "mov"
        boxes = [b for b in _iterate_boxes(file) if b.name in (b"moov", b"moof", b"mdat")]
        if not any(box.name == b"moov" for box in boxes):
            raise CorruptError("truncated, or its recording was interrupted: it has no moov box")
        end = boxes[-1].end  # some cameras append data that is not a box
    else:
        hint = "remux a video in another container with: ffmpeg -i INPUT -c copy OUTPUT.mkv"
        raise UnsupportedError(f"not an MP4, MOV or MKV file; {hint}")
    if end > file_size:
        raise CorruptError(f"truncated: it has {file_size} bytes of at least {end}")
    return muxer


def read_metadata_boxes(file: BinaryIO) -> MetadataBoxes:
    """Return the file-level metadata of the MP4 or MOV `file`."""
    user_data = keyed_data = xmp = b""
    for box in _iterate_boxes(file):
        if box.name == b"uuid":
            payload = _read_range(file, box.payload_start, box.end)
            xmp = payload.removeprefix(_XMP_UUID) if payload.startswith(_XMP_UUID) else xmp
        for child in _iterate_boxes(file, box) if box.name == b"moov" else ():
            if child.name == b"meta":
                keyed_data += _read_range(file, child.start, child.end)
            for item in _iterate_boxes(file, child) if child.name == b"udta" else ():
                if item.name == b"XMP_":
                    xmp = _read_range(file, item.payload_start, item.end)
                elif item.end <= child.end:
                    user_data += _read_range(file, item.start, item.end)
    return MetadataBoxes(user_data, keyed_data, xmp)


def write_metadata_boxes(file: BinaryIO, metadata: MetadataBoxes, muxer: str) -> None:
    """Replace the file-level metadata of `file`, which ends with its ``moov`` box, by `metadata`.

    FFmpeg would omit the keys that it does not know, and move others to where phones ignore them.
    """
    *_, movie = _iterate_boxes(file)
    children = [box for box in _iterate_boxes(file, movie) if box.name not in (b"udta", b"meta")]
    tracks = b"".join(_read_range(file, box.start, box.end, movie.end) for box in children)
    user_data, trailer = metadata.user_data, b""
    if muxer == "mov":
        user_data += _build_box(b"XMP_", metadata.xmp)
    else:
        trailer = _build_box(b"uuid", _XMP_UUID + metadata.xmp)
    file.seek(movie.start)
    file.write(_build_box(b"moov", tracks + metadata.keyed_data + _build_box(b"udta", user_data)))
    file.write(trailer)
    file.truncate()


def _iterate_boxes(file: BinaryIO, parent: Box | None = None) -> Iterator[Box]:
    """Yield the children of `parent`, or the top-level boxes. The last may end beyond `file`."""
    file_size = file.seek(0, os.SEEK_END)
    start, end = (parent.payload_start, min(parent.end, file_size)) if parent else (0, file_size)
    while start + 8 <= end:
        file.seek(start)
        size, name, long_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\xff"))
        size, header_size = (long_size, 16) if size == 1 else (size or end - start, 8)
        if size < header_size:
            return
        yield Box(name, start, start + header_size, start + size)
        start += size


def _read_range(file: BinaryIO, start: int, end: int, max_size: int = _MAX_METADATA_SIZE) -> bytes:
    """Return the bytes `start` to `end` of `file`; none if incomplete or over `max_size`."""
    file.seek(start)
    content = file.read(end - start) if end - start <= max_size else b""
    return content if len(content) == end - start else b""


def _build_box(name: bytes, payload: bytes) -> bytes:
    return struct.pack(">I4s", 8 + len(payload), name) + payload

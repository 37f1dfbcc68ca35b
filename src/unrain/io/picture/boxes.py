"""The boxes of the ISO base media file format, which hold HEIF, AVIF and JPEG XL files."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_EXIF_OFFSET_SIZE = 4


class Box(NamedTuple):
    name: bytes
    body: bytes

    def serialise(self) -> bytes:
        return (8 + len(self.body)).to_bytes(4) + self.name + self.body


def locate_boxes(file: BinaryIO) -> Iterator[tuple[bytes, range]]:
    """Yield the name of each box of `file`, and the extent of its body, which may exceed the file.

    Trailing bytes that are no box are ignored.
    """
    offset, file_size = 0, file.seek(0, io.SEEK_END)
    while offset + 8 <= file_size:
        file.seek(offset)
        size, name = struct.unpack(">I4s", file.read(8))
        size = read_integer(file, 8) if size == 1 else size or file_size - offset
        extent = range(file.tell(), offset + size)
        if extent.stop < extent.start or not name.isascii():
            return
        yield name, extent
        offset = extent.stop


def read_extent(file: BinaryIO, extent: range) -> bytes:
    """Return the bytes `extent` of `file`. Raises `ValueError` if the file is shorter."""
    if extent.stop > (file_size := file.seek(0, io.SEEK_END)):
        raise ValueError(f"the data ends at byte {file_size} of {extent.stop}")
    file.seek(extent.start)
    return file.read(len(extent))


def read_integer(file: BinaryIO, size: int) -> int:
    """Return the next big-endian integer of `size` bytes in `file`."""
    if len(data := file.read(size)) < size:
        raise ValueError("a box ends before its fields do")
    return int.from_bytes(data)


def parse_boxes(data: bytes) -> list[Box]:
    """Return the consecutive boxes in `data`."""
    file = io.BytesIO(data)
    return [Box(name, read_extent(file, extent)) for name, extent in locate_boxes(file)]


def unwrap_exif(payload: bytes) -> bytes:
    """Return the TIFF block in `payload`, an Exif item or box, which starts with its offset."""
    return payload[_EXIF_OFFSET_SIZE + int.from_bytes(payload[:_EXIF_OFFSET_SIZE]) :]


def wrap_exif(block: bytes, prefix: bytes = b"") -> bytes:
    """Return the Exif item or box of the TIFF `block`, which follows `prefix`."""
    return len(prefix).to_bytes(_EXIF_OFFSET_SIZE) + prefix + block

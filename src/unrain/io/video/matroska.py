"""The element structure of Matroska files. FFmpeg skips damaged elements without an error."""

import os
from typing import BinaryIO, NamedTuple

from unrain.errors import CorruptError

SIGNATURE = b"\x1a\x45\xdf\xa3"
_SEGMENT, _CLUSTER = 0x18538067, 0x1F43B675
_KNOWN_IDS = {
    *(int.from_bytes(SIGNATURE), _SEGMENT, 0xEC, 0xBF),  # the last are Void and CRC-32
    # The children of a segment, then those of a cluster.
    *(0x114D9B74, 0x1549A966, 0x1654AE6B, _CLUSTER, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367),
    *(0xE7, 0xA7, 0xAB, 0xA3, 0xA0, 0xAF, 0x5854),
}


class _Element(NamedTuple):
    id: int
    payload_start: int
    end: int | None
    """None if the size is unknown, as in a live recording."""


def find_segment_end(file: BinaryIO) -> int | None:
    """Return the end offset that the segment of `file` declares, if any."""
    element = _read_element(file, 0)
    while element.id != _SEGMENT:
        element = _read_element(file, element.end or element.payload_start)
    return element.end


def check_elements(file: BinaryIO) -> None:
    """Raise `CorruptError` unless valid elements fill the segment of `file` and its clusters."""
    offset, end = 0, find_segment_end(file) or file.seek(0, os.SEEK_END)
    while offset < end:
        element = _read_element(file, offset)
        if (element.end or 0) > end:
            raise CorruptError(f"truncated or damaged: the element at byte {offset} is incomplete")
        is_parent = element.id in (_SEGMENT, _CLUSTER)
        offset = element.payload_start if is_parent or not element.end else element.end


def _read_element(file: BinaryIO, offset: int) -> _Element:
    file.seek(offset)
    header = file.read(12).ljust(12, b"\0")
    id_length = 9 - header[0].bit_length()
    element_id, size_length = int.from_bytes(header[:id_length]), 9 - header[id_length].bit_length()
    if element_id not in _KNOWN_IDS or size_length > 8:
        raise CorruptError(f"truncated or damaged: no valid Matroska element at byte {offset}")
    unknown_size = (1 << 7 * size_length) - 1
    size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
    start = offset + id_length + size_length
    return _Element(element_id, start, None if size == unknown_size else start + size)

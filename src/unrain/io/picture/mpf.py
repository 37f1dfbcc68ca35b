"""The Multi-Picture Format (CIPA DC-007): the images that are appended to a JPEG."""

import struct
from collections.abc import Sequence
from itertools import accumulate

from tifffile import DATATYPE

from unrain.errors import CorruptError
from unrain.io.jpeg_stream import (
    APP2,
    SOI_BYTES,
    Segment,
    find_jpeg_end,
    select_segments,
    serialise_segments,
)
from unrain.io.metadata.exif import parse_exif
from unrain.photo.tiff import Tag

MPF_PREFIX = b"MPF\0"
UNDEFINED_CLASS, PREVIEW_CLASS, FRAME_CLASS, PRIMARY_CLASS, ORIGINAL_CLASS, GAIN_MAP_CLASS = range(
    6
)
"""The high byte of an image's type code."""

_VERSION, _IMAGE_COUNT, _ENTRIES = 0xB000, 0xB001, 0xB002
_ENTRY_FORMAT = "III4x"  # attributes, size and offset
_ENTRY_SIZE = struct.calcsize(_ENTRY_FORMAT)


def list_appended_images(data: bytes, segments: list[Segment]) -> list[tuple[int, int]]:
    """Return the class and the offset of each JPEG that follows the image `segments` in `data`."""
    images, end, is_truncated = [], segments[-1].offset, False
    for segment in select_segments(segments, MPF_PREFIX)[:1]:
        block = segment.body.removeprefix(MPF_PREFIX)
        tag, order = parse_exif(block).get(_ENTRIES), "<" if block.startswith(b"II") else ">"
        table = tag.data if isinstance(tag, Tag) and not len(tag.data) % _ENTRY_SIZE else b""
        for attributes, _, offset in struct.iter_unpack(order + _ENTRY_FORMAT, table[_ENTRY_SIZE:]):
            start, image_class = segment.offset + len(MPF_PREFIX) + offset, attributes >> 16 & 0xFF
            if start >= end and data.startswith(SOI_BYTES + b"\xff", start):
                images.append((image_class, start))
            is_truncated |= image_class == FRAME_CLASS and end < len(data) <= start
    if is_truncated:
        raise CorruptError("truncated: the file ends before its last frame")
    if not images and data.startswith(SOI_BYTES + b"\xff", end):  # the index is absent or stale
        return [(UNDEFINED_CLASS, end)]
    return images


def list_image_extents(data: bytes, segments: list[Segment]) -> list[range]:
    """Return the bytes of each JPEG that follows the image `segments` in `data`."""
    starts = (start for _, start in list_appended_images(data, segments))
    return [range(start, find_jpeg_end(data, start)) for start in starts]


def join_images(head: bytes, tail: bytes, images: Sequence[bytes]) -> bytes:
    """Return the JPEG `head` + `tail`, with `images` appended and their index between the two."""
    if not images:
        return head + tail
    table_size = _ENTRY_SIZE * (1 + len(images))
    # The index is laid out here because readers expect its directory before its table.
    index = struct.pack(">4sIH", b"MM\0*", 8, 3)
    index += struct.pack(">HHI4s", _VERSION, DATATYPE.UNDEFINED, 4, b"0100")
    index += struct.pack(">HHII", _IMAGE_COUNT, DATATYPE.LONG, 1, 1 + len(images))
    index += struct.pack(">HHII4x", _ENTRIES, DATATYPE.UNDEFINED, table_size, len(index) + 16)
    first_offset = len(index) + table_size + len(tail)
    primary_size = len(head) + 4 + len(MPF_PREFIX) + first_offset
    index += struct.pack(f">{_ENTRY_FORMAT}", PRIMARY_CLASS << 16, primary_size, 0)
    offsets = accumulate(map(len, images), initial=first_offset)
    for image, offset in zip(images, offsets, strict=False):
        index += struct.pack(f">{_ENTRY_FORMAT}", UNDEFINED_CLASS, len(image), offset)
    return b"".join([head, serialise_segments([Segment(APP2, MPF_PREFIX + index)]), tail, *images])

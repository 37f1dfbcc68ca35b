"""Erasure of the still images in data of an unknown layout, which would show the rain."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.errors import UnrainError, translate_decode_errors
from unrain.io import jpeg_stream as stream
from unrain.io.metadata.previews import build_placeholder, is_jpeg_header
from unrain.io.picture.thumbnail import is_thumbnail

_SIGNATURE = re.compile(
    rb"\xff\xd8\xff[\xc0-\xc4\xdb\xdd\xe0-\xef\xfe]|\x89PNG\r\n\x1a\n|RIFF....WEBPVP8"
    rb"|\0\0\0.ftyp(?:hei[cx]|mif1|avif)",
    re.DOTALL,
)
_PNG_END = b"IEND\xaeB`\x82"
_HEIF_BOX_NAMES = (b"ftyp", b"meta", b"mdat", b"free", b"skip", b"moov", b"uuid")


def erase_stills(data: bytes, pixels: NDArray[Any] | None) -> bytes:
    """Return `data` with its stills overwritten; empty if it holds only stills and padding.

    A grey JPEG is kept as a map if it does not resemble the photo's `pixels`, where given.
    """
    output, extents = bytearray(data), list(_iterate_stills(data, pixels))
    for start, stop in extents:
        output[start:stop] = bytes(stop - start)
    if not output.strip(b"\0\xff"):
        return b""
    for start, stop in extents:
        # At offset 0, a placeholder would be read as a second frame of the photo.
        if start and data.startswith(stream.SOI_BYTES, start):
            output[start:stop] = build_placeholder(stop - start).ljust(stop - start, b"\0")
    return bytes(output)


def is_grey_jpeg(data: bytes, start: int) -> bool:
    """Return whether the JPEG at `start` in `data` has one channel."""
    headers = (s for s in stream.iterate_segments(data, start) if s.marker in stream.FRAME_MARKERS)
    return any(header.body[5:6] == b"\1" for header in headers)


def _iterate_stills(data: bytes, pixels: NDArray[Any] | None) -> Iterator[tuple[int, int]]:
    """Yield the start and stop offset of each still. A truncated one ends with `data`."""
    stop = 0
    while match := _SIGNATURE.search(data, stop):
        start, stop = match.span()
        if not match[0].startswith(stream.SOI_BYTES):
            stop = min(max(_find_end_offset(data, start), stop), len(data))
            yield start, stop
        elif is_jpeg_header(match):
            stop = stream.find_jpeg_end(data, start)
            if pixels is None or not _is_map(data[start:stop], pixels):
                yield start, stop


def _is_map(jpeg: bytes, pixels: NDArray[Any]) -> bool:
    """Return whether `jpeg` is grey, and no copy of the colour photo `pixels` at up to its size."""
    if pixels.shape[2] == 1 or not is_grey_jpeg(jpeg, 0):
        return False
    with suppress(UnrainError), translate_decode_errors("appended image"):
        candidate = stream.decode_segments(list(stream.iterate_segments(jpeg)))
        luma = np.atleast_3d(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
        return not is_thumbnail(np.ascontiguousarray(candidate[::2, ::2]), luma)
    return False


def _find_end_offset(data: bytes, start: int) -> int:
    """Return the offset at which the PNG, WebP, HEIF or AVIF file at `start` in `data` ends."""
    if data.startswith(b"RIFF", start):
        return start + 8 + int.from_bytes(data[start + 4 : start + 8], "little")
    if data.startswith(b"\x89PNG", start):
        offset = data.find(_PNG_END, start)
        return offset + len(_PNG_END) if offset >= 0 else len(data)
    while data.startswith(_HEIF_BOX_NAMES, start + 4):
        size = int.from_bytes(data[start : start + 4])
        start += (int.from_bytes(data[start + 8 : start + 16]) if size == 1 else size) or len(data)
    return min(start, len(data))

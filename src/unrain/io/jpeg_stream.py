"""The marker segments of a JPEG stream, and decoding that detects damaged scan data.

Pillow and imagecodecs discard libjpeg's warnings, which are its only report of such damage.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import simplejpeg  # type: ignore[import-untyped]
from numpy.typing import NDArray

from unrain.errors import UnsupportedError
from unrain.photo.codecs import imagecodecs
from unrain.photo.limit import check_size

APP0, APP1, APP2, APP13, APP14, COMMENT = 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xFE
SOS, EOI = 0xDA, 0xD9
FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
SOI_BYTES, EOI_BYTES = b"\xff\xd8", b"\xff\xd9"
MAX_BODY_SIZE = 65533

_SEQUENTIAL_MARKERS = {0xC0, 0xC1, 0xC9}
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # any but a restart marker
_RESTART_MARKER = re.compile(rb"\xff([\xd0-\xd7])")
_DAMAGE_WARNING = re.compile("Corrupt JPEG data|Premature end|Inconsistent progression")
_EXTRANEOUS_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_MAX_TRAILING_SIZE = 16  # arbitrary bytes that an encoder may leave after its last coded block
_ZERO_RUN = bytes(16)


class Segment(NamedTuple):
    marker: int
    body: bytes = b""
    """The bytes that the segment's length covers."""
    scan: bytes = b""
    """The entropy-coded data that follows a start-of-scan segment."""
    offset: int = 0
    """The offset of `body` in the parsed data."""


class FrameHeader(NamedTuple):
    bit_depth: int
    height: int
    width: int
    channel_count: int


def iterate_segments(data: bytes, start: int = 0) -> Iterator[Segment]:
    """Yield the segments of the stream at `start` in `data`, up to and including its EOI marker.

    Extraneous bytes between segments are skipped.
    """
    match = _MARKER.search(data, start + 2)
    while match:
        marker, offset = match[0][1], match.end()
        if marker == EOI:
            yield Segment(EOI, offset=offset)
            return
        end = offset + int.from_bytes(data[offset : offset + 2])
        match = _MARKER.search(data, end)
        scan = data[end : match.start() if match else None] if marker == SOS else b""
        yield Segment(marker, data[offset + 2 : end], scan, offset + 2)


def find_jpeg_end(data: bytes, start: int) -> int:
    """Return the end offset of the stream at `start` in `data`; that of `data` if it has no EOI."""
    return next((s.offset for s in iterate_segments(data, start) if s.marker == EOI), len(data))


def serialise_segments(segments: Iterable[Segment]) -> bytes:
    """Return `segments` as bytes, without SOI and EOI markers."""
    return b"".join(
        part
        for marker, body, scan, _ in segments
        if marker != EOI
        for part in (struct.pack(">BBH", 0xFF, marker, len(body) + 2), body, scan)
    )


def select_segments(segments: Iterable[Segment], *prefixes: bytes) -> list[Segment]:
    """Return the application segments of `segments` whose body starts with one of `prefixes`."""
    return [item for item in segments if item.marker >= APP0 and item.body.startswith(prefixes)]


def parse_frame_header(segments: Iterable[Segment]) -> FrameHeader:
    """Return the first frame header in `segments`. Raises `ValueError` if there is none."""
    for segment in segments:
        if segment.marker in FRAME_MARKERS:
            return FrameHeader(*struct.unpack_from(">BHHB", segment.body))
    raise ValueError("no frame header")


def decode_segments(segments: list[Segment]) -> NDArray[Any]:
    """Return the ``(H, W, C)`` grey or RGB pixels of `segments`; uint16 if they have over 8 bits.

    Raises `ValueError` with libjpeg's message if the scan data is damaged.
    """
    header = parse_frame_header(segments)
    check_size(header.height, header.width)
    if header.channel_count == 4:
        raise UnsupportedError("a CMYK picture; convert it to RGB")
    if (strict_pixels := decode_strictly(segments)) is not None:
        return strict_pixels
    pixels: NDArray[Any] = np.atleast_3d(
        imagecodecs.jpeg8_decode(_build_normalised_stream(segments))
    )
    if header.bit_depth == 8:
        return pixels
    scale = np.float32(65535 / (2**header.bit_depth - 1))
    return np.asarray(np.rint(pixels * scale), np.uint16)


def decode_strictly(segments: list[Segment]) -> NDArray[Any] | None:
    """Return the pixels of `segments`, or raise `ValueError` if their scan data is damaged.

    Returns None for a stream that the strict decoder rejects for another reason, such as its bit
    depth, its subsampling or harmless padding.
    """
    colour_space = "gray" if parse_frame_header(segments).channel_count == 1 else "rgb"
    is_terminated, scans = segments[-1].marker == EOI, [s.scan for s in segments if s.marker == SOS]
    if not is_terminated and len(scans) > 1:  # libjpeg cannot tell that a whole scan is missing
        raise ValueError("the file ends before its last scan does")
    try:
        return np.asarray(simplejpeg.decode_jpeg(_build_normalised_stream(segments), colour_space))
    except ValueError as error:
        is_corrupt = _DAMAGE_WARNING.search(str(error)) and not _is_padding(str(error), scans)
        if is_corrupt or not is_terminated or not all(map(_has_ordered_restarts, scans)):
            raise
    return None


def _build_normalised_stream(segments: list[Segment]) -> bytes:
    """Return `segments` without the header faults that libjpeg warns about and then ignores.

    It reports only its first warning, so each of them would hide damage in the scan.
    """
    is_sequential = any(segment.marker in _SEQUENTIAL_MARKERS for segment in segments)
    normalised_segments = []
    for segment in segments:
        if segment.marker == APP0 and segment.body.startswith(b"JFIF\0"):
            normalised_segments.append(segment._replace(body=b"JFIF\0\1" + segment.body[6:]))
        elif segment.marker == SOS and is_sequential:  # its spectral selection is always 0 to 63
            normalised_segments.append(segment._replace(body=segment.body[:-3] + b"\0\x3f\0"))
        elif segment.marker < APP0 or segment.marker == APP14:
            normalised_segments.append(segment)
    return b"".join([SOI_BYTES, serialise_segments(normalised_segments), EOI_BYTES])


def _is_padding(warning: str, scans: list[bytes]) -> bool:
    """Return whether `warning` is about bytes that an encoder left after the blocks of `scans`.

    Damage gives the same warning when it makes the decoder finish early. The remainder is then
    coded data, or the end of a run of zeros that was decoded as blocks.
    """
    if not (match := _EXTRANEOUS_WARNING.search(warning)):
        return False
    size, marker = int(match[1]), bytes([0xFF, int(match[2], 16)])
    chunks = [chunk.rstrip(b"\xff") for scan in scans for chunk in scan.split(marker)]
    run_sizes = (len(chunk) - len(chunk.rstrip(chunk[-1:])) for chunk in chunks)
    is_fill_run = any(
        max(size, 3) <= run_size < size + _MAX_TRAILING_SIZE for run_size in run_sizes
    )
    if is_fill_run and marker == EOI_BYTES:  # no later damage can hide behind this warning
        return True
    is_trailing_data = size <= _MAX_TRAILING_SIZE and len(scans) == 1  # cameras write one scan
    has_zero_run = any(_ZERO_RUN in (c.rstrip(b"\0") if is_fill_run else c) for c in chunks)
    return (is_fill_run or is_trailing_data) and not has_zero_run


def _has_ordered_restarts(scan: bytes) -> bool:
    markers = _RESTART_MARKER.findall(scan)
    return all(ord(marker) % 8 == index % 8 for index, marker in enumerate(markers))

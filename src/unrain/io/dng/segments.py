"""Detection of the damage in a DNG's tiles or strips that their decoders pass over."""

import math
from contextlib import suppress

import numpy as np
from tifffile import COMPRESSION, PLANARCONFIG

from unrain.errors import CorruptError, translate_decode_errors
from unrain.io.jpeg_stream import decode_strictly, iterate_segments
from unrain.io.tiff import get_segment_type, list_extents
from unrain.photo.codecs import imagecodecs
from unrain.photo.limit import check_size
from unrain.photo.tiff import Directory, get_number

_SOI, _EOI = b"\xff\xd8", b"\xff\xd9"
_BASELINE_FRAME, _EXTENDED_FRAME, _LOSSLESS_FRAME, _SCAN = 0xC0, 0xC1, 0xC3, 0xDA
_ZERO_RUN = bytes(32)
_PADDING = b"\x55" * 8  # contains neither a marker nor the invalid Huffman code of all ones


def check_segments(data: bytes, image: Directory, *, reports_overrun: bool) -> None:
    """Raise `CorruptError` if a tile or strip of `image` in the file `data` is missing or damaged.

    `reports_overrun` is whether the decoder fails by itself on a JPEG stream that ends early.
    """
    extents, segment_type = list_extents(image), get_segment_type(image).lower()
    is_jpeg = get_number(image, "Compression") in (COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY)
    if (is_jpeg or not reports_overrun) and len(extents) < _count_segments(image):
        raise CorruptError(f"truncated or damaged: its list of {segment_type}s is incomplete")
    for index, (start, size) in enumerate(extents):
        with translate_decode_errors(f"sensor data in {segment_type} {index}"):
            if not start or not (size or reports_overrun):
                raise ValueError("it is empty")
            if is_jpeg and size:
                check_jpeg(data[start : start + size], reports_overrun=reports_overrun)


def _count_segments(image: Directory) -> int:
    height, width = get_number(image, "ImageLength"), get_number(image, "ImageWidth")
    row_count = get_number(image, "TileLength") or get_number(image, "RowsPerStrip") or height
    column_count = get_number(image, "TileWidth") or width
    is_planar = get_number(image, "PlanarConfiguration") == PLANARCONFIG.SEPARATE
    plane_count: int = get_number(image, "SamplesPerPixel", 1) if is_planar else 1
    counts = height / (row_count or 1), width / (column_count or 1)
    return plane_count * math.prod(map(math.ceil, counts))


def check_jpeg(stream: bytes, *, reports_overrun: bool) -> None:
    """Raise `ValueError` if the JPEG `stream` is damaged. See `check_segments`."""
    marker, scan_start = _parse_jpeg_header(stream)
    if marker == _BASELINE_FRAME:
        decode_strictly(list(iterate_segments(stream)))
    elif marker == _LOSSLESS_FRAME and (not reports_overrun or _ZERO_RUN in stream):
        # Zeros are valid codes, of a flat area for one, but erased data decodes to a wrong length.
        _check_lossless_length(stream, scan_start)


def _parse_jpeg_header(stream: bytes) -> tuple[int, int]:
    """Return the frame marker of the JPEG `stream`, and the offset of its entropy-coded data."""
    offset, frame_marker = 2, 0
    while stream.startswith(_SOI) and stream.startswith(b"\xff", offset):
        marker = stream[offset + 1]
        if marker in (_BASELINE_FRAME, _EXTENDED_FRAME, _LOSSLESS_FRAME):
            frame_marker = marker
            check_size(*(int.from_bytes(stream[i : i + 2]) for i in (offset + 5, offset + 7)))
        offset += 1 if marker == 0xFF else 2 + int.from_bytes(stream[offset + 2 : offset + 4])
        if marker == _SCAN:
            return frame_marker, offset
    raise ValueError("invalid JPEG header")


def _check_lossless_length(stream: bytes, scan_start: int) -> None:
    """Raise `ValueError` unless the samples of the lossless JPEG `stream` use up its scan.

    libjpeg warns of both faults, but no binding reports that for a lossless stream. Bytes are
    in use if replacing them changes the samples.
    """
    if (end := stream.rfind(_EOI, scan_start)) < 0 and stream.endswith(_ZERO_RUN):
        raise ValueError("its end is erased")
    scan = stream[:end] if end >= 0 else stream
    tail_end = len(scan.rstrip(b"\0\xff"))  # some encoders pad the scan
    head = scan[: tail_end - len(_PADDING)].rstrip(b"\xff")  # 0xFF would start a marker
    with suppress(imagecodecs.JpegError):  # LibRaw accepts some tables that libjpeg does not
        samples = imagecodecs.jpeg_decode(scan + _EOI)
        if not np.array_equal(samples, imagecodecs.jpeg_decode(scan + _PADDING + _EOI)):
            raise ValueError("the JPEG data ends before the last sample")
        modified_scan = head + _PADDING + scan[tail_end:]
        is_conclusive = len(head) > scan_start and modified_scan != scan and np.ptp(samples)
        if is_conclusive and np.array_equal(samples, imagecodecs.jpeg_decode(modified_scan + _EOI)):
            raise ValueError("extraneous JPEG data after the last sample")

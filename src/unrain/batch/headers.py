"""Reading an output's XMP, and detecting its truncation, without reading its pixels."""

import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import tifffile

from unrain.errors import UnrainError, translate_decode_errors
from unrain.io.files import open_regular_file
from unrain.io.picture.boxes import locate_boxes
from unrain.io.picture.heif.decode import read_heif_packet
from unrain.io.picture.jxl import read_jxl_packet
from unrain.io.picture.trailer import is_complete_jpeg
from unrain.io.video import containers
from unrain.io.video.formats import is_video_name

_JPEG_APP1, _JPEG_START_OF_SCAN = 0xFFE1, 0xFFDA
_XMP_PREFIX, _EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xap/", b"http://ns.adobe.com/xmp/ext"
_EXTENDED_XMP_HEADER_SIZE = 75  # the namespace, a GUID, the total length and the offset


class Header(NamedTuple):
    packet: bytes
    is_complete: bool
    """Whether the file ends where its structure does."""


def read_header(path: Path) -> Header:
    """Return the header of the output `path`, which is empty if the file cannot be parsed."""
    readers = {
        b"\xff\xd8": _read_jpeg_header,
        b"\x89P": _read_png_header,
        b"RI": _read_webp_header,
        b"II": _read_tiff_header,
        b"MM": _read_tiff_header,
        b"\0\0": _read_box_header,
    }
    with suppress(UnrainError), open_regular_file(path) as file, translate_decode_errors("output"):
        if is_video_name(path):
            return _read_video_header(file, path)
        return readers[file.read(2)](file, os.fstat(file.fileno()).st_size)
    return Header(b"", False)


def _read_jpeg_header(file: BinaryIO, file_size: int) -> Header:
    packet = b""
    while True:
        marker, length = struct.unpack(">HH", file.read(4))
        if marker == _JPEG_START_OF_SCAN or length < 2:
            is_complete = _has_trailer(file, b"\xff\xd9")
            file.seek(0)
            return Header(packet, is_complete or is_complete_jpeg(file.read()))
        body = file.read(length - 2)
        if marker == _JPEG_APP1 and body.startswith(_XMP_PREFIX):
            packet += body
        elif marker == _JPEG_APP1 and body.startswith(_EXTENDED_XMP_PREFIX):
            packet += body[_EXTENDED_XMP_HEADER_SIZE:]


def _read_png_header(file: BinaryIO, file_size: int) -> Header:
    packet, offset = b"", 8
    while True:
        file.seek(offset)
        length, name = struct.unpack(">I4s", file.read(8))
        if name == b"IDAT" or not name.isalpha():
            return Header(packet, _has_trailer(file, b"IEND\xaeB`\x82"))
        if name == b"iTXt":
            packet += file.read(min(length, file_size))
        offset += 12 + length


def _read_webp_header(file: BinaryIO, file_size: int) -> Header:
    offset = 12
    while True:
        file.seek(offset)
        name, length = struct.unpack("<4sI", file.read(8))
        offset += 8 + length + length % 2
        if name == b"XMP " or not length:  # XMP follows the pixels
            return Header(file.read(min(length, file_size)), offset <= file_size)


def _read_tiff_header(file: BinaryIO, file_size: int) -> Header:
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        root = tiff.pages.first
        end_offsets = [root.offset + 6 + 12 * len(root.tags)]  # the end of the directory itself
        for page in (root, *(root.pages or ())):
            end_offsets += map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        return Header(bytes(root.tags.valueof("XMP", b"")), max(end_offsets) <= file_size)


def _read_video_header(file: BinaryIO, path: Path) -> Header:
    """Raises `CorruptError` if `file` is truncated."""
    if containers.check_container(file) != "matroska":
        return Header(containers.read_metadata_boxes(file).xmp, True)
    from unrain.io.video.properties import read_matroska_packet

    return Header(read_matroska_packet(path), True)


def _read_box_header(file: BinaryIO, file_size: int) -> Header:
    boxes = list(locate_boxes(file))
    packet = read_jxl_packet(file) if boxes[0][0] == b"JXL " else read_heif_packet(file)
    last_name, last_extent = boxes[-1]
    has_pixels = last_name in (b"mdat", b"mpvd", b"jxlc", b"jxlp")
    return Header(packet, has_pixels and last_extent.stop == file_size)


def _has_trailer(file: BinaryIO, trailer: bytes) -> bool:
    file.seek(-len(trailer), os.SEEK_END)
    return file.read() == trailer

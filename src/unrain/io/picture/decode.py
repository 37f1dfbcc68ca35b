"""Decoding a file in any picture format as a `Picture`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import tifffile

from unrain.errors import CorruptError, translate_decode_errors
from unrain.io.jpeg_stream import iterate_segments, parse_frame_header
from unrain.io.picture.heif.decode import check_heif_size, decode_heif
from unrain.io.picture.jpeg import decode_jpeg
from unrain.io.picture.jxl import check_jxl_size, decode_jxl
from unrain.io.picture.png import check_png_size, decode_png
from unrain.io.picture.tiff import decode_tiff
from unrain.io.picture.webp import decode_webp
from unrain.photo.formats import Format
from unrain.photo.limit import check_size
from unrain.photo.picture import Picture

_HEADER_SIZE = 2**20
_DECODERS: dict[Format, Callable[[bytes], Picture]] = {
    Format.JPG: decode_jpeg,
    Format.PNG: lambda data: replace(decode_png(data), is_lossless=True),
    Format.WEBP: decode_webp,
    Format.TIFF: decode_tiff,
    Format.HEIC: partial(decode_heif, format=Format.HEIC),
    Format.AVIF: partial(decode_heif, format=Format.AVIF),
    Format.JXL: decode_jxl,
}


def check_header(file: BinaryIO, format: Format) -> None:
    """Raise `UnsupportedError` if the header of `file` declares too many pixels; else rewind it."""
    with suppress(CorruptError), translate_decode_errors(format.name):  # decoding reports damage
        if format is Format.TIFF:
            with tifffile.TiffFile(file) as tiff:
                for page in (tiff.pages.first, *(tiff.pages.first.pages or ())):
                    check_size(page.keyframe.imagelength, page.keyframe.imagewidth)
        elif format is Format.JPG:
            header = parse_frame_header(iterate_segments(file.read(_HEADER_SIZE)))
            check_size(header.height, header.width)
        elif format is Format.PNG:
            check_png_size(file.read(_HEADER_SIZE))
        elif format in (Format.HEIC, Format.AVIF):
            check_heif_size(file)
        elif format is Format.JXL:
            check_jxl_size(file)
    file.seek(0)


def decode_picture(data: bytes, format: Format) -> Picture:
    """Return the picture in the file `data`, which is in `format`."""
    with translate_decode_errors(format.name):
        return _DECODERS[format](data)

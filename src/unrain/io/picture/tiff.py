"""TIFF files that hold a developed picture."""

import io
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, DATATYPE, EXTRASAMPLE, PHOTOMETRIC, PREDICTOR, SAMPLEFORMAT

from unrain.errors import CorruptError, UnsupportedError
from unrain.io import jpeg_stream
from unrain.io.metadata import exif, photoshop
from unrain.io.picture.thumbnail import is_thumbnail
from unrain.io.tiff import (
    build_image_tags,
    build_segment_tags,
    get_byte_order,
    parse_tiff,
    serialise_tiff,
)
from unrain.photo.codecs import imagecodecs
from unrain.photo.formats import Format
from unrain.photo.limit import check_size
from unrain.photo.picture import Picture
from unrain.photo.threads import get_thread_limit
from unrain.photo.tiff import TAG_CODES, Directory, Tag, build_tags, get_bytes

_ROWS_PER_STRIP = 64
_SEVERAL_PAGES_MESSAGE = "a TIFF of several pages or a stack; save them as single pictures"
_UNCHECKED_COMPRESSIONS = (
    COMPRESSION.NONE,
    COMPRESSION.LZW,
    COMPRESSION.PACKBITS,
    COMPRESSION.ZSTD,
)
"""These need not have a checksum, and tifffile pads a segment that decodes to too few bytes."""


def decode_tiff(data: bytes) -> Picture:
    """Return the picture in the TIFF file `data`."""
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if _is_stack(file):
            raise UnsupportedError(_SEVERAL_PAGES_MESSAGE)
        root = parse_tiff(data)
        if (layer_count := photoshop.count_layers(get_bytes(root, "ImageSourceData"))) > 1:
            raise UnsupportedError(
                f"a TIFF of {layer_count} Photoshop layers; save a flattened copy"
            )
        pixels = _decode_page(page, data)
        for extra_page in (frame.aspage() for frame in (*file.pages[1:], *(page.pages or ()))):
            if not extra_page.is_reduced and not _is_thumbnail_page(extra_page, pixels, data):
                raise UnsupportedError(_SEVERAL_PAGES_MESSAGE)
        tags = exif.select_descriptive_tags(root)
        tags = exif.add_resources(tags, get_bytes(root, "ImageResources"))
        if EXTRASAMPLE.UNSPECIFIED in page.extrasamples:  # a saved selection, not alpha
            tags |= build_tags(DATATYPE.SHORT, ExtraSamples=EXTRASAMPLE.UNSPECIFIED)
        orientation = int(page.tags.valueof("Orientation", 1))
        orientation = orientation if orientation in range(1, 9) else 1
        is_lossless = page.compression != COMPRESSION.JPEG
        return Picture(
            pixels, orientation, page.iccprofile, tags, Format.TIFF, is_lossless=is_lossless
        )


def encode_tiff(pixels: NDArray[Any], tags: Directory, profile: bytes | None) -> bytes:
    """Return a TIFF file of `pixels`, with `tags` and the ICC `profile`."""
    byte_order = get_byte_order(tags)

    def encode_strip(top: int) -> bytes:
        differences = imagecodecs.delta_encode(pixels[top : top + _ROWS_PER_STRIP], axis=1)
        samples = differences.astype(f"{byte_order}u{pixels.itemsize}", copy=False)
        return bytes(imagecodecs.deflate_encode(samples.tobytes(), level=1))

    with ThreadPoolExecutor(get_thread_limit()) as pool:
        strips = list(pool.map(encode_strip, range(0, len(pixels), _ROWS_PER_STRIP)))
    photometric = PHOTOMETRIC.RGB if pixels.shape[2] > 2 else PHOTOMETRIC.MINISBLACK
    bit_depth = 8 * pixels.itemsize
    tags |= build_image_tags(pixels.shape, bit_depth, COMPRESSION.ADOBE_DEFLATE, photometric)
    tags |= build_segment_tags("Strip", strips, RowsPerStrip=_ROWS_PER_STRIP)
    tags |= build_tags(DATATYPE.SHORT, Predictor=PREDICTOR.HORIZONTAL)
    if profile:
        tags[TAG_CODES["InterColorProfile"]] = Tag(DATATYPE.UNDEFINED, profile)
    return serialise_tiff(tags)


def _is_stack(file: tifffile.TiffFile) -> bool:
    """Return whether `file` stores several frames behind its first directory."""
    page = file.pages.first
    if page.imagedepth > 1:
        return True
    # An editor that saves one frame of a stack keeps its description, so the size must fit too.
    has_space = file.filehandle.size >= page.dataoffsets[0] + 2 * page.nbytes
    return bool(page.is_contiguous and has_space and file.series[0].size > page.size)


def _is_thumbnail_page(page: tifffile.TiffPage, pixels: NDArray[Any], data: bytes) -> bool:
    try:
        return page.size <= pixels.size / 4 and is_thumbnail(_decode_page(page, data), pixels)
    except UnsupportedError:
        return False


def _decode_page(page: tifffile.TiffPage, data: bytes) -> NDArray[Any]:
    """Return the ``(H, W, C)`` pixels of `page`, which is in the file `data`."""
    check_size(page.imagelength, page.imagewidth)
    _check_layout(page)
    extents = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(map(sum, extents)) > len(data):
        raise CorruptError("truncated: the file ends before its pixels do")
    if len(extents) < np.prod(page.chunked) or not all(map(all, extents)):
        raise ValueError("a strip or tile is missing")

    def check_segment(index: int) -> None:
        offset, size = extents[index]
        _check_segment(page, index, data[offset : offset + size])

    if not page.is_contiguous:
        with ThreadPoolExecutor(get_thread_limit()) as pool:
            list(pool.map(check_segment, range(int(np.prod(page.chunked)))))
    elif page.dataoffsets[0] + page.nbytes > len(data):
        raise CorruptError("truncated: the file ends before its pixels do")
    pixels = np.atleast_3d(page.asarray(maxworkers=get_thread_limit()))
    if page.axes.startswith("S"):
        pixels = np.moveaxis(pixels, 0, 2)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        pixels = (page.colormap.T >> 8).astype(np.uint8)[pixels[..., 0]]
    return pixels


def _check_segment(page: tifffile.TiffPage, index: int, data: bytes) -> None:
    """Raise `ValueError` if `data`, the strip or tile `index` of `page`, is damaged."""
    if page.compression == COMPRESSION.JPEG:
        tables = list(jpeg_stream.iterate_segments(page.jpegtables or b""))
        jpeg_stream.decode_strictly([*tables[:-1], *jpeg_stream.iterate_segments(data)])
    elif page.compression in _UNCHECKED_COMPRESSIONS:
        _, (_, _, top, left, _), shape = page.decode(None, index)
        sample_size = page.bitspersample // 8
        if page.fillorder == tifffile.FILLORDER.LSB2MSB:
            data = bytes(imagecodecs.bitorder_decode(data))
        full_size = int(np.prod(shape)) * sample_size
        size = len(tifffile.TIFF.DECOMPRESSORS[page.compression](data, out=full_size))
        row_count = min(shape[1], page.imagelength - top)  # a border tile may be stored cropped
        widths = (shape[2], min(shape[2], page.imagewidth - left))
        if size < full_size and all(size != row_count * w * shape[3] * sample_size for w in widths):
            raise ValueError(f"strip or tile {index} decodes to {size} of {full_size} bytes")


def _check_layout(page: tifffile.TiffPage) -> None:
    colour_space = PHOTOMETRIC(page.photometric).name
    if colour_space == "YCBCR" and page.compression == COMPRESSION.JPEG:
        colour_space = "RGB"  # the JPEG decoder converts it
    if colour_space not in ("RGB", "MINISBLACK", "PALETTE"):
        raise UnsupportedError(f"a TIFF in {colour_space} colours; convert it to RGB or grey")
    if page.bitspersample not in (8, 16) or page.sampleformat != SAMPLEFORMAT.UINT:
        samples = f"{page.bitspersample}-bit {SAMPLEFORMAT(page.sampleformat).name}"
        raise UnsupportedError(f"a TIFF of {samples} samples; save it as 8- or 16-bit integers")
    extra_channel_count = page.samplesperpixel - (3 if colour_space == "RGB" else 1)
    if extra_channel_count > 1 or EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        raise UnsupportedError("a TIFF with premultiplied or several extra channels; flatten it")

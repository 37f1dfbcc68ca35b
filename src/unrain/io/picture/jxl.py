"""JPEG XL files, with their metadata boxes and gain map."""

import io
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from unrain.errors import OutputError, UnsupportedError
from unrain.io.metadata import exif
from unrain.io.picture import gain_map, samples
from unrain.io.picture.boxes import (
    Box,
    locate_boxes,
    parse_boxes,
    read_extent,
    read_integer,
    unwrap_exif,
    wrap_exif,
)
from unrain.io.picture.jpeg import decode_jpeg
from unrain.io.picture.jxl_header import CODESTREAM_OFFSETS, CODESTREAM_SIGNATURE, HeaderReader
from unrain.io.picture.png import ANIMATION_MESSAGE
from unrain.photo import colour_space, icc
from unrain.photo.codecs import imagecodecs
from unrain.photo.formats import Format
from unrain.photo.limit import check_size
from unrain.photo.orientation import view_upright
from unrain.photo.picture import GainMap, Picture
from unrain.photo.threads import get_thread_limit

_MAX_BOX_SIZE = 2**28  # when decompressed
_DISTANCE, _EFFORT = 0.3, 4  # a distance of 1 is the threshold of visibility
_MAX_FLOAT_SAMPLE = 1.25  # lossy coding overshoots white by less
_ISO_METADATA_SIZES = (61, 141)  # of one channel and of three
_NO_ALTERNATE_COLOUR = bytes(5)  # the sizes of an absent colour encoding and ICC profile


def check_jxl_size(file: BinaryIO) -> None:
    """Raise `UnsupportedError` if the JPEG XL `file` declares too many pixels."""
    header = HeaderReader(file)
    check_size(header.height, header.width)


def read_jxl_packet(file: BinaryIO) -> bytes:
    """Return the uncompressed XMP of the JPEG XL container `file`, without reading its pixels."""
    extents = [extent for name, extent in locate_boxes(file) if name == b"xml "]
    return read_extent(file, extents[0]) if extents else b""


def decode_jxl(data: bytes) -> Picture:
    """Return the picture in the JPEG XL file `data`.

    Its orientation is that of the codestream, since the standard tells viewers to ignore EXIF's.
    """
    picture, boxes = _decode_codestream(data), _parse_metadata_boxes(data)
    info = {
        "exif": unwrap_exif(boxes.get(b"Exif", b"")),
        "xmp": boxes.get(b"xml "),
        "icc_profile": picture.icc_profile,
    }
    gains, extras = None, b""
    if b"jhgm" in boxes:
        gains, extras = _decode_gain_map(boxes[b"jhgm"])
    elif b"jbrd" in boxes:  # a recompressed JPEG, which holds its gain map as it was
        with suppress(ValueError, imagecodecs.JpegxlError):  # edited metadata prevents this
            gains = decode_jpeg(bytes(imagecodecs.jpegxl_decode_jpeg(data))).gain_map
    result = exif.build_picture(
        picture.pixels,
        info,
        format=Format.JXL,
        bit_depth=picture.bit_depth,
        is_lossless=picture.is_lossless and b"jbrd" not in boxes,
        gain_map=gains,
        extras=extras,
    )
    return replace(result, orientation=picture.orientation)


def encode_jxl(picture: Picture, pixels: NDArray[Any], exif_block: bytes, packet: bytes) -> bytes:
    """Return a JPEG XL file of `pixels`, with the profile and the gain map of `picture`.

    The pixels are stored upright, because imagecodecs cannot set a codestream's orientation.
    """
    source_bit_depth = picture.bit_depth or 16
    bit_depth = 8 if pixels.itemsize == 1 else source_bit_depth if source_bit_depth > 8 else 16
    profile, is_grey = picture.icc_profile, pixels.shape[2] < 3
    if profile and icc.is_grey_profile(profile) != is_grey:  # libjxl rejects a mismatch
        if is_grey:
            pixels = pixels[..., [0, 0, *range(pixels.shape[2])]]
        else:
            profile = colour_space.convert_grey_profile(profile)
    content = _encode_codestream(picture, pixels, bit_depth, profile, usecontainer=True)
    boxes = parse_boxes(content)
    metadata = [Box(b"Exif", wrap_exif(exif_block))] if exif_block else []
    metadata += [Box(b"xml ", packet)] if packet else []
    if picture.gain_map and (bundle := _encode_gain_map(picture, picture.gain_map)):
        metadata.append(Box(b"jhgm", bundle))
    index = next(index for index, box in enumerate(boxes) if box.name in CODESTREAM_OFFSETS)
    return b"".join(box.serialise() for box in (*boxes[:index], *metadata, *boxes[index:]))


def _parse_metadata_boxes(data: bytes) -> dict[bytes, bytes]:
    """Return the body of the first box of each name in `data`, decompressed, but no codestream."""
    file, boxes = io.BytesIO(data), dict[bytes, bytes]()
    for name, extent in () if data.startswith(CODESTREAM_SIGNATURE) else locate_boxes(file):
        if name == b"brob":
            body = read_extent(file, extent)
            if body[:4] in (b"Exif", b"xml ", b"jhgm") and body[:4] not in boxes:
                buffer = np.empty(_MAX_BOX_SIZE, np.uint8).data  # untouched pages cost nothing
                boxes[body[:4]] = bytes(imagecodecs.brotli_decode(body[4:], out=buffer))
        elif name in (b"Exif", b"xml ", b"jhgm", b"jbrd"):
            boxes.setdefault(name, read_extent(file, extent))
    return boxes


def _decode_codestream(data: bytes) -> Picture:
    """Return the pixels, orientation, profile and coding of `data`, a codestream or a container."""
    check_jxl_size(io.BytesIO(data))
    options: dict[str, Any] = {"keeporientation": True}
    info = imagecodecs.jpegxl_info(data, **options)
    if info["frames"] > 1:
        raise UnsupportedError(ANIMATION_MESSAGE)
    if info["extrachannels"] not in ((), (imagecodecs.JPEGXL.CHANNEL.ALPHA,)):
        names = ", ".join(channel.name.lower() for channel in info["extrachannels"])
        raise UnsupportedError(f"a JPEG XL with the extra channels {names}; save it as RGB or RGBA")
    if _is_fallback_colour_space(info):
        options["transfer"] = "srgb"  # linear light would band, and sRGB's gamut would clip
        if info["colorspace"] == imagecodecs.JPEGXL.COLOR_SPACE.RGB:
            options["primaries"] = "p3" if info["bitspersample"] <= 8 else "bt2100"
        info = imagecodecs.jpegxl_info(data, **options)
    thread_count = get_thread_limit() or os.process_cpu_count()
    codes = imagecodecs.jpegxl_decode(data, numthreads=thread_count, **options)
    bit_depth = info["bitspersample"]
    if codes.dtype.kind == "f":
        if not info["xyb"] or codes.max() > _MAX_FLOAT_SAMPLE:
            raise UnsupportedError("a JPEG XL of float samples; save it as 8- to 16-bit integers")
        codes, bit_depth = np.rint(codes.clip(0, 1) * np.float32(65535)).astype(np.uint16), 16
    pixels, profile = samples.expand_samples(codes, bit_depth), info["iccprofile"]
    if info["extrachannels"] and HeaderReader(io.BytesIO(data)).read_premultiplied_flag():
        pixels = samples.unpremultiply_alpha(pixels)
    is_srgb = info["transfer"] == imagecodecs.JPEGXL.TRANSFER_FUNCTION.SRGB and (
        pixels.shape[2] < 3 or icc.get_cicp(profile)[:1] == b"\1"
    )
    return Picture(
        pixels,
        info["orientation"],
        None if is_srgb else profile,
        bit_depth=bit_depth,
        is_lossless=not info["xyb"],
    )


def _is_fallback_colour_space(info: dict[str, Any]) -> bool:
    """Return whether `info` is of XYB in linear sRGB, to which libjxl decodes a custom profile."""
    jxl = imagecodecs.JPEGXL
    is_linear = info["xyb"] and info["transfer"] == jxl.TRANSFER_FUNCTION.LINEAR
    return bool(is_linear and info["primaries"] in (jxl.PRIMARIES.SRGB, None))


def _encode_codestream(
    picture: Picture, pixels: NDArray[Any], bit_depth: int, profile: bytes | None, **options: Any
) -> bytes:
    """Return the upright `pixels` in `bit_depth` bits, without loss if `picture` is lossless."""
    codes = samples.reduce_samples(view_upright(pixels, picture.orientation), bit_depth)
    channel_count = codes.shape[2]
    options |= {
        "photometric": "gray" if channel_count < 3 else "rgb",
        "hasalpha": channel_count % 2 == 0,
        "frames": False,
        "bitspersample": bit_depth,
        "iccprofile": profile,
        "effort": _EFFORT,
        "numthreads": get_thread_limit() or os.process_cpu_count(),
    }
    try:
        if not picture.is_lossless:
            options["distance"] = _DISTANCE
            probe = imagecodecs.jpegxl_encode(codes[:8, :8].copy(), **options)
            if _is_fallback_colour_space(imagecodecs.jpegxl_info(probe)):
                del options["distance"]  # only lossless coding keeps a custom profile usable
        return bytes(imagecodecs.jpegxl_encode(codes, **options))
    except (ValueError, imagecodecs.JpegxlError) as error:
        raise OutputError(f"does not fit in JPEG XL ({error}); write PNG or TIFF") from error


def _decode_gain_map(bundle: bytes) -> tuple[GainMap, bytes]:
    """Return the gain map in the jhgm box `bundle`, and the fields that precede its codestream."""
    fields = io.BytesIO(bundle[1:])  # after the version
    metadata = fields.read(read_integer(fields, 2))
    for length_size in (1, 4):  # the alternate image's colour encoding and ICC profile
        fields.read(read_integer(fields, length_size))
    header_size = 1 + fields.tell()
    if len(metadata) - 1 in _ISO_METADATA_SIZES:  # some writers keep the version of a tmap item
        metadata = metadata[1:]
    image = _decode_codestream(bundle[header_size:])
    pixels = np.ascontiguousarray(image.pixels[..., : image.colour_count])
    return gain_map.build_gain_map(pixels, gain_map.Parameters(metadata)), bundle[:header_size]


def _encode_gain_map(picture: Picture, gains: GainMap) -> bytes:
    """Return the jhgm box of `gains`; empty if it has no ISO parameters, which the box requires."""
    if not (metadata := gain_map.parse_parameters(gains).iso_metadata):
        return b""
    header = b"\0" + len(metadata).to_bytes(2) + metadata + _NO_ALTERNATE_COLOUR
    if picture.format is Format.JXL and metadata in picture.extras:
        header = picture.extras
    return header + _encode_codestream(picture, gains.pixels, 8 * gains.pixels.itemsize, None)

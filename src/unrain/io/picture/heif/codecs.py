"""Decoding and encoding one image item: HEVC with pillow-heif, and AV1 with libavif.

Each library sees a file of that image alone, so it applies no transform and needs to know no
gain map or auxiliary image.
"""

import io
import math
import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unrain.errors import OutputError, UnrainError, UnsupportedError
from unrain.io.picture import samples
from unrain.io.picture.boxes import Box
from unrain.io.picture.heif import geometry
from unrain.io.picture.heif.bitstream import check_coded_data, get_bit_depth, is_monochrome
from unrain.io.picture.heif.container import (
    ALPHA_TYPES,
    Container,
    read_container,
    serialise_container,
)
from unrain.photo.codecs import imagecodecs
from unrain.photo.threads import get_thread_limit

HEVC, AV1 = b"hvc1", b"av01"
UNSPECIFIED = 2
"""The H.273 code point of unknown primaries or an unknown transfer function."""

_IDENTITY_MATRIX, _BT2020_MATRIX, _BT2020_PRIMARIES = 0, 9, 9
# BT.601 as in phones' files, but BT.709 for AV1: libavif's 8-bit BT.601 tints by a level of green.
_MATRICES = {HEVC: 6, AV1: 1}
# Both are closer to their source than a JPEG of quality 95. Slower settings gain under 1 dB.
_HEVC_QUALITY, _HEVC_PRESET = 76, "ultrafast"
_AV1_QUALITY, _AV1_SPEED = 95, 9
_TILE_SIZE, _MAX_TILES_PER_SIDE = 512, 16  # libheif reads at most 1000 items
_MAX_AV1_SIDE, _MAX_AV1_PIXELS = 32768, 16384**2  # the most that libavif reads


class Coding(NamedTuple):
    """The settings of an encoder."""

    codec: bytes
    bit_depth: int
    is_lossless: bool
    chroma: int = 444
    """For HEVC: 420, 422 or 444."""
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED


def list_brands(container: Container) -> list[bytes]:
    """Return the brands of the file of `container`, the major one first."""
    item = container.get_coded_item(container.primary_id)
    if item.type == AV1:
        brand = b"avif"
    else:
        is_main_profile = item.find_property(b"hvcC")[1] % 32 in (1, 3)
        brand = b"heic" if is_main_profile else b"heix"
    has_gain_map = any(item.type == b"tmap" for item in container.items.values())
    return [brand, b"mif1", b"miaf", *[b"tmap"] * has_gain_map]


def decode_image(container: Container, item_id: int, *, ignore_nclx: bool = False) -> NDArray[Any]:
    """Return the cropped ``(H, W, C)`` pixels of the image `item_id`, in storage order.

    With `ignore_nclx`, the matrix and the range are the bitstream's, not the container's.
    """
    coded_item = container.get_coded_item(item_id)
    if coded_item.type not in (HEVC, AV1):
        codec = coded_item.type.decode("ascii", "replace")
        raise UnsupportedError(f"a HEIF in the codec {codec}, not HEVC or AV1; convert it")
    item_ids = container.list_inputs(item_id)
    alpha_ids = [
        alpha_id
        for alpha_id, item in container.find_referrers(b"auxl", *item_ids).items()
        if item.auxiliary_type in ALPHA_TYPES.values()
    ]
    item_ids += [input_id for alpha_id in alpha_ids for input_id in container.list_inputs(alpha_id)]
    image = container.select_items(item_id, item_ids)
    image.primary.is_hidden = False
    image.primary.remove_properties(b"auxC")
    is_premultiplied = bool(image.primary.references.pop(b"prem", None))
    for item in (image.primary, *image.find_referrers(b"auxl", image.primary_id).values()):
        item.remove_properties(*geometry.TRANSFORMS)
    for item in image.items.values():
        check_coded_data(item)
        if ignore_nclx:
            item.remove_properties(b"colr")
    decode = _decode_hevc if coded_item.type == HEVC else _decode_av1
    codes = np.atleast_3d(decode(image))
    if codes.shape[2] == 4 and is_monochrome(coded_item):  # pillow-heif has no grey with alpha
        codes = codes[..., [0, 3]]
    pixels = samples.expand_samples(codes, get_bit_depth(coded_item))
    pixels = geometry.crop_pixels(pixels, container.items[item_id].properties)
    return samples.unpremultiply_alpha(pixels) if is_premultiplied and alpha_ids else pixels


def remove_alpha(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return a view of the grey or RGB channels of `pixels`."""
    return pixels[..., : 1 if pixels.shape[2] < 3 else 3]


def encode_image(pixels: NDArray[Any], coding: Coding) -> Container:
    """Return the items of the grey or RGB `pixels`, which are uint8 or uint16."""
    codes = samples.reduce_samples(pixels, coding.bit_depth)
    matrix = _BT2020_MATRIX if coding.primaries == _BT2020_PRIMARIES else _MATRICES[coding.codec]
    if coding.is_lossless and codes.shape[2] == 3:
        matrix = _IDENTITY_MATRIX
    encode = _encode_hevc if coding.codec == HEVC else _encode_av1
    container = read_container(io.BytesIO(encode(codes, coding, matrix)))
    nclx = b"nclx\0%c\0%c\0%c\x80" % (coding.primaries, coding.transfer, matrix)
    for item in container.items.values():
        item.remove_properties(b"colr")
        item.properties.insert(0, Box(b"colr", nclx))
    return container


def _import_pillow_heif(error_type: type[UnrainError]) -> Any:
    try:
        import pillow_heif
    except ImportError as error:
        hint = 'in a clone of unrain, run: pip install ".[heif]"'
        raise error_type(f"HEIF needs the heif extra; {hint}") from error
    return pillow_heif


def _decode_hevc(image: Container) -> NDArray[Any]:
    pillow_heif = _import_pillow_heif(UnsupportedError)
    file = io.BytesIO(serialise_container(image, list_brands(image)))

    class ThreadLimitedFile(pillow_heif.HeifFile):  # type: ignore[misc, name-defined]
        """Replaces the thread count of pillow-heif's `options`, which are global to the process."""

        def _load_file(self, source: Any, reader: Any, load_arguments: tuple[Any, ...]) -> Any:
            return super()._load_file(source, reader, (get_thread_limit(), *load_arguments[1:]))

    open_file = ThreadLimitedFile if get_thread_limit() else pillow_heif.open_heif
    return np.array(open_file(file, convert_hdr_to_8bit=False, hdr_to_16bit=False))


def _decode_av1(image: Container) -> NDArray[Any]:
    _check_av1_size(*geometry.get_size(image.primary), UnsupportedError)
    data = serialise_container(image, list_brands(image))
    thread_count = get_thread_limit() or os.process_cpu_count()
    return np.asarray(imagecodecs.avif_decode(data, index=0, numthreads=thread_count))


def _check_av1_size(height: int, width: int, error_type: type[UnrainError]) -> None:
    if max(height, width) > _MAX_AV1_SIDE or height * width > _MAX_AV1_PIXELS:
        limits = f"{_MAX_AV1_PIXELS // 10**6} MP and {_MAX_AV1_SIDE} pixels a side"
        raise error_type(f"{width} x {height} is over AVIF's limit of {limits}")


def _encode_hevc(codes: NDArray[Any], coding: Coding, matrix: int) -> bytes:
    """Return a HEIF file of `codes`, as a grid if they exceed one tile, as phones save it."""
    pillow_heif, file = _import_pillow_heif(OutputError), io.BytesIO()
    height, width, channel_count = codes.shape
    mode = "RGB" if channel_count == 3 else "L"
    can_subsample = not (coding.is_lossless or height % 2 or width % 2)
    parameters = {"preset": _HEVC_PRESET}
    if thread_limit := get_thread_limit():
        parameters |= {"x265:pools": str(thread_limit), "x265:frame-threads": "1"}
    pillow_heif.encode(
        mode if coding.bit_depth == 8 else f"{mode};{coding.bit_depth}",
        (width, height),
        codes.tobytes(),
        file,
        quality=-1 if coding.is_lossless else _HEVC_QUALITY,
        bit_depth=coding.bit_depth,
        chroma=coding.chroma if can_subsample else 444,
        tile_size=_TILE_SIZE * math.ceil(max(height, width) / _TILE_SIZE / _MAX_TILES_PER_SIDE),
        enc_params=parameters,
        color_primaries=coding.primaries,
        transfer_characteristics=coding.transfer,
        matrix_coefficients=matrix,
        full_range_flag=1,
    )
    return file.getvalue()


def _encode_av1(codes: NDArray[Any], coding: Coding, matrix: int) -> bytes:
    _check_av1_size(codes.shape[0], codes.shape[1], OutputError)
    return bytes(
        imagecodecs.avif_encode(
            codes,
            100 if coding.is_lossless else _AV1_QUALITY,
            speed=_AV1_SPEED,
            bitspersample=coding.bit_depth,
            pixelformat="yuv444",
            primaries=coding.primaries,
            transfer=coding.transfer,
            matrix=matrix,
            numthreads=get_thread_limit() or os.process_cpu_count(),
        )
    )

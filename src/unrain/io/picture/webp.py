"""WebP files. Pillow's reader is not used, because its pixel limit is lower than `check_size`'s."""

import io
import struct
from typing import Any

from numpy.typing import NDArray
from PIL import Image

from unrain.errors import OutputError, UnsupportedError
from unrain.io.metadata import exif
from unrain.io.picture.png import ANIMATION_MESSAGE
from unrain.photo.codecs import imagecodecs
from unrain.photo.colour_space import convert_grey_profile
from unrain.photo.formats import Format
from unrain.photo.icc import is_grey_profile
from unrain.photo.limit import check_size
from unrain.photo.picture import Picture


def decode_webp(data: bytes) -> Picture:
    """Return the picture in the WebP file `data`."""
    chunks, offset, end = {}, 12, 8 + int.from_bytes(data[4:8], "little")
    if end > len(data):
        raise ValueError("the file ends before its last chunk does")
    while offset + 8 <= end:
        name, size = struct.unpack_from("<4sI", data, offset)
        if name == b"ANMF" and name in chunks:
            raise UnsupportedError(ANIMATION_MESSAGE)
        chunks[name] = data[offset + 8 : offset + 8 + size]
        offset += 8 + size + size % 2
    canvas = chunks.get(b"VP8X", b"")  # without this chunk, the format allows at most 268 MP
    check_size(*(1 + int.from_bytes(canvas[start : start + 3], "little") for start in (7, 4)))
    keys = {"exif": b"EXIF", "xmp": b"XMP ", "icc_profile": b"ICCP"}
    info = {key: chunks.get(name) or None for key, name in keys.items()}
    pixels = imagecodecs.webp_decode(data, index=0)
    return exif.build_picture(pixels, info, format=Format.WEBP, is_lossless=b"VP8L" in chunks)


def encode_webp(picture: Picture, pixels: NDArray[Any], exif_block: bytes, packet: bytes) -> bytes:
    """Return a lossless WebP file of `pixels`, with the colour space of `picture`."""
    profile, buffer = picture.icc_profile, io.BytesIO()
    if profile and is_grey_profile(profile):  # a WebP is always RGB
        profile = convert_grey_profile(profile)
    metadata = {"exif": exif_block and exif.EXIF_HEADER + exif_block, "xmp": packet}
    options: dict[str, Any] = {"lossless": True, "exact": True, "quality": 25, "method": 1}
    try:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.save(buffer, "WEBP", icc_profile=profile, **metadata, **options)
    except (ValueError, OSError) as error:
        raise OutputError(f"does not fit in WEBP ({error}); write PNG or TIFF") from error
    return buffer.getvalue()

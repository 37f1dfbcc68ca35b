"""Encoding a `Picture` as JPEG, PNG, WebP or TIFF, with its metadata."""

import numpy as np
from tifffile import DATATYPE, EXTRASAMPLE

from unrain.errors import OutputError
from unrain.io.jpeg_stream import MAX_BODY_SIZE
from unrain.io.metadata import exif, photoshop
from unrain.io.picture.jpeg import encode_jpeg
from unrain.io.picture.png import encode_png
from unrain.io.picture.tiff import encode_tiff
from unrain.io.picture.trailer import list_stale_prefixes
from unrain.io.picture.webp import encode_webp
from unrain.io.tiff import serialise_tiff
from unrain.photo.colour_space import convert_linear_picture
from unrain.photo.formats import Format
from unrain.photo.picture import Picture
from unrain.photo.tiff import TAG_CODES, Directory, build_tags, get_bytes, omit_tags

_MAX_EXIF_SIZE = MAX_BODY_SIZE - len(exif.EXIF_HEADER)


def encode_picture(picture: Picture, format: Format) -> bytes:
    """Return `picture` in `format`. PNG and TIFF keep 16 bits, and only JPEG is lossy."""
    if format is Format.DNG:
        raise OutputError("a DNG needs a RAW input; a picture can become TIFF, PNG, JPEG or WebP")
    prefixes = list_stale_prefixes(picture if format is Format.JPG else None)
    tags = exif.remove_xmp_properties(dict(picture.tags), prefixes)
    is_selection = tags.pop(TAG_CODES["ExtraSamples"], None) is not None
    if tags or picture.orientation != 1:  # without the tag, viewers use the orientation in XMP
        tags |= build_tags(DATATYPE.SHORT, Orientation=picture.orientation)
    is_12_bit = format is Format.JPG and picture.jpeg_bit_depth > 8
    is_16_bit = picture.pixels.dtype != np.uint8 and (
        is_12_bit or format in (Format.TIFF, Format.PNG)
    )
    if picture.pixels.dtype != np.uint8 and not is_16_bit:
        picture = convert_linear_picture(picture)
    pixels = np.ascontiguousarray(picture.quantise_pixels(np.uint16 if is_16_bit else np.uint8))
    if format is Format.TIFF:
        if pixels.shape[2] > picture.colour_count:
            sample_type = EXTRASAMPLE.UNSPECIFIED if is_selection else EXTRASAMPLE.UNASSALPHA
            tags |= build_tags(DATATYPE.SHORT, ExtraSamples=sample_type)
        return encode_tiff(pixels, exif.fit_maker_note(tags), picture.icc_profile)
    if is_selection:
        pixels = np.ascontiguousarray(pixels[..., : picture.colour_count])
    packet = get_bytes(tags, "XMP")
    resources = photoshop.join_resources(
        get_bytes(tags, "IPTCNAA"), get_bytes(tags, "ImageResources")
    )
    tags = omit_tags(tags, [exif.XMP, exif.RESOURCES])
    if format is not Format.JPG:
        encode = encode_png if format is Format.PNG else encode_webp
        exif_block = serialise_tiff(exif.fit_maker_note(tags)) if tags else b""
        return encode(picture, pixels, exif_block, packet)
    if (
        pixels.shape[2] > picture.colour_count
        and pixels[..., -1].min() < np.iinfo(pixels.dtype).max
    ):
        raise OutputError("JPEG cannot hold this picture's transparency; write PNG or TIFF")
    exif_block = _serialise_exif(omit_tags(tags, [exif.IPTC]))
    return encode_jpeg(picture, pixels[..., : picture.colour_count], exif_block, packet, resources)


def _serialise_exif(tags: Directory) -> bytes:
    """Return the EXIF block of `tags`, without the maker note if that does not fit in a JPEG."""
    block = serialise_tiff(exif.fit_maker_note(tags, _MAX_EXIF_SIZE)) if tags else b""
    return block if len(block) <= _MAX_EXIF_SIZE else serialise_tiff(exif.remove_maker_note(tags))

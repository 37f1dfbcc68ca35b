"""Extraction of EXIF, GPS and XMP from the proprietary RAW formats."""

import io

import rawpy
from PIL import JpegImagePlugin
from tifffile import DATATYPE

from unrain.io.metadata import exif
from unrain.io.raw.cr3 import parse_cr3_tags
from unrain.photo import tiff
from unrain.photo.tiff import TAG_CODES, Directory, Tag

PANASONIC_SIGNATURE, FUJIFILM_SIGNATURE = b"IIU", b"FUJIFILM"
MINOLTA_SIGNATURE = b"\0MRM"


def extract_tags(data: bytes, root: Directory, source: rawpy.RawPy) -> Directory:
    """Return the descriptive tags of the file `data`. `root` is its first directory, or empty."""
    if data[4:12] == b"ftypcrx ":
        root = parse_cr3_tags(data)
    elif data.startswith(MINOLTA_SIGNATURE):
        root = exif.parse_exif(parse_minolta_blocks(data).get(b"\0TTW", b""))
    elif data.startswith(PANASONIC_SIGNATURE):  # its directory redefines the standard codes
        root = _extract_preview_tags(source) | tiff.select_tags(root, [exif.XMP])
    tags = exif.select_descriptive_tags(root or _extract_preview_tags(source))
    return exif.replace_exif(tags, _build_lens_and_iso_tags(source) | tiff.get_exif(tags))


def parse_minolta_blocks(data: bytes) -> dict[bytes, bytes]:
    """Return the header blocks of the MRW file `data` by name. TTW is a TIFF with the EXIF."""
    blocks, offset, end = {}, 8, min(8 + int.from_bytes(data[4:8]), len(data))
    while offset + 8 <= end:
        name, size = data[offset : offset + 4], int.from_bytes(data[offset + 4 : offset + 8])
        blocks[name] = data[offset + 8 : min(offset + 8 + size, end)]
        offset += 8 + size
    return blocks


def _extract_preview_tags(source: rawpy.RawPy) -> Directory:
    try:
        if not isinstance(preview := source.extract_thumb().data, bytes):
            return {}
        tags = exif.parse_image_info(JpegImagePlugin.JpegImageFile(io.BytesIO(preview)).info)
    except (rawpy.LibRawError, NotImplementedError, SyntaxError, OSError):
        return {}
    # For a preview without EXIF, LibRaw generates a block with the capture time as DateTime.
    if capture_time := tags.get(TAG_CODES["DateTime"]):
        tags.setdefault(TAG_CODES["DateTimeOriginal"], capture_time)
    return tags


def _build_lens_and_iso_tags(source: rawpy.RawPy) -> Directory:
    """Return what LibRaw found in the maker note. Editors select profiles by these EXIF tags."""
    lens, iso = source.lens, source.other.iso_speed
    tags = tiff.build_text_tags(LensMake=lens.make, LensModel=lens.model)
    if 0 < iso < 65536:
        tags |= tiff.build_tags(DATATYPE.SHORT, ISOSpeedRatings=round(iso))
    if 0 < lens.min_focal <= lens.max_focal < 1e5:
        focal_range = Tag.from_values(DATATYPE.RATIONAL, [lens.min_focal, lens.max_focal]).data
        apertures = bytes(16)  # 0/0 means unknown
        tags[TAG_CODES["LensSpecification"]] = Tag(DATATYPE.RATIONAL, focal_range + apertures)
    return tags

"""Selection of the descriptive tags that are copied from a source to its output."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import DATATYPE

from unrain.errors import CorruptError
from unrain.io.metadata import photoshop, xmp
from unrain.io.tiff import parse_tiff
from unrain.photo import tiff
from unrain.photo.picture import Picture
from unrain.photo.tiff import (
    TAG_CODES,
    Directory,
    MakerNote,
    Tag,
    build_tags,
    match_tag_codes,
    omit_tags,
)

MAKE, MODEL, XMP, IPTC = (TAG_CODES[name] for name in ("Make", "Model", "XMP", "IPTCNAA"))
RESOURCES = TAG_CODES["ImageResources"]
EXIF_HEADER = b"Exif\0\0"

_PRIMARIES_TAGS = match_tag_codes("WhitePoint|PrimaryChromaticities")  # a camera's Adobe RGB
_DESCRIPTIVE_TAGS = _PRIMARIES_TAGS | match_tag_codes(
    "Make|Model|CameraSerialNumber|LensInfo|XMP|IPTCNAA|GPSTag",
    "DocumentName|ImageDescription|Software|DateTime|Artist|HostComputer|Copyright",
    "[XY]Resolution|ResolutionUnit|PrintImageMatching",
    "Rating(Percent)?|XP(Title|Comment|Author|Keywords|Subject)",
)
_TIFF_EP_TAGS = match_tag_codes(  # EXIF tags that some RAW files store in the root directory
    "Exposure(Time|Program|Mode)|FNumber|ISOSpeedRatings|MeteringMode|LightSource|Flash",
    "(ShutterSpeed|Aperture|Brightness|ExposureBias|MaxAperture)Value|SubjectDistance(Range)?",
    "FocalLength(In35mmFilm)?|DigitalZoomRatio|CustomRendered|WhiteBalance|SceneCaptureType",
    "GainControl|Contrast|Saturation|Sharpness|DeviceSettingDescription",
    "DateTime(Original|Digitized)|(Offset|Subsec)Time(Original|Digitized)?",
    "UserComment|CameraOwnerName|BodySerialNumber|Lens(Specification|Make|Model|SerialNumber)",
)
_STORAGE_TAGS = match_tag_codes(  # these describe the source's stored pixels
    "ComponentsConfiguration|CompressedBitsPerPixel|Pixel[XY]Dimension|CFAPattern"
)
_SRGB_COLOUR_SPACE = 1
_RELOCATABLE_NOTE_PREFIXES = (  # the offsets in these notes are relative to the note
    *(b"Nikon\0\2", b"OLYMPUS\0", b"OM SYSTEM\0", b"FUJIFILM", b"PENTAX \0", b"Apple iOS\0"),
)
_FIRST_OFFSET = 8
_MAX_NOTE_END = 2**23  # bounds the padding that precedes a note


def select_descriptive_tags(root: Directory) -> Directory:
    """Return the tags of `root` that remain valid for the derained photo."""
    exif = tiff.select_tags(root, _TIFF_EP_TAGS) | omit_tags(tiff.get_exif(root), _STORAGE_TAGS)
    return replace_exif(tiff.select_tags(root, _DESCRIPTIVE_TAGS), exif)


def replace_exif(tags: Directory, exif: Directory) -> Directory:
    """Return `tags` with the EXIF directory `exif`. An empty one is not added."""
    return tags | {tiff.EXIF: [exif]} if exif or tiff.EXIF in tags else tags


def remove_maker_note(tags: Directory) -> Directory:
    """Return `tags` without the maker note, for a file that cannot store it at its offset."""
    return replace_exif(tags, omit_tags(tiff.get_exif(tags), [TAG_CODES["MakerNote"]]))


def fit_maker_note(tags: Directory, max_offset: int = _MAX_NOTE_END) -> Directory:
    """Return `tags` with a maker note that ends by `max_offset`: moved if need be, or removed."""
    note = tiff.get_maker_note(tags)
    if not note or _FIRST_OFFSET <= note.offset <= max_offset - len(note.data):
        return tags
    is_relocatable = note.data.startswith(_RELOCATABLE_NOTE_PREFIXES)
    if not is_relocatable or _FIRST_OFFSET + len(note.data) > max_offset:
        return remove_maker_note(tags)
    note = note._replace(offset=_FIRST_OFFSET)
    return replace_exif(tags, tiff.get_exif(tags) | {TAG_CODES["MakerNote"]: note})


def add_resources(tags: Directory, block: bytes) -> Directory:
    """Return `tags` with Photoshop's resource `block`, and with its IPTC if they have none."""
    values = zip((IPTC, RESOURCES), photoshop.split_resources(block), strict=True)
    resource_tags: Directory = {
        code: Tag(DATATYPE.UNDEFINED, data) for code, data in values if data
    }
    return resource_tags | tags


def remove_xmp_properties(tags: Directory, prefixes: tuple[str, ...]) -> Directory:
    """Return `tags` without the XMP properties that match `prefixes`."""
    if not isinstance(packet := tags.get(XMP), Tag):
        return tags
    return tags | {XMP: Tag(packet.type, xmp.remove_properties(packet.data, prefixes))}


def build_developed_tags(tags: Directory, note: MakerNote | None) -> Directory:
    """Return the `tags` of a RAW photo with the maker `note`, for its upright sRGB development."""
    tags = remove_xmp_properties(omit_tags(tags, _PRIMARIES_TAGS), xmp.RAW_EDIT_PREFIXES)
    if tiff.EXIF not in tags and not note:
        return tags
    exif = omit_tags(tiff.get_exif(tags), match_tag_codes("MakerNote|InteroperabilityTag"))
    if note:
        exif[TAG_CODES["MakerNote"]] = note
    exif |= build_tags(DATATYPE.SHORT, ColorSpace=_SRGB_COLOUR_SPACE)
    return fit_maker_note(replace_exif(tags, exif))


def build_picture(pixels: NDArray[Any], info: Mapping[Any, Any], **fields: Any) -> Picture:
    """Return a `Picture` of `pixels` and `fields`, with the metadata and profile in `info`.

    `info` has Pillow's keys, and "resources" for Photoshop's resource block.
    """
    root = parse_image_info(info)
    orientation, tags = get_orientation(root), select_descriptive_tags(root)
    tags = add_resources(tags, info.get("resources", b""))
    return Picture(np.atleast_3d(pixels), orientation, info.get("icc_profile"), tags, **fields)


def parse_image_info(info: Mapping[Any, Any]) -> Directory:
    """Return the EXIF, XMP, IPTC and resolution in Pillow's `info` of a JPEG, PNG or WebP."""
    root = parse_exif(info.get("exif") or b"")
    if packet := info.get("xmp"):
        root[XMP] = Tag(DATATYPE.BYTE, packet)
    if iptc := info.get("photoshop", {}).get(photoshop.IPTC_ID):
        root[IPTC] = Tag(DATATYPE.UNDEFINED, iptc)
    if info.get("jfif_unit") in (1, 2) and TAG_CODES["XResolution"] not in root:
        x_density, y_density = info["jfif_density"]
        root |= build_tags(DATATYPE.SHORT, ResolutionUnit=info["jfif_unit"] + 1)
        root |= build_tags(DATATYPE.RATIONAL, XResolution=x_density, YResolution=y_density)
    return root


def parse_exif(block: bytes) -> Directory:
    """Return the tags in the EXIF `block`; none if it is damaged, since viewers ignore it then."""
    try:
        return parse_tiff(block.removeprefix(EXIF_HEADER))
    except CorruptError:
        return {}


def get_orientation(root: Directory) -> int:
    """Return the orientation in `root`, or 1 if it is invalid. Cameras write 0 or 9 for unknown."""
    orientation = tiff.get_number(root, "Orientation")
    return int(orientation) if orientation in range(1, 9) else 1


def get_camera_name(tags: Directory) -> str:
    """Return the make and model in `tags`, without a repeated brand; empty if they are absent."""
    make, model = tiff.get_text(tags, "Make"), tiff.get_text(tags, "Model")
    brand = make.partition(" ")[0]
    return model if model.lower().startswith(brand.lower()) else f"{make} {model}".strip()

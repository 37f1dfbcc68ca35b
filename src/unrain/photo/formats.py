"""The file formats, by name and by extension."""

from enum import StrEnum
from pathlib import Path

from unrain.errors import InvalidValueError


class Format(StrEnum):
    """A format that unrain writes. Each value is also its usual extension."""

    DNG = "dng"
    TIFF = "tiff"
    PNG = "png"
    JPG = "jpg"
    WEBP = "webp"
    HEIC = "heic"
    AVIF = "avif"
    JXL = "jxl"
    RAW = "raw"
    """A headerless sensor dump."""


MOSAIC_FORMATS = (Format.DNG, Format.RAW)
OUTPUT_SUFFIXES = {f".{format}": format for format in Format} | {".tif": Format.TIFF}
OUTPUT_SUFFIXES |= dict.fromkeys((".jpeg", ".jpe", ".jfif"), Format.JPG)
OUTPUT_SUFFIXES |= dict.fromkeys((".heif", ".hif"), Format.HEIC)
PICTURE_SUFFIXES = {suffix: f for suffix, f in OUTPUT_SUFFIXES.items() if f not in MOSAIC_FORMATS}
RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq"),
    *(".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".ori", ".pef", ".raf", ".raw"),
    *(".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f", ".arq"),
}


def get_output_format(path: Path) -> Format:
    """Return the format that the extension of `path` selects."""
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise InvalidValueError(f"the extension must be one of {' '.join(OUTPUT_SUFFIXES)}", path)
    return OUTPUT_SUFFIXES[path.suffix.lower()]

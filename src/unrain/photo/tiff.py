"""The TIFF tag values that `Raw` and `Picture` hold, and their accessors.

A tag keeps its type and its exact bytes, so that metadata is copied without loss.
"""

import re
from collections.abc import Container, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tifffile import DATATYPE, TIFF

TAG_CODES = TIFF.TAGS
EXIF, GPS, SUB_IFDS = TAG_CODES["ExifTag"], TAG_CODES["GPSTag"], TAG_CODES["SubIFDs"]
TYPE_LAYOUTS = {
    data_type: (np.dtype("<" + format[1].replace("s", "B")), int(format[0]))
    for data_type, format in TIFF.DATA_FORMATS.items()
    if data_type < DATATYPE.LONG8  # the rest are BigTIFF's
}
"""For each TIFF data type, the little-endian scalar dtype and the scalar count of one value."""


class Tag(NamedTuple):
    """A tag's TIFF data type, and its values as little-endian bytes. So are text and structures."""

    type: int
    data: bytes

    @classmethod
    def from_values(cls, data_type: DATATYPE, values: ArrayLike) -> Self:
        dtype, scalar_count = TYPE_LAYOUTS[data_type]
        scalars = np.ravel(values).tolist()
        if scalar_count == 2:
            fractions = (Fraction(v).limit_denominator(int(2**30 / (abs(v) + 1))) for v in scalars)
            scalars = [fraction.as_integer_ratio() for fraction in fractions]
        return cls(data_type, np.array(scalars, dtype).tobytes())

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(DATATYPE.ASCII, text.encode(errors="replace") + b"\0")

    @property
    def values(self) -> NDArray[Any]:
        dtype, scalar_count = TYPE_LAYOUTS[self.type]
        scalars = np.frombuffer(self.data, dtype)
        return (
            scalars[::2] / np.where(scalars[1::2], scalars[1::2], 1)
            if scalar_count == 2
            else scalars
        )


class Segments(NamedTuple):
    """Encoded strips, tiles or camera profiles. They are serialised as a tag of their offsets."""

    buffers: Sequence[bytes]


class MakerNote(NamedTuple):
    """A maker note. It may hold file offsets, so it is valid only at `offset` in `byte_order`."""

    data: bytes
    offset: int
    byte_order: str
    """``<`` or ``>``."""


type Directory = dict[int, Tag | Segments | MakerNote | list[Directory]]


def match_tag_codes(*patterns: str) -> set[int]:
    """Return the codes of the tags whose whole name matches a regular expression in `patterns`."""
    expression = re.compile("|".join(patterns))
    return {code for code, name in TAG_CODES.items() if expression.fullmatch(name)}


def build_tags(data_type: DATATYPE, /, **values: ArrayLike) -> Directory:
    """Return a tag of `data_type` for each tag name in `values`."""
    return {TAG_CODES[name]: Tag.from_values(data_type, value) for name, value in values.items()}


def build_text_tags(**texts: str) -> Directory:
    """Return an ASCII tag for each tag name in `texts` whose text is not empty."""
    return {TAG_CODES[name]: Tag.from_text(text) for name, text in texts.items() if text}


def select_tags(directory: Directory, codes: Container[int]) -> Directory:
    return {code: tag for code, tag in directory.items() if code in codes}


def omit_tags(directory: Directory, codes: Container[int]) -> Directory:
    return {code: tag for code, tag in directory.items() if code not in codes}


def get_numbers(directory: Directory, key: str | int) -> list[Any]:
    """Return the finite values of the tag whose name or code is `key`; none if it is absent."""
    tag = directory.get(TAG_CODES[key] if isinstance(key, str) else key)
    return list(np.nan_to_num(tag.values).tolist()) if isinstance(tag, Tag) else []


def get_number(directory: Directory, key: str | int, default: int = 0) -> Any:
    """Return the first value of the tag `key`, or `default` if it is absent."""
    return next(iter(get_numbers(directory, key)), default)


def get_bytes(directory: Directory, name: str) -> bytes:
    """Return the data of the tag `name`, which is empty if it is absent."""
    tag = directory.get(TAG_CODES[name])
    return tag.data if isinstance(tag, Tag) else b""


def get_text(directory: Directory, name: str) -> str:
    """Return the text of the tag `name`, which is empty if it is absent."""
    return get_bytes(directory, name).partition(b"\0")[0].decode(errors="replace").strip()


def get_children(directory: Directory, name: str) -> list[Directory]:
    """Return the directories that the tag `name` points to."""
    children = directory.get(TAG_CODES[name])
    return children if isinstance(children, list) else []


def get_exif(root: Directory) -> Directory:
    """Return the EXIF directory of `root`, which is empty if it is absent."""
    return next(iter(get_children(root, "ExifTag")), {})


def get_maker_note(root: Directory) -> MakerNote | None:
    note = get_exif(root).get(TAG_CODES["MakerNote"])
    return note if isinstance(note, MakerNote) else None

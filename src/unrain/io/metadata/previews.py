"""Removal of the previews in a photo's metadata, which would still show the rain."""

import re
import struct
from dataclasses import replace

import numpy as np
from tifffile import DATATYPE

from unrain.io.jpeg_stream import EOI, SOS, iterate_segments
from unrain.io.metadata import exif, xmp
from unrain.io.metadata.private_data import PRIVATE_DATA
from unrain.photo import tiff
from unrain.photo.codecs import imagecodecs
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.photo.tiff import TAG_CODES, Directory, Tag

_JPEG_START = re.compile(rb"\xd8\xff[\xc4\xdb\xe0-\xef\xfe]")  # Minolta alters the first byte
_LENGTH_TAGS = (0x0003, 0x0089, 0x0102, 0x0202, 0x1037)  # Pentax, Minolta, Olympus and Nikon
_MAX_PADDING_SIZE = 4096  # by which such a tag may exceed the length of its JPEG
_BASE64_JPEG = re.compile(rb"/9j/(?:[\w+/=\s]|&#x?[A\d]+;){100,}")


def remove_previews(photo: Raw | Picture) -> Raw | Picture:
    """Return `photo` without the previews in its XMP, IPTC, maker note and DNG private data."""
    if (tags := _remove_tag_previews(photo.tags)) != photo.tags:
        photo = replace(photo, tags=tags)
    if isinstance(photo, Raw) and isinstance(tag := photo.calibration.get(PRIVATE_DATA), Tag):
        data = erase_jpegs(tag.data)
        if data != tag.data:
            calibration = photo.calibration | {PRIVATE_DATA: Tag(tag.type, data)}
            return replace(photo, calibration=calibration)
    return photo


def remove_xmp_previews(packet: bytes) -> bytes:
    """Return the XMP `packet` without its previews, even if it is not valid XML."""
    return xmp.remove_previews(packet) if xmp.is_xml(packet) else _BASE64_JPEG.sub(b"", packet)


def find_jpeg(data: bytes) -> int | None:
    """Return the offset of the first JPEG header in `data`, or None. The JPEG may be truncated."""
    offsets = (
        match.start() - 1 for match in _JPEG_START.finditer(data, 1) if is_jpeg_header(match)
    )
    return next((offset for offset in offsets if data[offset] == 0xFF), None)


def has_base64_jpeg(data: bytes) -> bool:
    return _BASE64_JPEG.search(data) is not None


def _remove_tag_previews(tags: Directory) -> Directory:
    tags = dict(tags)
    if isinstance(tag := tags.get(exif.XMP), Tag):
        tags[exif.XMP] = Tag(tag.type, remove_xmp_previews(tag.data))
    for code in (exif.IPTC, exif.RESOURCES):
        if isinstance(tag := tags.get(code), Tag):
            tags[code] = Tag(tag.type, erase_jpegs(tag.data))
    if note := tiff.get_maker_note(tags):
        note = note._replace(data=_erase_note_previews(note.data))
        tags = exif.replace_exif(tags, tiff.get_exif(tags) | {TAG_CODES["MakerNote"]: note})
    return tags


def _erase_note_previews(note: bytes) -> bytes:
    """Return the maker `note` without its previews.

    A Nikon note ends with its preview, so it is truncated there, and then fits in a JPEG.
    """
    note = erase_jpegs(note)
    if not note.startswith(b"Nikon\0\2"):
        return note
    truncated_note = note.rstrip(b"\0")
    return truncated_note if truncated_note.endswith(build_placeholder(len(note))) else note


def erase_jpegs(data: bytes) -> bytes:
    """Return `data` with each JPEG in it replaced by one of a single pixel, and zeros.

    The size stays the same, because a maker note holds offsets.
    """
    output, end = bytearray(data), 1
    while match := _JPEG_START.search(data, end):
        start, end = match.start() - 1, match.end()
        if not is_jpeg_header(match):
            continue
        segments = list(iterate_segments(data, start))
        if len(segments) > 2 and (segments[-2].marker, segments[-1].marker) == (SOS, EOI):
            end = segments[-1].offset
            placeholder = build_placeholder(end - start)
            output[start:end] = placeholder.ljust(end - start, b"\0")
            _replace_length_tags(output, end - start, len(placeholder))
    return bytes(output)


def build_placeholder(max_size: int) -> bytes:
    """Return a JPEG of a single pixel, truncated to `max_size` bytes."""
    return bytes(imagecodecs.jpeg8_encode(np.zeros((1, 1), np.uint8), optimize=True))[:max_size]


def is_jpeg_header(match: re.Match[bytes]) -> bool:
    """Return whether a second segment follows the JPEG start `match`, which is no coincidence."""
    data, end = match.string, match.end()
    return data.startswith(b"\xff", end + int.from_bytes(data[end : end + 2]))


def _replace_length_tags(data: bytearray, length: int, new_length: int) -> None:
    """Set the preview length tags in `data` that hold `length` to `new_length`."""
    for order in "<>":
        entries = (struct.pack(f"{order}HHI", code, DATATYPE.LONG, 1) for code in _LENGTH_TAGS)
        pattern = b"(?:%b)(....)" % b"|".join(map(re.escape, entries))
        for match in re.finditer(pattern, bytes(data), re.DOTALL):
            if 0 <= struct.unpack(f"{order}I", match[1])[0] - length < _MAX_PADDING_SIZE:
                data[match.start(1) : match.end(1)] = struct.pack(f"{order}I", new_length)

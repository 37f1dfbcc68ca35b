"""Parsing and serialisation of the TIFF directories in DNG, TIFF and EXIF data."""

import struct
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from tifffile import DATATYPE, PLANARCONFIG

from unrain.errors import CorruptError
from unrain.io.tiff_structures import STRUCTURE_TAGS, swap_structure
from unrain.photo import tiff
from unrain.photo.tiff import TAG_CODES, TYPE_LAYOUTS, Directory, MakerNote, Segments, Tag

_ROOT, _HEADER_SIZE = 0, 8
_POINTER_TAGS = {
    _ROOT: (tiff.SUB_IFDS, tiff.EXIF, tiff.GPS),
    tiff.EXIF: (TAG_CODES["InteroperabilityTag"],),
}
_MAX_CHILD_COUNT = 32
_BIGTIFF_OFFSET_TYPES = (DATATYPE.LONG8, DATATYPE.IFD8)
_BYTE_STREAM_TAGS = tiff.match_tag_codes(
    "IPTCNAA|XMP|ImageResources"
)  # Photoshop declares IPTC as LONG
_TEXT_PREFIX = b"UNICODE\0"  # UTF-16 in the file's byte order follows, as in UserComment


def list_images(root: Directory) -> list[Directory]:
    """Return `root` and its sub-images."""
    return [root, *tiff.get_children(root, "SubIFDs")]


def get_segment_type(image: Directory) -> str:
    """Return "Tile" or "Strip": the prefix of the tags that locate the pixels of `image`."""
    return "Tile" if TAG_CODES["TileOffsets"] in image else "Strip"


def list_extents(image: Directory) -> list[tuple[int, int]]:
    """Return the offset and the byte count of each tile or strip of `image`."""
    names = (get_segment_type(image) + suffix for suffix in ("Offsets", "ByteCounts"))
    pairs = zip(*(tiff.get_numbers(image, name) for name in names), strict=False)
    return [(int(offset), int(size)) for offset, size in pairs]


def find_end_offset(image: Directory) -> int:
    """Return the offset at which the pixel data of `image` ends, or 0 if it has none."""
    return max(map(sum, list_extents(image)), default=0)


def build_image_tags(
    shape: tuple[int, ...], bit_depth: int, compression: int, photometric: int
) -> Directory:
    """Return the tags of an image of `shape` ``(H, W)`` or ``(H, W, C)``, interleaved."""
    channel_count = shape[2] if len(shape) > 2 else 1
    size_tags = tiff.build_tags(DATATYPE.LONG, ImageLength=shape[0], ImageWidth=shape[1])
    return size_tags | tiff.build_tags(
        DATATYPE.SHORT,
        BitsPerSample=[bit_depth] * channel_count,
        Compression=compression,
        PhotometricInterpretation=photometric,
        SamplesPerPixel=channel_count,
        PlanarConfiguration=PLANARCONFIG.CONTIG,
    )


def build_segment_tags(segment_type: str, buffers: Sequence[bytes], **sizes: int) -> Directory:
    """Return the "Tile" or "Strip" tags that store `buffers`, with the dimension tags `sizes`."""
    byte_counts = {f"{segment_type}ByteCounts": [len(buffer) for buffer in buffers]}
    tags = tiff.build_tags(DATATYPE.LONG, **sizes, **byte_counts)
    return tags | {TAG_CODES[f"{segment_type}Offsets"]: Segments(buffers)}


def parse_tiff(data: bytes | memoryview, parent_code: int = _ROOT) -> Directory:
    """Return the first directory of `data`, with its sub-images, EXIF and GPS.

    With `parent_code`, it is parsed as a child of that tag. Tags and children that point outside
    `data` are omitted, because editors often write such pointers. `data` may be a BigTIFF.
    """
    order = "<" if data[:2] == b"II" else ">"
    count_format, offset_format = ("Q", "Q") if b"+" in bytes(data[2:4]) else ("H", "I")
    offset_size = struct.calcsize(order + offset_format)
    entry_layout = struct.Struct(f"{order}HH2{offset_format}")
    # The budget bounds the memory of damaged tags that all point to the same bytes.
    view, byte_budget = memoryview(data), 2 * len(data)

    def parse_directory(offset: int, parent_code: int) -> Directory:
        nonlocal byte_budget
        (entry_count,) = struct.unpack_from(order + count_format, data, min(offset, len(data)))
        offset += struct.calcsize(order + count_format)
        tags: Directory = {}
        for entry_offset in range(
            offset, offset + entry_layout.size * entry_count, entry_layout.size
        ):
            code, data_type, value_count, start = entry_layout.unpack_from(data, entry_offset)
            is_pointer = code in _POINTER_TAGS.get(parent_code, ())
            if is_pointer and data_type in _BIGTIFF_OFFSET_TYPES:
                dtype, scalar_count = np.dtype("<u8"), 1
            elif data_type in TYPE_LAYOUTS:
                dtype, scalar_count = TYPE_LAYOUTS[data_type]
            else:
                continue
            size = value_count * scalar_count * dtype.itemsize
            start = start if size > offset_size else entry_offset + 4 + offset_size
            if not size or start + size > len(data) or size > byte_budget:
                continue
            byte_budget -= size
            values = np.frombuffer(view[start : start + size], order + dtype.char)
            if (parent_code, code) == (tiff.EXIF, TAG_CODES["MakerNote"]):
                if size > 4:
                    tags[code] = MakerNote(values.tobytes(), start, order)
            elif code in _BYTE_STREAM_TAGS and dtype.itemsize > 1:
                tags[code] = Tag(DATATYPE.UNDEFINED, values.tobytes())
            elif code in STRUCTURE_TAGS and data_type == DATATYPE.UNDEFINED and order == ">":
                tags[code] = Tag(data_type, swap_structure(code, values.tobytes(), order))
            elif not is_pointer:
                tag = Tag(data_type, values.astype(dtype).tobytes())
                tags[code] = _swap_text(tag) if _is_big_endian_text(tag, order) else tag
            elif dtype in ("<u4", "<u8"):
                tags[code] = children = []
                for child_offset in filter(None, values[:_MAX_CHILD_COUNT].tolist()):
                    with suppress(struct.error):
                        children.append(parse_directory(child_offset, code))
        return tags

    try:
        (root_offset,) = struct.unpack_from(order + offset_format, data, offset_size)
        return parse_directory(root_offset, parent_code)
    except struct.error as error:
        raise CorruptError("truncated or damaged: its TIFF directory is incomplete") from error


def parse_directory_at(block: bytes, byte_order: bytes, offset: float) -> Directory:
    """Return the directory at `offset` in `block`, to whose start its offsets are relative."""
    if not 8 <= offset < len(block):
        return {}
    pointer = int(offset).to_bytes(4, "little" if byte_order == b"II" else "big")
    return parse_tiff(byte_order + b"\0\0" + pointer + block[8:])


def _is_utf16_text(tag: Tag) -> bool:
    """Return whether `tag` is EXIF's UTF-16 text, without a byte order mark."""
    has_bom = tag.data.startswith((b"\xff\xfe", b"\xfe\xff"), len(_TEXT_PREFIX))
    is_bytes = TYPE_LAYOUTS[tag.type][0].itemsize == 1
    return is_bytes and tag.data.startswith(_TEXT_PREFIX) and not has_bom


def _is_big_endian_text(tag: Tag, order: str) -> bool:
    """Return whether `tag`, from a file in byte `order`, is UTF-16 text and big-endian.

    Some editors ignore `order`, which shows in text that is mostly Latin.
    """
    if not _is_utf16_text(tag):
        return False
    units = np.frombuffer(tag.data, f"{order}u2", len(tag.data) // 2)[len(_TEXT_PREFIX) // 2 :]
    units = units[units != 0]
    is_swapped = np.count_nonzero(units % 256 == 0) > max(len(units) / 2, 2)
    return bool(is_swapped) != (order == ">")


def _swap_text(tag: Tag) -> Tag:
    """Return the UTF-16 text `tag` in the other byte order."""
    units = np.frombuffer(tag.data, np.uint16, len(tag.data) // 2)[len(_TEXT_PREFIX) // 2 :]
    return Tag(tag.type, _TEXT_PREFIX + units.byteswap().tobytes())


def get_byte_order(root: Directory) -> str:
    """Return the byte order for a file of `root`: that of its maker note, or little-endian."""
    return note.byte_order if (note := tiff.get_maker_note(root)) else "<"


def serialise_tiff(root: Directory, byte_order: str | None = None) -> bytes:
    """Return a TIFF file of `root` in `byte_order`, which defaults to `get_byte_order`."""
    pending_note, order = tiff.get_maker_note(root), byte_order or get_byte_order(root)
    parts: list[bytes] = []
    end = _HEADER_SIZE

    def append_data(data: bytes) -> int:
        nonlocal end
        if pending_note and end + len(data) >= pending_note.offset:
            flush_note()
        start, padding = end, len(data) % 2
        parts.extend((data, bytes(padding)))
        end += len(data) + padding
        return start

    def flush_note() -> None:
        nonlocal pending_note
        if note := pending_note:
            pending_note = None
            append_data(bytes(max(note.offset - end, 0)) + note.data)

    def pack_entry(code: int, tag: Tag) -> bytes:
        tag = _swap_text(tag) if order == ">" and _is_utf16_text(tag) else tag
        if code in STRUCTURE_TAGS and tag.type == DATATYPE.UNDEFINED and order == ">":
            tag = Tag(tag.type, swap_structure(code, tag.data, "<"))
        dtype = TYPE_LAYOUTS[tag.type][0]
        data = np.frombuffer(tag.data, dtype).astype(order + dtype.char).tobytes()
        value = data if len(data) <= 4 else struct.pack(f"{order}I", append_data(data))
        return struct.pack(f"{order}HHI4s", code, tag.type, len(tag.values), value)

    def append_directory(tags: Directory) -> int:
        entries = []
        for code, tag in sorted(tags.items()):
            if isinstance(tag, MakerNote):
                extent = (len(tag.data), max(tag.offset, _HEADER_SIZE))
                entries.append(struct.pack(f"{order}HHII", code, DATATYPE.UNDEFINED, *extent))
                continue
            if isinstance(tag, Segments):
                tag = Tag.from_values(DATATYPE.LONG, [append_data(data) for data in tag.buffers])
            elif isinstance(tag, list):
                tag = Tag.from_values(DATATYPE.LONG, [append_directory(child) for child in tag])
            if tag.data:
                entries.append(pack_entry(code, tag))
        return append_data(struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4))

    root_offset = append_directory(root)
    flush_note()
    header = struct.pack(f"{order}2sHI", b"II" if order == "<" else b"MM", 42, root_offset)
    return b"".join([header, *parts])

"""The motion clip, the portrait maps and the vendor data that follow the images of a JPEG."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from numpy.typing import NDArray

from unrain.io import jpeg_stream as stream
from unrain.io.metadata import container, jpeg_segments, xmp
from unrain.io.metadata.container import ItemKey
from unrain.io.metadata.previews import find_jpeg
from unrain.io.picture import mpf, samsung
from unrain.io.picture.stills import erase_stills, is_grey_jpeg
from unrain.photo.picture import Picture, Trailer

_SIGNATURES = {
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "video": re.compile(rb"\0...(?:ftyp|moov|wide)", re.DOTALL),
}
_UNLISTED_VIDEO = re.compile(rb"\0\0\0.ftyp(?:mp4|iso|qt )", re.DOTALL)
_RAIN_FREE_NAME = re.compile("depth|confidence|matte|mask|segment|FlipPhoto", re.IGNORECASE)
"""Maps, and the picture of Samsung's front camera."""
_COPY_NAME = re.compile("original|primary|gain_?map", re.IGNORECASE)


class _Item(NamedTuple):
    key: ItemKey
    name: str
    mime: str
    extent: range


def extract_trailer(
    data: bytes,
    segments: list[stream.Segment],
    packet: bytes,
    gain_map_offset: int | None,
    pixels: NDArray[Any] | None = None,
) -> Trailer | None:
    """Return what follows the primary image of `data`, without the stills that show the scene.

    That image has `segments`, the XMP `packet` and `pixels`. In bytes of an unknown layout the
    stills are overwritten, which keeps the offsets in them valid.
    """
    end = segments[-1].offset if segments[-1].marker == stream.EOI else len(data)
    is_grey = pixels is not None and pixels.shape[2] == 1
    items = list(_locate_items(data, end, packet, gain_map_offset))
    gain_map_keys = tuple(item.key for item in items if item.extent.start == gain_map_offset)
    directory, blocks = samsung.parse_directory(data, end)
    videos = [item.extent for item in items if item.mime.startswith("video")]
    if not videos and (match := _UNLISTED_VIDEO.search(data, end)):
        enclosing_extents = (block.extent for block in blocks if match.start() in block.extent)
        videos = [range(match.start(), next(enclosing_extents, range(directory.start)).stop)]

    def is_excluded(name: str, extent: range, mime: str = "") -> bool:
        if any(video.start in extent for video in videos):
            return False
        return extent.start == gain_map_offset or _is_scene_image(data, name, extent, mime, is_grey)

    excluded_extents = [
        item.extent for item in items if is_excluded(item.name, item.extent, item.mime)
    ]
    excluded_extents += [block.extent for block in blocks if is_excluded(block.name, block.extent)]
    items = [item for item in items if item.extent not in excluded_extents]
    blocks = [block for block in blocks if block.extent not in excluded_extents]
    included_extents = [
        *videos,
        *(item.extent for item in items),
        *(block.extent for block in blocks),
    ]
    excluded_extents.append(directory)
    known_extents = [*included_extents, *excluded_extents, *mpf.list_image_extents(data, segments)]
    parts = {
        extent: erase_stills(data[extent.start : extent.stop], pixels)
        for extent in _subtract_extents([range(end, len(data))], known_extents)
    }
    for extent in _subtract_extents(included_extents, excluded_extents):
        parts[extent] = data[extent.start : extent.stop]
    kept_extents = sorted(filter(parts.get, parts), key=lambda extent: extent.start)
    if not kept_extents:
        return None

    def map_extent(extent: range) -> range:
        start, stop = (
            sum(len(range(span.start, min(span.stop, offset))) for span in kept_extents)
            for offset in (extent.start, extent.stop)
        )
        return range(start, stop + len(footer) * (extent.stop > directory.start))

    content, footer = b"".join(parts[extent] for extent in kept_extents), b""
    if blocks:
        blocks = [block._replace(extent=map_extent(block.extent)) for block in blocks]
        footer = samsung.build_directory(data[directory.start :], blocks, len(content))
    extents = {item.key: map_extent(item.extent) for item in items}
    return Trailer(content + footer, extents, gain_map_keys, has_video=bool(videos))


def list_stale_prefixes(picture: Picture | None) -> tuple[str, ...]:
    """Return the prefixes of the XMP properties that describe nothing in a JPEG of `picture`.

    None stands for an output in another format.
    """
    trailer = picture.trailer if picture and picture.trailer else Trailer(b"")
    prefixes = {*container.DIRECTORY_PREFIXES, container.MICRO_VIDEO_PREFIX}
    prefixes -= {prefix for prefix, _ in trailer.extents}
    if not trailer.has_video:
        prefixes.add(container.MOTION_PHOTO_PREFIX)
    if not (picture and picture.gain_map):
        prefixes.add(xmp.GAIN_MAP_NAMESPACE)
    return tuple(prefixes)


def update_directories(packet: bytes, picture: Picture, images: list[bytes]) -> bytes:
    """Return `packet` with the locations of the gain map and the trailer of `picture`.

    `images` precede the trailer, and start with the gain map if there is one.
    """
    trailer, offset = picture.trailer or Trailer(b""), sum(map(len, images))
    extents = {key: range(offset + e.start, offset + e.stop) for key, e in trailer.extents.items()}
    if picture.gain_map:
        extents |= dict.fromkeys(trailer.gain_map_keys, range(len(images[0])))
    packet = container.update_packet(packet, extents, offset + len(trailer.data))
    is_ultra_hdr = picture.gain_map and xmp.GAIN_MAP_NAMESPACE.encode() in packet
    if is_ultra_hdr and container.NAMESPACE not in container.parse_directories(packet):
        return xmp.merge_packets(packet, container.build_gain_map_packet(len(images[0])))
    return packet


def is_complete_jpeg(data: bytes) -> bool:
    """Return whether the JPEG `data`, as unrain writes it, has all of the trailer it declares."""
    segments = list(stream.iterate_segments(data))
    if not segments or segments[-1].marker != stream.EOI:
        return False
    end, packet = segments[-1].offset, jpeg_segments.extract_xmp(segments)[0]
    sizes = [
        sum(container.parse_size(item.get("Length", "")) for item in items[1:])
        + sum(container.parse_size(item.get("Padding", "")) for item in items[:-1])
        for items in container.parse_directories(packet).values()
    ]
    if micro_video_size := container.parse_micro_video_size(packet):
        return bool(_SIGNATURES["video"].match(data, len(data) - micro_video_size))
    trailer = extract_trailer(data, segments, packet, None)
    return trailer is not None and end + max(sizes, default=0) <= len(data)


def _locate_items(
    data: bytes, end: int, packet: bytes, gain_map_offset: int | None
) -> Iterator[_Item]:
    """Yield the items that `packet` lists and that `data` holds after offset `end`.

    Writers omit padding or items, so offsets are counted from either end and checked by signature.
    """
    for prefix, (primary_entry, *entries) in container.parse_directories(packet).items():
        sizes = [container.parse_size(entry.get("Length", "")) for entry in entries]
        paddings = [
            container.parse_size(fields.get("Padding", "")) for fields in (primary_entry, *entries)
        ]
        indices = (
            index for index, fields in enumerate(entries) if fields.get("Semantic") == "GainMap"
        )
        forward_offset, first_gain_map_index = end, next(indices, None)
        for index, (entry, size) in enumerate(zip(entries, sizes, strict=True)):
            name, mime = entry.get("Semantic") or entry.get("DataURI", ""), entry.get("Mime", "")
            forward_offset += paddings[index]
            backward_offset = len(data) - sum(sizes[index:]) - sum(paddings[index + 1 : -1])
            offsets = (
                (backward_offset, forward_offset)
                if mime.startswith("video")
                else (forward_offset, backward_offset)
            )
            offset = next((o for o in offsets if o >= end and _has_file(data, o, size, mime)), None)
            forward_offset = (offset or forward_offset) + size
            if index == first_gain_map_index:
                offset, size = gain_map_offset, 0  # an editor may have changed its size
            if offset is not None:
                yield _Item((prefix, index + 1), name, mime, range(offset, offset + size))
    offset = len(data) - (size := container.parse_micro_video_size(packet))
    if offset >= end and _has_file(data, offset, size, "video"):
        yield _Item(container.MICRO_VIDEO_KEY, "", "video", range(offset, len(data)))


def _has_file(data: bytes, offset: int, size: int, mime: str) -> bool:
    """Return whether `data` can hold a file of `size` bytes and type `mime` at `offset`."""
    signature = _SIGNATURES.get("video" if mime.startswith("video") else mime)
    if not 0 < size <= len(data) - offset or (signature and not signature.match(data, offset)):
        return False
    return mime != "image/jpeg" or stream.EOI_BYTES in data[offset : offset + size][-4096:]


def _is_scene_image(data: bytes, name: str, extent: range, mime: str, is_grey: bool) -> bool:
    """Return whether the item or block `name`, at `extent` of `data`, is a still with rain."""
    if _RAIN_FREE_NAME.search(name):
        return False
    content = data[extent.start : extent.stop]
    if (offset := find_jpeg(content)) is None:
        return mime.startswith("image") or bool(_SIGNATURES["image/png"].search(content))
    return is_grey or not is_grey_jpeg(content, offset) or bool(_COPY_NAME.search(name))


def _subtract_extents(included_extents: list[range], excluded_extents: list[range]) -> list[range]:
    """Return `included_extents` minus `excluded_extents`, as sorted, disjoint extents."""
    offsets = sorted(
        {offset for e in included_extents + excluded_extents for offset in (e.start, e.stop)}
    )
    return [
        range(start, stop)
        for start, stop in pairwise(offsets)
        if any(start in e for e in included_extents)
        and not any(start in e for e in excluded_extents)
    ]

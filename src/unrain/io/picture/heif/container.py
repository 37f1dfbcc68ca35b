"""The items of a HEIF or AVIF file, from bytes to values and back. No pixel is decoded here."""

import io
import struct
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import BinaryIO

from unrain.errors import UnsupportedError
from unrain.io.picture.boxes import Box, locate_boxes, parse_boxes, read_extent, read_integer
from unrain.io.picture.png import ANIMATION_MESSAGE

XMP_CONTENT_TYPE = b"application/rdf+xml"
ALPHA_TYPES = {
    b"hvc1": b"urn:mpeg:hevc:2015:auxid:1",
    b"av01": b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha",
}
"""The auxiliary type of an alpha plane, by codec."""

_ESSENTIAL_PROPERTIES = {b"hvcC", b"av1C", b"auxC", b"clap", b"irot", b"imir", b"a1op", b"lsel"}
_MAX_SHARING_FACTOR = 1024  # identical tiles may share their data
_MAX_SHARED_SIZE = 2**30
_FILE_OFFSET, _IDAT_OFFSET = 0, 1  # construction methods


@dataclass
class Item:
    type: bytes
    data: bytes = field(default=b"", repr=False)
    properties: list[Box] = field(default_factory=list)
    references: dict[bytes, list[int]] = field(default_factory=dict)
    strings: bytes = b"\0"
    """The name, then any content type and encoding, each terminated by a zero."""
    is_hidden: bool = False

    def find_property(self, name: bytes, prefix: bytes = b"") -> bytes:
        """Return the body of the first property `name` that starts with `prefix`; empty if none."""
        bodies = (box.body for box in self.properties if box.name == name)
        return next((body for body in bodies if body.startswith(prefix)), b"")

    def remove_properties(self, *names: bytes) -> None:
        self.properties = [box for box in self.properties if box.name not in names]

    @property
    def auxiliary_type(self) -> bytes:
        return self.find_property(b"auxC")[4:].partition(b"\0")[0]

    @property
    def is_xmp(self) -> bool:
        return self.type == b"mime" and self.strings.split(b"\0")[1:2] == [XMP_CONTENT_TYPE]


@dataclass
class Container:
    items: dict[int, Item]
    primary_id: int
    alternatives: list[list[int]] = field(default_factory=list)
    """Groups of items of which a viewer shows one, the preferred one first."""
    motion_clip: bytes = field(default=b"", repr=False)

    @property
    def primary(self) -> Item:
        return self.items[self.primary_id]

    def add_item(self, item: Item) -> int:
        """Add `item`, and return its ID."""
        item_id = max(self.items, default=0) + 1
        self.items[item_id] = item
        return item_id

    def add_items(self, source: "Container") -> int:
        """Add copies of the items of `source`, and return the new ID of its primary item."""
        new_ids = {item_id: self.add_item(replace(item)) for item_id, item in source.items.items()}
        for item in (self.items[item_id] for item_id in new_ids.values()):
            item.properties = list(item.properties)
            references = (
                (name, [new_ids[target] for target in targets if target in new_ids])
                for name, targets in item.references.items()
            )
            item.references = {name: targets for name, targets in references if targets}
        return new_ids[source.primary_id]

    def find_referrers(self, name: bytes, *target_ids: int) -> dict[int, Item]:
        """Return the items that have a reference of the type `name` to one of `target_ids`."""
        targets = set(target_ids)
        return {
            item_id: item
            for item_id, item in self.items.items()
            if not targets.isdisjoint(item.references.get(name, ()))
        }

    def list_inputs(self, item_id: int) -> list[int]:
        """Return `item_id`, then the IDs of the tiles and other images that it is derived from."""
        item_ids, seen_ids = [item_id], {item_id}
        for current_id in item_ids:
            for input_id in self.items[current_id].references.get(b"dimg", ()):
                if input_id not in seen_ids:
                    item_ids.append(input_id)
                    seen_ids.add(input_id)
        return item_ids

    def get_coded_item(self, item_id: int) -> Item:
        """Return the image `item_id` or, if it is derived, one of its tiles."""
        return self.items[self.list_inputs(item_id)[-1]]

    def select_items(self, primary_id: int, item_ids: Iterable[int]) -> "Container":
        """Return a container of renumbered copies of `item_ids`, which include `primary_id`."""
        result = Container({}, 0)
        items = {item_id: self.items[item_id] for item_id in item_ids}
        result.primary_id = result.add_items(Container(items, primary_id))
        return result


def build_xmp_item(packet: bytes, target_id: int) -> Item:
    """Return the item of the XMP `packet`, which describes the image `target_id`."""
    return Item(b"mime", packet, [], {b"cdsc": [target_id]}, b"\0%b\0" % XMP_CONTENT_TYPE, True)


def read_container(file: BinaryIO, loaded_types: Collection[bytes] | None = None) -> Container:
    """Return the items of `file`. With `loaded_types`, only items of those types have data.

    Raises `UnsupportedError` for an animation, and `ValueError` or `KeyError` for damage.
    """
    extents: dict[bytes, range] = {}
    for name, extent in locate_boxes(file):
        extents.setdefault(name, extent)
    if b"moov" in extents:
        raise UnsupportedError(ANIMATION_MESSAGE)
    if b"mini" in extents:
        raise UnsupportedError("a HEIF with a minimised header; save it with a full one")
    if b"meta" not in extents:
        raise ValueError("no meta box")
    boxes = dict(parse_boxes(read_extent(file, extents[b"meta"])[4:]))
    container = Container(dict(_parse_items(boxes[b"iinf"])), int.from_bytes(boxes[b"pitm"][4:]))
    _assign_properties(container.items, parse_boxes(boxes[b"iprp"]))
    _assign_references(container.items, boxes.get(b"iref", bytes(4)))
    for name, body in parse_boxes(boxes.get(b"grpl", b"")):
        if name == b"altr":
            container.alternatives.append(
                [value for (value,) in struct.iter_unpack(">I", body[12:])]
            )
    file_size = file.seek(0, io.SEEK_END)
    remaining_size = max(file_size, min(_MAX_SHARING_FACTOR * file_size, _MAX_SHARED_SIZE))
    sources = {_FILE_OFFSET: file, _IDAT_OFFSET: io.BytesIO(boxes.get(b"idat", b""))}
    for item_id, method, item_extents in _parse_locations(boxes[b"iloc"], file_size):
        item = container.items.get(item_id)
        if item and (loaded_types is None or item.type in loaded_types):
            if (remaining_size := remaining_size - sum(map(len, item_extents))) < 0:
                raise ValueError("the items are larger than the file")
            item.data = b"".join(read_extent(sources[method], extent) for extent in item_extents)
    if b"mpvd" in extents and loaded_types is None:
        container.motion_clip = read_extent(file, extents[b"mpvd"])
    return container


def serialise_container(container: Container, brands: list[bytes]) -> bytes:
    """Return the file of `container`. The first of `brands` is its major brand."""
    items = container.items
    head = Box(b"ftyp", brands[0] + bytes(4) + b"".join(brands)).serialise()
    entries = (
        Box(
            b"infe", struct.pack(">B2x?H2x4s", 2, item.is_hidden, item_id, item.type) + item.strings
        )
        for item_id, item in items.items()
    )
    references = (
        Box(name, struct.pack(f">{2 + len(targets)}H", item_id, len(targets), *targets))
        for item_id, item in items.items()
        for name, targets in item.references.items()
    )
    groups = [
        Box(b"altr", struct.pack(f">4x{2 + len(ids)}I", max(items) + number, len(ids), *ids))
        for number, ids in enumerate(container.alternatives, 1)
    ]
    boxes = [
        Box(b"hdlr", bytes(8) + b"pict" + bytes(13)),
        Box(b"pitm", struct.pack(">4xH", container.primary_id)),
        Box(b"iinf", struct.pack(">4xH", len(items)) + _join_boxes(entries)),
        Box(b"iref", bytes(4) + _join_boxes(references)),
        Box(b"iprp", _serialise_properties(items)),
        *([Box(b"grpl", _join_boxes(groups))] if groups else []),
    ]

    # Metadata precedes the pixels, so that a truncated file still has its provenance.
    stored_items = dict(sorted(items.items(), key=lambda entry: bool(entry[1].properties)))

    def serialise_meta(data_offset: int) -> bytes:
        locations = _build_locations(stored_items, data_offset)
        return Box(b"meta", bytes(4) + _join_boxes([*boxes, locations])).serialise()

    meta = serialise_meta(len(head) + len(serialise_meta(0)) + 8)
    tail = [Box(b"mdat", b"".join(item.data for item in stored_items.values()))]
    tail += [Box(b"mpvd", container.motion_clip)] if container.motion_clip else []
    return head + meta + _join_boxes(tail)


def _join_boxes(boxes: Iterable[Box]) -> bytes:
    return b"".join(box.serialise() for box in boxes)


def _parse_items(body: bytes) -> Iterator[tuple[int, Item]]:
    """Yield the ID and the item of each entry in `body`, that of an iinf box."""
    for _, entry in parse_boxes(body[8 if body[0] else 6 :]):
        layout = struct.Struct(">3xBI2x4s" if entry[0] == 3 else ">3xBH2x4s")
        flags, item_id, item_type = layout.unpack_from(entry)
        strings = entry[layout.size :].removesuffix(b"\0") + b"\0"
        yield item_id, Item(item_type, strings=strings, is_hidden=bool(flags & 1))


def _assign_properties(items: dict[int, Item], boxes: list[Box]) -> None:
    """Give `items` the properties in `boxes`, the children of an iprp box."""
    properties = parse_boxes(dict(boxes)[b"ipco"])
    for body in (box.body for box in boxes if box.name == b"ipma"):
        fields, index_size = io.BytesIO(body[4:]), 2 if body[3] & 1 else 1
        for _ in range(read_integer(fields, 4)):
            item_id = read_integer(fields, 4 if body[0] else 2)
            for _ in range(read_integer(fields, 1)):
                index = read_integer(fields, index_size) % 2 ** (8 * index_size - 1)
                if index and item_id in items:
                    items[item_id].properties.append(properties[index - 1])


def _assign_references(items: dict[int, Item], body: bytes) -> None:
    """Give `items` the references in `body`, that of an iref box."""
    id_size = 4 if body[0] else 2
    for name, entry in parse_boxes(body[4:]):
        fields = io.BytesIO(entry)
        item_id = read_integer(fields, id_size)
        targets = [read_integer(fields, id_size) for _ in range(read_integer(fields, 2))]
        if item_id in items:  # editors leave the references of an item that they delete
            items[item_id].references.setdefault(name, []).extend(targets)


def _parse_locations(body: bytes, file_size: int) -> Iterator[tuple[int, int, list[range]]]:
    """Yield the ID, construction method and extents of each item in `body`, an iloc box's."""
    version, fields = body[0], io.BytesIO(body[6:])
    offset_size, length_size = divmod(body[4], 16)
    base_size, index_size = divmod(body[5], 16)
    id_size = 4 if version == 2 else 2
    for _ in range(read_integer(fields, id_size)):
        item_id = read_integer(fields, id_size)
        method = read_integer(fields, 2) % 16 if version else _FILE_OFFSET
        read_integer(fields, 2)  # the data reference
        base, extents = read_integer(fields, base_size), []
        if (extent_count := read_integer(fields, 2)) > 1 and not length_size:
            raise ValueError(f"item {item_id} has {extent_count} extents without a length")
        for _ in range(extent_count):
            read_integer(fields, index_size if version else 0)
            start = base + read_integer(fields, offset_size)
            length = read_integer(fields, length_size)
            extents.append(range(start, start + length if length else file_size))
        yield item_id, method, extents


def _build_locations(items: dict[int, Item], offset: int) -> Box:
    """Return the iloc box of `items`, whose data is consecutive from `offset`."""
    entries = [struct.pack(">4xBxH", 0x44, len(items))]
    for item_id, item in items.items():
        extent = struct.pack(">II", offset, len(item.data)) if item.data else b""
        entries.append(struct.pack(">H2xH", item_id, bool(extent)) + extent)
        offset += len(item.data)
    return Box(b"iloc", b"".join(entries))


def _serialise_properties(items: dict[int, Item]) -> bytes:
    """Return the body of the iprp box of `items`."""
    items = {item_id: item for item_id, item in items.items() if item.properties}
    boxes = dict.fromkeys(box for item in items.values() for box in item.properties)
    indices = {box: index for index, box in enumerate(boxes, 1)}
    index_size = 1 if len(boxes) < 128 else 2
    associations = [struct.pack(">II", index_size - 1, len(items))]
    for item_id, item in items.items():
        associations.append(struct.pack(">HB", item_id, len(item.properties)))
        for box in item.properties:
            flag = (box.name in _ESSENTIAL_PROPERTIES) << 8 * index_size - 1
            associations.append((flag | indices[box]).to_bytes(index_size))
    return _join_boxes([Box(b"ipco", _join_boxes(boxes)), Box(b"ipma", b"".join(associations))])

"""The XMP properties by which Google's formats locate the files that are appended to a JPEG.

Ultra HDR and Motion Photo share one directory, Dynamic Depth has another, and MicroVideo has a
single offset.
"""

from collections.abc import Iterator, Mapping
from xml.dom import minidom

from unrain.io.metadata import xmp

NAMESPACE = "http://ns.google.com/photos/1.0/container/"
DYNAMIC_DEPTH_PREFIX = "http://ns.google.com/photos/dd/1.0/"
MICRO_VIDEO_PREFIX = "http://ns.google.com/photos/1.0/camera/MicroVideo"
MOTION_PHOTO_PREFIX = "http://ns.google.com/photos/1.0/camera/MotionPhoto"
DIRECTORY_PREFIXES = (NAMESPACE, DYNAMIC_DEPTH_PREFIX)
MICRO_VIDEO_KEY = (MICRO_VIDEO_PREFIX, 0)

type ItemKey = tuple[str, int]
"""The prefix of a directory, and an index in it. Index 0 is the primary image."""
type _Fields = dict[str, minidom.Attr | minidom.Element]


def parse_directories(packet: bytes) -> dict[str, list[dict[str, str]]]:
    """Return the fields of each item in the directories of `packet`, by the directory's prefix."""
    document = xmp.parse_packet(packet) if b"ns.google.com" in packet else None
    return {
        prefix: [
            {name: xmp.get_value(node) for name, node in _find_fields(item).items()}
            for item in items
        ]
        for prefix, items in (_iterate_directories(document) if document else ())
    }


def parse_micro_video_size(packet: bytes) -> int:
    """Return the distance from the MicroVideo of `packet` to the end of its file; 0 if none."""
    document = xmp.parse_packet(packet) if b"MicroVideoOffset" in packet else None
    nodes = xmp.find_nodes(document, f"{MICRO_VIDEO_PREFIX}Offset") if document else []
    return parse_size(xmp.get_value(nodes[0])) if nodes else 0


def parse_size(text: str) -> int:
    """Return the byte count `text`, or 0 if it is invalid."""
    return int(text) if text.strip().isdecimal() else 0


def update_packet(packet: bytes, extents: Mapping[ItemKey, range], total_size: int) -> bytes:
    """Return `packet` with its items at `extents`, and without the other items.

    Offsets count from the end of the primary image, which `total_size` bytes follow.
    """
    if not extents or not (document := xmp.parse_packet(packet)):
        return packet
    for prefix, items in _iterate_directories(document):
        locations = [range(0), *(extents.get((prefix, index)) for index in range(1, len(items)))]
        _update_directory(document, items, locations)
    if extent := extents.get(MICRO_VIDEO_KEY):
        for node in xmp.find_nodes(document, f"{MICRO_VIDEO_PREFIX}Offset"):
            xmp.set_value(node, str(total_size - extent.start))
    return xmp.serialise_packet(document)


def build_gain_map_packet(gain_map_size: int) -> bytes:
    """Return the XMP directory by which Ultra HDR locates a gain map of `gain_map_size` bytes."""
    items = "".join(
        f'<rdf:li rdf:parseType="Resource"><Container:Item {item} Item:Mime="image/jpeg"/></rdf:li>'
        for item in (
            'Item:Semantic="Primary"',
            f'Item:Semantic="GainMap" Item:Length="{gain_map_size}"',
        )
    )
    return xmp.build_packet(
        f'xmlns:Container="{NAMESPACE}" xmlns:Item="{NAMESPACE}item/"',
        f"<Container:Directory><rdf:Seq>{items}</rdf:Seq></Container:Directory>",
    )


def _iterate_directories(document: minidom.Document) -> Iterator[tuple[str, list[minidom.Element]]]:
    for prefix in DIRECTORY_PREFIXES:
        directories = document.getElementsByTagNameNS("*", "Directory")
        for node in [
            element for element in directories if xmp.get_name(element).startswith(prefix)
        ][:1]:
            if items := node.getElementsByTagNameNS(xmp.RDF_NAMESPACE, "li"):
                yield prefix, list(items)


def _find_fields(item: minidom.Element) -> _Fields:
    return {str(node.localName): node for node in xmp.find_nodes(item, "http://ns.google.com/")}


def _update_directory(
    document: minidom.Document, items: list[minidom.Element], extents: list[range | None]
) -> None:
    """Sort `items` by their `extents` and set their sizes. An item without one is removed."""
    sequence, entries = items[0].parentNode, []
    assert isinstance(sequence, minidom.Element)
    for item, extent in zip(items, extents, strict=True):
        xmp.remove_node(item)
        if extent is not None:
            entries.append((extent, item))
        elif uri := _find_fields(item).get("DataURI"):
            _redirect_image(document, xmp.get_value(uri), _find_fields(items[0]))
    entries.sort(key=lambda entry: entry[0].start)
    for (extent, item), (next_extent, _) in zip(entries, [*entries[1:], entries[-1]], strict=True):
        sequence.appendChild(item)
        fields, padding = _find_fields(item), max(next_extent.start - extent.stop, 0)
        if extent and "Length" in fields:
            xmp.set_value(fields["Length"], str(len(extent)))
        if item is items[-1] and next_extent is extent:
            break  # Samsung counts its footer as the last item's padding
        if "Padding" in fields:
            xmp.set_value(fields["Padding"], str(padding))
        elif padding and "Mime" in fields:
            xmp.add_sibling(fields["Mime"], "Padding", str(padding))


def _redirect_image(document: minidom.Document, uri: str, primary_fields: _Fields) -> None:
    """Make the Dynamic Depth camera whose image was `uri` refer to the item `primary_fields`."""
    primary_uri = (
        xmp.get_value(primary_fields["DataURI"]) if "DataURI" in primary_fields else "primary_image"
    )
    replacements = {uri: primary_uri, "Original": "Primary"}
    for node in xmp.find_nodes(document, f"{DYNAMIC_DEPTH_PREFIX}image"):
        if value := replacements.get(xmp.get_value(node)):
            xmp.set_value(node, value)

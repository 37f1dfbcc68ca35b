"""Editing XMP packets. A packet that is not XML passes through each function unchanged."""

from collections.abc import Callable
from contextlib import suppress
from xml.dom import XMLNS_NAMESPACE, minidom
from xml.parsers.expat import ExpatError

RAW_EDIT_PREFIXES = (
    "http://ns.adobe.com/camera-raw-settings/",
    "http://darktable.sf.net/",
    "http://ns.adobe.com/tiff/1.0/Orientation",
)
"""Edits and the orientation, which an editor would apply to a developed picture a second time."""
GAIN_MAP_NAMESPACE = "http://ns.adobe.com/hdr-gain-map/"
RDF_NAMESPACE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"

_PREVIEW_PREFIXES = (
    "http://ns.google.com/photos/1.0/image/",
    "http://ns.adobe.com/xap/1.0/Thumbnails",
    "http://ns.adobe.com/xap/1.0/g/img/",
)
_DEPTH_PREFIX = "http://ns.google.com/photos/1.0/depthmap/"
_BASE64_SIGNATURES = ("/9j/", "iVBORw0KGgo")  # JPEG and PNG

type Property = minidom.Attr | minidom.Element


def is_xml(packet: bytes) -> bool:
    return parse_packet(packet) is not None


def remove_properties(packet: bytes, prefixes: tuple[str, ...]) -> bytes:
    """Return `packet` without the properties whose namespace and name start with `prefixes`."""
    return _remove_matches(packet, lambda node: get_name(node).startswith(prefixes))


def remove_previews(packet: bytes) -> bytes:
    """Return `packet` without its thumbnails and other embedded pictures, except depth maps."""

    def is_preview(node: Property) -> bool:
        is_image = get_value(node).startswith(_BASE64_SIGNATURES)
        name = get_name(node)
        return name.startswith(_PREVIEW_PREFIXES) or (
            is_image and not name.startswith(_DEPTH_PREFIX)
        )

    return _remove_matches(packet, is_preview)


def build_packet(attributes: str, elements: str = "") -> bytes:
    """Return a packet of one description, which has the XML `attributes` and `elements`."""
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF_NAMESPACE}">'
        f'<rdf:Description rdf:about="" {attributes}>{elements}</rdf:Description>'
        "</rdf:RDF></x:xmpmeta>"
    ).encode()


def merge_packets(packet: bytes, extra_packet: bytes) -> bytes:
    """Return `packet` with the properties that only the packet `extra_packet` has."""
    document, extra_document = parse_packet(packet), parse_packet(extra_packet)
    if not document or not extra_document or not (roots := _list_roots(document)):
        return packet or extra_packet
    names = set(map(get_name, _list_properties(document)))
    for node in _list_properties(extra_document):
        if get_name(node) in names:
            remove_node(node)
    for description in _list_descriptions(extra_document):
        for name, value in _list_declarations(description).items():
            description.setAttributeNS(XMLNS_NAMESPACE, name, value)
        roots[0].appendChild(description)
    return serialise_packet(document)


def join_descriptions(packet: bytes) -> bytes:
    """Return `packet` with one description, apart from those whose prefixes conflict with it."""
    if not (document := parse_packet(packet)) or len(_list_descriptions(document)) < 2:
        return packet
    descriptions = _list_descriptions(document)
    target = next(filter(_list_children, descriptions), descriptions[0])
    for description in (element for element in descriptions if element is not target):
        nodes, declarations = _list_children(description), _list_declarations(description)
        target_declarations = _list_declarations(target)
        if nodes and any(
            target_declarations.get(name, uri) != uri for name, uri in declarations.items()
        ):
            continue
        for name in sorted(declarations.keys() - target_declarations.keys()) if nodes else ():
            target.setAttributeNS(XMLNS_NAMESPACE, name, declarations[name])
        for node in nodes:
            if isinstance(node, minidom.Attr):
                target.setAttributeNS(node.namespaceURI, node.name, node.value)
            else:
                target.appendChild(node)
        remove_node(description)
    return serialise_packet(document)


def split_packet(packet: bytes, max_size: int, prefix: str) -> tuple[bytes, bytes]:
    """Return `packet` as one of at most `max_size` bytes, and one of its other properties.

    Those are the ones that match `prefix`, and the largest. Without any, the second is empty.
    """
    main_xmp, extended_xmp = parse_packet(packet), parse_packet(packet)
    if not main_xmp or not extended_xmp:
        return packet, b""
    excess_size = len(serialise_packet(main_xmp)) - max_size
    pairs = list(zip(_list_properties(main_xmp), _list_properties(extended_xmp), strict=True))
    matches = [node for node, _ in pairs if get_name(node).startswith(prefix)]
    if excess_size <= 0 and not matches:
        return serialise_packet(main_xmp), b""
    for node, node_copy in sorted(pairs, key=lambda p: (p[0] not in matches, -_compute_size(p[0]))):
        size = _compute_size(node)
        remove_node(node if excess_size > 0 or node in matches else node_copy)
        excess_size -= size
    return serialise_packet(main_xmp), serialise_packet(extended_xmp)


def parse_packet(packet: bytes) -> minidom.Document | None:
    """Return the document of `packet`, or None if it is not XML."""
    for candidate in (packet.rstrip(b"\0"), packet):  # in UTF-16, a last zero is no padding
        with suppress(ExpatError, LookupError, ValueError):
            return minidom.parseString(candidate)
    return None


def serialise_packet(document: minidom.Document) -> bytes:
    """Return `document` in UTF-8, without an XML declaration."""
    return "".join(node.toxml() for node in document.childNodes).encode()


def get_name(node: minidom.Node) -> str:
    """Return the namespace and the local name of `node`, concatenated."""
    return f"{node.namespaceURI}{node.localName}"


def find_nodes(root: minidom.Document | minidom.Element, prefix: str = "") -> list[Property]:
    """Return the elements and attributes in `root` whose name starts with `prefix`."""
    elements = [root] if isinstance(root, minidom.Element) else []
    elements += root.getElementsByTagName("*")
    nodes: list[Property] = [n for element in elements for n in element.attributes.values()]
    return [node for node in nodes + elements if get_name(node).startswith(prefix)]


def get_value(node: Property) -> str:
    """Return the text of `node`, without surrounding white space."""
    return "".join(
        element.data for element in node.childNodes if isinstance(element, minidom.Text)
    ).strip()


def set_value(node: Property, value: str) -> None:
    """Replace the text of `node` with `value`."""
    if isinstance(node, minidom.Attr):
        node.value = value
    elif node.ownerDocument:
        node.childNodes.clear()
        node.appendChild(node.ownerDocument.createTextNode(value))


def add_sibling(node: Property, name: str, value: str) -> None:
    """Add the property `name` with `value` beside `node`, in its namespace and its form."""
    name = f"{node.prefix}:{name}"
    if isinstance(node, minidom.Attr) and node.ownerElement:
        node.ownerElement.setAttributeNS(node.namespaceURI, name, value)
    elif isinstance(node.parentNode, minidom.Element) and node.ownerDocument:
        sibling = node.ownerDocument.createElementNS(node.namespaceURI, name)
        set_value(node.parentNode.appendChild(sibling), value)


def remove_node(node: minidom.Node) -> None:
    """Remove the attribute or element `node` from its document."""
    if isinstance(node, minidom.Attr):
        if node.ownerElement:
            node.ownerElement.removeAttributeNode(node)
    elif isinstance(node, minidom.Element) and node.parentNode:
        node.parentNode.removeChild(node)


def _compute_size(node: minidom.Node) -> int:
    """Return a lower bound on the byte count of `node` in its packet."""
    return len(node.name + node.value if isinstance(node, minidom.Attr) else node.toxml())


def _list_roots(document: minidom.Document) -> list[minidom.Element]:
    return list(document.getElementsByTagNameNS(RDF_NAMESPACE, "RDF"))


def _list_descriptions(document: minidom.Document) -> list[minidom.Element]:
    nodes = (node for root in _list_roots(document) for node in root.childNodes)
    return [node for node in nodes if isinstance(node, minidom.Element)]


def _list_properties(document: minidom.Document) -> list[Property]:
    """Return the top-level properties of `document`."""
    return [node for element in _list_descriptions(document) for node in _list_children(element)]


def _list_children(description: minidom.Element) -> list[Property]:
    """Return the properties of `description`."""
    return [
        node
        for node in (*description.attributes.values(), *description.childNodes)
        if isinstance(node, minidom.Element | minidom.Attr)
        and node.namespaceURI not in (RDF_NAMESPACE, XMLNS_NAMESPACE)
    ]


def _list_declarations(node: minidom.Node | None) -> dict[str, str]:
    """Return the namespace declarations that are in scope at `node`, by attribute name."""
    if not isinstance(node, minidom.Element):
        return {}
    local_declarations = {
        name: value for name, value in node.attributes.items() if name.startswith("xmlns")
    }
    return _list_declarations(node.parentNode) | local_declarations


def _remove_matches(packet: bytes, is_match: Callable[[Property], bool]) -> bytes:
    """Return `packet` without the nodes that satisfy `is_match`; unchanged if there are none."""
    if not (document := parse_packet(packet)):
        return packet
    matches = list(filter(is_match, find_nodes(document)))
    for node in matches:
        remove_node(node)
    return serialise_packet(document) if matches else packet

"""The parameters of a gain map, between a `GainMap`'s JPEG segments and the other formats."""

import html
import struct
from typing import Any, NamedTuple
from xml.dom import minidom

from numpy.typing import NDArray

from unrain.io import jpeg_stream as stream
from unrain.io.metadata import jpeg_segments, xmp
from unrain.photo.picture import GainMap

APPLE_TYPE = b"urn:com:apple:photo:2020:aux:hdrgainmap"
_APPLE_NAMESPACE = "http://ns.apple.com/pixeldatainfo/1.0/"

_ISO_PREFIX, _ICC_PREFIX = b"urn:iso:std:iso:ts:21496:-1\0", b"ICC_PROFILE\0"
_ISO_VERSIONS = bytes(4)  # the minimum version and the writer's
_IS_MULTICHANNEL, _USES_BASE_COLOUR_SPACE = 0x80, 0x40
_DENOMINATOR = 10**6
_CHANNEL_DEFAULTS = {  # Ultra HDR's properties, in the order of ISO 21496-1
    "GainMapMin": 0.0,
    "GainMapMax": 1.0,
    "Gamma": 1.0,
    "OffsetSDR": 1 / 64,
    "OffsetHDR": 1 / 64,
}


class Parameters(NamedTuple):
    """A gain map may be an ISO one, a vendor's auxiliary image, or both."""

    iso_metadata: bytes = b""
    """The binary structure of ISO 21496-1."""
    auxiliary_type: bytes = b""
    """The URN of the vendor's auxiliary image."""
    packet: bytes = b""
    """The XMP of that image."""
    alternate_profile: bytes | None = None
    """The ICC profile of the rendition that the gain map produces."""

    @property
    def uses_base_colour_space(self) -> bool:
        return bool(self.iso_metadata[len(_ISO_VERSIONS)] & _USES_BASE_COLOUR_SPACE)


def add_apple_type(packet: bytes, auxiliary_type: bytes) -> bytes:
    """Return `packet` with the property by which an image in a JPEG has `auxiliary_type`."""
    value = html.escape(auxiliary_type.decode(errors="replace"))
    attributes = f'xmlns:apdi="{_APPLE_NAMESPACE}" apdi:AuxiliaryImageType="{value}"'
    return xmp.merge_packets(packet, xmp.build_packet(attributes))


def find_apple_type(packet: bytes) -> bytes:
    """Return the auxiliary type in `packet`, the XMP of an image in a JPEG; empty if none."""
    document = xmp.parse_packet(packet)
    nodes = xmp.find_nodes(document, f"{_APPLE_NAMESPACE}AuxiliaryImageType") if document else []
    return xmp.get_value(nodes[0]).encode() if nodes else b""


def build_iso_metadata(headrooms: list[float], channels: list[list[float]]) -> bytes:
    """Return ISO metadata of the base and alternate `headrooms`, in the base's colour space.

    Each of the 1 or 3 `channels` is a minimum, a maximum, a gamma and the two offsets.
    """
    flags = _USES_BASE_COLOUR_SPACE | _IS_MULTICHANNEL * (len(channels) == 3)
    numerators = (round(x * _DENOMINATOR) for values in (headrooms, *channels) for x in values)
    fractions = (struct.pack(">iI", numerator, _DENOMINATOR) for numerator in numerators)
    return b"".join([_ISO_VERSIONS, bytes([flags]), *fractions])


def build_gain_map(pixels: NDArray[Any], parameters: Parameters) -> GainMap:
    """Return the gain map of `pixels` and `parameters`."""
    packet, base_segments = b"", []
    if parameters.auxiliary_type:
        packet = add_apple_type(parameters.packet, parameters.auxiliary_type)
    segments = jpeg_segments.build_segments(b"", packet, b"", parameters.alternate_profile or b"")
    if parameters.iso_metadata:
        segments.append(stream.Segment(stream.APP2, _ISO_PREFIX + parameters.iso_metadata))
        base_segments.append(stream.Segment(stream.APP2, _ISO_PREFIX + _ISO_VERSIONS))
    return GainMap(
        pixels, stream.serialise_segments(segments), stream.serialise_segments(base_segments)
    )


def parse_parameters(gain_map: GainMap) -> Parameters:
    """Return the parameters of `gain_map`. Those in Ultra HDR's XMP become ISO metadata."""
    segments = list(
        stream.iterate_segments(stream.SOI_BYTES + gain_map.segments + stream.EOI_BYTES)
    )
    packet, _ = jpeg_segments.extract_xmp(segments)
    iso_segments = stream.select_segments(segments, _ISO_PREFIX)
    metadata = iso_segments[0].body.removeprefix(_ISO_PREFIX) if iso_segments else b""
    profile_segments = stream.select_segments(segments, _ICC_PREFIX)
    profile = b"".join(segment.body[len(_ICC_PREFIX) + 2 :] for segment in profile_segments)
    default_type = APPLE_TYPE if b"ns.apple.com/HDRGainMap/" in packet else b""
    return Parameters(
        metadata if len(metadata) > len(_ISO_VERSIONS) else _convert_ultra_hdr(packet),
        find_apple_type(packet) or default_type,
        packet,
        profile or None,
    )


def _convert_ultra_hdr(packet: bytes) -> bytes:
    """Return the ISO metadata that equals Ultra HDR's properties in `packet`; empty if none do."""
    document = xmp.parse_packet(packet)
    nodes = xmp.find_nodes(document, xmp.GAIN_MAP_NAMESPACE) if document else []
    texts = {str(node.localName): _list_values(node) for node in nodes}
    if "GainMapMax" not in texts:
        return b""
    defaults = {"HDRCapacityMin": 0.0, "HDRCapacityMax": 1.0} | _CHANNEL_DEFAULTS
    try:
        values = [[*map(float, texts.get(name, ()))] or [value] for name, value in defaults.items()]
        if texts.get("BaseRenditionIsHDR") == ["True"]:  # ISO orders both pairs from the base
            values = [*values[1::-1], *values[2:5], *values[:4:-1]]
        channel_count = 3 if any(len(numbers) > 1 for numbers in values) else 1
        channels = [[v[index % len(v)] for v in values[2:]] for index in range(channel_count)]
        return build_iso_metadata([values[0][0], values[1][0]], channels)
    except (ValueError, OverflowError, struct.error):  # viewers ignore such a gain map
        return b""


def _list_values(node: xmp.Property) -> list[str]:
    """Return the texts of the XMP array `node`, or its own text if it is no array."""
    if isinstance(node, minidom.Element) and (
        entries := node.getElementsByTagNameNS(xmp.RDF_NAMESPACE, "li")
    ):
        return [xmp.get_value(entry) for entry in entries]
    return [xmp.get_value(node)]

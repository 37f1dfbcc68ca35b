"""Photoshop's image resources, such as paths and guides, and its layer data in a TIFF."""

import re
import struct

RESOURCE_SIGNATURE = b"8BIM"
SEGMENT_PREFIX = b"Photoshop 3.0\0"
IPTC_ID = 0x404

_RESOURCE_HEADER = re.compile(rb"(?:8BIM|PHUT|DCSR|AgHg|MeSa)(..)(.)", re.DOTALL)  # ID, name size
_OBSOLETE_IDS = {
    *(0x409, 0x40C),  # thumbnails
    *(0x40F, 0x422, 0x423, 0x424),  # copies of the ICC profile, the EXIF and the XMP
    *(0x400, 0x402, 0x406, 0x42D, 0x430),  # the state of the layers, and the JPEG quality
}
_LAYER_KEYS = (b"Layr", b"Lr16", b"Lr32")
_LONG_KEYS = (*_LAYER_KEYS, b"LMsk", b"Mt16", b"Mt32", b"Mtrn", b"Alph", b"FMsk")


def split_resources(block: bytes) -> tuple[bytes, bytes]:
    """Return the IPTC data in the resource `block`, and the other resources that remain valid."""
    iptc, resources, offset = b"", [], 0
    while match := _RESOURCE_HEADER.match(block, offset):
        start = match.end() + (ord(match[2]) | 1) + 4  # the name is padded to an even size
        end = start + int.from_bytes(block[start - 4 : start])
        if end > len(block):
            break
        resource_id, padding = int.from_bytes(match[1]), bytes((end - start) % 2)
        if resource_id == IPTC_ID:
            iptc = iptc or block[start:end]
        elif resource_id not in _OBSOLETE_IDS:
            resources.append(block[offset:end] + padding)
        offset = end + len(padding) * block.startswith(padding, end)  # some writers omit it
    return iptc, b"".join(resources)


def join_resources(iptc: bytes, resources: bytes) -> bytes:
    """Return a resource block of the IPTC data `iptc` and the serialised `resources`."""
    header = struct.pack(">4sH2xI", RESOURCE_SIGNATURE, IPTC_ID, len(iptc)) if iptc else b""
    return header + iptc + bytes(len(iptc) % 2) + resources


def count_layers(source_data: bytes) -> int:
    """Return the number of layers in `source_data`, the ImageSourceData tag of a TIFF."""
    offset = source_data.find(b"\0") + 1
    has_64_bit_sizes = b"V0002" in source_data[:offset]  # as in a PSB file, some sizes have 8 bytes
    while (signature := source_data[offset : offset + 4]) in (b"8BIM", b"8B64", b"MIB8", b"46B8"):
        step = 1 if signature.startswith(b"8") else -1  # even the keys follow the byte order
        key = source_data[offset + 4 : offset + 8][::step]
        start = offset + (16 if has_64_bit_sizes and key in _LONG_KEYS else 12)
        size = int.from_bytes(source_data[offset + 8 : start][::step])
        count = int.from_bytes(source_data[start : start + min(size, 2)][::step], signed=True)
        if key in _LAYER_KEYS and count:
            return abs(count)  # a negative count declares transparency
        offset = start + size + -size % 4
    return 0

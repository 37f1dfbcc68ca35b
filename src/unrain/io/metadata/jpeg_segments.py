"""The JPEG segments that hold EXIF, XMP, Photoshop's resources, a profile and vendor data."""

import hashlib
import re
import struct

from unrain.errors import OutputError
from unrain.io import jpeg_stream as stream
from unrain.io.jpeg_stream import APP1, APP2, APP13, MAX_BODY_SIZE, Segment, select_segments
from unrain.io.metadata import photoshop, xmp
from unrain.io.metadata.container import DYNAMIC_DEPTH_PREFIX
from unrain.io.metadata.exif import EXIF_HEADER
from unrain.io.metadata.previews import erase_jpegs, find_jpeg, has_base64_jpeg

XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENSION_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
_EXTENSION_HEADER = struct.Struct(f">{len(_EXTENSION_PREFIX)}s32sII")  # digest, size and offset
_NOTE_NAMESPACE = "http://ns.adobe.com/xmp/note/"
_DIGEST_PROPERTY = f"{_NOTE_NAMESPACE}HasExtendedXMP"
_MAX_MAIN_XMP_SIZE = 65000  # leaves space for the property that names the extension
_ICC_PREFIX = b"ICC_PROFILE\0"
_GOOGLE_DOMAIN = b"ns.google.com/photos/"
_UNCOPIED_PREFIXES = {  # these are written anew, or are valid only for the source's scan data
    stream.APP0: (b"JFIF", b"JFXX"),
    APP1: (b"Exif\0", XMP_PREFIX, _EXTENSION_PREFIX),
    APP2: (_ICC_PREFIX, b"MPF\0", b"urn:iso:std:iso:ts:21496"),
    stream.APP0 + 4: (b"SCALADO",),
    stream.APP0 + 8: (b"SPIFF",),
    stream.APP0 + 11: (b"JP", b"HDR_RI"),  # content credentials and residual images
    APP13: (photoshop.SEGMENT_PREFIX,),
    stream.APP14: (b"Adobe",),
}


def extract_xmp(segments: list[Segment]) -> tuple[bytes, list[Segment]]:
    """Return the XMP in `segments` as one packet, and the extended XMP that cannot be merged.

    The latter is empty if it holds a preview.
    """
    packet, *extra_packets = [
        segment.body.removeprefix(XMP_PREFIX) for segment in select_segments(segments, XMP_PREFIX)
    ] or [b""]
    extensions: dict[bytes, list[Segment]] = {}
    for segment in select_segments(segments, _EXTENSION_PREFIX):
        extensions.setdefault(segment.body[len(_EXTENSION_PREFIX) :][:32], []).append(segment)
    unmerged_segments = []
    for chunks in extensions.values():
        chunks.sort(key=lambda chunk: chunk.body[: _EXTENSION_HEADER.size])
        extension = b"".join(chunk.body[_EXTENSION_HEADER.size :] for chunk in chunks)
        if xmp.is_xml(extension):
            extra_packets.append(extension)
            packet = xmp.remove_properties(packet, (_DIGEST_PROPERTY,))
        elif not has_base64_jpeg(extension):
            unmerged_segments += chunks
    for extra_packet in extra_packets:
        packet = xmp.merge_packets(packet, extra_packet)
    return packet, unmerged_segments


def extract_resources(segments: list[Segment]) -> bytes:
    """Return Photoshop's resource block, which may span several of `segments`."""
    chunks = select_segments(segments, photoshop.SEGMENT_PREFIX)
    return b"".join(chunk.body.removeprefix(photoshop.SEGMENT_PREFIX) for chunk in chunks)


def select_vendor_segments(segments: list[Segment]) -> list[Segment]:
    """Return the proprietary application segments of `segments`, without their previews.

    A preview within one segment is erased. The segments that a larger one spans are omitted.
    """
    vendor_segments, is_in_preview = [], False
    for segment in segments:
        prefixes = _UNCOPIED_PREFIXES.get(segment.marker, ())
        if segment.marker - stream.APP0 not in range(16) or segment.body.startswith(prefixes):
            continue
        erased_body = erase_jpegs(segment.body)
        offset = find_jpeg(segment.body)
        starts_preview = offset is not None and stream.EOI_BYTES not in erased_body[offset:]
        if is_in_preview or starts_preview:
            is_in_preview = starts_preview or stream.EOI_BYTES not in segment.body
        elif not has_base64_jpeg(erased_body):
            vendor_segments.append(segment._replace(body=erased_body))
    return vendor_segments


def build_segments(
    exif_block: bytes, packet: bytes, resources: bytes, profile: bytes
) -> list[Segment]:
    """Return the segments of `exif_block`, `packet`, `resources` and `profile`, where not empty."""
    segments = [Segment(APP1, EXIF_HEADER + exif_block)] if exif_block else []
    segments += _build_xmp_segments(packet) if packet else []
    chunks = _split_bytes(profile, MAX_BODY_SIZE - len(_ICC_PREFIX) - 2)
    if len(chunks) > 255:
        raise OutputError("its ICC profile does not fit in a JPEG; write PNG or TIFF")
    for number, chunk in enumerate(chunks.values(), 1):
        segments.append(Segment(APP2, _ICC_PREFIX + bytes([number, len(chunks)]) + chunk))
    for chunk in _split_bytes(resources, MAX_BODY_SIZE - len(photoshop.SEGMENT_PREFIX)).values():
        segments.append(Segment(APP13, photoshop.SEGMENT_PREFIX + chunk))
    if any(len(segment.body) > MAX_BODY_SIZE for segment in segments):
        raise OutputError("its EXIF or XMP data does not fit in a JPEG; write PNG or TIFF")
    return segments


def _build_xmp_segments(packet: bytes) -> list[Segment]:
    """Return `packet` as one segment, or with its largest properties as extended XMP.

    Android reads Dynamic Depth only from extended XMP, and only one description of a packet.
    """
    extension, is_android = b"", _GOOGLE_DOMAIN in packet
    if is_android or len(XMP_PREFIX + packet) > MAX_BODY_SIZE:
        packet, extension = xmp.split_packet(packet, _MAX_MAIN_XMP_SIZE, DYNAMIC_DEPTH_PREFIX)
    join_descriptions = xmp.join_descriptions if is_android else bytes
    if not extension:
        return [Segment(APP1, XMP_PREFIX + join_descriptions(packet))]
    extension = re.sub(rb"<\?xpacket.*?\?>", b"", join_descriptions(extension))
    digest = hashlib.md5(extension, usedforsecurity=False).hexdigest().upper()
    packet = xmp.remove_properties(packet, (_DIGEST_PROPERTY,))
    digest_packet = xmp.build_packet(
        f'xmlns:xmpNote="{_NOTE_NAMESPACE}" xmpNote:HasExtendedXMP="{digest}"'
    )
    segments = [
        Segment(APP1, XMP_PREFIX + join_descriptions(xmp.merge_packets(packet, digest_packet)))
    ]
    for offset, chunk in _split_bytes(extension, MAX_BODY_SIZE - _EXTENSION_HEADER.size).items():
        header = _EXTENSION_HEADER.pack(_EXTENSION_PREFIX, digest.encode(), len(extension), offset)
        segments.append(Segment(APP1, header + chunk))
    return segments


def _split_bytes(data: bytes, size: int) -> dict[int, bytes]:
    """Return the chunks of `data`, of at most `size` bytes, by offset."""
    return {offset: data[offset : offset + size] for offset in range(0, len(data), size)}

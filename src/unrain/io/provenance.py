"""The XMP properties that record what an output was made from. They hold no name and no path."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self
from xml.sax.saxutils import quoteattr

from tifffile import DATATYPE

from unrain.io.files import open_regular_file
from unrain.io.metadata import exif, xmp
from unrain.io.metadata.xmp import RDF_NAMESPACE
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.photo.tiff import Tag, get_bytes

_NAMESPACES = {
    "rdf": RDF_NAMESPACE,
    "unrain": "urn:unrain:provenance:1:",
    "xmpMM": "http://ns.adobe.com/xap/1.0/mm/",
    "stRef": "http://ns.adobe.com/xap/1.0/sType/ResourceRef#",
}
_REPLACED_PREFIXES = (_NAMESPACES["unrain"], _NAMESPACES["xmpMM"] + "DerivedFrom")
_PROPERTY_NAMES = (  # in the order of the fields of `Provenance`
    *("Version", "ModelDigest", "Options"),
    *("SourceDigest", "SourceStamp", "ReferenceDigest", "ReferenceStamp"),
    *("SourceKind", "CopyStamp", "NeighboursDigest", "NeighboursStamp"),
)
_EMPTY_PACKET = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
    f'<rdf:RDF xmlns:rdf="{RDF_NAMESPACE}"></rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
).encode()
_RDF_END_TAG = re.compile(rb"</(?:[\w.-]+:)?RDF\s*>")
_HEADER_SIZE = 2**16


class Fingerprint:
    """Identifies the content of a file, and reads all of it only if its stamp is inconclusive."""

    def __init__(self, path: Path) -> None:
        with open_regular_file(path) as file:
            status, header = os.fstat(file.fileno()), file.read(_HEADER_SIZE)
        times = b"%d %d" % (status.st_mtime_ns, status.st_ctime_ns)
        parts = (b"%d %b" % (status.st_size, header), times)
        self.path = path
        self.stamp = "-".join(hashlib.sha256(part).hexdigest()[:16] for part in parts)
        """A hash of the file's size and header, and a hash of its modification and change times."""

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the file."""
        with open_regular_file(self.path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def matches(self, digest: str, stamp: str) -> bool:
        """Return whether the file has the content that `digest` and `stamp` were taken from."""
        has_same_header = self.stamp.partition("-")[0] == stamp.partition("-")[0]
        return has_same_header and (self.stamp == stamp or self.digest == digest)


class SequenceFingerprint(Fingerprint):
    """Identifies the content and the order of the files of the non-empty `members`."""

    def __init__(self, members: Sequence[Fingerprint]) -> None:
        self.path, self.members = members[0].path, members
        halves = zip(*(member.stamp.split("-") for member in members), strict=True)
        self.stamp = "-".join(_hash_texts(half)[:16] for half in halves)

    @cached_property
    def digest(self) -> str:
        return _hash_texts(member.digest for member in self.members)


def _hash_texts(texts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(texts).encode()).hexdigest()


@dataclass(frozen=True)
class Provenance:
    """The settings and the inputs of an output. Digests and stamps are those of `Fingerprint`."""

    version: str
    model_digest: str
    options: str
    source_digest: str = ""
    source_stamp: str = ""
    reference_digest: str = ""
    reference_stamp: str = ""
    source_kind: str = ""
    """``mosaic``, ``picture`` or ``video``."""
    copy_stamp: str = ""
    """The output's own stamp, if it is a copy of an input and its provenance is stored apart."""
    neighbours_digest: str = ""
    """Of the frames of a burst that the output depends on, as a `SequenceFingerprint`."""
    neighbours_stamp: str = ""

    def add_inputs(self, source: Fingerprint, reference: Fingerprint | None = None) -> Self:
        """Return a copy with the digests and the stamps of `source` and `reference`."""
        digest, stamp = (reference.digest, reference.stamp) if reference else ("", "")
        source_provenance = replace(self, source_digest=source.digest, source_stamp=source.stamp)
        return replace(source_provenance, reference_digest=digest, reference_stamp=stamp)

    def add_neighbours(self, neighbours: Fingerprint) -> Self:
        """Return a copy with the digest and the stamp of `neighbours`."""
        return replace(self, neighbours_digest=neighbours.digest, neighbours_stamp=neighbours.stamp)

    def has_neighbours(self, neighbours: Fingerprint | None) -> bool:
        if not neighbours:
            return not self.neighbours_digest
        return neighbours.matches(self.neighbours_digest, self.neighbours_stamp)

    def has_source(self, source: Fingerprint) -> bool:
        return source.matches(self.source_digest, self.source_stamp)

    def has_reference(self, reference: Fingerprint | None = None) -> bool:
        if not reference:
            return not self.reference_digest
        return reference.matches(self.reference_digest, self.reference_stamp)

    @classmethod
    def parse_packet(cls, packet: bytes) -> Self | None:
        """Return the provenance in the XMP `packet`, or None if it has none."""
        values = [_find_property(packet, f"unrain:{name}") for name in _PROPERTY_NAMES]
        provenance = cls(*values)
        return provenance if provenance.source_digest else None

    def build_packet(self, packet: bytes = b"") -> bytes:
        """Return the XMP `packet` of a source with this provenance in place of any earlier one."""
        packet = xmp.remove_properties(_normalise_packet(packet), _REPLACED_PREFIXES)
        ids = {name: _find_property(packet, f"xmpMM:{name}ID") for name in ("Instance", "Document")}
        references = {
            f"{name.lower()}ID": value or f"urn:sha256:{self.source_digest}"
            for name, value in ids.items()
        }
        properties = dict(zip(_PROPERTY_NAMES, astuple(self), strict=True))
        description = (
            f'<rdf:Description rdf:about=""{_format_attributes("xmlns", _NAMESPACES)}'
            f"{_format_attributes('unrain', properties)}>"
            f"<xmpMM:DerivedFrom{_format_attributes('stRef', references)}/></rdf:Description>"
        )
        return _RDF_END_TAG.sub(lambda match: description.encode() + match[0], packet, count=1)

    def embed_packet(self, photo: Raw | Picture) -> Raw | Picture:
        """Return `photo` with this provenance in its XMP."""
        packet = self.build_packet(get_bytes(photo.tags, "XMP"))
        return replace(photo, tags=photo.tags | {exif.XMP: Tag(DATATYPE.BYTE, packet)})


def _normalise_packet(packet: bytes) -> bytes:
    """Return `packet` in UTF-8 with an RDF end tag; an empty packet if it cannot be given one."""
    if _RDF_END_TAG.search(packet):
        return packet
    if not (document := xmp.parse_packet(packet)):
        return _EMPTY_PACKET
    assert document.documentElement
    root = next(iter(document.getElementsByTagNameNS(RDF_NAMESPACE, "RDF")), None)
    if not root:
        root = document.documentElement.appendChild(document.createElement("rdf:RDF"))
        root.setAttribute("xmlns:rdf", RDF_NAMESPACE)
    root.appendChild(document.createTextNode(""))  # an element without children has no end tag
    return xmp.serialise_packet(document)


def _format_attributes(prefix: str, values: Mapping[str, str]) -> str:
    return "".join(f" {prefix}:{key}={quoteattr(value)}" for key, value in values.items() if value)


def _find_property(packet: bytes, name: str) -> str:
    """Return the last value of `name` in `packet`, which editors write as attribute or element."""
    pattern = rb"""[<\s]%b\s*(?:=\s*["']|>)([^"'<&]*)""" % name.encode()
    return b"".join(re.findall(pattern, packet)[-1:]).decode(errors="replace")

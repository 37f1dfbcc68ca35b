"""PNG files. The chunks are parsed here, because Pillow and libpng limit the size of metadata."""

import html
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unrain.errors import UnsupportedError
from unrain.io.metadata import exif, photoshop, previews, xmp
from unrain.photo import colour_space, icc
from unrain.photo.codecs import imagecodecs
from unrain.photo.formats import Format
from unrain.photo.limit import check_size
from unrain.photo.picture import Picture

ANIMATION_MESSAGE = "an animation; save its frames as single pictures"

_SIGNATURE_SIZE = 8
_HEADER_SIZE = 33  # bytes of signature and IHDR, after which any chunk is allowed
_PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"}
_COLOUR_CHUNKS = {b"cICP", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"mDCV", b"cLLI"}
_TEXT_CHUNKS = {b"tEXt", b"zTXt", b"iTXt"}
_COPIED_CHUNKS = _COLOUR_CHUNKS | _TEXT_CHUNKS | {b"pHYs", b"tIME"}
_XMP_KEYWORD = b"XML:com.adobe.xmp"
# ImageMagick and exiv2 store metadata as text: a name, a length, and hexadecimal digits.
_METADATA_KEYWORD = re.compile(rb"(?:Raw profile type (exif|APP1|xmp)|%b)\0" % _XMP_KEYWORD)
_PROFILE_KEYWORD = re.compile(rb"Raw profile type ([^\0]*)\0")
_MAX_INFLATED_SIZE = 2**28
_ALTERNATIVE = '<rdf:Alt><rdf:li xml:lang="x-default">{}</rdf:li></rdf:Alt>'
_XMP_PROPERTIES = {  # the property and the format of its value, by keyword
    b"Title": ("dc:title", _ALTERNATIVE),
    b"Author": ("dc:creator", "<rdf:Seq><rdf:li>{}</rdf:li></rdf:Seq>"),
    b"Description": ("dc:description", _ALTERNATIVE),
    b"Copyright": ("dc:rights", _ALTERNATIVE),
    b"Comment": ("exif:UserComment", _ALTERNATIVE),
    b"Disclaimer": ("xmpRights:UsageTerms", _ALTERNATIVE),
    b"Software": ("xmp:CreatorTool", "{}"),
}
_XMP_DECLARATIONS = (
    'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:exif="http://ns.adobe.com/exif/1.0/"'
    ' xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:xmpRights="http://ns.adobe.com/xap/1.0/rights/"'
)
_NON_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_METRES_PER_INCH = 0.0254


class Chunk(NamedTuple):
    name: bytes
    body: memoryview | bytes


def check_png_size(data: bytes) -> None:
    """Raise `UnsupportedError` if the PNG that starts with `data` has too many pixels."""
    name, width, height = struct.unpack_from(">4sII", data, _SIGNATURE_SIZE + 4)
    if name == b"IHDR":
        check_size(height, width)


def decode_png(data: bytes) -> Picture:
    """Return the picture in the PNG file `data`."""
    check_png_size(data)
    chunks = list(_iterate_chunks(data, _SIGNATURE_SIZE))
    if any(chunk.name == b"fdAT" for chunk in chunks):
        raise UnsupportedError(ANIMATION_MESSAGE)
    image_data = _serialise_chunks(chunk for chunk in chunks if chunk.name in _PIXEL_CHUNKS)
    pixels = np.atleast_3d(imagecodecs.png_decode(data[:_SIGNATURE_SIZE] + image_data))
    info, copied_chunks = {"icc_profile": _find_profile(chunks, is_grey=pixels.shape[2] < 3)}, []
    for chunk in chunks:
        if chunk.name == b"eXIf":
            info["exif"] = bytes(chunk.body)
        elif chunk.name in _TEXT_CHUNKS and (match := _METADATA_KEYWORD.match(chunk.body)):
            value = _decode_raw_profile(chunk) if match[1] else _decode_text(chunk)
            info.setdefault("exif" if match[1] in (b"exif", b"APP1") else "xmp", value)
        elif chunk.name in _TEXT_CHUNKS and (match := _PROFILE_KEYWORD.match(chunk.body)):
            with suppress(ValueError, IndexError, zlib.error):  # no reader can use a damaged one
                copied_chunks.append(_remove_profile_previews(chunk, match[1]))
        elif chunk.name in _COPIED_CHUNKS:
            copied_chunks.append(chunk)
    if packet := _convert_text_to_xmp(chunks):
        info["xmp"] = xmp.merge_packets(info.get("xmp") or b"", packet)
    return exif.build_picture(
        pixels,
        info | _parse_density(chunks),
        format=Format.PNG,
        extras=_serialise_chunks(copied_chunks),
    )


def encode_png(picture: Picture, pixels: NDArray[Any], exif_block: bytes, packet: bytes) -> bytes:
    """Return a PNG file of `pixels`, with the colour space and the chunks of `picture`."""
    chunks = list(_iterate_chunks(picture.extras)) if picture.format is Format.PNG else []
    if _find_profile(chunks, is_grey=pixels.shape[2] < 3) != (profile := picture.icc_profile):
        chunks = [chunk for chunk in chunks if chunk.name not in _COLOUR_CHUNKS]
        if profile:
            chunks.append(Chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(profile)))
    if exif_block:
        chunks.append(Chunk(b"eXIf", exif_block))
    if packet:
        chunks.append(Chunk(b"iTXt", _XMP_KEYWORD + bytes(5) + packet))
    png = imagecodecs.png_encode(pixels, level=2, filter=imagecodecs.PNG.FILTER.UP)
    return b"".join([png[:_HEADER_SIZE], _serialise_chunks(chunks), png[_HEADER_SIZE:]])


def find_text(data: bytes, keyword: bytes) -> bytes | None:
    """Return the text under `keyword` in the PNG file `data`. Raises `ValueError` if damaged."""
    for name, body in _iterate_chunks(data, _SIGNATURE_SIZE):
        if name == b"tEXt" and body[: len(keyword) + 1] == keyword + b"\0":
            return bytes(body[len(keyword) + 1 :])
    return None


def _iterate_chunks(data: bytes, offset: int = 0) -> Iterator[Chunk]:
    """Yield the chunks from `offset` in `data`.

    Raises `ValueError` if one is truncated, or if one that affects the rendering fails its CRC.
    """
    view, name = memoryview(data), b""
    while name != b"IEND" and offset + 12 <= len(data):
        size, name = struct.unpack_from(">I4s", data, offset)
        end, label = offset + 8 + size, name.decode("ascii", "replace")
        if not name.isalpha() or end + 4 > len(data):
            raise ValueError(f"the chunk at byte {offset} is invalid or incomplete")
        is_checked = name in _PIXEL_CHUNKS | _COLOUR_CHUNKS | {b"eXIf"} and size
        if is_checked and zlib.crc32(view[offset + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise ValueError(f"CRC error in the {label} chunk")
        yield Chunk(name, view[offset + 8 : end])
        offset = end + 4


def _serialise_chunks(chunks: Iterable[Chunk]) -> bytes:
    return b"".join(
        part
        for name, body in chunks
        for part in (
            len(body).to_bytes(4),
            name,
            body,
            zlib.crc32(body, zlib.crc32(name)).to_bytes(4),
        )
    )


def _inflate_metadata(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    inflated_data = inflater.decompress(data, _MAX_INFLATED_SIZE)
    if len(inflated_data) == _MAX_INFLATED_SIZE:
        raise UnsupportedError(f"a PNG with over {_MAX_INFLATED_SIZE >> 20} MB of XMP or profile")
    if not inflater.eof:
        raise ValueError("incomplete compressed metadata")
    return inflated_data


def _decode_text(chunk: Chunk) -> bytes:
    """Return the value of the text `chunk`."""
    value = bytes(chunk.body).partition(b"\0")[2]
    if chunk.name == b"iTXt":  # a compression flag and method, a language and a translated keyword
        text = value[2:].split(b"\0", 2)[2]
        return _inflate_metadata(text) if value[0] else text
    return _inflate_metadata(value[1:]) if chunk.name == b"zTXt" else value


def _convert_text_to_xmp(chunks: list[Chunk]) -> bytes:
    """Return the standard text in `chunks` as an XMP packet, which every output format holds."""
    elements: dict[str, str] = {}
    for chunk in chunks:
        keyword = bytes(chunk.body[:80]).partition(b"\0")[0].capitalize()
        if chunk.name in _TEXT_CHUNKS and keyword in _XMP_PROPERTIES:
            with suppress(ValueError, IndexError, zlib.error, UnsupportedError):
                name, value_format = _XMP_PROPERTIES[keyword]
                text = _NON_XML_CHARACTER.sub("", _decode_characters(_decode_text(chunk)))
                value = value_format.format(html.escape(text))
                elements.setdefault(name, f"<{name}>{value}</{name}>")
    return xmp.build_packet(_XMP_DECLARATIONS, "".join(elements.values())) if elements else b""


def _decode_characters(text: bytes) -> str:
    """Return `text` as UTF-8, which many writers use in any chunk, or else as Latin-1."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("latin-1")


def _parse_density(chunks: list[Chunk]) -> dict[str, Any]:
    """Return the print resolution in `chunks` under Pillow's JFIF keys, in pixels per inch."""
    for name, body in chunks:
        if name == b"pHYs" and body[8:] == b"\1":  # the unit is the metre
            counts = struct.unpack_from(">2I", body)
            density = [round(count * _METRES_PER_INCH, 1) for count in counts]
            return {"jfif_unit": 1, "jfif_density": density}
    return {}


def _decode_raw_profile(chunk: Chunk) -> bytes:
    """Return the data in the raw profile `chunk`."""
    return bytes.fromhex(b"".join(_decode_text(chunk).split()[2:]).decode())


def _remove_profile_previews(chunk: Chunk, name: bytes) -> Chunk:
    """Return `chunk`, the raw profile `name`, without its previews."""
    data = original_data = _decode_raw_profile(chunk)
    prefix, signature, suffix = data.partition(photoshop.RESOURCE_SIGNATURE)
    if signature and prefix in (b"", photoshop.SEGMENT_PREFIX):
        data = prefix + photoshop.join_resources(*photoshop.split_resources(signature + suffix))
    data = previews.erase_jpegs(previews.remove_xmp_previews(data))
    if data == original_data:
        return chunk
    text = b"\n%b\n%8d\n%b\n" % (name, len(data), data.hex("\n", -36).encode())
    return Chunk(b"zTXt", b"Raw profile type %b\0\0%b" % (name, zlib.compress(text)))


def _find_profile(chunks: list[Chunk], *, is_grey: bool) -> bytes | None:
    """Return the colour space that `chunks` declare as an ICC profile; None for plain sRGB."""
    bodies = {name: bytes(body) for name, body in chunks if name in _COLOUR_CHUNKS}
    if cicp := bodies.get(b"cICP"):  # the chunks are tried in their order of precedence
        try:
            return colour_space.build_cicp_profile(cicp, is_grey=is_grey)
        except UnsupportedError:
            if b"iCCP" not in bodies:
                raise
    if b"iCCP" in bodies:
        return _inflate_metadata(bodies[b"iCCP"].partition(b"\0")[2][1:])
    gamma, points = int.from_bytes(bodies.get(b"gAMA", b"")), bodies.get(b"cHRM", b"")
    has_gamma, has_points = 1000 <= gamma <= 10**7, len(points) == 32 and any(points)
    if b"sRGB" in bodies or not (has_gamma or has_points):
        return None
    curve = icc.build_power_curve(1e5 / gamma) if has_gamma else colour_space.build_srgb_curve()
    description = "PNG gamma and chromaticities"
    if has_points and not is_grey:
        with suppress(imagecodecs.CmsError, ValueError):  # viewers ignore impossible primaries
            chromaticities = [value / 1e5 for value in struct.unpack(">8I", points)]
            return icc.build_profile(curve, chromaticities, description)
    return icc.build_profile(
        curve, None if is_grey else colour_space.SRGB_CHROMATICITIES, description
    )

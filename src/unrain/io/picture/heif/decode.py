"""Decoding a HEIF or AVIF file, with its metadata, gain map, depth maps and mattes."""

import io
import re
import zlib
from dataclasses import replace
from functools import reduce
from typing import BinaryIO

from unrain.errors import UnsupportedError
from unrain.io.metadata import exif, xmp
from unrain.io.picture import gain_map
from unrain.io.picture.boxes import Box, unwrap_exif
from unrain.io.picture.heif import bitstream, codecs, colour, geometry
from unrain.io.picture.heif.container import (
    ALPHA_TYPES,
    Container,
    Item,
    read_container,
    serialise_container,
)
from unrain.photo.formats import Format
from unrain.photo.picture import GainMap, Picture

_LOSSLESS_MATRICES = (0, 16, 17)  # identity and reversible YCgCo
_MAX_XMP_SIZE = 2**28
_SONY_BRAND = b"SHIF"  # some models declare limited range for a bitstream of full range
_GAIN_MAP_SUFFIX = b":hdrgainmap"  # of Apple's and Samsung's auxiliary types
_SCENE_TYPE = re.compile(b"thumbnail|gainmap")  # auxiliary images that show the rain


def check_heif_size(file: BinaryIO) -> None:
    """Raise `UnsupportedError` if an image in the HEIF or AVIF `file` has too many pixels."""
    geometry.check_sizes(read_container(file, [b"grid"]))


def read_heif_packet(file: BinaryIO) -> bytes:
    """Return the XMP of the HEIF or AVIF `file`, without reading its pixels."""
    container = read_container(file, [b"mime"])
    return extract_packet(container, container.primary_id)


def decode_heif(data: bytes, format: Format) -> Picture:
    """Return the picture in `data`, a file in `format`, which is HEIF or AVIF.

    Its orientation is that of the container, since the standard tells viewers to ignore EXIF's.
    """
    container = read_container(io.BytesIO(data))
    geometry.check_sizes(container)
    tone_map_ids = _find_tone_map_ids(container)
    _check_single_image(container)
    primary, coded_item = container.primary, container.get_coded_item(container.primary_id)
    is_sony = _SONY_BRAND in data[: int.from_bytes(data[:4])]
    pixels = codecs.decode_image(container, container.primary_id, ignore_nclx=is_sony)
    _inherit_colour(primary, coded_item)
    described_ids = [container.primary_id, *tone_map_ids]
    blocks = (i.data for i in _find_metadata(container, described_ids) if i.type == b"Exif")
    info = {
        "exif": unwrap_exif(next(blocks, b"")),
        "xmp": extract_packet(container, *described_ids),
        "icc_profile": colour.find_profile(primary, is_grey=pixels.shape[2] < 3),
    }
    result = exif.build_picture(
        pixels,
        info,
        format=format,
        bit_depth=bitstream.get_bit_depth(coded_item),
        is_lossless=_is_lossless(primary, coded_item),
        gain_map=_decode_gain_map(container, tone_map_ids),
        extras=_extract_extras(container, tone_map_ids),
    )
    return replace(result, orientation=geometry.find_orientation(primary.properties))


def parse_extras(picture: Picture) -> Container:
    """Return the `extras` of `picture`; a blank primary item unless it is from HEIF or AVIF."""
    if picture.format in (Format.HEIC, Format.AVIF) and picture.extras:
        return read_container(io.BytesIO(picture.extras))
    return Container({1: Item(b"")}, 1)


def _find_tone_map_ids(container: Container) -> list[int]:
    """Return the ID of the primary image's tmap item, if any. A primary tmap yields to its base."""
    if container.primary.type == b"tmap":
        container.primary_id = container.primary.references[b"dimg"][0]
    items = container.find_referrers(b"dimg", container.primary_id)
    return [item_id for item_id, item in items.items() if item.type == b"tmap"][:1]


def _check_single_image(container: Container) -> None:
    """Raise `UnsupportedError` if `container` has a picture that is no version of the primary."""
    # Some writers reverse the reference of a thumbnail.
    dependent_ids = {container.primary_id, *container.primary.references.get(b"thmb", ())}
    for group in container.alternatives:
        dependent_ids.update(group if container.primary_id in group else ())
    for item_id, item in container.items.items():
        dependent_ids.update(item.references.get(b"dimg", ()))
        if item.is_hidden or item.type == b"tmap" or item.references.keys() & {b"thmb", b"auxl"}:
            dependent_ids.add(item_id)
    image_ids = {i for i, item in container.items.items() if item.find_property(b"ispe")}
    if other_ids := image_ids - dependent_ids:
        count = len(other_ids) + 1
        raise UnsupportedError(f"a file of {count} images; save them as single pictures")


def _inherit_colour(item: Item, coded_item: Item) -> None:
    """Give `item` each kind of colr property that only its tile `coded_item` has."""
    for prefix in (b"nclx", b"prof", b"rICC"):
        body = coded_item.find_property(b"colr", prefix)
        if body and not item.find_property(b"colr", prefix):
            item.properties.append(Box(b"colr", body))


def _is_lossless(item: Item, coded_item: Item) -> bool:
    if coded_item.type == codecs.HEVC:
        return bitstream.is_hevc_lossless(coded_item)
    # No header outside an AV1 frame says so, and a grey image has no matrix to tell by.
    return colour.parse_nclx(item)[2] in _LOSSLESS_MATRICES or bitstream.is_monochrome(coded_item)


def _find_metadata(container: Container, image_ids: list[int]) -> list[Item]:
    """Return the items that describe `image_ids`. One without a target describes the primary."""
    return [
        item
        for item in container.items.values()
        if not set(image_ids).isdisjoint(item.references.get(b"cdsc", [container.primary_id]))
    ]


def extract_packet(container: Container, *image_ids: int) -> bytes:
    """Return the XMP that describes the images `image_ids`, as one packet."""
    items = [item for item in _find_metadata(container, list(image_ids)) if item.is_xmp]
    return reduce(xmp.merge_packets, map(_decompress_packet, items), b"")


def _decompress_packet(item: Item) -> bytes:
    if not item.strings.endswith((b"\0deflate\0", b"\0compress_zlib\0")):
        return item.data
    window_bits = zlib.MAX_WBITS if item.data.startswith(b"x") else -zlib.MAX_WBITS
    return zlib.decompressobj(window_bits).decompress(item.data, _MAX_XMP_SIZE)


def _find_gain_map_id(container: Container, tone_map_ids: list[int]) -> int | None:
    if tone_map_ids:
        return container.items[tone_map_ids[0]].references[b"dimg"][1]
    items = container.find_referrers(b"auxl", container.primary_id)
    return next((i for i in items if items[i].auxiliary_type.endswith(_GAIN_MAP_SUFFIX)), None)


def _decode_gain_map(container: Container, tone_map_ids: list[int]) -> GainMap | None:
    """Return the gain map of the primary image, in that image's storage order."""
    if (item_id := _find_gain_map_id(container, tone_map_ids)) is None:
        return None
    item, pixels = container.items[item_id], codecs.decode_image(container, item_id)
    pixels = geometry.align_pixels(codecs.remove_alpha(pixels), item, container.primary)
    parameters = gain_map.Parameters(b"", item.auxiliary_type, extract_packet(container, item_id))
    for tone_map in (container.items[tone_map_id] for tone_map_id in tone_map_ids):
        parameters = parameters._replace(iso_metadata=tone_map.data[1:])  # after its version
        if not parameters.uses_base_colour_space:
            profile = colour.find_profile(tone_map, is_grey=False)
            parameters = parameters._replace(alternate_profile=profile)
    return gain_map.build_gain_map(pixels, parameters)


def _extract_extras(container: Container, tone_map_ids: list[int]) -> bytes:
    """Return a container of what an output copies from `container`.

    That is the properties of the primary image and of its tmap, the auxiliary images that do not
    show the scene, their metadata, vendors' metadata, and the motion clip.
    """
    primary_id, item_ids = container.primary_id, list(tone_map_ids)
    gain_map_id = _find_gain_map_id(container, tone_map_ids)
    for item_id, item in container.find_referrers(b"auxl", primary_id).items():
        is_rebuilt = item_id == gain_map_id or item.auxiliary_type in ALPHA_TYPES.values()
        if not is_rebuilt and not _SCENE_TYPE.search(item.auxiliary_type):
            item_ids += [
                *container.list_inputs(item_id),
                *container.find_referrers(b"cdsc", item_id),
            ]
    referrers = container.find_referrers(b"cdsc", primary_id)
    item_ids += [item_id for item_id, item in referrers.items() if item.type == b"uri "]
    extras = container.select_items(primary_id, [primary_id, *item_ids])
    extras.primary.data, extras.motion_clip = b"", container.motion_clip
    if configuration := container.get_coded_item(primary_id).find_property(b"hvcC"):
        extras.primary.properties.append(Box(b"hvcC", configuration))
    return serialise_container(extras, [b"mif1"])

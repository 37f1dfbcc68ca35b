"""Encoding a HEIF or AVIF file, with its metadata, gain map, depth maps and mattes."""

from typing import Any

from numpy.typing import NDArray

from unrain.io.metadata.exif import EXIF_HEADER
from unrain.io.picture import gain_map
from unrain.io.picture.boxes import Box, wrap_exif
from unrain.io.picture.heif import auxiliary, bitstream, codecs, colour, geometry
from unrain.io.picture.heif.codecs import Coding
from unrain.io.picture.heif.container import (
    ALPHA_TYPES,
    Container,
    Item,
    build_xmp_item,
    serialise_container,
)
from unrain.io.picture.heif.decode import parse_extras
from unrain.photo.formats import Format
from unrain.photo.orientation import view_upright
from unrain.photo.picture import GainMap, Picture

_CODECS = {Format.HEIC: codecs.HEVC, Format.AVIF: codecs.AV1}
_COPIED_PROPERTIES = (  # the pixel aspect, HDR light levels, camera geometry and descriptions
    *(b"pasp", b"clli", b"mdcv", b"cclv", b"amve", b"reve", b"ndwt"),
    *(b"cmin", b"cmex", b"udes", b"altt", b"crtt"),
)


def has_motion_clip(picture: Picture) -> bool:
    """Return whether a HEIF or AVIF file of `picture` ends with a motion clip."""
    return bool(parse_extras(picture).motion_clip)


def encode_heif(
    picture: Picture, pixels: NDArray[Any], exif_block: bytes, packet: bytes, format: Format
) -> bytes:
    """Return a file of `pixels` in `format`, HEIF or AVIF, with the other images of `picture`."""
    extras, colour_count = parse_extras(picture), picture.colour_count
    primaries, transfer, profile_properties = colour.describe_profile(
        picture.icc_profile, extras.primary, is_grey=colour_count == 1
    )
    coding = Coding(_CODECS[format], _choose_bit_depth(picture, pixels), picture.is_lossless)
    chroma = bitstream.get_hevc_chroma(extras.primary)
    container = codecs.encode_image(
        pixels[..., :colour_count],
        coding._replace(chroma=chroma, primaries=primaries, transfer=transfer),
    )
    for item in container.items.values():
        item.properties[:0] = profile_properties
    container.primary.properties += _select_copied_properties(extras.primary)
    geometry.set_orientation(container.primary, picture.orientation)
    if pixels.shape[2] > colour_count:
        alpha = codecs.encode_image(pixels[..., -1:], coding._replace(is_lossless=True))
        for item in alpha.items.values():
            item.remove_properties(b"colr")
        auxiliary.set_auxiliary_type(alpha, ALPHA_TYPES[coding.codec])
        auxiliary.add_auxiliary_image(container, alpha, picture.orientation)
    auxiliary.copy_extras(container, extras, coding.codec, picture.orientation)
    auxiliary.import_jpeg_images(container, picture, coding.codec)
    if picture.gain_map:
        _add_gain_map(container, extras, picture, picture.gain_map, coding)
    if exif_block:  # libheif 1.15 rejects metadata that describes the tmap item too
        payload = wrap_exif(exif_block, EXIF_HEADER)
        container.add_item(
            Item(b"Exif", payload, [], {b"cdsc": [container.primary_id]}, is_hidden=True)
        )
    if packet:
        container.add_item(build_xmp_item(packet, container.primary_id))
    return serialise_container(container, codecs.list_brands(container))


def _choose_bit_depth(picture: Picture, pixels: NDArray[Any]) -> int:
    """Return 8, 10 or 12. Fewer viewers open 12 bits, so only a source that has them gets them."""
    if pixels.itemsize == 1:
        return 8
    source_bit_depth = picture.bit_depth or (16 if picture.is_lossless else picture.jpeg_bit_depth)
    return 12 if source_bit_depth > 10 else 10


def _select_copied_properties(item: Item) -> list[Box]:
    return [box for box in item.properties if box.name in _COPIED_PROPERTIES]


def _add_gain_map(
    container: Container, extras: Container, picture: Picture, gains: GainMap, coding: Coding
) -> None:
    """Add `gains` as a vendor's auxiliary image, an ISO tmap or both."""
    parameters = gain_map.parse_parameters(gains)
    if not (parameters.iso_metadata or parameters.auxiliary_type):
        return  # no viewer could apply it
    bit_depth = 8 if gains.pixels.itemsize == 1 else max(coding.bit_depth, 10)
    image = codecs.encode_image(gains.pixels, coding._replace(bit_depth=bit_depth))
    image.primary.is_hidden = True
    image.primary.properties += [box for box in extras.primary.properties if box.name == b"pasp"]
    if not parameters.auxiliary_type:
        geometry.set_orientation(image.primary, picture.orientation)
        image_id = container.add_items(image)
    else:
        auxiliary.set_auxiliary_type(image, parameters.auxiliary_type)
        image_id = auxiliary.add_auxiliary_image(container, image, picture.orientation)
        container.add_item(build_xmp_item(parameters.packet, image_id))
    if not parameters.iso_metadata:
        return
    # libavif requires a tmap to have the stored size of its base; Apple writes the upright size.
    orientation = picture.orientation if coding.codec == codecs.HEVC else 1
    height, width = view_upright(picture.pixels, orientation).shape[:2]
    properties = [geometry.build_size_property(height, width)]
    properties += _describe_alternate_image(container, extras, parameters)
    references = {b"dimg": [container.primary_id, image_id]}
    item_id = container.add_item(
        Item(b"tmap", b"\0" + parameters.iso_metadata, properties, references)
    )
    container.alternatives.append([item_id, container.primary_id])


def _describe_alternate_image(
    container: Container, extras: Container, parameters: gain_map.Parameters
) -> list[Box]:
    """Return the colour properties of a tmap item: the source's, or else derived ones."""
    for item in extras.items.values():
        if item.type == b"tmap":
            return [b for b in item.properties if b.name not in (b"ispe", *geometry.TRANSFORMS)]
    if not parameters.alternate_profile:
        return [box for box in container.primary.properties if box.name == b"colr"]
    return [Box(b"colr", b"prof" + parameters.alternate_profile)]

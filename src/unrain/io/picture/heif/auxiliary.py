"""Depth maps and mattes, between the items of a HEIF or AVIF file and the images of a JPEG."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from unrain.errors import translate_decode_errors
from unrain.io import jpeg_stream as stream
from unrain.io.metadata import jpeg_segments
from unrain.io.metadata.previews import erase_jpegs, remove_xmp_previews
from unrain.io.picture import gain_map
from unrain.io.picture.boxes import Box
from unrain.io.picture.heif import bitstream, codecs, geometry
from unrain.io.picture.heif.container import Container, build_xmp_item
from unrain.io.picture.heif.decode import extract_packet, parse_extras
from unrain.io.picture.jpeg import encode_jpeg
from unrain.io.picture.samples import reduce_samples
from unrain.photo.picture import Picture

_DEPTH_TYPES = {
    codecs.HEVC: b"urn:mpeg:hevc:2015:auxid:2",
    codecs.AV1: b"urn:mpeg:mpegB:cicp:systems:auxiliary:depth",
}
_DEPTH_NAMES = (b"depth", b"disparity", *_DEPTH_TYPES.values())  # the first two are a JPEG's


def add_auxiliary_image(container: Container, image: Container, orientation: int) -> int:
    """Add `image` to `container` as an auxiliary of its primary image, and return its ID."""
    geometry.set_orientation(image.primary, orientation)
    item_id = container.add_items(image)
    container.items[item_id].references[b"auxl"] = [container.primary_id]
    return item_id


def set_auxiliary_type(image: Container, auxiliary_type: bytes) -> None:
    image.primary.properties.append(Box(b"auxC", bytes(4) + auxiliary_type + b"\0"))


def copy_extras(container: Container, extras: Container, codec: bytes, orientation: int) -> None:
    """Add the auxiliary images, vendors' metadata and motion clip in `extras` to `container`.

    Images are converted to `codec`. Those that were oriented as their primary get `orientation`.
    """
    new_ids = {extras.primary_id: container.primary_id}
    source_orientation = geometry.find_orientation(extras.primary.properties)
    for item_id, item in extras.find_referrers(b"auxl", extras.primary_id).items():
        coded_item = extras.get_coded_item(item_id)
        if coded_item.type in _DEPTH_TYPES and coded_item.type != codec:
            pixels, bit_depth = _decode_map(extras, item_id), bitstream.get_bit_depth(coded_item)
            image = _encode_map(pixels, bit_depth, item.auxiliary_type, codec)
        else:
            image = extras.select_items(item_id, extras.list_inputs(item_id))
        own_orientation = geometry.find_orientation(item.properties)
        new_orientation = orientation if own_orientation == source_orientation else own_orientation
        new_ids[item_id] = add_auxiliary_image(container, image, new_orientation)
    for item in extras.find_referrers(b"cdsc", *new_ids).values():
        item.data = remove_xmp_previews(item.data) if item.is_xmp else erase_jpegs(item.data)
        target_id = next(new_ids[i] for i in item.references[b"cdsc"] if i in new_ids)
        item.references = {b"cdsc": [target_id]}
        container.add_item(item)
    container.motion_clip = extras.motion_clip


def import_jpeg_images(container: Container, picture: Picture, codec: bytes) -> None:
    """Add each of the `auxiliary_images` of `picture` that names its type to `container`."""
    for data in picture.auxiliary_images:
        segments = list(stream.iterate_segments(data))
        packet, _ = jpeg_segments.extract_xmp(segments)
        if auxiliary_type := gain_map.find_apple_type(packet):
            with translate_decode_errors("auxiliary image"):
                pixels = stream.decode_segments(segments)
            bit_depth = 8 if pixels.itemsize == 1 else 12
            image = _encode_map(pixels, bit_depth, auxiliary_type, codec)
            item_id = add_auxiliary_image(container, image, picture.orientation)
            container.add_item(build_xmp_item(packet, item_id))


def export_jpeg_images(picture: Picture) -> Iterator[bytes]:
    """Yield each depth map and matte of `picture`, from HEIF or AVIF, as Apple's JPEG has it."""
    extras = parse_extras(picture)
    for item_id, item in extras.find_referrers(b"auxl", extras.primary_id).items():
        if extras.get_coded_item(item_id).type in _DEPTH_TYPES:
            pixels = geometry.align_pixels(_decode_map(extras, item_id), item, extras.primary)
            image = Picture(reduce_samples(pixels, 8), jpeg_quality=100)
            packet = gain_map.add_apple_type(extract_packet(extras, item_id), item.auxiliary_type)
            yield encode_jpeg(image, image.pixels, b"", remove_xmp_previews(packet), b"")


def _decode_map(extras: Container, item_id: int) -> NDArray[Any]:
    with translate_decode_errors("auxiliary image"):
        return codecs.remove_alpha(codecs.decode_image(extras, item_id))


def _encode_map(
    pixels: NDArray[Any], bit_depth: int, auxiliary_type: bytes, codec: bytes
) -> Container:
    """Return the items of the auxiliary image `pixels`, coded without loss."""
    image = codecs.encode_image(pixels, codecs.Coding(codec, bit_depth, is_lossless=True))
    is_depth = auxiliary_type in _DEPTH_NAMES
    set_auxiliary_type(image, _DEPTH_TYPES[codec] if is_depth else auxiliary_type)
    return image

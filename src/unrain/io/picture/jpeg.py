"""JPEG files, with the gain map, depth maps, mattes and motion clip that a phone appends."""

import io
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from unrain.errors import OutputError, UnsupportedError, translate_decode_errors
from unrain.io import jpeg_stream as stream
from unrain.io.jpeg_stream import Segment, select_segments, serialise_segments
from unrain.io.metadata import container, exif, jpeg_segments, xmp
from unrain.io.picture import mpf, trailer
from unrain.io.picture.thumbnail import is_thumbnail
from unrain.photo.codecs import imagecodecs
from unrain.photo.formats import Format
from unrain.photo.picture import GainMap, Picture

_ISO_GAIN_MAP_PREFIX = b"urn:iso:std:iso:ts:21496:-1\0"
_APPLE_CURVE_PREFIX = b"AROT\0"
_APPLE_AUXILIARY_NAME = b"AuxiliaryImageType"
_GAIN_MAP_NAMES = (xmp.GAIN_MAP_NAMESPACE.encode(), b"aux:hdrgainmap", b"ns.apple.com/HDRGainMap/")
_CONTAINER_NAMES = (container.NAMESPACE.encode(), b"/photos/dd/1.0/container")
_JFIF_END = 20  # bytes of SOI and the JFIF segment
_MAX_DIMENSION = 65500


def decode_jpeg(data: bytes) -> Picture:
    """Return the picture in the JPEG file `data`."""
    segments = list(stream.iterate_segments(data))
    pixels, header = stream.decode_segments(segments), _parse_header(segments)
    packet, unmerged_segments = jpeg_segments.extract_xmp(segments)
    comments = [segment for segment in segments if segment.marker == stream.COMMENT]
    gain_map, gain_map_offset, auxiliary_images = None, None, []
    for image_class, offset in mpf.list_appended_images(data, segments):
        if image_class in (mpf.PREVIEW_CLASS, mpf.ORIGINAL_CLASS):
            continue
        image = list(stream.iterate_segments(data, offset))
        image_packet, _ = jpeg_segments.extract_xmp(image)
        is_frame = image_class == mpf.FRAME_CLASS
        if not (is_frame or gain_map) and _is_gain_map(image_class, image, image_packet):
            gain_map, gain_map_offset = _decode_gain_map(image, segments), offset
        elif not is_frame and _APPLE_AUXILIARY_NAME in image_packet:
            auxiliary_images.append(data[offset : image[-1].offset])
        elif is_frame or not _is_redundant(image, pixels, packet):
            if is_frame or stream.parse_frame_header(image).channel_count >= pixels.shape[2]:
                raise UnsupportedError(
                    "a JPEG of several frames (MPO); save them as single pictures"
                )
            auxiliary_images.append(data[offset : image[-1].offset])  # a grey map of a colour photo
    vendor_segments = [
        segment
        for segment in jpeg_segments.select_vendor_segments(segments)
        if not (gain_map and segment.body.startswith(_APPLE_CURVE_PREFIX))  # the gain map has it
    ]
    return exif.build_picture(
        pixels,
        header.info | {"xmp": packet, "resources": jpeg_segments.extract_resources(segments)},
        format=Format.JPG,
        jpeg_quality=_choose_quality(header),
        jpeg_bit_depth=8 if pixels.dtype == np.uint8 else 12,
        extras=serialise_segments(unmerged_segments + vendor_segments + comments),
        gain_map=gain_map,
        auxiliary_images=tuple(auxiliary_images),
        trailer=trailer.extract_trailer(data, segments, packet, gain_map_offset, pixels),
    )


def encode_jpeg(
    picture: Picture, pixels: NDArray[Any], exif_block: bytes, packet: bytes, resources: bytes
) -> bytes:
    """Return a JPEG file of `pixels`, with the profile and the appended data of `picture`."""
    extras = picture.extras if picture.format is Format.JPG else b""
    images = list(picture.auxiliary_images)
    if gain_map := picture.gain_map:
        head, tail = _encode_pixels(gain_map.pixels, gain_map.jpeg_quality)
        images.insert(0, head + gain_map.segments + tail)
        extras += gain_map.base_segments
    packet = trailer.update_directories(packet, picture, images)
    segments = jpeg_segments.build_segments(
        exif_block, packet, resources, picture.icc_profile or b""
    )
    head, tail = _encode_pixels(pixels, picture.jpeg_quality)
    content = mpf.join_images(head + serialise_segments(segments) + extras, tail, images)
    return content + picture.trailer.data if picture.trailer else content


def _encode_pixels(pixels: NDArray[Any], quality: int) -> tuple[bytes, bytes]:
    """Return `pixels` as a JPEG, split where its metadata belongs. uint16 is stored in 12 bits."""
    if max(pixels.shape) > _MAX_DIMENSION:
        raise OutputError(f"does not fit in JPG (over {_MAX_DIMENSION} pixels); write PNG or TIFF")
    bit_depth = 8 if pixels.dtype == np.uint8 else 12
    if bit_depth == 12:
        pixels = np.rint(pixels * np.float32(4095 / 65535)).astype(np.uint16)
    data = imagecodecs.jpeg8_encode(
        np.ascontiguousarray(pixels), level=quality, subsampling="444", bitspersample=bit_depth
    )
    return bytes(data[:_JFIF_END]), bytes(data[_JFIF_END:])


def _parse_header(segments: list[Segment]) -> JpegImageFile:
    """Return Pillow's view of the metadata and the quantisation tables in `segments`.

    It is given 1 x 1 pixels of 8 bits, since it rejects other depths and limits the pixel count.
    """
    header = [
        item._replace(body=b"\x08\0\1\0\1" + item.body[5:])
        if item.marker in stream.FRAME_MARKERS
        else item
        for item in segments
        if item.marker != stream.SOS
    ]
    data = stream.SOI_BYTES + serialise_segments([*header, Segment(stream.SOS)])
    return JpegImageFile(io.BytesIO(data))


def _choose_quality(header: JpegImageFile) -> int:
    """Return the lowest quality, from the default up, with no step coarser than in `header`."""
    if not header.quantization:  # lossless
        return 100
    quality, tables = Picture.jpeg_quality, _get_quantisation_tables(header)
    while quality < 100 and np.any(_compute_standard_tables(quality)[: len(tables)] > tables):
        quality += 1
    return quality


def _get_quantisation_tables(header: JpegImageFile) -> NDArray[Any]:
    """Return the quantisation table of each channel of `header`."""
    return np.array([header.quantization[layer[3]] for layer in header.layer])


@cache
def _compute_standard_tables(quality: int) -> NDArray[Any]:
    buffer = io.BytesIO()
    Image.new("RGB", (1, 1)).save(buffer, "JPEG", quality=quality)
    return _get_quantisation_tables(JpegImageFile(io.BytesIO(buffer.getvalue())))


def _is_gain_map(image_class: int, image: list[Segment], packet: bytes) -> bool:
    """Return whether the appended `image`, whose XMP is `packet`, is a gain map."""
    is_declared = image_class == mpf.GAIN_MAP_CLASS or select_segments(image, _ISO_GAIN_MAP_PREFIX)
    return bool(is_declared) or any(name in packet for name in _GAIN_MAP_NAMES)


def _is_redundant(image: list[Segment], pixels: NDArray[Any], packet: bytes) -> bool:
    """Return whether the appended `image` is a by-product of `pixels`, whose XMP is `packet`.

    That is a thumbnail, or an input of a phone's portrait effect, which a container lists.
    """
    if any(name in packet for name in _CONTAINER_NAMES):
        return True
    with translate_decode_errors("appended image"):
        return is_thumbnail(stream.decode_segments(image), pixels)


def _decode_gain_map(image: list[Segment], base_image: list[Segment]) -> GainMap:
    with translate_decode_errors("gain map"):
        pixels = stream.decode_segments(image)
    parameters = (
        segment
        for segment in image
        if segment.marker > stream.APP0
        and segment.marker != stream.APP14
        and not segment.body.startswith(mpf.MPF_PREFIX)
    )
    declarations = select_segments(base_image, _ISO_GAIN_MAP_PREFIX, _APPLE_CURVE_PREFIX)
    quality = _choose_quality(_parse_header(image))
    return GainMap(
        pixels, serialise_segments(parameters), serialise_segments(declarations), quality
    )

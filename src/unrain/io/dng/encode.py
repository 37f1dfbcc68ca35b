"""DNG encoding. The output keeps the pattern and the sample type of the `Raw`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, DATATYPE, FILETYPE, PHOTOMETRIC, PREDICTOR, SAMPLEFORMAT

from unrain.io.dng.decode import D65_ILLUMINANT
from unrain.io.metadata import exif, private_data
from unrain.io.tiff import build_image_tags, build_segment_tags, serialise_tiff
from unrain.photo import tiff
from unrain.photo.calibration import RAW_IMAGE_TAGS
from unrain.photo.codecs import imagecodecs
from unrain.photo.raw import Box, Raw
from unrain.photo.threads import get_thread_limit
from unrain.photo.tiff import TAG_CODES, Directory, build_tags

_TILE_SIZE = 256
_SRGB_PREVIEW = 2
_INTEGER_VERSION, _FLOAT_VERSION = [1, 1, 0, 0], [1, 4, 0, 0]  # the minimum for a reader
_MAX_BACKWARD_VERSION = [1, 6, 0, 0]  # 1.7 is required only for JPEG XL
_NON_MINIMAL_TAGS = tiff.match_tag_codes(
    "MaskedAreas|DNGPrivateData|OriginalRawFileData|SubIFDs|(Unique|Localized)CameraModel",
    "ExtraCameraProfiles",
)


def encode_dng(raw: Raw, preview: NDArray[np.uint8]) -> bytes:
    """Return `raw` as a lossless DNG. `preview` is ``(H, W, 3)`` sRGB, oriented as the mosaic."""
    jpeg = bytes(imagecodecs.jpeg8_encode(preview, level=88, subsampling="444"))
    root = (
        build_image_tags(preview.shape, 8, COMPRESSION.JPEG, PHOTOMETRIC.YCBCR)
        | build_segment_tags("Strip", [jpeg], RowsPerStrip=len(preview))
        | build_tags(DATATYPE.SHORT, YCbCrSubSampling=[1, 1])
        | build_tags(DATATYPE.LONG, NewSubfileType=FILETYPE.REDUCEDIMAGE)
        | build_tags(DATATYPE.LONG, PreviewColorSpace=_SRGB_PREVIEW)
    )
    tags, masks = exif.remove_maker_note(raw.tags), tiff.get_children(raw.calibration, "SubIFDs")
    note = tiff.get_maker_note(raw.tags)
    if note and (calibration := private_data.insert_maker_note(raw.calibration, note)):
        raw = replace(raw, calibration=calibration)
    elif note and (note.byte_order == "<" or not masks):  # only masks depend on the byte order
        tags = raw.tags
    compression = COMPRESSION.ADOBE_DEFLATE if raw.is_float else COMPRESSION.JPEG
    image = _build_raw_image_tags(raw, compression) | _encode_tiles(raw.mosaic)
    return serialise_tiff(tags | root | _build_root_tags(raw) | {tiff.SUB_IFDS: [image, *masks]})


def encode_minimal_dng(raw: Raw) -> bytes:
    """Return the active area of `raw` as an uncompressed DNG without metadata, for LibRaw.

    It names no camera, because LibRaw overrides the size and the levels of some models.
    """
    calibration = tiff.omit_tags(raw.calibration, _NON_MINIMAL_TAGS)
    raw = replace(raw, mosaic=raw.visible, active=None, tags={}, calibration=calibration)
    tags = _build_root_tags(raw) | _build_raw_image_tags(raw, COMPRESSION.NONE)
    strip = raw.mosaic.astype("<u2", copy=False).tobytes()
    return serialise_tiff(tags | build_segment_tags("Strip", [strip], RowsPerStrip=len(raw.mosaic)))


def _build_root_tags(raw: Raw) -> Directory:
    source_tags = tiff.omit_tags(raw.calibration, RAW_IMAGE_TAGS)
    tags = build_tags(DATATYPE.SHORT, Orientation=raw.orientation) | tiff.build_text_tags(
        Make=tiff.get_text(raw.tags, "Make") or "Unknown",  # readers need it to detect a RAW file
        Model=tiff.get_text(raw.tags, "Model") or "Unknown",
        UniqueCameraModel=exif.get_camera_name(raw.tags) or "Unknown",
        Software="unrain",
    )
    if not raw.is_mono and TAG_CODES["ColorMatrix1"] not in source_tags:
        tags |= build_tags(DATATYPE.SRATIONAL, ColorMatrix1=np.round(raw.xyz_to_camera, 6))
        tags |= build_tags(DATATYPE.SHORT, CalibrationIlluminant1=D65_ILLUMINANT)
    if not raw.is_mono and TAG_CODES["AsShotWhiteXY"] not in source_tags:
        neutral = np.divide(raw.white_balance[1], raw.white_balance)
        tags |= build_tags(DATATYPE.RATIONAL, AsShotNeutral=neutral)
    version = max(_FLOAT_VERSION, tiff.get_numbers(source_tags, "DNGVersion"))
    backward_version = _FLOAT_VERSION if raw.is_float else _INTEGER_VERSION
    backward_version = max(backward_version, tiff.get_numbers(source_tags, "DNGBackwardVersion"))
    backward_version = min(backward_version, _MAX_BACKWARD_VERSION)
    version_tags = build_tags(
        DATATYPE.BYTE, DNGVersion=version, DNGBackwardVersion=backward_version
    )
    return tags | source_tags | version_tags


def _build_raw_image_tags(raw: Raw, compression: int) -> Directory:
    source_tags = tiff.select_tags(raw.calibration, RAW_IMAGE_TAGS)
    top, left, height, width = raw.active_area
    crop, cell = raw.crop or Box(0, 0, height, width), raw.cell_colours
    photometric = PHOTOMETRIC.CFA if len(cell) > 1 else PHOTOMETRIC.LINEAR_RAW
    plane_count = cell[0, 0].size
    tags = build_image_tags(raw.mosaic.shape, 8 * raw.mosaic.itemsize, compression, photometric)
    tags |= build_tags(DATATYPE.RATIONAL, DefaultScale=raw.stretch[::-1]) | build_tags(
        DATATYPE.LONG,
        NewSubfileType=0,
        WhiteLevel=[round(raw.white)] * plane_count,
        ActiveArea=[top, left, top + height, left + width],
        DefaultCropOrigin=[crop.left, crop.top],
        DefaultCropSize=[crop.width, crop.height],
    )
    if photometric == PHOTOMETRIC.CFA:
        tags |= build_tags(DATATYPE.SHORT, CFARepeatPatternDim=cell.shape)
        tags |= build_tags(DATATYPE.BYTE, CFAPattern=cell)
    if raw.is_float:
        tags |= build_tags(DATATYPE.SHORT, SampleFormat=[SAMPLEFORMAT.IEEEFP] * plane_count)
        tags |= build_tags(DATATYPE.SHORT, Predictor=PREDICTOR.FLOATINGPOINT)
    return tags | source_tags | _build_black_tags(raw)


def _build_black_tags(raw: Raw) -> Directory:
    """Return the black level tags of `raw`; none if those of its source are to be copied.

    Equal levels are written once: Adobe's SDK rejects a pattern if white - black is under 512.
    """
    levels = tiff.get_numbers(raw.calibration, "BlackLevel")
    black = raw.cell_black
    if len(levels) > black[0, 0].size and len(set(levels)) == 1:
        black = np.full_like(black, levels[0])  # without the deltas, which are copied
    elif levels:
        return {}
    black = black[:1, :1] if (black == black[0, 0]).all() else black
    tags = build_tags(DATATYPE.SHORT, BlackLevelRepeatDim=black.shape[:2])
    return tags | build_tags(DATATYPE.RATIONAL, BlackLevel=black)


def _encode_tiles(mosaic: NDArray[Any]) -> Directory:
    height, width = mosaic.shape[:2]
    # LibRaw misreads tiles that are wider than the image, or exactly half as wide.
    tile_width = max(w for w in range(16, min(width, _TILE_SIZE) + 1, 16) if 2 * w != width)

    def encode_row(top: int) -> list[bytes]:
        band = np.atleast_3d(mosaic[top : top + _TILE_SIZE])
        band = np.pad(band, ((0, _TILE_SIZE - len(band)), (0, -width % tile_width), (0, 0)))
        tiles = band.reshape(_TILE_SIZE, -1, tile_width, band.shape[2]).swapaxes(0, 1).copy()
        return [_encode_tile(tile) for tile in tiles]

    with ThreadPoolExecutor(get_thread_limit()) as pool:
        tiles = [tile for row in pool.map(encode_row, range(0, height, _TILE_SIZE)) for tile in row]
    return build_segment_tags("Tile", tiles, TileWidth=tile_width, TileLength=_TILE_SIZE)


def _encode_tile(tile: NDArray[Any]) -> bytes:
    if tile.dtype.kind == "f":
        differences = imagecodecs.floatpred_encode(tile, axis=1).tobytes()
        return bytes(imagecodecs.deflate_encode(differences, level=1))
    if tile.shape[2] == 1:  # as two components, a Bayer sample is predicted from its own colour
        tile = tile.reshape(_TILE_SIZE, -1, 2)
    return bytes(imagecodecs.jpeg8_encode(tile, lossless=True, predictor=1, bitspersample=16))

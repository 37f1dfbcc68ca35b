"""Decoding of proprietary RAW files with LibRaw."""

import re
from dataclasses import replace

import numpy as np
import rawpy
from numpy.typing import NDArray
from tifffile import COMPRESSION

from unrain.errors import CorruptError, InvalidValueError, UnsupportedError, translate_decode_errors
from unrain.io import libraw
from unrain.io.dng.bad_pixels import build_zero_bad_pixels_opcode
from unrain.io.dng.decode import decode_dng
from unrain.io.dng.segments import check_jpeg
from unrain.io.raw import processing
from unrain.io.raw.lens import extract_lens_tags
from unrain.io.raw.metadata import FUJIFILM_SIGNATURE, PANASONIC_SIGNATURE, extract_tags
from unrain.io.raw.private_records import extract_private_tags
from unrain.io.tiff import find_end_offset, list_extents, list_images, parse_tiff
from unrain.photo.opcodes import BEFORE_LINEARISATION, replace_opcodes
from unrain.photo.patterns import PATTERN_CELLS
from unrain.photo.raw import Box, Raw
from unrain.photo.tiff import TAG_CODES, Directory, get_number

_FLIP_TO_ORIENTATION = (1, 2, 4, 3, 5, 8, 6, 7)
_PANASONIC_LAYOUT_CODES = (2, 3, 280)  # proprietary tags: width, height and data offset
_PANASONIC_FORMAT_CODE, _PANASONIC_PACKED_FORMAT = 45, 5  # the one format where 0 is a count
_PHASE_ONE_SIGNATURE = re.compile(rb".{0,28}(IIII.waR|MMMMRaw)", re.DOTALL)


def decode_raw(data: bytes) -> Raw:
    """Return the photo in `data`, which is a DNG or a proprietary RAW file."""
    is_tiff = data[:2] in (b"II", b"MM") and data[2:4] not in (b"\x1a\0", b"II")
    root = parse_tiff(data) if is_tiff else {}
    try:
        return (decode_dng if TAG_CODES["DNGVersion"] in root else decode_with_libraw)(data, root)
    except InvalidValueError as error:
        raise CorruptError(f"damaged: {error.cause}") from error


def decode_with_libraw(data: bytes, root: Directory) -> Raw:
    """Return the photo in the file `data`. `root` is its first TIFF directory, or empty."""
    with libraw.unpack_raw(data) as source:
        sizes = source.sizes
        active = Box(sizes.top_margin, sizes.left_margin, sizes.height, sizes.width)
        pattern, channels = _parse_pattern(source, active)
        if libraw.has_second_frame(data):
            raise UnsupportedError(libraw.SEVERAL_FRAMES_MESSAGE)
        mosaic = libraw.copy_pixels(source, data, _get_declared_size(data, root))
        _check_kodak_jpeg(data, root)
        top, left = sizes.crop_top_margin - active.top, sizes.crop_left_margin - active.left
        crop = Box(top, left, sizes.crop_height, sizes.crop_width)
        raw = Raw(
            mosaic,
            pattern,
            black=tuple(float(source.black_level_per_channel[index]) for index in channels),
            white=detect_clip_level(mosaic[active.slices], source.white_level),
            orientation=_FLIP_TO_ORIENTATION[sizes.flip % 8],
            active=active,
            crop=crop if crop.is_inside(active[2:]) else None,
            pixel_aspect=sizes.pixel_aspect,
            tags=extract_tags(data, root, source),
        )
        if _PHASE_ONE_SIGNATURE.match(data):
            processing.copy_calibrated_counts(source, raw, channels)
            white = source.white_level - int(raw.cell_black.min())
            raw = replace(raw, black=0.0, white=detect_clip_level(raw.visible, white))
        if not raw.is_mono:
            gains = processing.compute_white_balance(source)
            matrix = processing.compute_xyz_to_camera(source)
            raw = replace(raw, white_balance=gains, xyz_to_camera=matrix)
    calibration = extract_lens_tags(data, root, raw) | extract_private_tags(data, root)
    is_packed = get_number(root, _PANASONIC_FORMAT_CODE) == _PANASONIC_PACKED_FORMAT
    if data.startswith(PANASONIC_SIGNATURE) and raw.is_bayer and not is_packed:
        opcodes = [build_zero_bad_pixels_opcode(raw)]
        calibration = replace_opcodes(calibration, BEFORE_LINEARISATION, opcodes)
    return replace(raw, calibration=calibration)


def _parse_pattern(source: rawpy.RawPy, active: Box) -> tuple[str, list[int]]:
    """Return the pattern, and LibRaw's channel for each of its sites."""
    if source.raw_type != rawpy.RawType.Flat:
        raise UnsupportedError(
            "already demosaiced (a small RAW, a pixel-shift or a Foveon file); convert it to DNG"
        )
    if source.num_colors == 1:
        return "mono", [0]
    if source.num_colors != 3:
        raise UnsupportedError(f"a four-colour sensor; {libraw.TIFF_ADVICE}")
    # `raw_pattern` is wrong for an X-Trans sensor with wide margins.
    sites = ((active.top + y, active.left + x) for y, x in np.ndindex(6, 6))
    cell = np.reshape([source.raw_color(*site) for site in sites], (6, 6))
    if np.array_equal(cell, np.tile(cell[:2, :2], (3, 3))):
        cell = cell[:2, :2]
    pattern = "".join(source.color_desc.decode()[index % 4] for index in cell.flat)
    if pattern not in PATTERN_CELLS or not active.is_inside(source.raw_image.shape):
        raise UnsupportedError(f"a sensor that is neither Bayer nor X-Trans; {libraw.TIFF_ADVICE}")
    return pattern, cell.ravel().tolist()


def _check_kodak_jpeg(data: bytes, root: Directory) -> None:
    """Raise if `data` has a damaged byte-swapped JPEG strip. LibRaw only prints a warning."""
    for image in list_images(root):
        for start, size in list_extents(image):
            is_jpeg = get_number(image, "Compression") == COMPRESSION.JPEG
            if is_jpeg and data.startswith(b"\xd8\xff", start):
                with translate_decode_errors("sensor data"):
                    words = np.frombuffer(data, np.uint16, size // 2, start)
                    check_jpeg(words.byteswap().tobytes(), reports_overrun=False)


def _get_declared_size(data: bytes, root: Directory) -> int:
    """Return the maximum end offset of the pixel data that the file declares, or 0 if unknown."""
    if data.startswith(PANASONIC_SIGNATURE):
        width, height, start = (get_number(root, code) for code in _PANASONIC_LAYOUT_CODES)
        return int(start + 2 * width * height)
    if root:
        return max(map(find_end_offset, list_images(root)))
    if data.startswith(FUJIFILM_SIGNATURE):
        return int.from_bytes(data[100:104]) + int.from_bytes(data[104:108])
    return 0


def detect_clip_level(visible: NDArray[np.uint16], nominal_white: int) -> int:
    """Return `nominal_white`, or the lower count at which `visible` certainly saturates.

    It is stricter than the engine's `estimate_clip_levels`, because it changes the development.
    """
    samples = visible[::5, ::3]
    highlights = np.sort(samples[samples > 0.75 * nominal_white])
    if len(highlights) < 32:
        return nominal_white
    maximum = int(highlights[-16])  # excludes hot pixels
    peak = highlights[highlights >= 0.99 * maximum]
    shoulder_count = np.count_nonzero(highlights >= 0.98 * maximum) - len(peak)
    is_clipped = len(peak) > 10 * (shoulder_count + 3) and maximum < 0.99 * nominal_white
    return int(peak[len(peak) // 20]) if is_clipped else nominal_white

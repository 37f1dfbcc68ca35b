"""DNG decoding. The fields come from the tags, because LibRaw shifts odd margins."""

import io
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, DATATYPE, FILETYPE, PHOTOMETRIC, SAMPLEFORMAT, TiffFile

from unrain.errors import CorruptError, UnsupportedError, translate_decode_errors
from unrain.io import libraw
from unrain.io.dng.linearise import linearise_pixels, requires_stored_values
from unrain.io.dng.opcodes import apply_polynomials
from unrain.io.dng.segments import check_segments
from unrain.io.libraw import SEVERAL_FRAMES_MESSAGE, TIFF_ADVICE, TRUNCATED_MESSAGE
from unrain.io.metadata import exif
from unrain.io.tiff import (
    find_end_offset,
    get_segment_type,
    list_extents,
    list_images,
    parse_tiff,
    serialise_tiff,
)
from unrain.photo import tiff
from unrain.photo.calibration import MAKER_LENS_TAGS, RAW_IMAGE_TAGS, ROOT_TAGS
from unrain.photo.limit import check_size
from unrain.photo.patterns import PATTERN_CELLS, format_pattern
from unrain.photo.raw import XYZ_TO_SRGB, Box, Raw
from unrain.photo.tiff import TAG_CODES, Directory, Segments, Tag, get_number, get_numbers

D65_ILLUMINANT = 21
_D65_XYZ = np.linalg.solve(XYZ_TO_SRGB, np.ones(3))
_LIBRAW_COMPRESSIONS = (COMPRESSION.NONE, COMPRESSION.JPEG)
_TIFFFILE_COMPRESSIONS = (COMPRESSION.ADOBE_DEFLATE, COMPRESSION.JPEG_LOSSY, COMPRESSION.JPEGXL_DNG)
_VC5_COMPRESSION = 9
_EXTRA_PROFILES = TAG_CODES["ExtraCameraProfiles"]
_PROFILE_BYTE_ORDERS = {b"IIRC": "<", b"MMCR": ">"}
_INTERLEAVE_TAGS = ("RowInterleaveFactor", "ColumnInterleaveFactor")
_MASK_SUBFILE_TYPES = (4, 8, 0x10004)  # transparency, depth and semantic masks


def decode_dng(data: bytes, root: Directory) -> Raw:
    """Return the photo in the DNG file `data`, whose first directory is `root`."""
    images = list_images(root)
    main_ifd = next((image for image in images if not get_number(image, "NewSubfileType")), {})
    if not list_extents(main_ifd):
        raise CorruptError(TRUNCATED_MESSAGE)
    if _count_frames(data) > 1:
        raise UnsupportedError(SEVERAL_FRAMES_MESSAGE)
    pattern = _parse_pattern(main_ifd)
    mosaic, main_ifd = _decode_mosaic(data, main_ifd, PATTERN_CELLS[pattern].ndim)
    top, left, bottom, right = _get_integers(main_ifd, "ActiveArea", 4) or (0, 0, *mosaic.shape[:2])
    active = Box(top, left, bottom - top, right - left)
    x, y = _get_integers(main_ifd, "DefaultCropOrigin", 2) or (0, 0)
    width, height = _get_integers(main_ifd, "DefaultCropSize", 2) or (0, 0)
    crop = Box(y, x, height, width)
    scale_x, scale_y = scale if len(scale := get_numbers(main_ifd, "DefaultScale")) == 2 else (1, 1)
    bit_depth = (
        1 if mosaic.dtype.kind == "f" else min(get_number(main_ifd, "BitsPerSample", 16), 16)
    )
    white_levels = get_numbers(main_ifd, "WhiteLevel") or [2**bit_depth - 1]
    calibration = tiff.select_tags(root, ROOT_TAGS | MAKER_LENS_TAGS)
    calibration |= tiff.select_tags(main_ifd, RAW_IMAGE_TAGS)
    calibration.pop(_EXTRA_PROFILES, None)  # it holds offsets into `data`
    if profiles := _copy_profiles(root, data):
        calibration[_EXTRA_PROFILES] = Segments(profiles)
    if len(set(white_levels)) == 1:
        calibration.pop(TAG_CODES["WhiteLevel"], None)
    masks = [mask for mask in images if get_number(mask, "NewSubfileType") in _MASK_SUBFILE_TYPES]
    if masks:
        calibration[TAG_CODES["SubIFDs"]] = [_copy_mask(mask, data) for mask in masks]
    raw = Raw(
        mosaic,
        pattern,
        _parse_black_levels(main_ifd, PATTERN_CELLS[pattern].shape),
        max(white_levels),
        orientation=exif.get_orientation(root),
        active=active,
        crop=crop if crop.is_inside(active[2:]) else None,
        pixel_aspect=scale_x / (scale_y or 1),
        tags=exif.select_descriptive_tags(root),
        calibration=calibration,
    )
    raw = apply_polynomials(raw)
    return raw if raw.is_mono else _set_colour_fields(raw, root)


def _count_frames(data: bytes) -> int:
    """Return the number of full-size raw images in `data`, in chained and nested directories."""
    frame_offsets, visited_offsets = set(), set()
    # tifffile raises errors of any type on a damaged directory, which the decoder then reports.
    with suppress(Exception), TiffFile(io.BytesIO(data)) as file:
        pending_pages = list(file.pages)
        while pending_pages:
            if (page := pending_pages.pop().aspage()).offset in visited_offsets:
                continue
            visited_offsets.add(page.offset)
            is_raw = page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
            if is_raw and page.subfiletype in (FILETYPE.UNDEFINED, FILETYPE.PAGE):
                frame_offsets.add(page.dataoffsets[0])
            pending_pages += page.pages or ()
    return len(frame_offsets)


def _get_integers(directory: Directory, name: str, count: int) -> list[int]:
    values = get_numbers(directory, name)
    return [int(value) for value in values] if len(values) == count else []


def _parse_pattern(main_ifd: Directory) -> str:
    plane_count = get_number(main_ifd, "SamplesPerPixel", 1)
    photometric = get_number(main_ifd, "PhotometricInterpretation")
    if photometric == PHOTOMETRIC.LINEAR_RAW and plane_count in (1, 3):
        return "mono" if plane_count == 1 else "linear"
    if photometric != PHOTOMETRIC.CFA or plane_count != 1:
        raise UnsupportedError(f"a DNG of {plane_count} planes, not RGB or grey; {TIFF_ADVICE}")
    if get_numbers(main_ifd, "CFAPlaneColor") not in ([], [0, 1, 2]):
        raise UnsupportedError(f"a four-colour or other sensor that is not RGB; {TIFF_ADVICE}")
    if get_number(main_ifd, "CFALayout", 1) != 1:
        raise UnsupportedError(f"a sensor with staggered pixels (Super CCD); {TIFF_ADVICE}")
    height, width = _get_integers(main_ifd, "CFARepeatPatternDim", 2) or (2, 2)
    pattern = format_pattern(np.abs(_get_integers(main_ifd, "CFAPattern", height * width)))
    if pattern not in PATTERN_CELLS or PATTERN_CELLS[pattern].shape != (height, width):
        prefix = "a quad-Bayer or other" if (height, width) == (4, 4) else "a"
        raise UnsupportedError(
            f"{prefix} {height}x{width} colour pattern, neither Bayer nor X-Trans; {TIFF_ADVICE}"
        )
    return pattern


def _decode_mosaic(data: bytes, main_ifd: Directory, ndim: int) -> tuple[NDArray[Any], Directory]:
    """Return the counts of the image `main_ifd` in `data`, and its tags as they apply to those."""
    shape = (int(get_number(main_ifd, "ImageLength")), int(get_number(main_ifd, "ImageWidth")), 3)[
        :ndim
    ]
    check_size(*shape[:2])
    check_size(
        get_number(main_ifd, "TileLength"), get_number(main_ifd, "TileWidth")
    )  # allocated in full
    compression, end_offset = get_number(main_ifd, "Compression", 1), find_end_offset(main_ifd)
    if compression == _VC5_COMPRESSION:
        raise UnsupportedError(
            "a GoPro GPR (VC-5 compression); convert it to DNG with GoPro's or Adobe's converter"
        )
    is_supported = compression in _LIBRAW_COMPRESSIONS + _TIFFFILE_COMPRESSIONS
    if not is_supported or get_number(main_ifd, "SubTileBlockSize", 1) != 1:
        raise UnsupportedError("a DNG of an unknown compression or layout; save it as lossless DNG")
    uses_libraw = compression in _LIBRAW_COMPRESSIONS and _is_libraw_layout(main_ifd)
    uses_libraw = uses_libraw and not requires_stored_values(main_ifd)  # LibRaw applies the table
    if end_offset > len(data) and not uses_libraw:
        raise CorruptError(TRUNCATED_MESSAGE)
    check_segments(data, main_ifd, reports_overrun=uses_libraw)
    if uses_libraw:
        with libraw.unpack_raw(data) as source:
            pixels: NDArray[Any] = libraw.copy_pixels(source, data, end_offset)
    else:
        pixels = _decode_with_tifffile(data)
    if pixels.shape != shape:
        raise CorruptError(f"damaged: it declares the shape {shape}, and holds {pixels.shape}")
    for axis, name in enumerate(_INTERLEAVE_TAGS):
        if (factor := int(get_number(main_ifd, name, 1))) > 1:
            stored_order = np.argsort(np.arange(shape[axis]) % factor, kind="stable")
            pixels = pixels.take(np.argsort(stored_order), axis)
    is_linear = uses_libraw or pixels.dtype.kind == "f"
    return (pixels, main_ifd) if is_linear else linearise_pixels(pixels, main_ifd)


def _is_libraw_layout(main_ifd: Directory) -> bool:
    """Return whether LibRaw decodes `main_ifd` correctly. It misreads others without error."""
    names = ("PlanarConfiguration", "SampleFormat", *_INTERLEAVE_TAGS)
    has_defaults = all(get_number(main_ifd, name, 1) == 1 for name in names)
    if not has_defaults or get_number(main_ifd, "BitsPerSample", 16) > 16:
        return False
    if tile_width := get_number(main_ifd, "TileWidth"):
        return bool(tile_width <= get_number(main_ifd, "ImageWidth") != 2 * tile_width)
    is_uncompressed = get_number(main_ifd, "Compression", 1) == COMPRESSION.NONE
    return all(is_uncompressed and sum(a) == b[0] for a, b in pairwise(list_extents(main_ifd)))


def _decode_with_tifffile(data: bytes) -> NDArray[Any]:
    with translate_decode_errors("DNG"), TiffFile(io.BytesIO(data)) as file:
        first = file.pages.first
        page = next(p.aspage() for p in (first, *(first.pages or ())) if not p.subfiletype)
        pixels = page.asarray()
        pixels = np.moveaxis(pixels, 0, 2) if page.axes.startswith("S") else pixels
    if pixels.dtype in (np.float16, np.float32):
        return pixels
    if pixels.dtype not in (np.uint8, np.uint16):
        raise UnsupportedError(f"a DNG of {pixels.dtype} samples; {TIFF_ADVICE}")
    return pixels.astype(np.uint16, copy=False)


def _parse_black_levels(main_ifd: Directory, cell_shape: tuple[int, ...]) -> tuple[float, ...]:
    """Return the black level of each site of a cell, averaged over any wider variation."""
    height, width = _get_integers(main_ifd, "BlackLevelRepeatDim", 2) or (1, 1)
    levels = np.array(get_numbers(main_ifd, "BlackLevel") or [0], np.float64)
    side, planes = cell_shape[0], cell_shape[2:]
    if levels.size != height * width * np.prod(planes):
        levels, height, width = np.full(planes, levels.mean()), 1, 1
    levels = levels.reshape(height, width, *planes)
    # Average over every pairing of a row of `levels` with a row of the cell; then the columns.
    levels = np.concatenate([levels] * side).reshape(height, side, *levels.shape[1:]).mean(0)
    levels = np.concatenate([levels] * side, 1).reshape(side, width, side, *planes).mean(1)
    delta = sum(np.mean(get_numbers(main_ifd, f"BlackLevelDelta{axis}") or 0) for axis in "HV")
    return tuple(np.ravel(levels + delta).clip(0).tolist())


def _copy_mask(image: Directory, data: bytes) -> Directory:
    """Return the tags of `image` with its pixels from `data`, for a little-endian output."""
    extents = list_extents(image)
    if max(find_end_offset(image), sum(size for _, size in extents)) > len(data):
        raise CorruptError("truncated or damaged: its transparency or depth mask is incomplete")
    buffers = [data[start : start + size] for start, size in extents]
    if data.startswith(b"MM") and (bit_depth := get_number(image, "BitsPerSample", 8)) > 8:
        # Only uncompressed samples and deflated integers depend on the byte order.
        compression = get_number(image, "Compression", 1)
        is_integer = get_number(image, "SampleFormat", 1) == SAMPLEFORMAT.UINT
        if compression == COMPRESSION.ADOBE_DEFLATE and is_integer:
            raise UnsupportedError("a big-endian DNG with a deflated 16-bit mask; save it again")
        if compression == COMPRESSION.NONE:
            with translate_decode_errors("DNG"):
                dtype = f"u{bit_depth // 8}"
                buffers = [np.frombuffer(buffer, dtype).byteswap().tobytes() for buffer in buffers]
    tags: Directory = {code: tag for code, tag in image.items() if isinstance(tag, Tag)}
    return tags | {TAG_CODES[f"{get_segment_type(image)}Offsets"]: Segments(buffers)}


def _copy_profiles(root: Directory, data: bytes) -> list[bytes]:
    """Return the extra camera profiles that `root` locates in `data`, each in its own byte order.

    A profile is a TIFF with another magic number. Offsets that locate none are omitted.
    """
    profiles, byte_budget = [], 2 * len(data)  # bounds damaged profiles that share their values
    for offset in dict.fromkeys(map(int, get_numbers(root, _EXTRA_PROFILES))):
        signature = data[offset : offset + 4]
        if signature in _PROFILE_BYTE_ORDERS and byte_budget > 0:
            with suppress(CorruptError):
                tags = parse_tiff(memoryview(data)[offset:], _EXTRA_PROFILES)
                profiles.append(
                    signature + serialise_tiff(tags, _PROFILE_BYTE_ORDERS[signature])[4:]
                )
                byte_budget -= len(profiles[-1])
    return profiles


def _set_colour_fields(raw: Raw, root: Directory) -> Raw:
    """Return `raw` with the matrix and white balance of `root`: as shot, daylight or grey world."""
    calibration = dict(raw.calibration)  # a plain copy is not bound to the default field values
    matrix, neutral = _parse_xyz_to_camera(root), np.array(get_numbers(root, "AsShotNeutral"))
    if matrix is None:
        matrix = raw.xyz_to_camera
        calibration.pop(TAG_CODES["ColorMatrix1"], None)
    elif neutral.shape != (3,) or not neutral.min() > 0:
        if not (xy := get_numbers(root, "AsShotWhiteXY")):
            # An empty tag is not written, so each reader uses the same default as for the source.
            calibration[TAG_CODES["AsShotNeutral"]] = Tag(DATATYPE.RATIONAL, b"")
        neutral = matrix @ ([*xy, 1 - sum(xy)] if len(xy) == 2 else _D65_XYZ)
    if neutral.shape == (3,) and neutral.min() > 0:
        gains = (float(neutral[1] / neutral[0]), 1.0, float(neutral[1] / neutral[2]))
    else:
        gains = raw.compute_grey_world_gains()
    return replace(raw, white_balance=gains, xyz_to_camera=matrix, calibration=calibration)


def _parse_xyz_to_camera(root: Directory) -> NDArray[np.float64] | None:
    """Return the matrix for D65, or else the second, whose illuminant is cooler by convention."""

    def parse_matrix(name: str) -> NDArray[np.float64] | None:
        values = get_numbers(root, name)
        is_invertible = len(values) == 9 and abs(np.linalg.det(np.reshape(values, (3, 3)))) > 1e-9
        return np.reshape(values, (3, 3)) if is_invertible else None

    balance = np.diag(gains if len(gains := get_numbers(root, "AnalogBalance")) == 3 else [1.0] * 3)
    illuminants = {index: get_number(root, f"CalibrationIlluminant{index}") for index in (2, 1)}
    for index in sorted(illuminants, key=lambda index: illuminants[index] != D65_ILLUMINANT):
        if (matrix := parse_matrix(f"ColorMatrix{index}")) is not None:
            correction = parse_matrix(f"CameraCalibration{index}")
            return np.asarray(balance @ (matrix if correction is None else correction @ matrix))
    return None

"""The built-in lens corrections of the proprietary RAW formats, as tags of a DNG's raw image."""

import struct
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from unrain.errors import CorruptError
from unrain.io.raw.metadata import FUJIFILM_SIGNATURE, PANASONIC_SIGNATURE
from unrain.io.tiff import list_images, parse_directory_at, parse_tiff
from unrain.photo import tiff
from unrain.photo.calibration import MAKER_LENS_TAGS
from unrain.photo.opcodes import AFTER_DEMOSAIC, Opcode, OpcodeId, replace_opcodes
from unrain.photo.raw import Box, Raw
from unrain.photo.tiff import Directory, get_number, get_numbers

_PANASONIC_DISTORTION = 0x119
_OLYMPUS_HEADER_SIZES = {b"OLYMPUS\0": 12, b"OM SYSTEM\0": 16}
_OLYMPUS_IMAGE_PROCESSING, _OLYMPUS_DISTORTION, _OLYMPUS_ABERRATION = 0x2040, 0x150A, 0x150C
_FUJIFILM_DIRECTORY, _FUJIFILM_CROP_MODE = 0xF000, 0x104D
_FUJIFILM_TABLES = (0xF00B, 0xF00F, 0xF010)  # distortion, chromatic aberration and vignetting
_FUJIFILM_HEADER_SIZE = 2**20  # the directories are within this many bytes of the sensor data

# All radii are in units of the crop's half diagonal, about its centre.
_RADII = np.linspace(0, 1.3, 131)
_MAX_WARP_ERROR, _MAX_GAIN_ERROR = 1e-3, 0.03


def extract_lens_tags(data: bytes, root: Directory, raw: Raw) -> Directory:
    """Return Sony's or Nikon's lens tags in the file `data`, or opcodes for another maker's data.

    `root` is its first directory, or empty, and `raw` its photo. A correction is omitted if its
    layout is unknown, or if an opcode cannot express it.
    """
    if tiff.get_text(raw.tags, "Make").upper().startswith(("SONY", "NIKON")):
        tags = {code: tag for image in list_images(root) for code, tag in image.items()}
        return tiff.select_tags(tags, MAKER_LENS_TAGS)
    note = maker_note.data if (maker_note := tiff.get_maker_note(raw.tags)) else b""
    with suppress(CorruptError), np.errstate(all="ignore"):
        if data.startswith(PANASONIC_SIGNATURE):
            opcodes = _convert_panasonic(root, raw)
        elif data.startswith(FUJIFILM_SIGNATURE):
            opcodes = _convert_fujifilm(data, note, raw)
        else:
            opcodes = _convert_olympus(note, raw)
        return replace_opcodes({}, AFTER_DEMOSAIC, opcodes)
    return {}


def _convert_panasonic(root: Directory, raw: Raw) -> list[Opcode]:
    """Return the warp of DistortionInfo, which maps a sensor radius to a corrected one.

    The word positions are ExifTool's. Word 12 is the unit of the radius, in pixels.
    """
    tag = root.get(_PANASONIC_DISTORTION)
    if not isinstance(tag, tiff.Tag) or len(tag.data) != 32:
        return []
    words = np.frombuffer(tag.data, "<i2")
    unit_radius, terms = words[12] / _get_half_diagonal(raw), words / 2**15
    if words[7] & 0xF != 1 or not 0.9 < unit_radius < 1.5:  # off, or for another pixel pitch
        return []
    ratios = polyval((_RADII / unit_radius) ** 2, [1, *terms[[8, 4, 11]]]) / (1 + terms[5])
    return _fit_warp(_RADII * ratios, [_RADII], raw)


def _convert_olympus(note: bytes, raw: Raw) -> list[Opcode]:
    """Return the warp in the maker note `note`, which maps a corrected radius to the sensor's."""
    size = next((s for name, s in _OLYMPUS_HEADER_SIZES.items() if note.startswith(name)), 0)
    if not size:
        return []
    byte_order = note[size - 4 : size - 2]
    offset = get_number(parse_directory_at(note, byte_order, size), _OLYMPUS_IMAGE_PROCESSING)
    tags = parse_directory_at(note, byte_order, offset)
    distortion = get_numbers(tags, _OLYMPUS_DISTORTION) or [0, 0, 0, 1]
    aberration = get_numbers(tags, _OLYMPUS_ABERRATION) or [0] * 6
    if (len(distortion), len(aberration)) != (4, 6) or not any(distortion[:3] + aberration):
        return []
    scaled_radii = _RADII * (distortion[3] if any(distortion[:3]) else 1)
    green = scaled_radii * polyval(scaled_radii**2, [1, *distortion[:3]])
    red, blue = (green * (1 + polyval(green**2, aberration[i : i + 3])) for i in (0, 3))
    return _fit_warp(_RADII, [red, green, blue], raw)


def _convert_fujifilm(data: bytes, note: bytes, raw: Raw) -> list[Opcode]:
    """Return the vignetting and the warp in the RAF `data`. Its tables are over the sensor radius.

    A table is one unused value, its radii, and its values: percentages, or red and blue offsets.
    """
    start = int.from_bytes(data[100:104])
    header = data[start : start + _FUJIFILM_HEADER_SIZE]
    tags = parse_directory_at(
        header, header[:2], get_number(parse_tiff(header), _FUJIFILM_DIRECTORY)
    )
    distortion, aberration, vignetting = (get_numbers(tags, code)[1:] for code in _FUJIFILM_TABLES)
    if (len(distortion), len(aberration), len(vignetting)) not in ((18, 28, 18), (22, 30, 22)):
        return []
    crop_mode = note and get_number(parse_directory_at(note, b"II", 12), _FUJIFILM_CROP_MODE)
    radii = _RADII / (1.25 if crop_mode in (2, 4) else 1)

    def interpolate_table(table: list[float], index: int, row_count: int, centre: float) -> Any:
        rows = np.reshape(table[: len(table) // row_count * row_count], (row_count, -1))
        return np.interp(radii, [0, *rows[0]], [centre, *rows[index]])

    ratios = 1 + interpolate_table(distortion, 1, 2, 0) / 100
    red, blue = (_RADII * (1 + interpolate_table(aberration, index, 3, 0)) for index in (1, 2))
    # The tables have no zoom. Without one, the corrected border would lie outside the sensor.
    is_border = (min(_get_crop(raw)[2:]) / 2 / _get_half_diagonal(raw) <= _RADII) & (_RADII <= 1)
    output_radii = _RADII / ratios * ratios[is_border].max(initial=1)
    gains = 100 / interpolate_table(vignetting, 1, 2, 100)
    return _fit_vignette(gains, raw) + _fit_warp(output_radii, [red, _RADII, blue], raw)


def _get_crop(raw: Raw) -> Box:
    return raw.crop or Box(0, 0, *raw.size)


def _get_half_diagonal(raw: Raw) -> float:
    return float(np.hypot(*_get_crop(raw)[2:]) / 2)


def _compute_opcode_geometry(raw: Raw) -> tuple[list[float], float]:
    """Return an opcode's centre, as x and y fractions of the active area, and its unit radius."""
    crop, size = np.array(_get_crop(raw)), np.array(raw.size)
    centre = crop[:2] + crop[2:] / 2
    farthest_corner = np.hypot(*np.maximum(centre, size - centre))
    return (centre / size)[::-1].tolist(), farthest_corner / _get_half_diagonal(raw)


def _fit_warp(output_radii: NDArray[Any], planes: list[NDArray[Any]], raw: Raw) -> list[Opcode]:
    """Return a WarpRectilinear that takes `output_radii` from those of each of `planes`."""
    centre, unit_radius = _compute_opcode_geometry(raw)
    count = np.argmax(output_radii >= 1) + 1  # up to the corner
    output_radii, sensor_radii = output_radii[:count], np.transpose(planes)[:count]
    is_monotonic = (
        count > 1 and (np.diff(output_radii) > 0).all() and (np.diff(sensor_radii.T) > 0).all()
    )
    if not is_monotonic or np.abs(sensor_radii - output_radii[:, None]).max() > 0.3:
        return []
    basis = (output_radii[:, None] / unit_radius) ** [1, 3, 5, 7]
    terms = np.linalg.lstsq(basis, sensor_radii / unit_radius)[0]
    if np.abs(basis @ terms * unit_radius - sensor_radii).max() > _MAX_WARP_ERROR:
        return []
    terms = terms if not raw.is_mono else terms[:, [len(planes) // 2]]
    values = [*np.pad(terms.T, ((0, 0), (0, 2))).flat, *centre]  # no tangential terms
    parameters = struct.pack(f">I{len(values)}d", terms.shape[1], *values)
    return [Opcode(OpcodeId.WARP_RECTILINEAR, parameters)]


def _fit_vignette(gains: NDArray[Any], raw: Raw) -> list[Opcode]:
    """Return a FixVignetteRadial with `gains` at `_RADII`; none if they are all 1."""
    centre, unit_radius = _compute_opcode_geometry(raw)
    basis, gains = (_RADII[_RADII <= 1, None] / unit_radius) ** [2, 4, 6, 8, 10], gains[_RADII <= 1]
    if not 0 < gains.min() < gains.max() < np.inf:
        return []
    terms = np.linalg.lstsq(basis, gains - 1)[0]
    if np.abs((1 + basis @ terms) / gains - 1).max() > _MAX_GAIN_ERROR:
        return []
    return [Opcode(OpcodeId.FIX_VIGNETTE_RADIAL, struct.pack(">7d", *terms, *centre))]

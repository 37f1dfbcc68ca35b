"""The DNG opcodes that change each value on its own: curves, offsets and gains."""

import struct
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unrain.errors import translate_decode_errors
from unrain.io.dng.bad_pixels import interpolate_bad_pixels
from unrain.photo.calibration import STORED_VALUE_TAGS
from unrain.photo.levels import FloatImage, iterate_row_bands
from unrain.photo.opcodes import (
    AFTER_DEMOSAIC,
    BEFORE_DEMOSAIC,
    Opcode,
    OpcodeId,
    parse_opcodes,
    replace_opcodes,
)
from unrain.photo.patterns import tile_cell
from unrain.photo.raw import Raw
from unrain.photo.tiff import omit_tags

VALUE_OPCODE_IDS = range(OpcodeId.MAP_TABLE, OpcodeId.SCALE_PER_COLUMN + 1)
_AREA_STRUCT, _GRID_STRUCT = struct.Struct(">8I"), struct.Struct(">2I4dI")
_MAX_DEGREE = 8


def apply_polynomials(raw: Raw) -> Raw:
    """Return `raw` linearised by its leading MapPolynomial opcodes, which a lossy DNG has."""
    opcodes = parse_opcodes(raw.calibration, BEFORE_DEMOSAIC)
    polynomials = list(takewhile(lambda opcode: opcode.id == OpcodeId.MAP_POLYNOMIAL, opcodes))
    if not polynomials:
        return raw

    def transform_band(values: FloatImage, band: slice) -> None:
        for opcode in polynomials:
            apply_value_opcode(opcode, values, band, raw.size)

    linear_raw = _transform_mosaic(raw, transform_band, np.float32 if raw.is_float else np.uint16)
    remaining_opcodes = opcodes[len(polynomials) :]
    return replace(
        linear_raw,
        calibration=replace_opcodes(linear_raw.calibration, BEFORE_DEMOSAIC, remaining_opcodes),
    )


def list_gain_maps(raw: Raw) -> list[tuple[str, Opcode]]:
    """Return each lens shading gain map of `raw`, after the name of its opcode list."""
    return [
        (list_name, opcode)
        for list_name in (BEFORE_DEMOSAIC, AFTER_DEMOSAIC)
        for opcode in parse_opcodes(raw.calibration, list_name)
        if opcode.id == OpcodeId.GAIN_MAP
    ]


def apply_gain_maps(raw: Raw, gain: float) -> Raw:
    """Return `raw` as integer counts, times `gain` and its lens shading gain maps."""
    gain_maps, is_mosaic = list_gain_maps(raw), len(raw.cell_colours) > 1
    # LibRaw subtracts a linear DNG's black level from its values, but not from its white level,
    # and it uses the first plane's white level for all.
    needs_normalising = raw.is_float or (
        not is_mosaic and (raw.cell_black.any() or np.ptp(raw.plane_white))
    )
    if not gain_maps and gain == 1 and not needs_normalising:
        return raw

    def transform_band(values: FloatImage, band: slice) -> None:
        for list_name, opcode in gain_maps:
            if not is_mosaic or list_name == BEFORE_DEMOSAIC:
                apply_value_opcode(opcode, values, band, raw.size)
                continue
            gains = np.ones((*values.shape, 3), np.float32)  # the opcode's planes are colours
            apply_value_opcode(opcode, gains, band, raw.size)
            colours = tile_cell(raw.cell_colours, band, raw.size[1])
            values *= np.choose(colours, gains.transpose(2, 0, 1))
        values *= np.float32(gain)

    return _transform_mosaic(raw, transform_band, np.uint16)


def apply_value_opcode(
    opcode: Opcode, values: FloatImage, band: slice, size: tuple[int, ...]
) -> None:
    """Apply `opcode` in place to `values`, the rows `band` of an image of `size`.

    Its ID is in `VALUE_OPCODE_IDS`. For a MapTable, `values` must be counts.
    """
    top, left, bottom, right, plane, plane_count, *pitches = _AREA_STRUCT.unpack_from(
        opcode.parameters
    )
    if bottom <= top or right <= left:  # an empty area means the whole image
        top, left, (bottom, right) = 0, 0, size
    rows = np.arange(top, min(bottom, band.stop), pitches[0])
    rows, columns = rows[rows >= band.start], np.arange(left, min(right, size[1]), pitches[1])
    if not len(rows):
        return
    row_slice = slice(rows[0] - band.start, bottom - band.start, pitches[0])
    area = np.atleast_3d(values)[row_slice, left : right : pitches[1], plane : plane + plane_count]
    body = opcode.parameters[_AREA_STRUCT.size :]
    count, entries = int.from_bytes(body[:4]), body[4:]
    if opcode.id == OpcodeId.MAP_TABLE:
        area[:] = np.frombuffer(entries, ">u2", count).take(area.astype(int), mode="clip")
    elif opcode.id == OpcodeId.MAP_POLYNOMIAL:
        terms = np.frombuffer(entries, ">f8", 1 + min(count, _MAX_DEGREE)).astype(np.float32)
        area[:] = np.polyval(terms[::-1], area)
    elif opcode.id == OpcodeId.GAIN_MAP:
        gains = _interpolate_gains(body, (rows + 0.5) / size[0], (columns + 0.5) / size[1])
        for index in range(area.shape[2]):
            area[..., index] *= gains[min(index, len(gains) - 1)]
    else:
        terms = np.frombuffer(entries, ">f4", count)
        if opcode.id in (OpcodeId.DELTA_PER_ROW, OpcodeId.SCALE_PER_ROW):
            terms = terms[(rows - top) // pitches[0], None, None]
        else:
            terms = terms[: len(columns), None]
        is_delta = opcode.id in (OpcodeId.DELTA_PER_ROW, OpcodeId.DELTA_PER_COLUMN)
        area[:] = area + terms if is_delta else area * terms


def _transform_mosaic(
    raw: Raw, transform_band: Callable[[FloatImage, slice], None], dtype: type[Any]
) -> Raw:
    """Return the active area at the full range of `dtype`. `transform_band` works in place."""
    raw = interpolate_bad_pixels(raw)  # the result has no OpcodeList1 to mark them
    mosaic, white = np.empty(raw.visible.shape, dtype), 65535 if dtype is np.uint16 else 1
    with translate_decode_errors("DNG opcodes"), np.errstate(all="ignore"):
        for band in iterate_row_bands(*raw.size):
            values = raw.normalise_rows(band)
            transform_band(values, band)
            if not np.isfinite(values).all():
                raise ValueError("the transformed values are not finite")
            mosaic[band] = np.rint(white * values.clip(0, 1)) if dtype is np.uint16 else values
    calibration = omit_tags(raw.calibration, STORED_VALUE_TAGS)
    return replace(raw, mosaic=mosaic, black=0, white=white, active=None, calibration=calibration)


def _interpolate_gains(body: bytes, y: NDArray[Any], x: NDArray[Any]) -> FloatImage:
    """Return the ``(planes, len(y), len(x))`` gains of the map `body`, at fractions of the size."""
    height, width, spacing_y, spacing_x, top, left, planes = _GRID_STRUCT.unpack_from(body)
    grid = np.frombuffer(body[_GRID_STRUCT.size :], ">f4").reshape(height, width, planes)

    def compute_weights(offsets: NDArray[Any], spacing: float, count: int) -> FloatImage:
        positions = (offsets / (spacing or 1)).clip(0, count - 1)
        return np.asarray((1 - np.abs(positions[:, None] - np.arange(count))).clip(0), np.float32)

    row_weights = compute_weights(y - top, spacing_y, height)
    column_weights = compute_weights(x - left, spacing_x, width)
    return np.asarray(row_weights @ grid.transpose(2, 0, 1).astype(np.float32) @ column_weights.T)

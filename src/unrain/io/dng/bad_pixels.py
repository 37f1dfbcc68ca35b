"""The defective pixels that a DNG's first opcode list marks."""

import struct
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unrain.errors import translate_decode_errors
from unrain.photo.opcodes import BEFORE_LINEARISATION, Opcode, OpcodeId, parse_opcodes
from unrain.photo.raw import Raw

_RADIUS = 2  # reaches the nearest sites of the same colour


def build_zero_bad_pixels_opcode(raw: Raw) -> Opcode:
    """Return the opcode that marks each 0 in the Bayer mosaic of `raw` as defective."""
    # The phase is the position of the stored image's first pixel, relative to a red site.
    row, column = (np.argwhere(raw.cell_colours == 0)[0] + raw.active_area[:2]) % 2
    return Opcode(OpcodeId.FIX_BAD_PIXELS_CONSTANT, struct.pack(">2I", 0, 2 * row + column))


def interpolate_bad_pixels(raw: Raw) -> Raw:
    """Return `raw` with each marked pixel set to the mean of its valid same-colour neighbours."""
    if raw.mosaic.ndim > 2 or not (is_bad := _find_bad_pixels(raw)).any():
        return raw
    rows, columns = np.nonzero(is_bad)
    is_valid, values = np.pad(~is_bad, _RADIUS), np.pad(raw.visible, _RADIUS)
    cell, sums, counts = raw.cell_colours, np.zeros(len(rows)), np.zeros(len(rows))
    colours = cell[rows % len(cell), columns % len(cell)]
    for dy, dx in np.ndindex(2 * _RADIUS + 1, 2 * _RADIUS + 1):
        y, x = rows + dy, columns + dx
        neighbour_colours = cell[(y - _RADIUS) % len(cell), (x - _RADIUS) % len(cell)]
        is_used = is_valid[y, x] & (neighbour_colours == colours)
        sums += is_used * values[y, x]
        counts += is_used
    mosaic = raw.mosaic.copy()
    mosaic[raw.active_area.slices][rows, columns] = sums / counts.clip(1)
    return replace(raw, mosaic=mosaic)


def _find_bad_pixels(raw: Raw) -> NDArray[np.bool_]:
    """Return a mask of the active area. The listed coordinates include the margins."""
    is_bad = raw.mosaic == 0 if raw.has_zero_bad_pixels else np.zeros(raw.mosaic.shape, bool)
    with translate_decode_errors("DNG opcodes"):
        for opcode in parse_opcodes(raw.calibration, BEFORE_LINEARISATION):
            if opcode.id == OpcodeId.FIX_BAD_PIXELS_LIST:
                _, point_count, _, *values = np.frombuffer(opcode.parameters, ">u4").tolist()
                points, boxes = values[: 2 * point_count], values[2 * point_count :]
                for row, column in np.reshape(points, (-1, 2)):
                    is_bad[row : row + 1, column : column + 1] = True
                for top, left, bottom, right in np.reshape(boxes, (-1, 4)):
                    is_bad[top:bottom, left:right] = True
    return np.asarray(is_bad[raw.active_area.slices])

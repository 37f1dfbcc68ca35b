"""Conversion of a DNG's stored values to counts: its first opcode list, then its table.

The output has no table, so an opcode that depends on the stored values cannot be copied as it is.
"""

import numpy as np
from numpy.typing import NDArray

from unrain.errors import translate_decode_errors
from unrain.io.dng.opcodes import VALUE_OPCODE_IDS, apply_value_opcode
from unrain.photo.levels import iterate_row_bands
from unrain.photo.opcodes import BEFORE_LINEARISATION, OpcodeId, parse_opcodes, replace_opcodes
from unrain.photo.tiff import TAG_CODES, Directory, get_numbers


def requires_stored_values(main_ifd: Directory) -> bool:
    """Return whether `main_ifd` has opcodes that `linearise_pixels` applies or rewrites."""
    has_table = TAG_CODES["LinearizationTable"] in main_ifd
    return any(
        has_table or not opcode.marks_zero_as_bad
        for opcode in parse_opcodes(main_ifd, BEFORE_LINEARISATION)
        if opcode.id in (OpcodeId.FIX_BAD_PIXELS_CONSTANT, *VALUE_OPCODE_IDS)
    )


def linearise_pixels(
    stored_values: NDArray[np.uint16], main_ifd: Directory
) -> tuple[NDArray[np.uint16], Directory]:
    """Return the counts of `stored_values`, and `main_ifd` with the opcodes that remain.

    If a constant marks bad pixels, they become the only zeros, and the constant becomes 0.
    """
    is_bad = None
    if requires_stored_values(main_ifd):
        remaining_opcodes = []
        for opcode in parse_opcodes(main_ifd, BEFORE_LINEARISATION):
            if opcode.id in VALUE_OPCODE_IDS:
                with translate_decode_errors("DNG opcodes"), np.errstate(all="raise"):
                    for band in iterate_row_bands(*stored_values.shape[:2]):
                        values = stored_values[band].astype(np.float32)
                        apply_value_opcode(opcode, values, band, stored_values.shape[:2])
                        stored_values[band] = np.rint(values).clip(0, 65535)
                continue
            if opcode.id == OpcodeId.FIX_BAD_PIXELS_CONSTANT:
                matches = stored_values == int.from_bytes(opcode.parameters[:4])
                is_bad = matches if is_bad is None else is_bad | matches
                opcode = opcode._replace(parameters=bytes(4) + opcode.parameters[4:])
            remaining_opcodes.append(opcode)
        main_ifd = replace_opcodes(main_ifd, BEFORE_LINEARISATION, remaining_opcodes)
    table = get_numbers(main_ifd, "LinearizationTable")
    counts = np.array(table, np.uint16).take(stored_values, mode="clip") if table else stored_values
    return counts if is_bad is None else counts.clip(1) * ~is_bad, main_ifd

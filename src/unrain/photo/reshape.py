"""Orientation, cropping and downscaling of a Bayer mosaic, with its pattern and black levels."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.errors import InvalidValueError, UnsupportedError
from unrain.photo.orientation import get_axis_steps, view_upright
from unrain.photo.patterns import format_pattern
from unrain.photo.raw import Box, Raw

_QUARTER_PIXEL_KERNEL = np.array([0, -9, 111, 29, -3]) / 128  # a Catmull-Rom shift


def orient_cell(raw: Raw, cell: NDArray[Any]) -> NDArray[Any]:
    """Return the ``(2, 2)`` per-site values `cell` as ordered in the upright mosaic of `raw`."""
    # A small frame of the same parity transforms the cell as the full frame does.
    height, width = (2 + size % 2 for size in raw.visible.shape)
    return view_upright(np.tile(cell, (2, 2))[:height, :width], raw.orientation)[:2, :2]


def find_phase_offset(raw: Raw, top: int = 0, left: int = 0) -> tuple[int, int]:
    """Return the row and column offset from (`top`, `left`) to a red site of the upright `raw`."""
    row, column = np.argwhere(orient_cell(raw, raw.cell_colours) == 0)[0].tolist()
    return (row - top) % 2, (column - left) % 2


def get_display_box(raw: Raw) -> Box:
    """Return `raw.display_area` in the coordinates of the upright active area."""
    top, left, height, width = raw.display_area
    if raw.orientation > 4:
        top, left, height, width = left, top, width, height
    shape = view_upright(raw.visible, raw.orientation).shape
    row_step, column_step = get_axis_steps(raw.orientation)
    top = top if row_step > 0 else shape[0] - top - height
    return Box(top, left if column_step > 0 else shape[1] - left - width, height, width)


def crop_upright(raw: Raw) -> Raw:
    """Return the display area of `raw`, stored upright. Raises unless `raw.is_bayer`."""
    if not raw.is_bayer:
        raise UnsupportedError("not a Bayer mosaic of integer counts")
    box = get_display_box(raw)
    colours, black = (
        np.roll(orient_cell(raw, cell), (box.top, box.left), (0, 1)).ravel().tolist()
        for cell in (raw.cell_colours, raw.cell_black)
    )
    return Raw(
        view_upright(raw.visible, raw.orientation)[box.slices].copy(),
        format_pattern(colours),
        tuple(black),
        raw.white,
        raw.white_balance,
        raw.xyz_to_camera,
        pixel_aspect=raw.pixel_aspect ** (-1 if raw.orientation > 4 else 1),
        tags=raw.tags,
    )


def downscale_raw(raw: Raw, factor: int) -> Raw:
    """Return the active area of `raw` downscaled by `factor`, per plane, in the same pattern."""
    if factor == 1:
        return raw
    height, width = (size // (2 * factor) * 2 for size in raw.visible.shape)
    if not height or not width:
        raise InvalidValueError(f"too small to downscale by a factor of {factor}")
    source = raw.visible[: height * factor, : width * factor]
    mosaic = np.empty((height, width), np.uint16)
    for y, x in np.ndindex(2, 2):
        # Shift the plane to the cell centres, so that the downscaled planes stay aligned.
        kernel_x, kernel_y = (_QUARTER_PIXEL_KERNEL[:: 1 - 2 * site] for site in (x, y))
        plane = cv2.sepFilter2D(source[y::2, x::2], -1, kernel_x, kernel_y)
        plane = cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA)
        mosaic[y::2, x::2] = plane[y::2, x::2]
    return replace(raw, mosaic=mosaic, active=None, crop=None, calibration={})

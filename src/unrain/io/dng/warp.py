"""The DNG opcodes that are defined about an optical centre: distortion and radial vignetting."""

import struct
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.errors import UnsupportedError, translate_decode_errors
from unrain.photo.levels import FloatImage, iterate_row_bands
from unrain.photo.opcodes import AFTER_DEMOSAIC, BEFORE_DEMOSAIC, Opcode, OpcodeId, parse_opcodes
from unrain.photo.raw import Raw

_TERM_COUNTS = {OpcodeId.WARP_RECTILINEAR: 6, OpcodeId.WARP_FISHEYE: 4}  # per plane
_MAX_SIDE = 32766  # the limit of cv2.remap


def list_lens_corrections(raw: Raw) -> list[Opcode]:
    """Return the warp and radial vignetting opcodes of `raw`, in the order of application."""
    return [
        opcode
        for list_name in (BEFORE_DEMOSAIC, AFTER_DEMOSAIC)
        for opcode in parse_opcodes(raw.calibration, list_name)
        if opcode.id == OpcodeId.FIX_VIGNETTE_RADIAL
        or (opcode.id in _TERM_COUNTS and list_name == AFTER_DEMOSAIC)
    ]


def apply_lens_corrections(pixels: NDArray[np.uint16], opcodes: list[Opcode]) -> None:
    """Apply `opcodes` in place to `pixels`: the ``(H, W, C)`` active area in camera colours."""
    if max(pixels.shape) > _MAX_SIDE:
        raise UnsupportedError(f"its lens correction is limited to {_MAX_SIDE} pixels; write DNG")
    with translate_decode_errors("DNG opcodes"), np.errstate(all="ignore"):
        for opcode in opcodes:
            if opcode.id == OpcodeId.FIX_VIGNETTE_RADIAL:
                _correct_vignetting(pixels, opcode)
            else:
                _correct_distortion(pixels, opcode)


class _Geometry:
    """The coordinates of an opcode: its `centre` is 0, and the farthest corner has radius 1."""

    def __init__(self, shape: tuple[int, ...], centre: NDArray[Any]) -> None:
        size = np.array(shape[1::-1])
        self.unit_radius = float(np.hypot(*np.maximum(centre * size, (1 - centre) * size)))
        self.centre_x, self.centre_y = (centre * size - 0.5).tolist()  # as pixel indices
        self.x = (np.arange(shape[1], dtype=np.float32) - self.centre_x) / self.unit_radius
        self.y = (np.arange(shape[0], dtype=np.float32)[:, None] - self.centre_y) / self.unit_radius


def _parse_values(data: bytes, count: int) -> NDArray[np.float32]:
    """Return the `count` doubles of `data`. The last two are the centre's x and y fractions."""
    values = np.array(struct.unpack(f">{count}d", data), np.float32)
    if not np.isfinite(values).all() or np.abs(values[-2:] - 0.5).max() > 0.5:
        raise ValueError("a lens correction is not finite, or its centre is outside the image")
    return values


def _evaluate_polynomial(terms: list[float], x: FloatImage) -> FloatImage:
    """Return the polynomial `terms`, lowest degree first, at `x`, without a float64 temporary."""
    values = np.full_like(x, terms[-1])
    for term in terms[-2::-1]:
        values *= x
        values += term
    return values


def _correct_vignetting(pixels: NDArray[np.uint16], opcode: Opcode) -> None:
    values = _parse_values(opcode.parameters, 7)
    geometry = _Geometry(pixels.shape, values[-2:])
    for band in iterate_row_bands(*pixels.shape[:2]):
        squared_radii = geometry.x**2 + geometry.y[band] ** 2
        gains = _evaluate_polynomial([1, *values[:5].tolist()], squared_radii)
        pixels[band] = np.rint(pixels[band] * gains[..., None]).clip(0, 65535)


def _correct_distortion(pixels: NDArray[np.uint16], opcode: Opcode) -> None:
    plane_count, term_count = (
        int.from_bytes(opcode.parameters[:4]),
        _TERM_COUNTS[OpcodeId(opcode.id)],
    )
    if not 1 <= plane_count <= 4:
        raise ValueError(f"a warp has {plane_count} planes")
    values = _parse_values(opcode.parameters[4:], plane_count * term_count + 2)
    geometry, plane_terms = (
        _Geometry(pixels.shape, values[-2:]),
        values[:-2].reshape(-1, term_count),
    )
    is_uniform = (plane_terms == plane_terms[0]).all()
    planes = [pixels] if is_uniform else np.split(pixels, pixels.shape[2], axis=2)
    for index, plane in enumerate(planes):
        source, terms = plane.copy(), plane_terms[min(index, plane_count - 1)].tolist()
        for band in iterate_row_bands(*pixels.shape[:2]):
            x, y = _compute_source_positions(opcode.id, terms, geometry.x, geometry.y[band])
            columns = x * geometry.unit_radius + geometry.centre_x
            rows = y * geometry.unit_radius + geometry.centre_y
            plane[band] = np.atleast_3d(
                cv2.remap(source, columns, rows, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
            )


def _compute_source_positions(
    opcode_id: int, terms: list[float], x: FloatImage, y: FloatImage
) -> tuple[FloatImage, FloatImage]:
    """Return the position on the sensor of each corrected position `x`, `y`."""
    squared_radii = x**2 + y**2
    if opcode_id == OpcodeId.WARP_FISHEYE:
        radii = np.sqrt(squared_radii).clip(1e-6)
        angles = np.arctan(radii)
        ratios = _evaluate_polynomial(terms, angles**2) * angles / radii
        return x * ratios, y * ratios
    ratios = _evaluate_polynomial(terms[:4], squared_radii)
    tangent_y, tangent_x = terms[4:]
    if not (tangent_x or tangent_y):
        return x * ratios, y * ratios
    ratios += 2 * (tangent_x * x + tangent_y * y)
    return x * ratios + tangent_x * squared_radii, y * ratios + tangent_y * squared_radii

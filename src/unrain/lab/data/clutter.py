"""Thin structures that are not rain: railings, mesh, wires, reeds and scratches."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

_SUBPIXEL_BITS, _OVERSAMPLING = 4, 2
_CURVE_T = np.linspace(0, 1, 17)[:, None]

_Stroke = tuple[NDArray[np.float64], float]
"""Points as x and y in fractions of the frame, and a width relative to the layer's."""


def render_clutter(side: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Return the ``(side, side)`` opacity, in 0..1, of one random type of structure."""
    canvas_side = _OVERSAMPLING * side
    canvas, width = np.zeros((canvas_side, canvas_side), np.uint8), np.exp(rng.uniform(0, 1.9))
    factories = [_make_railing, _make_railing, _make_mesh, _make_wires]
    factories += [_make_reeds, _make_reeds, _make_scratches, _make_poles]
    for points, thickness in factories[rng.integers(len(factories))](rng, width / side):
        fixed_point = np.rint(points * canvas_side * 2**_SUBPIXEL_BITS).astype(np.int32)
        line_width = max(round(_OVERSAMPLING * width * thickness), 1)
        cv2.polylines(canvas, [fixed_point], False, [255], line_width, cv2.LINE_AA, _SUBPIXEL_BITS)
    opacity = cv2.resize(canvas, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32)
    return np.asarray(cv2.GaussianBlur(opacity / 255, (0, 0), rng.uniform(0.3, 0.4 + width / 4)))


def _make_railing(rng: np.random.Generator, width: float) -> Iterator[_Stroke]:
    """Yield evenly spaced bars, in perspective, between two rails."""
    top, slope, shear = rng.uniform(-0.1, 0.6), rng.normal(0, 0.15), rng.normal(0, 0.06)
    height, x, spacing = (
        rng.uniform(0.12, 0.9),
        rng.uniform(-0.3, 0.4),
        width * rng.uniform(2.5, 14),
    )
    start, spacing_ratio = x, 1 + rng.uniform(0, 0.02)
    while x < 1.2:
        yield np.array([[x, top + slope * x], [x + shear * height, top + slope * x + height]]), 1
        x, spacing = x + spacing * (1 + rng.normal(0, 0.02)), spacing * spacing_ratio
    for fraction in (rng.choice([0, 0.12]), 1):
        endpoints = np.array([[start, top + slope * start], [x, top + slope * x]])
        if rng.random() < 0.85:
            yield endpoints + fraction * height * np.array([shear, 1]), rng.uniform(0.8, 2.5)


def _make_poles(rng: np.random.Generator, width: float) -> Iterator[_Stroke]:
    """Yield upright poles, each with a sign or an arm at its top."""
    for x, top in rng.uniform((0, -0.3), (1, 0.8), (rng.integers(3, 12), 2)):
        yield np.array([[x, top], [x + rng.normal(0, 0.005), top + rng.uniform(0.08, 0.9)]]), 1
        arm = [[x - rng.uniform(0, 0.02), top], [x + rng.uniform(0, 0.04), top]]
        yield np.array(arm), rng.uniform(1, 6)


def _make_mesh(rng: np.random.Generator, width: float) -> Iterator[_Stroke]:
    rotation, spacing = rng.choice([0, np.pi / 4]) + rng.normal(0, 0.1), width * rng.uniform(5, 22)
    for angle in (rotation, rotation + np.pi / 2 + rng.normal(0, 0.25)):
        tangent, normal_axis = np.array(
            [[np.sin(angle), np.cos(angle)], [np.cos(angle), -np.sin(angle)]]
        )
        for offset in np.arange(-0.8, 0.8, spacing):
            yield 0.5 + offset * normal_axis + np.outer([-1, 1], tangent), 0.7


def _make_wires(rng: np.random.Generator, width: float) -> Iterator[_Stroke]:
    """Yield sagging lines that cross the whole frame."""
    angle = rng.normal(0, 0.3) if rng.random() < 0.6 else rng.uniform(0, np.pi)
    for _ in range(rng.integers(1, 8)):
        wire_angle = angle + rng.normal(0, 0.1)
        direction = [np.sin(wire_angle), np.cos(wire_angle)]
        line = rng.uniform(0, 1, 2) + 3 * (_CURVE_T - 0.5) * direction
        yield line + (_CURVE_T - 0.5) ** 2 * [0, -rng.uniform(0, 0.6)], rng.uniform(0.5, 1.3)


def _make_reeds(rng: np.random.Generator, width: float) -> Iterator[_Stroke]:
    """Yield clusters of tapering blades with a common root."""
    base_y, height, curvature = rng.uniform(0.5, 1.1), rng.uniform(0.15, 0.7), rng.normal(0, 0.2)
    for _ in range(rng.integers(2, 14)):
        root = np.array([rng.uniform(0, 1), base_y + rng.uniform(-0.1, 0.2)])
        for _ in range(rng.integers(2, 10)):
            offset_x = _CURVE_T * rng.normal(0, 0.2) + _CURVE_T**2 * (
                curvature + rng.normal(0, 0.25)
            )
            blade = root + height * rng.uniform(0.4, 1) * np.hstack([offset_x, -_CURVE_T])
            blade[:, 0] += rng.normal(0, 3 * width)
            yield from ((blade[:7], 1), (blade[:12], 0.7), (blade, 0.35))


def _make_scratches(rng: np.random.Generator, width: float) -> Iterator[_Stroke]:
    """Yield random walks in all directions, which imitate twigs, cracks and hair."""
    for _ in range(rng.integers(3, 25)):
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.18, 12).cumsum()
        steps = rng.uniform(0.008, 0.04) * np.column_stack([np.sin(angles), np.cos(angles)])
        yield rng.uniform(0, 1, 2) + steps.cumsum(0), rng.uniform(0.3, 0.8)

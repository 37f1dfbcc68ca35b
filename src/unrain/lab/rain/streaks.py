"""A seeded renderer of rain streaks.

A falling drop leaves a streak as long as its path during the exposure time. Distance scales its
width and length alike, so one shower has one elongation, seen on several depth planes. A drop
oscillates as it falls, which makes its streak flicker (Garg and Nayar 2006). The renderer gives
*coverage*: the fraction of the exposure time during which a drop covers each pixel.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.lab.draws import sample_log_uniform
from unrain.lab.rain.texture import Texture

type Layer = NDArray[np.float32]
type Size = tuple[int, int]
type _Points = NDArray[np.float64]

_POINT_SPACING = 0.7  # pixels between the points that trace a streak


@dataclass(frozen=True)
class DepthPlane:
    """The drops at one distance. Sizes are in pixels."""

    width: float
    length: float
    defocus: float
    """Standard deviation of the blur."""
    opacity: float
    """Coverage at the middle of the strongest streaks."""
    density: float
    """Area of all the streaks over the area of the frame."""


@dataclass(frozen=True)
class Shower:
    """One frame's rain. Angles are in radians."""

    planes: tuple[DepthPlane, ...]
    angle: float
    """Wind: 0 falls straight down, and a positive angle falls to the right."""
    scatter: float
    """Turbulence: the spread of single streaks about `angle`."""
    fan: float
    """Perspective: the change of angle across the frame."""
    bend: float
    """Drips and splashes: the spread of the turn from one end of a streak to the other."""
    flicker: float
    """Depth of the oscillation along a streak, 0 to 1."""
    taper: float
    """Near 0 a streak ends abruptly; at 1 and above it fades towards its ends."""
    gusts: float
    """Standard deviation of the log density across the frame."""

    @classmethod
    def draw(cls, rng: np.random.Generator, widths: tuple[float, float] = (0.9, 6.0)) -> Self:
        """Return a random shower whose typical streak width is within `widths`."""
        log_uniform = partial(sample_log_uniform, rng)
        width = log_uniform(*widths)
        is_fast_shutter = rng.random() < 0.08
        elongation = log_uniform(2, 7) if is_fast_shutter else log_uniform(7, 50)
        density = log_uniform(0.015, 0.1 if is_fast_shutter else 0.28)
        planes = []
        for fraction in rng.dirichlet(np.full(rng.integers(2, 5), 2.0)):
            size = max(width * log_uniform(0.6, 1.7), 0.7)
            is_blurred = rng.random() < 0.15
            planes.append(
                DepthPlane(
                    width=size,
                    length=size * elongation * log_uniform(0.7, 1.4),
                    defocus=size * (rng.uniform(0.4, 1) if is_blurred else rng.uniform(0.08, 0.35)),
                    opacity=rng.uniform(0.4, 1) * (0.6 if is_blurred else 1),
                    density=density * fraction,
                )
            )
        if rng.random() < 0.2:  # distant rain: thin, faint and dense
            size = max(width * 0.6, 0.8)
            opacity, far_density = rng.uniform(0.05, 0.25), rng.uniform(0.15, 0.6)
            planes.append(DepthPlane(size, size * elongation, 0.3 * size, opacity, far_density))
        is_dripping = rng.random() < 0.12
        return cls(
            planes=tuple(planes),
            angle=float(np.clip(rng.normal(0, rng.choice([0.12, 0.35, 0.5])), -1.1, 1.1)),
            scatter=rng.uniform(0.1, 0.4) if is_dripping else log_uniform(0.008, 0.12),
            fan=rng.normal(0, 0.1),
            bend=rng.uniform(0.15, 0.7) if is_dripping else 0.02,
            flicker=rng.uniform(0, 0.9) ** 2,
            taper=log_uniform(0.15, 1.5),
            gusts=rng.uniform(0, 1.2) ** 2,
        )


def render(
    shower: Shower, shape: Size, rng: np.random.Generator, texture: Texture | None = None
) -> Layer:
    """Return ``(H, W)`` coverage of `shower` in 0..1, exactly 0 away from the streaks."""
    transmittance = np.ones(shape, np.float32)
    for plane in shower.planes:
        kernel = _make_defocus_kernel(plane) if texture else _make_drop_kernel(plane)
        pad = len(kernel) // 2 + 1
        padded_shape = shape[0] + 2 * pad, shape[1] + 2 * pad
        lines = _trace_streaks(shower, plane, padded_shape, rng, texture)
        streaks = cv2.filter2D(lines, -1, kernel)[pad:-pad, pad:-pad]
        transmittance *= 1 - np.clip(streaks, 0, 1)
    coverage = 1 - transmittance
    coverage[coverage < 1e-4] = 0
    return coverage


def _make_defocus_kernel(plane: DepthPlane) -> Layer:
    sigma = max(0.7 * plane.defocus, 0.3)
    taps = cv2.getGaussianKernel(2 * math.ceil(3 * sigma) + 1, sigma)
    return np.asarray(np.outer(taps, taps), np.float32)


def _make_drop_kernel(plane: DepthPlane) -> Layer:
    """Return a defocused disc, scaled so that its convolution with a line peaks at 1."""
    radius = math.ceil(plane.width / 2 + 3 * plane.defocus)
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    disc = np.clip(plane.width / 2 + 0.5 - np.hypot(y, x), 0, 1)
    kernel = cv2.GaussianBlur(disc, (0, 0), plane.defocus, borderType=cv2.BORDER_CONSTANT)
    return np.asarray(kernel / kernel.sum(0).max(), np.float32)


def _trace_streaks(
    shower: Shower,
    plane: DepthPlane,
    shape: Size,
    rng: np.random.Generator,
    texture: Texture | None,
) -> Layer:
    """Return one plane's streaks: their centre lines, or with `texture` their strands."""
    centre_y, centre_x = _sample_centres(shower, plane, shape, rng)
    drop_shape = centre_x.shape
    if texture:
        columns = rng.choice(rng.uniform(0, shape[1], rng.integers(2, 14)), drop_shape)
        columns += rng.normal(centre_y * math.tan(shower.angle), 3 * plane.width)
        is_clustered = rng.random(drop_shape) < texture.clustering
        centre_x = np.where(is_clustered, columns % shape[1], centre_x)
    length = plane.length * np.exp(rng.normal(0, 0.3, drop_shape).clip(-0.7, 0.5))
    point_count = math.ceil(1.65 * plane.length / _POINT_SPACING) + 1
    t = (np.arange(point_count) + 0.5) / point_count
    axial_offset = (t - 0.5) * length

    period = plane.width * rng.uniform(3, 14, drop_shape)
    phase = 2 * np.pi * (axial_offset / period + rng.random(drop_shape))
    displacement = 0.2 * plane.width * shower.flicker * np.cos(phase)
    lateral_offset = (
        rng.normal(0, shower.bend, drop_shape) * axial_offset**2 / (2 * length) + displacement
    )
    angle = shower.angle + shower.fan * (centre_x / shape[1] - 0.5)
    angle += rng.normal(0, shower.scatter, drop_shape)

    envelope = np.sin(np.pi * t ** np.exp(rng.normal(0, 0.35, drop_shape))) ** shower.taper
    modulation = 1 - shower.flicker * (0.5 + 0.3 * np.sin(phase) + 0.2 * np.sin(1.73 * phase))
    strength = plane.opacity * rng.uniform(0.2, 1, drop_shape)
    point_weights = strength * envelope * modulation * length / point_count
    if texture and len(point_weights):
        scale = np.exp(rng.normal(0, 0.22, drop_shape).clip(-0.5, 0.35))
        width = plane.width * scale * envelope**0.5
        offsets, weights = texture.sample_strands(rng, phase, width)
        lateral_offset, point_weights = (
            lateral_offset + offsets,
            point_weights * weights / envelope**0.5,
        )
    y = centre_y + axial_offset * np.cos(angle) - lateral_offset * np.sin(angle)
    x = centre_x + axial_offset * np.sin(angle) + lateral_offset * np.cos(angle)
    return splat_points(y, x, point_weights, shape)


def _sample_centres(
    shower: Shower, plane: DepthPlane, shape: Size, rng: np.random.Generator
) -> _Points:
    """Return ``(2, drops, 1)`` centres as rows and columns, distributed by `shower.gusts`."""
    grid_size = 5
    extent = np.add(shape, 1.65 * plane.length)
    mean_count = plane.density * extent.prod() / (plane.width * plane.length)
    weight = np.exp(shower.gusts * rng.normal(size=grid_size * grid_size))
    cell = rng.choice(grid_size * grid_size, rng.poisson(mean_count), p=weight / weight.sum())
    jitter = rng.uniform(-0.5, 1.5, (len(cell), 2))
    position = (np.stack(np.divmod(cell, grid_size), 1) + jitter) / grid_size
    return np.asarray((position % 1 - 0.5) * extent + np.divide(shape, 2)).T[..., None]


def splat_points(y: _Points, x: _Points, point_weights: _Points, shape: Size) -> Layer:
    """Return an image of `shape` with the points' `point_weights` distributed bilinearly."""
    height, width = shape
    is_in_bounds = (y >= 0) & (y < height - 1) & (x >= 0) & (x < width - 1)
    (dy, row), (dx, column), point_weights = (
        np.modf(y[is_in_bounds]),
        np.modf(x[is_in_bounds]),
        point_weights[is_in_bounds],
    )
    index = (row * width + column).astype(np.intp)
    indices = np.concatenate([index, index + 1, index + width, index + width + 1])
    weights = [point_weights * v * h for v in (1 - dy, dy) for h in (1 - dx, dx)]
    accumulator = np.bincount(indices, np.concatenate(weights), height * width)
    return accumulator.reshape(shape).astype(np.float32)

"""Storms: sheets of distant rain, and short, long, defocused or dripping streaks."""

import math
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from unrain.lab.draws import sample_log_uniform
from unrain.lab.rain.filtered import render_distant_rain
from unrain.lab.rain.streaks import DepthPlane, Layer, Shower, Size, render
from unrain.lab.rain.texture import Texture

_MAX_WIDTH = 30  # pixels: a near drop on a sensor of 60 MP
_ELONGATIONS = {
    "sheet": (5, 60),
    "dashes": (1, 7),
    "threads": (40, 160),
    "blurs": (4, 25),
    "drips": (3, 40),
}
_PROBABILITIES = (0.28, 0.17, 0.14, 0.13, 0.28)


def render_storm(
    rng: np.random.Generator, shape: Size, widths: tuple[float, float], *, is_textured: bool = False
) -> Layer:
    """Return ``(H, W)`` coverage minus the distant rain's mean, so negative between its streaks.

    That mean is indistinguishable from haze, so it is part of the background.
    """
    log_uniform = partial(sample_log_uniform, rng)

    def make_plane(width: float, blur: float, opacity: float, density: float) -> DepthPlane:
        width = min(max(width, 0.7), _MAX_WIDTH)
        length = min(width * elongation * log_uniform(0.7, 1.4), 1.5 * max(shape))
        return DepthPlane(width, length, blur * width, opacity, density)

    shower, width = Shower.draw(rng, widths), log_uniform(widths[0], math.sqrt(math.prod(widths)))
    storm_type = str(rng.choice(list(_ELONGATIONS), p=_PROBABILITIES))
    elongation = log_uniform(*_ELONGATIONS[storm_type])
    planes = [
        make_plane(
            width * size, rng.uniform(0.1, 0.45), rng.uniform(0.25, 1), log_uniform(0.01, 0.15)
        )
        for size in (log_uniform(0.8, 1.3), log_uniform(1.2, 2.5))
    ]
    if storm_type == "blurs":
        width, opacity = log_uniform(4, _MAX_WIDTH), log_uniform(0.15, 0.9)
        planes.append(make_plane(width, rng.uniform(0.1, 0.6), opacity, log_uniform(0.03, 0.4)))
        width /= 3
    if storm_type == "drips":
        width, density = log_uniform(1.2, 6), log_uniform(0.01, 0.1)
        planes = [make_plane(width * k, rng.uniform(0.05, 0.3), 1, density) for k in (0.6, 1, 2)]
        bend = rng.uniform(0, 0.6) ** 2
        shower = replace(shower, angle=shower.angle / 2, bend=bend, fan=2 * shower.fan)
    elif storm_type != "dashes":
        shower = replace(shower, scatter=log_uniform(0.005, 0.08), bend=0.02)
    texture = Texture.sample(rng, is_dripping=storm_type == "drips") if is_textured else None
    coverage = render(replace(shower, planes=tuple(planes)), shape, rng, texture)
    if storm_type in ("dashes", "drips"):  # a short streak spreads a drop's light over few pixels
        coverage = np.minimum(coverage * log_uniform(1, 2.5), 1)
    elif storm_type != "blurs" and rng.random() < 0.4:  # drizzle
        coverage *= log_uniform(0.15, 0.6)
    if not texture and (storm_type == "drips" or rng.random() < 0.3):
        coverage = _modulate_strands(coverage, shower.angle, planes[-1].width, rng)
    if storm_type != "sheet" and rng.random() < (0.85 if storm_type == "drips" else 0.5):
        return coverage
    contrast = log_uniform(0.03, 0.14) if storm_type == "sheet" else log_uniform(0.008, 0.06)
    distant_rain = contrast * render_distant_rain(
        rng, shape, shower.angle, min(width, 3), max(elongation, 4)
    )
    return np.asarray(coverage + (1 - coverage) * distant_rain.clip(-0.5, 0.8), np.float32)


def _modulate_strands(
    coverage: Layer, angle: float, width: float, rng: np.random.Generator
) -> Layer:
    """Return `coverage` modulated by bright and dark strands, as in streaks that are in focus."""
    lateral_scale, axial_scale = (
        max(width * rng.uniform(0.25, 0.7), 1.2),
        width * rng.uniform(1.5, 10),
    )
    sine, cosine = math.sin(angle), math.cos(angle)
    to_grid = np.array(
        [
            [cosine / lateral_scale, -sine / lateral_scale, 0],
            [sine / axial_scale, cosine / axial_scale, 0],
        ]
    )
    strands = cv2.warpAffine(
        rng.standard_normal((64, 256), np.float32),
        to_grid,
        coverage.shape[::-1],
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_WRAP,
    )
    modulation_depth = rng.uniform(0.3, 0.9)
    return np.asarray(
        np.tanh(coverage * np.exp(modulation_depth * strands - modulation_depth**2 / 4)), np.float32
    )

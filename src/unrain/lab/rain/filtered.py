"""Rain rendered as filtered noise, for drop counts that are too high to trace."""

import math

import cv2
import numpy as np

from unrain.lab.draws import sample_log_uniform
from unrain.lab.rain.streaks import Layer, Size, splat_points


def render_editor_rain(rng: np.random.Generator, shape: Size, angle: float) -> Layer:
    """Return ``(H, W)`` coverage as photo editors make it: noise, a motion blur, then levels."""
    length, zoom = sample_log_uniform(rng, 6, 70), max(sample_log_uniform(rng, 0.6, 2.7), 1)
    density = sample_log_uniform(rng, 0.04, 2.5)
    layer = _blur_noise(rng, shape, zoom, angle, length, density)
    if density > 0.4:
        layer = np.maximum(layer - np.quantile(layer[::4, ::4], rng.uniform(0.3, 0.85)), 0)
    peak = max(float(np.quantile(layer[::3, ::3], 0.998)), 1e-4)
    coverage = (layer.clip(0) / peak) ** rng.uniform(0.8, 1.5) * rng.uniform(0.3, 0.9)
    return np.asarray(np.tanh(coverage), np.float32)


def render_distant_rain(
    rng: np.random.Generator, shape: Size, angle: float, width: float, elongation: float
) -> Layer:
    """Return distant rain with a mean of 0 and a variance of 1."""
    rain_layer, angle_spread = np.zeros(shape, np.float32), sample_log_uniform(rng, 0.005, 0.1)
    for _ in range(2):
        zoom = max(width * sample_log_uniform(rng, 0.5, 1.8), 1)
        length = min(max(elongation * sample_log_uniform(rng, 0.7, 1.6), 3), 110)
        plane_angle, density = rng.normal(angle, angle_spread), sample_log_uniform(rng, 0.3, 6)
        plane = _blur_noise(rng, shape, zoom, plane_angle, length, density)
        window = (round(21 * zoom) | 1,) * 2
        plane -= cv2.blur(cv2.blur(plane, window), window)
        rain_layer += plane / (plane.std() + 1e-6) * rng.uniform(0.4, 1)
    return np.asarray(rain_layer / (rain_layer.std() + 1e-6))


def _blur_noise(
    rng: np.random.Generator, shape: Size, zoom: float, angle: float, length: float, density: float
) -> Layer:
    """Return sparse noise under a motion blur of `length` pixels, then enlarged by `zoom`."""
    size = [math.ceil(side / zoom) for side in shape]
    is_drop = rng.random(size, np.float32) < min(density / length, 0.5)
    noise = is_drop * rng.standard_exponential(size, np.float32) ** rng.uniform(0, 1)
    side = int(length) // 2 * 2 + 5
    t = np.linspace(-0.5, 0.5, 3 * side)
    profile = np.cos(np.pi * t).clip(1e-3) ** max(rng.uniform(-1, 2), 0)
    y, x = (side // 2 + t * length * step for step in (math.cos(angle), math.sin(angle)))
    kernel = splat_points(y, x, profile / profile.sum(), (side, side))
    layer = cv2.GaussianBlur(cv2.filter2D(noise, -1, kernel), (0, 0), rng.uniform(0.2, 0.8))
    return np.asarray(cv2.resize(layer, shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32)

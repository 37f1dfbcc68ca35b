"""Small photos for the tests, and the command as users run it."""

import math
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import strategies as st

import unrain
from unrain.photo.orientation import view_upright
from unrain.photo.patterns import BAYER_PATTERNS, PATTERN_CELLS, X_TRANS

SENSOR_PATTERNS = ["RGGB", X_TRANS, "mono", "linear"]
patterns = st.sampled_from([*BAYER_PATTERNS, "mono", "linear"]) | st.sampled_from(
    list(PATTERN_CELLS)
)


def requires_program(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def make_scene(height=96, width=128, seed=0):
    """Smooth linear RGB."""
    coarse_grid = np.random.default_rng(seed).uniform(0.08, 0.2, (3, 3, 3))
    return cv2.resize(coarse_grid, (width, height), interpolation=cv2.INTER_CUBIC)


def make_textured_scene(height, width, seed=0, contrast=0.3):
    """Linear RGB with round and square things in it, which alignment can hold on to."""
    rng, shapes = np.random.default_rng(seed), np.zeros((height, width, 3))
    for x, y, size in rng.integers((width, height, 12), size=(height * width // 150, 3)).tolist():
        colour = (rng.normal() + 0.3 * rng.normal(size=3)).tolist()
        if size % 2:
            cv2.circle(shapes, (x, y), size + 2, colour, -1)
        else:
            cv2.rectangle(shapes, (x, y), (x + size + 6, y + size + 4), colour, -1)
    return make_scene(height, width, seed) * np.exp(contrast * cv2.GaussianBlur(shapes, (0, 0), 1))


def add_rain(linear, seed=1):
    height, width = linear.shape[:2]
    rng, layer = np.random.default_rng(seed), np.zeros((height, width), np.uint8)
    for x, y in rng.integers((width, height), size=(height * width // 700 + 1, 2)).tolist():
        cv2.line(layer, (x, y - 15), (x + 4, y + 15), 255, 1, cv2.LINE_AA)
    coverage = cv2.GaussianBlur(layer / 255, (0, 0), 0.6, sigmaY=2)[..., None] * 0.5
    return linear + coverage * (0.7 - linear)


def to_raw(linear, pattern="RGGB", black=256, white=4095, **fields):
    gains, letters = (2.0, 1.0, 1.5), {"mono": "G", "linear": ""}.get(pattern, pattern)
    side = math.isqrt(len(letters))
    mosaic = (
        np.empty(linear.shape[:2])
        if letters
        else black + linear / gains * np.subtract(white, black)
    )
    for site, level in enumerate(np.resize(black, len(letters))):
        (y, x), colour = divmod(site, side), "RGB".index(letters[site])
        intensity = linear[y::side, x::side, colour] / gains[colour]
        mosaic[y::side, x::side] = level + intensity * (white - level)
    counts = np.rint(mosaic).clip(0, white).astype(np.uint16)
    return unrain.Raw(counts, pattern, black, white, gains, **fields)


def to_pixels(linear, dtype=np.uint8):
    return np.rint(linear.clip(0, 1) ** (1 / 2.2) * np.iinfo(dtype).max).astype(dtype)


def compute_rmse(a, b):
    return np.sqrt(np.mean((a.astype(float) - b) ** 2))


def read_directory(directory):
    return {
        p.relative_to(directory).as_posix(): p.read_bytes()
        for p in directory.rglob("*")
        if p.is_file()
    }


def run_command(*arguments, cwd=None):
    command = [sys.executable, "-m", "unrain", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def run_python(program, *arguments):
    return subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)


def to_stored_orientation(array, orientation):
    return view_upright(array, {6: 8, 8: 6}.get(orientation, orientation)).copy()


def reorient_raw(raw, orientation):
    """Return the upright Bayer `raw`, with a black level per site, as stored in `orientation`."""
    height, width = raw.size
    site_indices = np.tile([[0, 1], [2, 3]], (height, width))[:height, :width]
    sites = to_stored_orientation(site_indices, orientation)[:2, :2].ravel()
    return replace(
        raw,
        mosaic=to_stored_orientation(raw.mosaic, orientation),
        pattern="".join(raw.pattern[site] for site in sites),
        black=tuple(raw.black[site] for site in sites),
        orientation=orientation,
    )

"""Make two sets for choosing between recipes, with a rain model that training does not use.

Usage: python tools/make_validation.py PHOTOS OUTPUT
PHOTOS are rain-free pictures that are kept out of training. OUTPUT gets the sets `pictures` and
`mosaics` for `unrain evaluate`. The rain is 3-D particles under perspective, each rasterised as a
tapered polygon. It shares no code with `unrain.lab.rain`.
"""

import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

import unrain
from unrain.io.files import find_photos

SCALES = (1, 1.7, 3)
GAINS, WHITE = (2.0, 1.0, 1.6), 16383
FOCAL_LENGTH = 1000  # pixels, at scale 1
DEPTH_LIMITS = (0.6, 1.0, 1.7, 2.8, 4.5)  # metres; each interval has one defocus blur
SUPERSAMPLING, SUBPIXEL_BITS = 3, 4


def render_rain(shape: tuple[int, int], scale: float, rng: np.random.Generator) -> NDArray[Any]:
    """Return the ``(H, W, 1)`` opacity of rain, for a focal length multiplied by `scale`."""
    focal_length, exposure = FOCAL_LENGTH * scale, rng.uniform(0.003, 0.012)
    wind = np.array([rng.uniform(-3, 3), 0, rng.uniform(-3, 3)])  # metres a second
    drops_per_cubic_metre, peak_opacity = rng.uniform(40, 220), rng.uniform(0.35, 0.85)
    aperture = rng.uniform(0.0005, 0.002)  # metres; the lens is focused at infinity
    size, transmittance = np.array(shape[::-1]), np.ones(shape, np.float32)
    for near_depth, far_depth in pairwise(DEPTH_LIMITS):
        extent = size / focal_length * far_depth + 0.2  # the margin holds drops that fall into view
        count = rng.poisson(drops_per_cubic_metre * extent.prod() * (far_depth - near_depth))
        positions = rng.uniform([*-extent / 2, near_depth], [*extent / 2, far_depth], (count, 3))
        diameters_mm = (0.8 + rng.exponential(0.6, count)).clip(max=4)
        velocities = wind + rng.normal(0, 0.2, (count, 3))
        velocities[:, 1] += 9.65 - 10.3 * np.exp(-0.6 * diameters_mm)  # terminal velocity
        ends = positions[:, None] + velocities[:, None] * exposure * np.array([[-0.5], [0.5]])
        pixels = focal_length * ends[..., :2] / ends[..., 2:] + size / 2
        widths = focal_length * diameters_mm / 1000 / positions[:, 2]
        layer = draw_streaks(shape, pixels, widths, peak_opacity * rng.uniform(0.4, 1, count))
        defocus = focal_length * aperture / (near_depth + far_depth)
        transmittance *= 1 - cv2.GaussianBlur(layer, (0, 0), defocus)
    return np.asarray(1 - transmittance[..., None])


def draw_streaks(
    shape: tuple[int, int], ends: NDArray[Any], widths: NDArray[Any], opacities: NDArray[Any]
) -> NDArray[Any]:
    """Return the opacity of tapered hexagons between the ``(N, 2, 2)`` points `ends`, x first."""
    canvas = np.zeros((SUPERSAMPLING * shape[0], SUPERSAMPLING * shape[1]), np.uint8)
    axial_offsets = np.array([[0], [0.3], [0.85], [1], [0.85], [0.3]])
    lateral_offsets = np.array([[0], [0.35], [0.5], [0], [-0.5], [-0.35]])
    for (start, stop), width, opacity in zip(ends, widths, opacities, strict=True):
        path = stop - start
        normal = np.array([-path[1], path[0]]) / np.hypot(*path)
        corners = (start + axial_offsets * path + lateral_offsets * width * normal) * SUPERSAMPLING
        points = np.rint(corners * 2**SUBPIXEL_BITS).astype(np.int32)
        cv2.fillConvexPoly(canvas, points, [255 * opacity], cv2.LINE_AA, SUBPIXEL_BITS)
    return np.asarray(cv2.resize(canvas, shape[::-1], interpolation=cv2.INTER_AREA) / 255)


def make_mosaic(picture: NDArray[Any], noise: NDArray[Any]) -> unrain.Raw:
    intensity, counts = 0.8 * picture**2.2 / GAINS, np.empty(picture.shape[:2])
    for site, colour in enumerate((0, 1, 1, 2)):
        y, x = divmod(site, 2)
        counts[y::2, x::2] = intensity[y::2, x::2, colour] * WHITE
    counts = np.rint(counts + noise * np.sqrt(counts + 9)).clip(0, WHITE)
    return unrain.Raw(counts.astype(np.uint16), "RGGB", 0, WHITE, GAINS)


def main(photos: Path, output: Path) -> None:
    rng = np.random.default_rng(0)
    for path in find_photos(photos):
        photo = unrain.read(path)
        assert isinstance(photo, unrain.Picture)
        clean = photo.to_rgb8() / 255
        shape = (clean.shape[0], clean.shape[1])
        for scale in SCALES:
            rainy = clean + render_rain(shape, scale, rng) * (1 - clean)
            name, noise = f"{path.stem}-{scale}", rng.normal(size=shape)
            for subdirectory, picture in {"rainy": rainy, "clean": clean}.items():
                unrain.write(
                    unrain.Picture(picture), output / "pictures" / subdirectory / f"{name}.jpg"
                )
                unrain.write(
                    make_mosaic(picture, noise), output / "mosaics" / subdirectory / f"{name}.dng"
                )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

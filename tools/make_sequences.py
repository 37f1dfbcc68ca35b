"""Make bursts for tuning the temporal estimate, with the rain model of make_validation.py.

Usage: python tools/make_sequences.py PHOTOS OUTPUT
Each rain-free picture in PHOTOS gives a set of five frames under OUTPUT, for
`unrain evaluate --burst`. A scene has camera shake, a smooth deformation such as wind causes,
moving objects, noise and JPEG compression. Every fifth scene is dry.
"""

import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from make_validation import render_rain
from numpy.typing import NDArray

import unrain
from unrain.io.files import find_photos

FRAME_COUNT, MARGIN, DRY_PERIOD = 5, 24, 5


def render_objects(
    shape: tuple[int, int], texture: NDArray[Any], rng: np.random.Generator
) -> list[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]:
    """Return the colour, opacity and velocity of a textured body, a pole and a bright ball."""
    objects = []
    pole_axes, ball_axes = (rng.uniform(1.5, 8), 200), (rng.uniform(4, 14),) * 2
    for axes, colour, speed in (
        (rng.uniform(25, 70, 2), cv2.resize(texture, shape[::-1]), 7),
        (pole_axes, rng.uniform(0.1, 0.9) + rng.normal(0, 0.04, 3), 3),
        (ball_axes, rng.uniform(0.7, 1, 3), 14),
    ):
        opacity = np.zeros(shape, np.uint8)
        centre = rng.uniform(0.25, 0.75, 2) * shape[::-1]
        box = centre.tolist(), (2 * np.array(axes)).tolist(), rng.normal(0, 12)
        cv2.ellipse(opacity, box, [255], -1, cv2.LINE_AA)
        layer = np.broadcast_to(colour, (*shape, 3)).astype(np.float32)
        objects.append((layer, opacity.astype(np.float32) / 255, rng.normal(0, speed, 2)))
    return objects


def render_frames(
    scene: NDArray[Any], texture: NDArray[Any], rng: np.random.Generator
) -> list[NDArray[Any]]:
    """Return `FRAME_COUNT` rain-free views of `scene`."""
    height, width = scene.shape[:2]
    objects, frames = render_objects((height, width), texture, rng), []
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    pan, wind, gain_sigma = rng.normal(0, 3, 2), rng.uniform(0, 0.8), rng.uniform(0, 0.02)
    for time in np.arange(FRAME_COUNT) - FRAME_COUNT // 2:
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), rng.normal(0, 0.3), 1)
        matrix[:, 2] = matrix[:, 2] + time * pan + rng.normal(0, 2, 2)
        offsets = rng.normal(0, wind, (height // 12, width // 12, 2)).astype(np.float32)
        camera = np.asarray(cv2.transform(grid, matrix), np.float32)
        deformation = cv2.resize(offsets, (width, height), interpolation=cv2.INTER_CUBIC)
        frame = cv2.remap(scene, camera + deformation, None, cv2.INTER_LANCZOS4)
        for colour, opacity, velocity in objects:
            positions = (camera - time * velocity).astype(np.float32)
            alpha = cv2.remap(opacity, positions, None, cv2.INTER_LINEAR)
            layer = cv2.remap(colour, positions, None, cv2.INTER_CUBIC)
            frame = cv2.blendLinear(layer, frame, alpha, 1 - alpha)
        frames.append(frame[MARGIN:-MARGIN, MARGIN:-MARGIN] * rng.lognormal(0, gain_sigma))
    return frames


def main(photos: Path, output: Path) -> None:
    rng, paths = np.random.default_rng(0), find_photos(photos)
    pictures = [photo for photo in map(unrain.read, paths) if isinstance(photo, unrain.Picture)]
    scenes = [picture.to_rgb8().astype(np.float32) / 255 for picture in pictures]
    for index, (path, scene) in enumerate(zip(paths, scenes, strict=True)):
        scale, noise, quality = rng.uniform(0.7, 1.8), rng.uniform(0, 0.012), rng.integers(75, 99)
        opacity, rain_seed = (
            rng.uniform(0.4, 1) * bool((index + 1) % DRY_PERIOD),
            rng.integers(10**9),
        )
        for number, frame in enumerate(render_frames(scene, scenes[index - 1], rng)):
            # One seed keeps the shower's settings; the shift gives each frame other drops.
            height, width = frame.shape[:2]
            shower = render_rain((height, 2 * width), scale, np.random.default_rng(rain_seed))
            rain = opacity * np.roll(shower, number * 2 * width // FRAME_COUNT, 1)[:, :width]
            grain = rng.normal(0, noise, (height, width, 1))
            for name, values in {"rainy": frame + rain * (1 - frame), "clean": frame}.items():
                picture = unrain.Picture((values + grain).clip(0, 1), jpeg_quality=int(quality))
                unrain.write(picture, output / path.stem / name / f"{number}.jpg")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

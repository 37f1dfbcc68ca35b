"""Loading photos and camera files as backgrounds."""

from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unrain.engine.inputs import MosaicFrame
from unrain.errors import InvalidValueError, UnrainError
from unrain.io.read import read
from unrain.lab.data.backgrounds import Backgrounds, SensorPatch
from unrain.photo.bayer import convert_to_bayer
from unrain.photo.orientation import view_upright
from unrain.photo.raw import Raw

_PIXEL_BUDGET = 10**9  # over all files; larger ones give patches, so memory stays under 10 GB
_PATCH_SIZE = 512


def load_backgrounds(
    paths: Sequence[Path], crop: int, log_warning: Callable[[str], None]
) -> Backgrounds:
    """Return the backgrounds in `paths`. `log_warning` receives a message for each skipped file."""
    photos: list[NDArray[np.uint8]] = []
    developed_photos: list[NDArray[np.uint8]] = []
    patches: list[SensorPatch] = []
    for path in paths:
        try:
            photo = read(path)
            if isinstance(photo, Raw):
                from unrain.io.develop import develop  # training on JPEGs does not need LibRaw

                pixels = develop(photo, correct_lens=False).to_rgb8()
                photo = convert_to_bayer(photo)
                # The development may be cropped or stretched.
                sensor_shape = view_upright(photo.visible, photo.orientation).shape
                shape = tuple(map(min, pixels.shape[:2], sensor_shape))
            else:
                pixels = photo.to_rgb8()
                shape = pixels.shape[:2]
            if min(shape) < crop + 2:
                raise InvalidValueError(f"too small for crops of {crop} pixels", path)
        except UnrainError as error:
            log_warning(f"skipped {error}")
            continue
        windows = select_windows(shape, _PIXEL_BUDGET // len(paths), max(_PATCH_SIZE, 2 * crop))
        target = developed_photos if isinstance(photo, Raw) else photos
        target.extend(pixels[window].copy() for window in windows)
        if isinstance(photo, Raw):
            patches += _extract_patches(photo, windows)
    if not photos and not developed_photos:
        raise InvalidValueError("there is no usable photo to train or to validate on")
    return Backgrounds(photos + developed_photos, patches)


def select_windows(
    shape: tuple[int, ...], pixel_budget: int, side: int
) -> list[tuple[slice, slice]]:
    """Return the whole frame if it is within `pixel_budget`, or random squares of `side`."""
    height, width = shape[0] & ~1, shape[1] & ~1
    if height * width <= pixel_budget or min(height, width) < side:
        return [(slice(0, height), slice(0, width))]
    corners = list(product(range(0, height - side + 1, side), range(0, width - side + 1, side)))
    selected_corners = np.random.default_rng(0).permutation(corners)[: pixel_budget // side**2 + 1]
    return [(slice(y, y + side), slice(x, x + side)) for y, x in selected_corners.tolist()]


def _extract_patches(raw: Raw, windows: list[tuple[slice, slice]]) -> list[SensorPatch]:
    frame = MosaicFrame(raw)
    red, green, blue = frame.white_balance.tolist()
    height, width = (size & ~1 for size in frame.shape)
    values = frame.read_tile((slice(0, height), slice(0, width)))[0]
    sensor = values / np.tile([[red, green], [green, blue]], (height // 2, width // 2))
    sensor = (sensor / frame.exposure).astype(np.float16)[..., None]
    settings = frame.exposure, (red, green, blue), raw.camera_to_srgb
    return [SensorPatch(sensor[window].copy(), *settings) for window in windows]

"""Rainy and clean pairs from a steady camera, whose background is the mode over time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.analysis import choose_factor
from unrain.engine.model import WORKING_PIXELS
from unrain.engine.photos import copy_photo, get_samples, select_image
from unrain.photo.levels import FloatImage, iterate_row_bands
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw

MIN_FRAME_COUNT = 5
_MAX_FRAME_COUNT, _WINDOW_BYTES = 25, 600_000_000
_MAX_MOVING_FRACTION = 0.5
_MIN_NOISE, _MIN_MOTION = 0.002, 0.035  # on a perceptual scale from 0 to 1
_SUBJECT_WIDTH, _MOTION_MARGIN = 0.02, 0.02  # of a frame's longer side
_MIN_KERNEL_SIDE = 9
_GAIN_STRIDE = 7  # prime to every pattern's side, so that all colours are sampled


class FramePair(NamedTuple):
    """Both photos show the background where something moves."""

    frame_index: int
    rainy: Raw | Picture
    clean: Raw | Picture


def iterate_pairs(frames: Iterable[Raw | Picture], step: int = 1) -> Iterator[FramePair]:
    """Yield a pair for every `step`-th of `frames`, unless over half of its area moves."""
    start = 0
    for window in _iterate_windows(frames):
        if len(window) >= MIN_FRAME_COUNT:
            gains = [_estimate_gain(frame, window[len(window) // 2]) for frame in window]
            background = _compute_background(window, gains)
            for index in range(-start % step, len(window), step):
                if photos := _make_pair(window[index], background * gains[index]):
                    yield FramePair(start + index, *photos)
        start += len(window)


def _iterate_windows(frames: Iterable[Raw | Picture]) -> Iterator[list[Raw | Picture]]:
    """Yield runs of `frames` that have one layout. The last one takes up a short remainder."""
    window: list[Raw | Picture] = []
    for frame in frames:
        if window and _get_layout(frame) != _get_layout(window[0]):
            yield window
            window = []
        window.append(frame)
        count = np.clip(
            _WINDOW_BYTES // get_samples(frame).nbytes, MIN_FRAME_COUNT, _MAX_FRAME_COUNT
        )
        if len(window) == count + MIN_FRAME_COUNT:
            yield window[:count]
            del window[:count]
    yield window


def _get_layout(photo: Raw | Picture) -> tuple[Any, ...]:
    samples = get_samples(photo)
    return (
        samples.shape,
        samples.dtype,
        (photo.pattern, photo.active) if isinstance(photo, Raw) else (),
    )


def _get_image(photo: Raw | Picture) -> NDArray[Any]:
    return np.atleast_3d(select_image(photo, get_samples(photo)))


def _get_black(photo: Raw | Picture) -> np.float32:
    return np.float32(np.mean(photo.black) if isinstance(photo, Raw) else 0)


def _estimate_gain(photo: Raw | Picture, reference: Raw | Picture) -> np.float32:
    """Return the median ratio of the brighter half of `photo` to `reference`."""
    values, reference_values = (
        _get_image(x)[::_GAIN_STRIDE, ::_GAIN_STRIDE] - _get_black(x) for x in (photo, reference)
    )
    sums = values + reference_values
    is_usable = (sums >= np.median(sums)) & (np.minimum(values, reference_values) > 0)
    ratios = values[is_usable] / reference_values[is_usable]
    return np.float32(np.median(ratios) if ratios.size else 1)


def _compute_background(window: Sequence[Raw | Picture], gains: Sequence[np.float32]) -> FloatImage:
    """Return the mode of `window` above black, with each frame divided by its gain.

    It is the middle of the narrowest third of the values. A median would need half to be dry.
    """
    span = max(len(window) // 3, 2)
    background = np.empty(_get_image(window[0]).shape, np.float32)
    for rows in iterate_row_bands(len(background), background[0].size * len(window)):
        bands = [
            (_get_image(x)[rows] - _get_black(x)) / g for x, g in zip(window, gains, strict=True)
        ]
        samples = np.stack(bands, -1)
        samples.sort()
        starts = (samples[..., span:] - samples[..., :-span]).argmin(-1, keepdims=True)
        background[rows] = np.take_along_axis(samples, starts + span // 2, -1)[..., 0]
    return background


def _make_pair(
    photo: Raw | Picture, background: FloatImage
) -> tuple[Raw | Picture, Raw | Picture] | None:
    """Return the rainy and the clean version of `photo`; None if too much of it moves."""
    image, black = _get_image(photo), _get_black(photo)
    difference = _reduce_values(photo, image - black) - _reduce_values(photo, background)
    is_moving, rain_mask = _find_motion(difference), _find_rain(difference)
    if is_moving.mean() > _MAX_MOVING_FRACTION:
        return None
    motion_mask = cv2.blur(is_moving.astype(np.float32), (5, 5))
    background = np.minimum(background + black, np.float32(photo.white))
    rainy, clean = copy_photo(photo), copy_photo(photo)
    # Elsewhere the clean photo keeps the frame's noise, so that a network learns to keep it too.
    for result, mask in ((rainy, motion_mask), (clean, np.maximum(motion_mask, rain_mask))):
        values = image + cv2.resize(mask, image.shape[1::-1])[..., None] * (background - image)
        _get_image(result)[:] = values if image.dtype.kind == "f" else np.rint(values)
    return rainy, clean


def _reduce_values(photo: Raw | Picture, values: FloatImage) -> FloatImage:
    """Return the perceptual grey of `values`, which are above black, at the working size."""
    factor = choose_factor(values[..., 0].size, WORKING_PIXELS)
    factor = max(factor, len(photo.cell_colours)) if isinstance(photo, Raw) else factor
    size = [max(side // factor, 1) for side in values.shape[1::-1]]
    grey = np.atleast_3d(cv2.resize(values, size, interpolation=cv2.INTER_AREA)).mean(2)
    grey = grey / (photo.white - _get_black(photo))
    return np.asarray(np.sqrt(grey.clip(0)) if isinstance(photo, Raw) else grey, np.float32)


def _estimate_noise(difference: FloatImage) -> float:
    """Return the standard deviation of `difference` from its negative half, which has no rain."""
    return max(-float(np.quantile(difference, 0.16)), _MIN_NOISE)


def _find_rain(difference: FloatImage) -> FloatImage:
    """Return a mask in 0..1 around the pixels that are significantly brighter than usual."""
    smoothed = np.asarray(cv2.GaussianBlur(difference, (0, 0), 0.8), np.float32)
    mask = (smoothed / _estimate_noise(smoothed) - 2.5).clip(0, 1)
    return np.asarray(cv2.dilate(mask, np.ones((3, 3), np.uint8)), np.float32)


def _find_motion(difference: FloatImage) -> NDArray[np.uint8]:
    """Return 1 around the areas that are darker than usual, or brighter and wider than rain."""
    smoothed = cv2.blur(difference, (3, 3))
    subject, margin = (
        np.ones((max(round(fraction * max(difference.shape)), _MIN_KERNEL_SIDE) | 1,) * 2, np.uint8)
        for fraction in (_SUBJECT_WIDTH, 2 * _MOTION_MARGIN)
    )
    is_wide = cv2.morphologyEx(smoothed, cv2.MORPH_OPEN, subject) > _MIN_MOTION
    is_moving = is_wide | (smoothed < -_MIN_MOTION)
    return np.asarray(cv2.dilate(is_moving.astype(np.uint8), margin), np.uint8)

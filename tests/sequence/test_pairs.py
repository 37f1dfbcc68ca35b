"""Rainy and clean pairs from a steady camera."""

import cv2
import numpy as np
import pytest
from scenes import SENSOR_PATTERNS, add_rain, compute_rmse, make_textured_scene, to_pixels, to_raw

import unrain
from unrain.engine.photos import get_samples
from unrain.sequence.pairs import iterate_pairs

SCENE = make_textured_scene(120, 180, contrast=0.5)


def to_picture(linear):
    return unrain.Picture(to_pixels(linear))


@pytest.mark.parametrize("pattern", [*SENSOR_PATTERNS, None])
def test_clean_photo_is_background_at_exposure_of_frame(pattern):
    convert = (lambda x: to_raw(x, pattern)) if pattern else to_picture
    gains = np.linspace(0.85, 1.15, 7)
    frames = [convert(gain * add_rain(SCENE, seed)) for seed, gain in enumerate(gains)]
    pairs = list(iterate_pairs(frames))
    assert [pair.frame_index for pair in pairs] == list(range(7))
    for (_, rainy, clean), frame, gain in zip(pairs, frames, gains, strict=True):
        expected = get_samples(convert(gain * SCENE))
        assert (get_samples(rainy) != get_samples(frame)).mean() < 0.05
        error, rain = (compute_rmse(get_samples(x), expected) for x in (clean, rainy))
        assert error < 0.15 * rain


def test_clean_photo_keeps_noise_away_from_rain():
    rng = np.random.default_rng(0)
    frames = [to_picture(SCENE + rng.normal(0, 0.004, SCENE.shape)) for _ in range(9)]
    for _, rainy, clean in iterate_pairs(frames):
        assert (rainy.pixels != clean.pixels).mean() < 0.1


@pytest.mark.parametrize("level", [0.01, 0.8])
def test_moving_subject_is_in_neither_photo(level):
    frames = [add_rain(SCENE, seed) for seed in range(7)]
    for index, frame in enumerate(frames):
        cv2.circle(frame, (20 + 23 * index, 60), 10, [level] * 3, -1)
    pairs = list(iterate_pairs(map(to_picture, frames)))
    assert len(pairs) == 7
    for index, rainy, clean in pairs:
        window = cv2.circle(np.zeros(SCENE.shape[:2]), (20 + 23 * index, 60), 10, 1, -1) > 0
        assert np.array_equal(rainy.pixels[window], clean.pixels[window])
        assert compute_rmse(clean.pixels[window], to_pixels(SCENE)[window]) < 4


def test_moving_camera_and_short_sequence_give_no_pair():
    frames = [to_picture(np.roll(SCENE, 5 * index, 1)) for index in range(9)]
    assert not list(iterate_pairs(frames))
    assert not list(iterate_pairs([to_picture(SCENE)] * 4))


def test_step_counts_across_windows():
    frames = (to_picture(SCENE[:24, :24]) for _ in range(53))
    assert [pair.frame_index for pair in iterate_pairs(frames, 4)] == list(range(0, 53, 4))

"""`remove_sequence`: what the neighbours gain, and what they must not change."""

from dataclasses import replace
from itertools import count, islice

import cv2
import numpy as np
import pytest
from scenes import (
    SENSOR_PATTERNS,
    add_rain,
    compute_rmse,
    make_textured_scene,
    reorient_raw,
    to_pixels,
    to_raw,
)

import unrain
from unrain.engine.model import Model
from unrain.sequence.decision import ScoreSmoother, compute_fused_score
from unrain.sequence.fusion import FrameFuser

HEIGHT, WIDTH, MARGIN = 144, 192, 24


def make_burst(frame_count=5, seed=0):
    """Return linear views of one scene from a hand-held camera."""
    scene = make_textured_scene(HEIGHT + 2 * MARGIN, WIDTH + 2 * MARGIN, seed, contrast=0.5)
    rng, frames = np.random.default_rng(seed), []
    for _ in range(frame_count):
        matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), rng.normal(0, 0.5), 1)
        matrix[:, 2] += rng.uniform(-3, 3, 2) - MARGIN
        frames.append(cv2.warpAffine(scene, matrix, (WIDTH, HEIGHT), flags=cv2.INTER_CUBIC))
    return frames


def add_showers(frames):
    return [add_rain(add_rain(frame, seed), seed + 100) for seed, frame in enumerate(frames)]


def measure_errors(derainer, rainy, clean, get_array=np.asarray):
    """Return the mean RMSE of single frames, and that of the sequence."""
    return [
        np.mean([compute_rmse(*map(get_array, pair)) for pair in zip(results, clean, strict=True)])
        for results in (map(derainer.remove, rainy), derainer.remove_sequence(rainy))
    ]


@pytest.mark.parametrize(("frame_count", "max_ratio"), [(2, 0.9), (7, 0.75)])
def test_neighbours_lower_error(derainer, frame_count, max_ratio):
    clean = make_burst(frame_count)
    rainy, clean = (list(map(to_pixels, frames)) for frames in (add_showers(clean), clean))
    single_error, error = measure_errors(derainer, rainy, clean)
    assert error < max_ratio * single_error


@pytest.mark.parametrize("pattern", SENSOR_PATTERNS)
def test_raw_burst_with_exposure_changes_lowers_error(derainer, pattern):
    clean, gains = make_burst(), (1, 0.6, 1.4, 0.8, 1.1)
    rainy, clean = (
        [to_raw(gain * frame, pattern) for gain, frame in zip(gains, frames, strict=True)]
        for frames in (add_showers(clean), clean)
    )
    single_error, error = measure_errors(derainer, rainy, clean, lambda raw: raw.mosaic)
    assert error < 0.85 * single_error


def test_binned_frames_lower_error(derainer, monkeypatch):
    monkeypatch.setattr("unrain.sequence.images.WORKING_PIXELS", HEIGHT * WIDTH)
    binning_derainer = unrain.Derainer(replace(derainer.model, working_pixels=HEIGHT * WIDTH))
    clean = make_burst(3)
    rainy, clean = (
        [to_raw(cv2.resize(frame, None, fx=4, fy=4)[:-3, :-1]) for frame in frames]
        for frames in (add_showers(clean), clean)
    )
    single_error, error = measure_errors(binning_derainer, rainy, clean, lambda raw: raw.mosaic)
    assert error < 0.85 * single_error


def test_orientation_of_each_frame_is_independent(derainer):
    upright = [to_raw(frame, black=(256,) * 4) for frame in add_showers(make_burst(3))]
    orientations = (6, 1, 8)
    stored = list(map(reorient_raw, upright, orientations))
    expected = map(reorient_raw, derainer.remove_sequence(upright), orientations)
    for actual, expected_raw in zip(derainer.remove_sequence(stored), expected, strict=True):
        assert compute_rmse(actual.mosaic, expected_raw.mosaic) < 0.5


def test_large_pan_is_registered(derainer):
    scene = make_textured_scene(HEIGHT, 2 * WIDTH, contrast=0.5)
    frames = add_showers([scene[:, x : x + WIDTH] for x in (0, 50, 100)])
    results = derainer.process_sequence(map(to_pixels, frames))
    assert [result.fallback for result in results] == [None] * 3


def test_moving_bright_subject_is_kept(derainer):
    clean, masks = make_burst(), np.zeros((5, HEIGHT, WIDTH), np.uint8)
    for index, (frame, mask) in enumerate(zip(clean, masks, strict=True)):
        cv2.circle(mask, (30 + 32 * index, 70), 12, 1, -1)
        frame[mask > 0] = (0.8, 0.75, 0.6)
    rainy, expected = (np.array(list(map(to_pixels, x))) for x in (add_showers(clean), clean))
    singles, results = np.array(
        [list(map(derainer.remove, rainy)), list(derainer.remove_sequence(rainy))]
    )
    for area in (masks > 0, masks.any(0) & (masks == 0)):  # the subject, and where a ghost would be
        single_error, error = (compute_rmse(x[area], expected[area]) for x in (singles, results))
        assert error < min(single_error, 5)


def test_pixels_away_from_rain_keep_their_values():
    clean = make_burst()
    for frame, rainy_frame in zip(clean, add_showers(clean), strict=True):
        frame[:, :64] = rainy_frame[:, :64]
    frames = list(map(to_pixels, clean))
    results = unrain.Derainer("fast", assume_rain=True).remove_sequence(frames)
    is_changed = np.array([(x != y).any(2) for x, y in zip(results, frames, strict=True)])
    assert is_changed[..., :64].mean() > 0.2
    assert is_changed[..., 80:].mean() < 0.01


def test_dry_clip_with_railing_is_unchanged(derainer):
    scene = make_textured_scene(HEIGHT, 2 * WIDTH, contrast=0.5)
    scene[30:110, ::17] = 0.5
    frames = [to_pixels(scene[:, x : x + WIDTH]) for x in range(0, 24, 3)]
    for result, frame in zip(derainer.process_sequence(frames), frames, strict=True):
        assert (result.strength, result.fallback) == (0, None)
        assert np.array_equal(result.photo, frame)


@pytest.mark.parametrize(
    ("make_frame", "cause"),
    [
        (lambda: make_burst(1, seed=9)[0], "registered"),
        (lambda: make_burst(1)[0][:100], "another size"),
    ],
)
def test_unrelated_frame_gets_single_frame_result(derainer, make_frame, cause):
    frames = make_burst(4)
    frames = list(map(to_pixels, add_showers([*frames[:2], make_frame(), *frames[2:]])))
    results = list(derainer.process_sequence(frames))
    assert [bool(result.fallback) for result in results] == [False, False, True, False, False]
    assert cause in results[2].fallback
    assert np.array_equal(results[2].photo, derainer.remove(frames[2]))


def test_flash_gets_single_frame_result(derainer):
    frames = add_showers([frame**2 * 4 for frame in make_burst(3)])
    frames = list(map(to_pixels, frames))
    frames[1] = cv2.add(frames[1], (90, 90, 90))
    results = list(derainer.process_sequence(frames))
    assert [bool(result.fallback) for result in results] == [False, True, False]
    assert "lighting" in results[1].fallback
    assert np.array_equal(results[1].photo, derainer.remove(frames[1]))


@pytest.mark.parametrize("frame_count", [1, 3])
def test_duplicates_get_single_frame_result(derainer, frame_count):
    frame = to_pixels(add_showers(make_burst(1))[0])
    results = list(derainer.process_sequence([frame] * frame_count))
    assert len(results) == frame_count
    assert all(x.fallback and np.array_equal(x.photo, derainer.remove(frame)) for x in results)


def compute_strengths(derainer, frames, scores, monkeypatch):
    """Return the applied strengths and the fallbacks of `frames`, whose scores are `scores`."""
    fuse_frame, scores = FrameFuser.fuse_frame, iter(scores)
    monkeypatch.setattr(
        FrameFuser, "fuse_frame", lambda *x: fuse_frame(*x)._replace(score=next(scores))
    )
    results = list(derainer.process_sequence(frames))
    return [x.strength for x in results], [x.fallback for x in results]


def test_noisy_flat_scene_does_not_flicker(derainer, monkeypatch):
    frames = np.random.default_rng(0).normal(120, 12, (6, 96, 128)).astype(np.uint8)
    strengths, fallbacks = compute_strengths(derainer, frames, [1, 0.3, 0] * 2, monkeypatch)
    assert all(fallbacks)
    assert np.abs(np.diff(strengths)).max() < 0.11


def test_blurred_frame_follows_decision_of_its_scene(derainer, monkeypatch):
    frames = list(map(to_pixels, make_burst()))
    frames[2] = cv2.GaussianBlur(frames[2], (0, 0), 12)
    strengths, fallbacks = compute_strengths(derainer, frames, [0, 0, 0.8, 0, 0], monkeypatch)
    assert "detail" in fallbacks[2]
    assert strengths == [0] * 5


@pytest.mark.parametrize("score", [0, 1])
def test_duplicates_keep_decision_of_their_scene(derainer, monkeypatch, score):
    first, second = map(to_pixels, make_burst(2))
    frames, scores = [first, *[second] * 7], [score] * 3 + [1 - score] * 5
    strengths, fallbacks = compute_strengths(derainer, frames, scores, monkeypatch)
    assert all(fallbacks[3:])
    assert strengths == [score] * 8


def test_cut_resets_dry_decision(derainer):
    frames = list(map(to_pixels, add_showers(make_burst(4)) + make_burst(4, seed=9)))
    results = list(derainer.process_sequence(frames, 0.5))
    assert [result.strength for result in results] == [0.5] * 4 + [0] * 4


@pytest.mark.parametrize("scores", [[1, 0.3, 0] * 9, [1, 1, 0, 1] * 7, [0] * 14 + [1] * 14])
def test_weight_does_not_flicker(scores):
    smoother = ScoreSmoother()
    weights = [smoother.compute_weight(x, scores[i + 1 : i + 3]) for i, x in enumerate(scores)]
    assert np.abs(np.diff(weights)).max() < 0.11
    assert weights[-1] > 0.3


@pytest.mark.parametrize(("fusion_logit", "expected"), [(-6, 0), (-2, 1)])
def test_confident_fusion_logits_outweigh_base_logits(fusion_logit, expected):
    fusion_logits, base_logits = (np.full((4, 6), x, np.float32) for x in (fusion_logit, 12))
    assert compute_fused_score(fusion_logits, base_logits) == expected


def test_endless_reused_buffer_has_bounded_latency(derainer):
    frames, read_indices = list(map(to_pixels, add_showers(make_burst(8)))), []

    def capture_frames():
        buffer = np.empty_like(frames[0])
        for index in count():
            read_indices.append(index)
            buffer[:] = frames[index % len(frames)]
            yield buffer

    results = list(islice(derainer.remove_sequence(capture_frames()), 3))
    assert len(read_indices) == 3 + 4
    assert all(map(np.array_equal, results, derainer.remove_sequence(frames)))


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: to_pixels(x)[..., 0],
        lambda x: to_pixels(x, np.uint16)[:-1, :-3],
        lambda x: np.dstack([x, x[..., 0]]).clip(0, 1),
        lambda x: to_pixels(x)[:1, :5],
        lambda x: to_pixels(x)[:9],
        lambda x: 0 * x,
    ],
)
def test_result_has_layout_of_its_frame(derainer, convert):
    frames = list(map(convert, add_showers(make_burst(2))))
    results = list(derainer.remove_sequence(frames))
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in frames]


def test_strength_zero_and_empty_input(derainer):
    frames = list(map(to_pixels, add_showers(make_burst(2))))
    assert np.array_equal(list(derainer.remove_sequence(frames, 0)), frames)
    assert list(derainer.remove_sequence([])) == []
    with pytest.raises(unrain.InvalidValueError, match="strength"):
        derainer.remove_sequence(frames, -1)


def test_one_photo_is_not_a_sequence(derainer):
    pixels = np.zeros((8, 8, 3), np.uint8)
    for photo in (pixels, pixels[..., 0], unrain.Picture(pixels), to_raw(pixels)):
        with pytest.raises(unrain.InvalidValueError, match="not one photo"):
            derainer.remove_sequence(photo)


def test_model_without_fusion_stage_uses_shipped_one(derainer):
    model = Model.load("fast")
    stages = {name: stage for name, stage in model.stages.items() if name != "fusion"}
    frames = list(map(to_pixels, add_showers(make_burst(2))))
    results = unrain.Derainer(replace(model, stages=stages)).remove_sequence(frames)
    assert np.array_equal(list(results), list(derainer.remove_sequence(frames)))

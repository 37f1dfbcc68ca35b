"""Photos without rain, and the judgement of a whole frame."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scenes import (
    SENSOR_PATTERNS,
    add_rain,
    make_scene,
    make_textured_scene,
    run_command,
    to_pixels,
    to_raw,
)

import unrain
from unrain.engine.rain_score import DryThresholds, compute_rain_score

FAST_MODEL_ARGUMENTS = ("--model", "fast")


def make_rainlike_scene():
    """A dry frame with a few streaks in one corner, as a tuft of grass might be."""
    linear = make_textured_scene(640, 800)
    linear[:80, :80] = add_rain(linear[:80, :80])
    return linear


@pytest.mark.parametrize("pattern", [*SENSOR_PATTERNS, None])
def test_dry_photo_is_unchanged_without_assume_rain(derainer, pattern):
    photo = to_raw(make_rainlike_scene(), pattern) if pattern else to_pixels(make_rainlike_scene())
    results = (
        photo,
        derainer.remove(photo),
        unrain.Derainer("fast", assume_rain=True).remove(photo),
    )
    input_values, gated_values, ungated_values = (
        getattr(result, "mosaic", result) for result in results
    )
    assert np.array_equal(gated_values, input_values)
    assert not np.array_equal(ungated_values[:80, :80], input_values[:80, :80])


def test_dry_reference_is_unchanged_without_assume_rain(derainer):
    raw, pixels = to_raw(make_rainlike_scene()), to_pixels(make_rainlike_scene())
    assert np.array_equal(derainer.remove_from(pixels, raw), pixels)
    assert not np.array_equal(
        unrain.Derainer("fast", assume_rain=True).remove_from(pixels, raw), pixels
    )


@pytest.mark.parametrize("make_background", [make_scene, make_textured_scene])
def test_partial_rain_is_removed_at_full_strength(derainer, make_background):
    linear = make_background(640, 800)
    linear[-240:, -300:] = add_rain(linear[-240:, -300:])
    pixels = to_pixels(linear)
    assert np.array_equal(
        derainer.remove(pixels), unrain.Derainer("fast", assume_rain=True).remove(pixels)
    )


@pytest.mark.parametrize("make_photo", [to_raw, to_pixels, np.float32])
def test_intermediate_score_acts_as_a_lower_strength(derainer, make_photo):
    photo = make_photo(add_rain(make_scene(300, 100)))
    estimate = derainer.estimate(photo, replace(derainer.analyse(photo), score=0.3))
    results = derainer.remove(photo, 0.3), unrain.apply_estimate(photo, estimate)
    expected, actual = (getattr(result, "mosaic", result).astype(float) for result in results)
    assert np.abs(expected - actual).max() <= (1e-6 if make_photo is np.float32 else 1)


def test_tiled_logits_equal_untiled():
    raw = to_raw(make_rainlike_scene()[:451, :533], "BGGR")
    untiled_analysis, tiled_analysis = (
        unrain.Derainer("fast", tile=tile, bfloat16=False).analyse(raw) for tile in (None, 200)
    )
    assert np.allclose(untiled_analysis.logits, tiled_analysis.logits, atol=0.01)


def test_score_is_monotonic_in_logits():
    frames = (np.full((3, 30), logit, np.float32) for logit in np.linspace(-3, 3, 61))
    scores = [compute_rain_score(logits, DryThresholds(mean_range=(-1, 1))) for logits in frames]
    assert scores == sorted(scores)
    assert scores[20::10] == pytest.approx([0, 0.5, 1, 1, 1], abs=1e-6)


@pytest.mark.parametrize(("rainy_columns", "expected"), [(5, 0), (30, 1)])
def test_strong_logits_count_if_they_cover_the_partial_fraction(rainy_columns, expected):
    logits = np.full((20, 100), -9, np.float32)
    logits[:, :rainy_columns] = 9
    thresholds = DryThresholds((-1, 1), (2, 4), partial_fraction=0.2, window_cells=3)
    assert compute_rain_score(logits, thresholds) == expected


def test_command_reports_dry_photos(input_directory):
    unrain.write(
        unrain.Picture(to_pixels(make_rainlike_scene())), dry_path := input_directory / "dry.jpg"
    )
    messages = [
        line
        for line in run_command(
            "remove", input_directory, *FAST_MODEL_ARGUMENTS
        ).stderr.splitlines()
        if "no rain" in line
    ]
    assert messages == [f"unrain: {dry_path}: no rain found; --assume-rain treats it all the same"]
    assert (input_directory / "dry-unrain.jpg").read_bytes() == dry_path.read_bytes()
    for options, expected_changed in (([], False), (["--assume-rain"], True)):
        [file] = json.loads(
            run_command(
                "remove", dry_path, "--json", "--overwrite", *FAST_MODEL_ARGUMENTS, *options
            ).stdout
        )["files"]
        assert (file["status"], file["changed"]) == ("done", expected_changed)

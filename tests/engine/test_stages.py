"""The base, refiner and reference stages, on a tiny model with a small working size."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import (
    SENSOR_PATTERNS,
    add_rain,
    compute_rmse,
    make_scene,
    make_textured_scene,
    reorient_raw,
    to_pixels,
    to_raw,
    to_stored_orientation,
)

import unrain
from unrain.engine.guide import resize_guide
from unrain.engine.inputs import MosaicFrame, PictureFrame
from unrain.engine.model import Model
from unrain.engine.photos import get_samples
from unrain.engine.rain_score import DryThresholds
from unrain.engine.runner import Runner
from unrain.engine.runtime import Session
from unrain.lab.nets import guides
from unrain.photo.patterns import BAYER_PATTERNS

MODEL_PATH = Path(__file__).parents[1] / "stored/model-2.unrain"
BLACK_LEVELS = (200, 230, 260, 290)


def make_derainer(working_pixels, tile=None, assume_rain=True, **fields):
    model = replace(Model.load(MODEL_PATH), working_pixels=working_pixels, **fields)
    return unrain.Derainer(model, tile=tile, bfloat16=False, assume_rain=assume_rain)


@pytest.fixture(scope="module")
def derainer():
    return make_derainer(200)


def read_values(frame):
    return torch.from_numpy(frame.read_tile(tuple(slice(0, size) for size in frame.shape)))[None]


def run_graph(stage, kind, **inputs):
    session = Session(Model.load(MODEL_PATH).stages[stage], kind)
    outputs = session.run({name: tensor[0].numpy() for name, tensor in inputs.items()})
    return {name: torch.tensor(array)[None] for name, array in outputs.items()}


def compute_expected_correction(kind, values, factor):
    """Run the two graphs on the whole frame, with PyTorch's binning and resizing."""
    base_kind = "binned" if kind == "mosaic" else kind
    guide = run_graph("base", base_kind, values=guides.bin_values(kind, values, factor))["guide"]
    guide = guides.resize_guide(guide, factor)
    return run_graph("refiner", kind, values=values, guide=guide)["correction"]


@pytest.mark.parametrize("factor", [2, 4, 6])
@pytest.mark.parametrize("pattern", [*BAYER_PATTERNS, None])
def test_binning_matches_pytorch(pattern, factor, monkeypatch):
    monkeypatch.setattr("unrain.engine.inputs._BAND_PIXELS", 1000)
    linear = make_textured_scene(47, 59)
    frame = (
        MosaicFrame(to_raw(linear, pattern, BLACK_LEVELS))
        if pattern
        else PictureFrame(unrain.Picture(to_pixels(linear)))
    )
    values = torch.from_numpy(frame.read_tile((slice(0, 48), slice(0, 60))))[None]
    binned = frame.read_binned(factor, (slice(0, 48 // factor), slice(0, 60 // factor)))
    assert np.allclose(binned, guides.bin_values(frame.kind, values, factor)[0], atol=1e-6)


@pytest.mark.parametrize("factor", [2, 4, 6, 10])
def test_resized_guide_matches_pytorch_and_is_the_same_in_every_window(factor):
    guide = np.random.default_rng(0).random((4, 9, 13), np.float32)
    untiled_result = resize_guide(guide, factor, (slice(0, 9 * factor), slice(0, 13 * factor)))
    expected = guides.resize_guide(torch.tensor(guide)[None], factor)
    assert np.allclose(untiled_result, expected[0], atol=1e-5)
    window_guide = resize_guide(guide, factor, (slice(6, 16), slice(14, 13 * factor)))
    assert np.array_equal(window_guide, untiled_result[:, 3:8, 7:])


@pytest.mark.parametrize(
    ("working_pixels", "factor"), [(4800, 1), (4799, 2), (1200, 2), (1199, 4), (299, 6)]
)
def test_choose_factor_returns_smallest_even_factor(working_pixels, factor):
    assert make_derainer(working_pixels).analyse(to_pixels(make_scene(60, 80))).factor == factor


@pytest.mark.parametrize("factor", [2, 6])
def test_tiled_equals_untiled(factor, unlimited_borders):
    linear = add_rain(make_textured_scene(96, 144))
    derainer = make_derainer(96 * 144 // factor**2, tile=20)
    raw, picture = to_raw(linear), unrain.Picture(to_pixels(linear))
    expected = compute_expected_correction("picture", read_values(PictureFrame(picture)), factor)
    actual = derainer.estimate(picture).correction.transpose(2, 0, 1) / 255
    assert expected.max() > 0.05
    assert np.allclose(actual, expected[0], atol=1e-4)
    values = read_values(MosaicFrame(raw))
    expected = compute_expected_correction("mosaic", values, factor)
    counts_per_value = (raw.mosaic - 256) / values[0, 0].numpy()
    actual = derainer.estimate(raw).correction / counts_per_value
    assert expected.max() > 0.05
    assert np.allclose(actual, expected[0, 0], atol=1e-4)


@pytest.mark.parametrize("pattern", [*SENSOR_PATTERNS, "BGGR", None])
def test_two_stages_remove_rain_without_a_seam_and_keep_other_pixels(pattern):
    clean = make_scene(131, 301)
    rainy = np.hstack([add_rain(clean[:, :120]), clean[:, 120:]])
    clean, rainy = (to_raw(x, pattern) if pattern else to_pixels(x) for x in (clean, rainy))
    untiled_result, tiled_result = (
        get_samples(make_derainer(10_000, tile).remove(rainy)) for tile in (None, 36)
    )
    clean, rainy = get_samples(clean), get_samples(rainy)
    assert np.abs(untiled_result.astype(int) - tiled_result).max() <= 1
    assert compute_rmse(untiled_result, clean) < 0.7 * compute_rmse(rainy, clean)
    assert np.array_equal(untiled_result[8:-8, 160:-8], rainy[8:-8, 160:-8])


@given(st.integers(1, 8), st.sampled_from(BAYER_PATTERNS), st.integers(40, 43), st.integers(50, 53))
def test_result_is_independent_of_orientation(derainer, orientation, pattern, height, width):
    linear = add_rain(make_scene(height, width))
    raw, pixels = to_raw(linear, pattern, BLACK_LEVELS), to_pixels(linear)
    expected = to_stored_orientation(derainer.remove(raw).mosaic, orientation)
    assert np.array_equal(derainer.remove(reorient_raw(raw, orientation)).mosaic, expected)
    result = derainer.remove(
        unrain.Picture(to_stored_orientation(pixels, orientation), orientation)
    )
    assert np.array_equal(
        result.pixels, to_stored_orientation(derainer.remove(pixels), orientation)
    )


@given(st.integers(2, 9), st.integers(2, 3000), st.booleans(), st.sampled_from(BAYER_PATTERNS))
def test_flat_frame_of_any_size_is_unchanged(derainer, short_side, long_side, is_tall, pattern):
    linear = np.full(
        (long_side, short_side, 3) if is_tall else (short_side, long_side, 3), (0.1, 0.2, 0.3)
    )
    for photo in (to_raw(linear, pattern, BLACK_LEVELS), to_pixels(linear)[1:, 1:]):
        assert np.array_equal(get_samples(derainer.remove(photo)), get_samples(photo))


def test_low_precision_error_is_below_residual_rain():
    """The binned graph, which is compiled for one shape, gets two."""
    float32_derainer = make_derainer(10_000)
    low_precision_derainer = unrain.Derainer(float32_derainer.model, assume_rain=True)
    for linear in (make_textured_scene(160, 200), make_textured_scene(200, 160)):
        clean, rainy = (to_raw(x, white=65535) for x in (linear, add_rain(linear)))
        expected = float32_derainer.remove(rainy).mosaic
        assert compute_rmse(
            low_precision_derainer.remove(rainy).mosaic, expected
        ) < 0.3 * compute_rmse(expected, clean.mosaic)


def test_dry_photo_runs_only_base_stage(monkeypatch):
    stages, get_session = [], Runner.get_session
    monkeypatch.setattr(
        Runner, "get_session", lambda *args: stages.append(args[1:]) or get_session(*args)
    )
    always_dry_thresholds = DryThresholds((98, 99), (98, 99))
    derainer = make_derainer(40_000, assume_rain=False, dry_thresholds=always_dry_thresholds)
    linear = add_rain(make_textured_scene(240, 320))
    raw, pixels = to_raw(linear), to_pixels(linear)
    assert np.array_equal(derainer.remove(raw).mosaic, raw.mosaic)
    assert np.array_equal(derainer.remove_from(pixels, raw), pixels)
    assert set(stages) == {("base", "binned")}


def test_reference_stage_adds_to_picture_correction(unlimited_borders):
    linear = add_rain(make_textured_scene(96, 144))
    raw, picture = to_raw(linear), unrain.Picture(np.float32(to_pixels(linear) / 255))
    mosaic, pixels = read_values(MosaicFrame(raw)), read_values(PictureFrame(picture))
    picture_correction = compute_expected_correction("picture", pixels, 2)
    guide = torch.cat([compute_expected_correction("mosaic", mosaic, 2), picture_correction], 1)
    values = torch.cat([mosaic, pixels], 1)
    reference_correction = run_graph("reference", "reference", values=values, guide=guide)[
        "correction"
    ]
    result = make_derainer(4000, tile=40).remove_from(picture, raw, aligned=True)
    assert reference_correction.abs().max() > 0.01
    expected = (pixels - picture_correction - reference_correction).clamp(0, 1)[0].permute(1, 2, 0)
    assert np.allclose(result.pixels, expected, atol=1e-3)


def test_guided_reference_is_aligned_and_its_rain_is_verified():
    def render_picture(linear):
        return cv2.resize(to_pixels(linear)[21:, 35:], None, fx=1.3, fy=1.3, interpolation=2)

    derainer, clean = make_derainer(50_000), make_textured_scene(320, 400, contrast=1.0)
    raw, rainy = to_raw(add_rain(clean), "GBRG"), render_picture(add_rain(clean))
    assert compute_rmse(
        derainer.remove_from(rainy, raw), render_picture(clean)
    ) < 0.9 * compute_rmse(rainy, render_picture(clean))
    with pytest.raises(unrain.AlignmentError, match="lacks the RAW file's rain"):
        derainer.remove_from(render_picture(add_rain(clean, seed=2)), raw)

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lab.helpers import (
    make_draws,
)
from PIL import Image
from scenes import add_rain, compute_rmse, make_textured_scene, to_pixels
from torch import tensor
from torch.testing import assert_close

from unrain.lab.isp import stages
from unrain.lab.isp.pipeline import Cameras, process, unprocess
from unrain.lab.isp.postprocessing import simulate_jpeg
from unrain.photo.patterns import BAYER_PATTERNS

seeds = st.integers(0, 2**31)
patterns = st.sampled_from(BAYER_PATTERNS)
sides = st.integers(2, 9)


def make_pixel(*channels):
    return tensor(channels).view(1, -1, 1, 1)


def test_level_normalisation():
    levels = tensor([64.0]), tensor([1064.0])
    assert_close(
        stages.normalise_levels(make_pixel(54.0, 314, 1064), *levels), make_pixel(-0.01, 0.25, 1)
    )
    assert_close(stages.restore_levels(make_pixel(0.25), *levels), make_pixel(314.0))


def test_shading_gain_per_colour():
    shading = tensor([[0.4, 0.2, 0.6]]), tensor([[1.0, 1.1, 1.2]])
    gain = tensor([[1.4, 1.2, 1.4], [1.2, 1.2, 1.2], [1.4, 1.2, 1.4]])[None, None]
    assert_close(stages.correct_shading(torch.ones(1, 1, 3, 3), *shading, "RGGB"), gain)
    assert_close(stages.add_shading(torch.ones(1, 1, 3, 3), *shading, "RGGB"), 1 / gain)


@pytest.mark.parametrize(
    ("pattern", "cell"),
    [
        ("RGGB", [1, 2, 2, 3]),
        ("GRBG", [2, 1, 3, 2]),
        ("GBRG", [2, 3, 1, 2]),
        ("BGGR", [3, 2, 2, 1]),
    ],
)
def test_mosaic_samples_pattern(pattern, cell):
    assert stages.mosaic(make_pixel(1, 2, 3).expand(1, 3, 2, 2), pattern).flatten().tolist() == cell


def test_bilinear_demosaic_averages_neighbours():
    rgb = stages.demosaic_bilinear(torch.arange(16.0).view(1, 1, 4, 4) ** 2, "RGGB")[0]
    assert rgb[:, 1, 1].tolist() == [(0 + 4 + 64 + 100) / 4, (1 + 16 + 36 + 81) / 4, 25]
    assert rgb[:, 1, 2].tolist() == [(4 + 100) / 2, 36, (25 + 49) / 2]


def test_exposure_gain():
    gain = stages.exposure_gain(make_pixel(0.0, 0.1, 0.0), tensor([0.25]))
    assert_close(gain, tensor([0.25 / 0.07152]))
    assert_close(stages.expose(make_pixel(0.1), tensor([2.5])), make_pixel(0.25))
    assert_close(stages.unexpose(make_pixel(0.25), tensor([2.5])), make_pixel(0.1))


def test_inverse_white_balance_preserves_highlights():
    gains = tensor([[2.0, 2.0, 2.0]])
    assert_close(stages.white_balance(make_pixel(0.1, 0.2, 0.3), gains), make_pixel(0.2, 0.4, 0.6))
    # At 0.95, alpha is 0.25, so Eq. 2 gives 0.75 * 0.475 + 0.25 * 0.95.
    assert_close(
        stages.invert_white_balance(make_pixel(0.9, 0.95, 1), gains), make_pixel(0.45, 0.59375, 1)
    )
    assert_close(stages.invert_white_balance(make_pixel(0.95), tensor([[0.5]])), make_pixel(1.9))


def test_colour_matrix_multiplies_column_vectors():
    matrix = tensor([[[2.0, -1, 0], [0, 1, 0], [0, -0.5, 1.5]]])
    assert_close(
        stages.correct_colour(make_pixel(0.3, 0.2, 0.4), matrix), make_pixel(0.4, 0.2, 0.5)
    )
    assert_close(stages.invert_colour(make_pixel(0.4, 0.2, 0.5), matrix), make_pixel(0.3, 0.2, 0.4))


def test_gamma_values():
    assert_close(stages.compress_gamma(tensor([-1, 0.5, 1])), tensor([0.000464159, 0.749154, 1]))
    assert_close(stages.expand_gamma(tensor([-1, 0.5, 1])), tensor([0, 0.189465, 1]))


def test_smoothstep_values():
    assert_close(stages.smoothstep(tensor([-1, 0.25, 0.5, 2])), tensor([0, 0.15625, 0.5, 1]))
    assert_close(stages.invert_smoothstep(tensor([0, 0.15625, 0.5, 1])), tensor([0, 0.25, 0.5, 1]))


@given(seeds, patterns, sides, sides)
def test_mosaic_stages_round_trip(seed, pattern, height, width):
    draws = make_draws(3, seed)
    x, cameras = draws.uniform(-0.1, 1.2, 1, height, width), Cameras.draw(draws)
    levels = draws.uniform(0, 512), draws.uniform(1023, 65535)
    shading = cameras.shading_alpha, cameras.shading_beta, pattern
    assert_close(stages.normalise_levels(stages.restore_levels(x, *levels), *levels), x)
    assert_close(stages.add_shading(stages.correct_shading(x, *shading), *shading), x)
    assert_close(stages.mosaic(stages.demosaic_bilinear(x, pattern), pattern), x)


@given(seeds)
def test_colour_stages_round_trip(seed):
    draws = make_draws(3, seed)
    x, cameras = draws.uniform(0.01, 0.99, 3, 4, 5), Cameras.draw(draws)
    unclipped_rgb = x * stages.HIGHLIGHT_KNEE
    assert_close(stages.unexpose(stages.expose(x, cameras.exposure), cameras.exposure), x)
    gains, matrix = cameras.white_balance, cameras.camera_to_srgb
    assert_close(
        stages.white_balance(stages.invert_white_balance(unclipped_rgb, gains), gains),
        unclipped_rgb,
    )
    assert_close(stages.invert_colour(stages.correct_colour(x, matrix), matrix), x)
    assert_close(stages.expand_gamma(stages.compress_gamma(4 * x)), 4 * x)
    assert_close(stages.invert_smoothstep(stages.smoothstep(x)), x)


@given(seeds, patterns)
def test_process_inverts_unprocess(seed, pattern):
    draws = make_draws(3, seed)
    srgb = draws.uniform(0.05, 0.9, 3, 1, 1).expand(-1, -1, 6, 8)
    cameras = Cameras(**vars(Cameras.draw(draws)) | {"pattern": pattern})
    assert np.allclose(process(unprocess(srgb, cameras), cameras), srgb, atol=1e-4)


@pytest.mark.parametrize("tone", ["smoothstep", "aces"])
def test_row_bands_match_full_frame(monkeypatch, tone):
    draws = make_draws(2)
    cameras, srgb = Cameras.draw(draws), draws.uniform(0, 1, 3, 31, 21)
    expected = process(unprocess(srgb, cameras), cameras, tone=tone)
    monkeypatch.setattr("unrain.lab.isp.pipeline._BAND_PIXELS", 5 * 21)
    assert_close(process(unprocess(srgb, cameras), cameras, tone=tone), expected, atol=1e-3, rtol=0)


def test_simulated_jpeg_error_matches_libjpeg():
    pixels = to_pixels(add_rain(make_textured_scene(96, 128)))
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=75)
    batch = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255
    actual = (
        255 * simulate_jpeg(batch, torch.tensor([0.5]), make_draws(1))[0].permute(1, 2, 0).numpy()
    )
    expected_rmse = compute_rmse(np.array(Image.open(buffer)), pixels)
    assert compute_rmse(actual, pixels) == pytest.approx(expected_rmse, rel=0.2)


def test_frequency_demosaic_preserves_detail():
    y, x = np.mgrid[:64, :64]
    detail = torch.tensor(0.1 * np.sin(1.1 * x + 0.7 * y)).float()
    rgb = detail + torch.tensor([0.5, 0.3, 0.2])[None, :, None, None]
    frequency_error, bilinear_error = (
        (demosaic(stages.mosaic(rgb, "BGGR"), "BGGR") - rgb)[..., 8:-8, 8:-8].abs().max()
        for demosaic in (stages.demosaic_frequency, stages.demosaic_bilinear)
    )
    assert frequency_error < 0.1 * bilinear_error

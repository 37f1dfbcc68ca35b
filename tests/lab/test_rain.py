from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from unrain.lab.isp.pipeline import Cameras
from unrain.lab.rain.composite import add_unprocessed, composite
from unrain.lab.rain.filtered import render_distant_rain, render_editor_rain
from unrain.lab.rain.storms import render_storm
from unrain.lab.rain.streaks import DepthPlane, Shower, render
from unrain.lab.rain.texture import Texture

VERTICAL_SHOWER = Shower((DepthPlane(3, 40, 0.3, 0.5, 0.05),), 0, 0, 0, 0, 0, 0.1, 0)


def render_layer(seed, shape=(64, 80)):
    rng = np.random.default_rng(seed)
    return render(Shower.draw(rng), shape, rng)


@given(st.integers(0, 2**31), st.tuples(st.integers(1, 90), st.integers(1, 90)))
def test_render_is_deterministic(seed, shape):
    coverage = render_layer(seed, shape)
    assert coverage.shape == shape
    assert 0 <= coverage.min() <= coverage.max() <= 1
    assert np.array_equal(coverage, render_layer(seed, shape))


def test_shower_coverage_has_wide_range():
    means = [render_layer(seed, (128, 128)).mean() for seed in range(60)]
    assert np.percentile(means, 90) > 8 * np.percentile(means, 10)


def measure_angle(coverage):
    gradient_y, gradient_x = np.gradient(cv2.GaussianBlur(coverage, (0, 0), 2)[8:-8, 8:-8])
    return (
        -np.arctan2(2 * (gradient_y * gradient_x).sum(), (gradient_x**2 - gradient_y**2).sum()) / 2
    )


@pytest.mark.parametrize("angle", [-0.6, 0, 0.3])
def test_render_applies_angle(angle):
    coverage = render(replace(VERTICAL_SHOWER, angle=angle), (256, 256), np.random.default_rng(0))
    assert measure_angle(coverage) == pytest.approx(angle, abs=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_editor_rain_applies_angle(seed):
    angle = 0.2 * seed - 0.5
    coverage = render_editor_rain(np.random.default_rng(seed), (200, 240), angle)
    assert (coverage.shape, coverage.dtype) == ((200, 240), np.float32)
    assert coverage.min() == 0 < 0.25 < coverage.max() <= 1
    assert measure_angle(coverage) == pytest.approx(angle, abs=0.08)


@pytest.mark.parametrize("angle", [-0.5, 0.3])
def test_sheet_is_standardised_and_applies_angle(angle):
    sheet = render_distant_rain(np.random.default_rng(0), (200, 240), angle, 1.5, 30)
    assert (sheet.mean(), sheet.std()) == pytest.approx((0, 1), abs=0.02)
    assert measure_angle(sheet) == pytest.approx(angle, abs=0.12)


@pytest.mark.parametrize("texture", [Texture(0, 0, 0, 0, 0), Texture(0.8, 0, 0.3, 0, 0.5)])
def test_texture_preserves_mean_coverage(texture):
    coverage = render(VERTICAL_SHOWER, (768, 768), np.random.default_rng(0), texture)
    assert coverage.mean() == pytest.approx(0.05 * 0.5 * 0.6, rel=0.2)


def test_density_and_opacity_set_mean_coverage():
    coverage = render(VERTICAL_SHOWER, (768, 768), np.random.default_rng(0))
    assert coverage.mean() == pytest.approx(0.05 * 0.5 * 0.6, rel=0.2)  # 0.6: the mean strength
    assert (coverage == 0).mean() > 0.8


def test_composite_interpolates_towards_light():
    result = composite(
        torch.tensor([0.1, 0.9, 0.3]), torch.tensor([0.5, 0.5, 0]), torch.tensor(0.5)
    )
    assert_close(result, torch.tensor([0.3, 0.7, 0.3]))


def test_add_unprocessed_applies_inverse_isp():
    gains, ones = torch.tensor([[2.0, 1, 4]]), torch.ones(1, 3)
    cameras = Cameras(0 * ones, ones, torch.tensor([2.0]), gains, torch.eye(3)[None])
    rainy = add_unprocessed(torch.full((1, 1, 2, 2), 0.1), torch.full((1, 3, 2, 2), 0.5), cameras)
    assert_close(rainy.flatten(), 0.1 + 0.5**2.4 / torch.tensor([4, 2, 2, 8]))


def test_storm_sheets_have_zero_median():
    rng = np.random.default_rng(0)
    layers = [render_storm(rng, (160, 160), (0.9, 7.5)) for _ in range(30)]
    sheets = [coverage for coverage in layers if coverage.min() < 0]
    assert 10 < len(sheets) < 30
    assert all(-1 < coverage.min() <= 0 < coverage.max() <= 1 for coverage in layers)
    assert abs(np.mean([np.median(sheet) for sheet in sheets])) < 0.02

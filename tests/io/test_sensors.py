from dataclasses import replace

import cv2
import numpy as np
import pytest
from dngs import DNG_BUILDERS
from editors import RENDERERS, render_with_rawtherapee
from hypothesis import given
from hypothesis import strategies as st
from scenes import (
    SENSOR_PATTERNS,
    add_rain,
    compute_rmse,
    make_scene,
    make_textured_scene,
    patterns,
    to_pixels,
    to_raw,
)

import unrain
from unrain.photo.colour_space import encode_srgb
from unrain.photo.orientation import view_upright
from unrain.photo.patterns import X_TRANS

CLEAN_SCENE = make_textured_scene(132, 160)

RAINY_SCENE = add_rain(CLEAN_SCENE)


@pytest.mark.parametrize("variant", DNG_BUILDERS)
def test_remove_reduces_error_and_preserves_dng_variant(derainer, tmp_path, variant):
    (source := tmp_path / "a.dng").write_bytes(DNG_BUILDERS[variant](RAINY_SCENE))
    rainy, result = unrain.read(source), unrain.read(derainer.remove_file(source))
    assert (result.pattern, result.mosaic.dtype) == (rainy.pattern, rainy.mosaic.dtype)
    assert (result.mosaic.shape, result.size) == (rainy.mosaic.shape, (132, 160))
    expected = 255 * encode_srgb(CLEAN_SCENE[..., [1]] if variant == "mono" else CLEAN_SCENE)
    input_rmse, output_rmse = (
        compute_rmse(unrain.develop(raw).to_rgb8(), expected) for raw in (rainy, result)
    )
    assert output_rmse < 0.35 * input_rmse


@pytest.mark.parametrize("render_file", RENDERERS)
@pytest.mark.parametrize(
    "variant", [variant for variant in DNG_BUILDERS if variant not in ("plain", "HDR")]
)
def test_zero_strength_dng_renders_like_source(derainer, tmp_path, variant, render_file):
    """None of the renderers opens JPEG XL, so such a source is compared by a plain DNG."""
    if (variant, render_file) == ("half float", render_with_rawtherapee):
        pytest.skip("RawTherapee 5.9 renders any linear float DNG black")
    linear = make_textured_scene(540, 600)
    baseline_variant = {"JPEG XL": "lossy", "JPEG XL mosaic": "plain"}.get(variant, variant)
    for name in (variant, baseline_variant):
        (tmp_path / f"{name}.dng").write_bytes(DNG_BUILDERS[name](linear))
    actual = render_file(derainer.remove_file(tmp_path / f"{variant}.dng", strength=0))
    assert actual.std() > 5
    assert compute_rmse(actual, render_file(tmp_path / f"{baseline_variant}.dng")) < (
        0.5 if variant == baseline_variant else 2
    )


@given(patterns, st.integers(1, 8), st.integers(0, 7), st.integers(0, 7), st.integers(60, 65))
def test_remove_handles_pattern_orientation_and_margins(
    derainer, pattern, orientation, top, left, side
):
    def build_stored_raw(linear):
        rotated_scene = view_upright(linear, {6: 8, 8: 6}.get(orientation, orientation))
        raw = to_raw(rotated_scene, pattern, orientation=orientation)
        margins = [(top, 1), (left, 2), (0, 0)][: raw.mosaic.ndim]
        active = unrain.Box(top, left, *raw.size)
        return replace(raw, mosaic=np.pad(raw.mosaic, margins), active=active)

    clean, rainy = (
        build_stored_raw(make_scene(side, 77)),
        build_stored_raw(add_rain(make_scene(side, 77))),
    )
    result = derainer.remove(rainy).mosaic
    assert compute_rmse(result, clean.mosaic) < 0.4 * compute_rmse(rainy.mosaic, clean.mosaic)
    assert not result[rainy.mosaic == 0].any()


@pytest.mark.parametrize("pattern", SENSOR_PATTERNS[1:])
def test_remove_from_accepts_non_bayer_raw(derainer, pattern):
    clean = make_textured_scene(320, 400)
    clean = clean[..., [1, 1, 1]] if pattern == "mono" else clean
    rainy, clean_pixels = (to_pixels(x)[20:, 30:] for x in (add_rain(clean), clean))
    result = derainer.remove_from(rainy, to_raw(add_rain(clean), pattern))
    assert compute_rmse(result, clean_pixels) < 0.5 * compute_rmse(rainy, clean_pixels)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("pattern", SENSOR_PATTERNS)
@pytest.mark.parametrize("colour", [0, 0.01, 0.2, (0.6, 0.3, 0.1), 3])
def test_uniform_frame_is_unchanged(derainer, colour, pattern, dtype):
    raw = to_raw(np.full((80, 100, 3), colour, float), pattern)
    raw = replace(raw, mosaic=raw.mosaic.astype(dtype))
    assert np.array_equal(derainer.remove(raw).mosaic, raw.mosaic)


@pytest.mark.parametrize("pattern", SENSOR_PATTERNS)
def test_large_highlight_remains_clipped(derainer, pattern):
    linear = add_rain(make_scene())
    linear[:41, 31:90] = 3
    assert (derainer.remove(to_raw(linear, pattern)).mosaic[:40, 32:89] == 4095).all()
    assert (derainer.remove(to_pixels(linear))[:41, 31:90] == 255).all()


@pytest.mark.parametrize("pattern", ["GBRG", X_TRANS, "linear"])
@pytest.mark.parametrize("strength", [0.1, 0.5, 1])
def test_clipped_streak_removal_has_no_magenta_cast(derainer, pattern, strength):
    intensity = np.zeros((540, 540))
    for i in range(12):
        cv2.line(intensity, (20 + 40 * i, 40), (26 + 40 * i, 100), 1 + i / 4, 2 + i % 3)
    intensity = cv2.GaussianBlur(intensity, (0, 0), 1)
    raw = to_raw(add_rain(np.full((540, 540, 3), 0.3)) + intensity[..., None], pattern)
    result = derainer.remove(raw, strength)
    assert (result.mosaic < raw.mosaic)[intensity > 1].any()
    red, green, blue = unrain.develop(result).to_rgb8()[intensity > 1].astype(int).T
    assert np.mean(np.minimum(red, blue) - green > 12) < 0.03

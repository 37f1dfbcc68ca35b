import json
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import (
    add_rain,
    compute_rmse,
    make_scene,
    reorient_raw,
    run_python,
    to_pixels,
    to_raw,
    to_stored_orientation,
)

import unrain
from unrain.engine.model import SHIPPED_MODEL_PATHS
from unrain.photo.patterns import BAYER_PATTERNS

BLACK_LEVELS = (200, 230, 260, 290)


@pytest.mark.parametrize("pattern", BAYER_PATTERNS)
def test_remove_derains_every_bayer_phase(derainer, pattern):
    clean, rainy = (
        to_raw(x, pattern, BLACK_LEVELS)
        for x in (make_scene(97, 131), add_rain(make_scene(97, 131)))
    )
    input_mosaic = rainy.mosaic.copy()
    assert compute_rmse(derainer.remove(rainy).mosaic, clean.mosaic) < 0.3 * compute_rmse(
        input_mosaic, clean.mosaic
    )
    assert np.array_equal(rainy.mosaic, input_mosaic)


@pytest.mark.parametrize("channels", [0, slice(1), slice(3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_remove_derains_array(derainer, dtype, channels):
    clean, rainy = (
        ((x ** (1 / 2.2)).astype(dtype) if dtype is np.float32 else to_pixels(x, dtype))[
            ..., channels
        ]
        for x in (make_scene(), add_rain(make_scene()))
    )
    result = derainer.remove(rainy)
    assert (result.shape, result.dtype) == (rainy.shape, rainy.dtype)
    assert compute_rmse(result, clean) < 0.4 * compute_rmse(rainy, clean)


def test_alpha_and_masked_margins_are_unchanged(derainer):
    rgb = to_pixels(add_rain(make_scene()))
    rgba = np.dstack([rgb, rgb[..., 0]])
    assert np.array_equal(derainer.remove(rgba), np.dstack([derainer.remove(rgb), rgb[..., 0]]))
    raw = to_raw(add_rain(make_scene()), active=unrain.Box(20, 30, 60, 80))
    change_mask = derainer.remove(raw).mosaic != raw.mosaic
    assert change_mask.sum() == change_mask[20:80, 30:110].sum() > 0


def test_tiled_equals_untiled():
    linear = add_rain(make_scene(531, 613)) + np.random.default_rng(0).normal(
        0, 0.004, (531, 613, 3)
    )
    raw, pixels = to_raw(linear, "GBRG", 0, 65535), to_pixels(linear, np.uint16)
    derainer, tiled_derainer = (
        unrain.Derainer("fast", tile=tile, bfloat16=False) for tile in (None, 140)
    )
    assert (
        np.abs(tiled_derainer.remove(raw).mosaic.astype(int) - derainer.remove(raw).mosaic).max()
        <= 1
    )
    assert np.abs(tiled_derainer.remove(pixels).astype(int) - derainer.remove(pixels)).max() <= 1


@given(st.integers(1, 8), st.sampled_from(BAYER_PATTERNS), st.integers(40, 43), st.integers(50, 53))
def test_result_is_independent_of_orientation(derainer, orientation, pattern, height, width):
    raw = to_raw(add_rain(make_scene(height, width)), pattern, BLACK_LEVELS)
    expected = to_stored_orientation(derainer.remove(raw).mosaic, orientation)
    assert np.array_equal(derainer.remove(reorient_raw(raw, orientation)).mosaic, expected)


@given(st.integers(2, 35), st.integers(2, 35), st.sampled_from(BAYER_PATTERNS))
def test_remove_accepts_any_size(derainer, height, width, pattern):
    linear = make_scene(height, width)
    assert derainer.remove(to_raw(linear, pattern)).mosaic.shape == (height, width)
    assert derainer.remove(to_pixels(linear)[1:, 1:]).shape == (height - 1, width - 1, 3)


def test_strength_scales_the_correction(derainer):
    raw = to_raw(add_rain(make_scene()))
    zero_correction, half_correction, full_correction = (
        raw.mosaic.astype(int) - derainer.remove(raw, s).mosaic for s in (0, 0.5, 1)
    )
    assert not zero_correction.any()
    assert np.abs(2 * half_correction - full_correction).max() <= 1 < full_correction.max()


@pytest.mark.parametrize("level", [0, 0.01, 0.2, 0.7, 3])
def test_flat_picture_is_unchanged(derainer, level):
    flat_image = np.full((80, 100, 3), float(level))
    assert np.array_equal(derainer.remove(to_pixels(flat_image)), to_pixels(flat_image))


def test_rain_free_pixels_are_unchanged(derainer):
    linear = make_scene(128, 384) + np.random.default_rng(0).normal(0, 0.003, (128, 384, 3))
    linear[:, :96] = add_rain(linear[:, :96])
    raw = to_raw(linear)
    change_mask = derainer.remove(raw).mosaic != raw.mosaic
    assert change_mask[:, :96].any()
    assert not change_mask[:, 200:].any()


def test_wide_clipped_region_stays_clipped(derainer):
    linear = add_rain(make_scene())
    linear[:41, 31:90] = 3
    assert (derainer.remove(to_raw(linear, "BGGR")).mosaic[:41, 31:90] == 4095).all()


@pytest.mark.parametrize(
    ("photo", "strength"),
    [
        (np.zeros((8, 8, 3), np.uint8), 2.5),
        (np.zeros((8, 8, 3), np.uint8), float("nan")),
        (np.zeros((3, 8, 8), np.uint8), 1),
        (np.zeros((8, 8, 3), np.int64), 1),
        (np.full((8, 8, 3), 255.0), 1),
        (np.full((8, 8, 3), np.nan), 1),
        (np.zeros((0, 8, 3), np.uint8), 1),
        ("photo.nef", 1),
    ],
)
def test_remove_rejects_invalid_arguments(derainer, photo, strength):
    with pytest.raises(unrain.InvalidValueError):
        derainer.remove(photo, strength)


def test_invalid_model_files_are_rejected(tmp_path):
    (tmp_path / "cut").write_bytes(SHIPPED_MODEL_PATHS["default"].read_bytes()[:5000])
    with zipfile.ZipFile(tmp_path / "future", "w") as archive:
        archive.writestr("model.json", json.dumps({"version": 99}))
    for name, cause in {"cut": "damaged", "future": "newer", "absent": "No such file"}.items():
        with pytest.raises(unrain.UnrainError, match=f"{name}: .*{cause}"):
            unrain.Derainer(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_24_megapixels_fit_in_memory(tmp_path):
    small_raw = to_raw(add_rain(make_scene(400, 600)))
    unrain.write(
        replace(small_raw, mosaic=np.tile(small_raw.mosaic, (10, 10))), tmp_path / "large.dng"
    )
    program = """
import sys, unrain
unrain.Derainer("fast").remove_file(sys.argv[1])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(run_python(program, tmp_path / "large.dng")) * 1024 < 1.5e9

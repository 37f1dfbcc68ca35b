"""Saturation levels, clipped regions, and the Bayer proxy under clipped rain."""

import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest
from dngs import build_dng
from scenes import add_rain, compute_rmse, make_scene, make_textured_scene, to_pixels, to_raw

import unrain
from unrain.engine.estimate import apply_tiles
from unrain.engine.inputs import PictureFrame
from unrain.photo.clipping import estimate_clip_levels
from unrain.photo.patterns import X_TRANS, tile_cell

BLACK, WHITE = 512, 16300


def make_saturated_raw(linear, pattern, saturation_levels):
    raw = to_raw(linear, pattern, BLACK, WHITE)
    levels = np.array(saturation_levels)[raw.cell_colours]
    limits = tile_cell(levels, slice(0, raw.size[0]), raw.size[1])
    noise = np.random.default_rng(0).normal(0, 5, raw.mosaic.shape)
    return replace(raw, mosaic=np.minimum(raw.mosaic, limits + noise).astype(np.uint16))


@pytest.mark.parametrize("pattern", ["GRBG", X_TRANS, "linear"])
def test_clip_level_is_estimated_for_each_colour(pattern):
    linear, saturation_levels = make_scene(), (13000, 15864, 14500)
    linear[20:40, 30:50] = 5
    levels = estimate_clip_levels(make_saturated_raw(linear, pattern, saturation_levels))
    assert levels == pytest.approx(0.99 * np.array(saturation_levels), abs=15)


def test_unclipped_gradient_has_nominal_clip_level():
    linear = np.tile(np.linspace(0, 0.9, 600)[:, None], (60, 1, 3))
    assert estimate_clip_levels(to_raw(linear, "RGGB", BLACK, WHITE)) == pytest.approx(16137)


@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS, "linear"])
def test_dimmed_lamp_stays_neutral_when_saturation_is_below_white(pattern):
    linear = np.full((96, 96, 3), 0.05)
    linear[42:50, 42:50] = 4
    raw = make_saturated_raw(linear, pattern, (14000,) * 3)
    correction = np.where(raw.mosaic > 13000, 3000, 0).astype(np.float32)
    result = apply_tiles(raw, [((slice(0, 96), slice(0, 96)), correction)], 1)
    colours = tile_cell(raw.cell_colours, slice(0, 96), 96)[43:49, 43:49]
    highlight_values = result.mosaic[43:49, 43:49].astype(float) - BLACK
    balanced_means = [
        highlight_values[colours == c].mean() * raw.white_balance[c] for c in range(3)
    ]
    assert balanced_means == pytest.approx([11000 - BLACK] * 3, rel=0.02)


def test_protection_of_clipped_region_has_no_step_edge():
    rng = np.random.default_rng(0)
    pixels = rng.integers(248, 256, (64, 160, 1)).astype(np.uint8)
    pixels[:, :32] = 255
    pixels[:, 32::2] = 249  # no second wide clipped region
    pixels[:, 32:][pixels[:, 32:] > 252] = 252
    pixels[::9, 40] = 255
    tile = (slice(0, 64), slice(0, 160)), np.full((3, 64, 160), 0.4, np.float32)
    [(_, correction)] = PictureFrame(unrain.Picture(pixels)).convert_tiles([tile])
    assert not correction[:, :32].any()
    assert correction[:, 100:] == pytest.approx(102)
    assert np.abs(np.diff(correction, axis=1)).max() < 20


@pytest.mark.parametrize("pattern", [X_TRANS, "linear"])
@pytest.mark.parametrize("rain_gain", [1, 8], ids=["unclipped", "clipped"])
def test_proxy_gain_is_within_3_db_of_bayer(derainer, pattern, rain_gain):
    clean = cv2.GaussianBlur(make_textured_scene(150, 180), (0, 0), 1)
    rainy = clean + rain_gain * (add_rain(clean) - clean)

    def measure_gain(pattern):
        source, target = (to_raw(linear, pattern, BLACK, WHITE) for linear in (rainy, clean))
        errors = [compute_rmse(x.mosaic, target.mosaic) for x in (source, derainer.remove(source))]
        return 20 * np.log10(errors[0] / errors[1])

    assert measure_gain(pattern) > measure_gain("RGGB") - 3


@pytest.mark.parametrize(("width", "strip_width"), [(128, 4), (133, 4), (130, 1)])
@pytest.mark.parametrize("make_photo", [to_raw, to_pixels])
def test_bright_border_is_preserved(default_derainer, width, strip_width, make_photo):
    linear = add_rain(make_textured_scene(200, width))
    linear[:, :strip_width] = linear[:, -strip_width:] = 0.6
    photo = make_photo(linear)
    input_values, output_values = (
        getattr(x, "mosaic", x) for x in (photo, default_derainer.remove(photo))
    )
    for border in (np.s_[:, :strip_width], np.s_[:, -strip_width:]):
        assert output_values[border].mean() > 0.99 * input_values[border].mean()


def test_correction_neither_creates_nor_removes_bad_pixels(tmp_path):
    mosaic = np.full((40, 40), 300, np.uint16)
    mosaic[2, 3] = mosaic[5, 5] = 0
    opcode_list = struct.pack(">7I", 1, 4, 0x01030000, 0, 8, 0, 0)  # FixBadPixelsConstant of 0
    tags = [(51008, "B", len(opcode_list), opcode_list)]
    (tmp_path / "a.dng").write_bytes(build_dng(mosaic, "RGGB", 64, 4095, tags))
    raw = unrain.read(tmp_path / "a.dng")
    for step, expected in ((-50, 350), (900, 1)):
        tile = (slice(0, 40), slice(0, 40)), np.full((40, 40), step, np.float32)
        assert np.array_equal(apply_tiles(raw, [tile], 1).mosaic, (mosaic > 0) * expected)

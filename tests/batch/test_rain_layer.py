"""`compute_rain_layer`."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from dngs import build_dng, build_opcode_tag
from scenes import SENSOR_PATTERNS, add_rain, make_scene, to_pixels, to_raw, to_stored_orientation

import unrain


@pytest.mark.parametrize("pattern", SENSOR_PATTERNS)
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_raw_layer_lies_over_developed_photo(pattern, dtype):
    linear = make_scene()
    rainy_linear = linear.copy()
    rainy_linear[20:40, 30:33] += 0.3
    geometry = {"orientation": 6, "crop": unrain.Box(4, 10, 80, 100), "pixel_aspect": 2}
    raws = [to_raw(values, pattern, **geometry) for values in (rainy_linear, linear)]
    source, result = (replace(raw, mosaic=raw.mosaic.astype(dtype)) for raw in raws)
    layer = unrain.compute_rain_layer(source, result)
    before, after = (unrain.develop(raw).pixels.astype(int) for raw in (source, result))
    assert (layer.orientation, layer.pixels.dtype) == (1, np.uint16)
    assert np.array_equal(layer.pixels, (before - after).clip(0))
    assert layer.pixels[41:45, 46:62].min() > 5000
    assert not layer.pixels[90:].any()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
def test_picture_layer_is_upright_16_bit_without_alpha(dtype, channel_count):
    before = np.full((6, 8, channel_count), 204)
    after = before.copy()
    after[1, 2], after[4, 4] = 153, 255
    scale = {np.uint8: 1, np.uint16: 257, np.float32: 1 / 255}[dtype]
    source, result = (
        unrain.Picture(to_stored_orientation((pixels * scale).astype(dtype), 8), 8)
        for pixels in (before, after)
    )
    expected = np.zeros((6, 8, 1 if channel_count < 3 else 3))
    expected[1, 2] = 51 * 257
    assert np.array_equal(unrain.compute_rain_layer(source, result).pixels, expected)


def test_raw_layer_follows_lens_correction(tmp_path):
    warp = 1, struct.pack(">I8d", 1, 0.6, 0, 0, 0, 0, 0, 0.5, 0.5)
    mosaic = to_raw(make_scene(96, 256), black=0, white=65535).mosaic
    tags = [build_opcode_tag(warp, code=51022)]
    (tmp_path / "a.dng").write_bytes(build_dng(mosaic, "RGGB", 0, 65535, tags))
    source = unrain.read(tmp_path / "a.dng")
    mosaic[:, 186:190] //= 2
    layer = unrain.compute_rain_layer(source, replace(source, mosaic=mosaic)).pixels
    assert layer[48, :, 1].argmax() == pytest.approx(128 + 60 / 0.6, abs=4)


def test_unchanged_raw_gives_zero_layer_if_developments_differ(monkeypatch):
    pictures = (unrain.Picture(np.full((96, 128, 3), level, np.uint16)) for level in (9, 8))
    monkeypatch.setattr("unrain.batch.rain_layer.develop", lambda raw: next(pictures))
    raw = to_raw(make_scene())
    assert not unrain.compute_rain_layer(raw, raw).pixels.any()


def test_estimate_gives_layer_of_removal(derainer):
    pixels = to_pixels(add_rain(make_scene()))
    layer = unrain.compute_rain_layer(pixels, derainer.estimate(pixels)).pixels
    assert layer.any()
    assert np.array_equal(layer, unrain.compute_rain_layer(pixels, derainer.remove(pixels)).pixels)


def test_layer_rejects_result_of_other_type():
    with pytest.raises(unrain.InvalidValueError, match="`result` must be a Raw"):
        unrain.compute_rain_layer(to_raw(make_scene()), to_pixels(make_scene()))

"""Masks, and strengths over 1, on given corrections."""

import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scenes import (
    SENSOR_PATTERNS,
    add_rain,
    make_scene,
    make_textured_scene,
    to_pixels,
    to_raw,
    to_stored_orientation,
)

import unrain
from unrain.engine.estimate import apply_tiles
from unrain.engine.photos import get_samples
from unrain.engine.tiling import Geometry, plan_tiles
from unrain.photo.orientation import view_upright
from unrain.photo.picture import GainMap

PHOTO_TYPES = [*SENSOR_PATTERNS, np.uint8, np.uint16, np.float32]


def make_photo(linear, photo_type):
    if isinstance(photo_type, str):
        return to_raw(linear, photo_type)
    is_float = photo_type is np.float32
    return unrain.Picture(linear.astype(np.float32) if is_float else to_pixels(linear, photo_type))


def apply_correction(photo, correction, strength=1, mask=None, tile=512):
    image = photo.visible if isinstance(photo, unrain.Raw) else photo.pixels
    correction = np.broadcast_to(correction, image.shape).astype(np.float32)
    windows = plan_tiles(image.shape[:2], Geometry(2, 0, tile))
    return apply_tiles(photo, [(window, correction[window]) for window in windows], strength, mask)


def make_rainy_pair(linear, photo_type, layer=None):
    """Return a rainy photo, and its rain in stored units."""
    rainy = make_photo(add_rain(linear) if layer is None else linear + layer, photo_type)
    return rainy, get_samples(rainy).astype(float) - get_samples(make_photo(linear, photo_type))


@pytest.mark.parametrize("photo_type", PHOTO_TYPES)
@pytest.mark.parametrize("strength", [0.5, 1, 2])
def test_mask_scales_strength(photo_type, strength):
    rainy, rain = make_rainy_pair(make_scene(96, 144), photo_type)
    mask = np.array([[0, 0.5, 1], [0, 0.5, 1]])
    actual = get_samples(apply_correction(rainy, 0.6 * rain, strength, mask))
    for index, weight in enumerate(mask[0]):
        expected = get_samples(apply_correction(rainy, 0.6 * rain, strength * weight))
        columns = slice(48 * index, 48 * index + 48)
        assert np.array_equal(actual[:, columns], expected[:, columns])
    assert np.array_equal(actual[:, :48], get_samples(rainy)[:, :48])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("scale", [0.25, 1, 3])
@pytest.mark.parametrize(
    ("dtype", "white"), [(bool, 1), (np.uint8, 255), (np.uint16, 65535), (np.float16, 1)]
)
def test_mask_is_upright_at_any_size(orientation, scale, dtype, white):
    pixels = to_stored_orientation(np.full((32, 48, 3), 50000, np.uint16), orientation)
    mask = np.zeros((int(32 * scale), int(48 * scale)), dtype)
    mask[: int(8 * scale), : int(20 * scale)] = white
    result = apply_correction(unrain.Picture(pixels, orientation), 40000, mask=mask)
    expected = np.full((32, 48, 3), 50000)
    expected[:8, :20] = 10000
    assert np.array_equal(view_upright(result.pixels, orientation), expected)


@pytest.mark.parametrize(("orientation", "pixel_aspect"), [(1, 1), (6, 2), (3, 0.5), (7, 1)])
def test_mask_lies_over_developed_raw(orientation, pixel_aspect):
    geometry = {"active": unrain.Box(4, 6, 90, 120), "crop": unrain.Box(6, 20, 60, 90)}
    raw = to_raw(make_scene(), orientation=orientation, pixel_aspect=pixel_aspect, **geometry)
    mask = np.zeros(unrain.develop(raw).pixels.shape[:2], bool)
    mask[10:30, 15:45] = True
    layer = unrain.compute_rain_layer(raw, apply_correction(raw, 100, mask=mask)).pixels[..., 1]
    is_changed = layer > np.median(layer[mask]) / 2
    assert np.count_nonzero(is_changed != mask) < 0.1 * mask.sum()


def test_black_mask_keeps_highlight_chroma():
    linear = make_scene()
    linear[:, 62:65] = 3
    raw, mask = to_raw(linear), np.ones((96, 128), bool)
    correction = np.zeros(raw.size)
    correction[:, 62:64], mask[:, 64:] = 3000, False
    assert (apply_correction(raw, correction).mosaic[:, 64] != raw.mosaic[:, 64]).any()
    result = apply_correction(raw, correction, mask=mask)
    assert np.array_equal(result.mosaic[:, 64:], raw.mosaic[:, 64:])


def test_mask_scales_gain_map_correction():
    rainy, rain = make_rainy_pair(make_scene(96, 144), np.uint8)
    gains = cv2.resize(rainy.pixels[..., 1], (72, 48), interpolation=cv2.INTER_AREA)[..., None]
    rainy = replace(rainy, gain_map=GainMap(gains, b"", b""))
    actual = apply_correction(rainy, rain, mask=np.array([[0, 0.5, 1]] * 2)).gain_map.pixels
    expected = apply_correction(rainy, rain, 0.5).gain_map.pixels
    assert np.array_equal(actual[:, :24], gains[:, :24])
    assert np.array_equal(actual[:, 30:42], expected[:, 30:42])
    assert (actual[:, 48:] < gains[:, 48:]).any()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((128, 96)), "96 x 128, but the upright photo is 128 x 96"),
        (np.ones((96, 125)), "125 x 96, but"),
        (np.ones((96, 128, 3)), r"grey \(H, W\)"),
        (np.ones((0, 0)), r"grey \(H, W\)"),
        (np.ones((96, 128), int), "not int64"),
        (np.full((96, 128), 255.0), "0..1"),
        (np.full((96, 128), np.nan), "NaN"),
        ("mask.png", "read_mask"),
    ],
)
@pytest.mark.parametrize("strength", [0, 1])
def test_remove_rejects_invalid_mask(derainer, mask, message, strength):
    with pytest.raises(unrain.InvalidValueError, match=message):
        derainer.remove(to_pixels(make_scene()), strength, mask=mask)


def test_public_calls_take_mask(derainer):
    linear = add_rain(make_scene())
    raw, pixels = to_raw(linear), to_pixels(linear)
    mask = np.zeros((25, 33), np.uint8)  # rounded from the photo's aspect ratio
    mask[13:] = 255
    estimate = derainer.estimate(pixels)
    for result in (
        derainer.remove(pixels, 1.5, mask=mask),
        derainer.process(pixels, mask=mask).photo,
        derainer.remove_from(pixels, raw, aligned=True, mask=mask),
        unrain.apply_estimate(pixels, estimate, mask=mask),
    ):
        assert np.array_equal(result[:50], pixels[:50])
        assert not np.array_equal(result[50:], pixels[50:])
    assert np.array_equal(
        unrain.apply_estimate(pixels, estimate, 1.5, mask=mask),
        derainer.remove(pixels, 1.5, mask=mask),
    )


def test_mask_needs_no_full_size_float_array():
    photo = unrain.Picture(np.full((2000, 2000, 1), 99, np.uint8))
    mask = np.ones((2000, 2000), bool)
    tracemalloc.start()
    windows = plan_tiles(mask.shape, Geometry(2, 0, 250))
    apply_tiles(photo, ((w, np.ones_like(photo.pixels[w], np.float32)) for w in windows), 1, mask)
    peak_size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_size < 2 * photo.pixels.nbytes


@pytest.mark.parametrize("photo_type", PHOTO_TYPES)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("fraction", "strength"), [(0.5, 2), (0.8, 1.25), (0.8, 2), (1, 2)])
def test_strength_over_one_stops_at_background(photo_type, axis, fraction, strength):
    linear, layer = np.full((96, 96, 3), (0.1, 0.2, 0.15)), np.zeros((96, 96, 1))
    layer[:, 0:2] = layer[:, 21:22] = layer[:, 40:60] = 0.2
    rainy, rain = make_rainy_pair(linear, photo_type, layer.swapaxes(0, axis))
    result = get_samples(apply_correction(rainy, fraction * rain, strength))
    residual = result - get_samples(make_photo(linear, photo_type)).astype(float)
    assert -1e-6 <= residual.min() <= residual.max() <= (1e-6 if photo_type is np.float32 else 1)


def test_strength_over_one_keeps_narrow_bright_object():
    linear, layer = np.full((96, 96, 3), 0.05), np.zeros((96, 96, 1))
    linear[40:48, 40:48], layer[:, 43:45] = 0.5, 0.2
    rainy, rain = make_rainy_pair(linear, np.uint8, layer)
    assert np.array_equal(apply_correction(rainy, rain, 2).pixels, to_pixels(linear))


@pytest.mark.parametrize("photo_type", PHOTO_TYPES)
def test_strength_over_one_is_continuous_and_seamless(photo_type, monkeypatch):
    rainy, rain = make_rainy_pair(make_textured_scene(131, 61), photo_type)
    at_one, over_one, at_two = (
        get_samples(apply_correction(rainy, 0.6 * rain, strength)) for strength in (1, 1 + 1e-6, 2)
    )
    assert np.allclose(at_one, over_one, rtol=0, atol=1e-5)
    assert (at_two <= at_one).all()
    assert (at_two < at_one).any()
    assert np.array_equal(at_two[rain == 0], get_samples(rainy)[rain == 0])
    monkeypatch.setattr("unrain.engine.surroundings._TILES", Geometry(2, 0, 34))
    assert np.array_equal(get_samples(apply_correction(rainy, 0.6 * rain, 2, tile=22)), at_two)


@pytest.mark.parametrize("strength", [-0.1, 2.01, np.nan])
def test_remove_rejects_strength_out_of_range(derainer, strength):
    with pytest.raises(unrain.InvalidValueError, match="from 0 to 2"):
        derainer.remove(to_pixels(make_scene()), strength)


def test_process_reports_score_and_strength(derainer, monkeypatch):
    pixels = to_pixels(add_rain(make_scene()))
    monkeypatch.setattr("unrain.engine.analysis.compute_rain_score", lambda *_: 0.5)
    results = derainer.process(pixels, 1.5), derainer.process(pixels, 0)
    assert [(result.score, result.strength) for result in results] == [(0.5, 0.75), (None, 0)]
    assert np.array_equal(results[1].photo, pixels)


def test_remove_rejects_array_as_strength(derainer):
    with pytest.raises(unrain.InvalidValueError, match="must be a number, not ndarray"):
        derainer.remove(np.zeros((8, 8), np.uint8), np.ones((8, 8)))

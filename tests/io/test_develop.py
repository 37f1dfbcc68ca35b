import io
import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import rawpy
from dngs import build_dng, build_gain_map, build_opcode_tag, to_rationals
from PIL import Image, ImageCms
from scenes import (
    SENSOR_PATTERNS,
    make_scene,
    make_textured_scene,
    run_python,
    to_raw,
)

import unrain
from unrain.io.develop import develop_linear, render_preview
from unrain.io.dng.encode import encode_dng
from unrain.io.dng.opcodes import apply_gain_maps
from unrain.io.raw.decode import decode_raw
from unrain.io.write import encode_photo
from unrain.photo.formats import Format
from unrain.photo.levels import iterate_row_bands
from unrain.photo.patterns import BAYER_PATTERNS
from unrain.photo.tiff import Tag

CLEAN_SCENE = make_textured_scene(132, 160)

GAIN_RAMP = np.array([[[1.0], [2]], [[1], [2]]])


@pytest.mark.parametrize("pattern", [*BAYER_PATTERNS[1:], *SENSOR_PATTERNS])
@pytest.mark.parametrize("image_size", [80, 540])
def test_development_and_preview_match_scene_colour(pattern, image_size):
    colour = np.array([0.2] * 3 if pattern == "mono" else [0.4, 0.2, 0.05])
    expected = [0.4845] * 3 if pattern == "mono" else [0.6652, 0.4845, 0.2478]  # IEC 61966-2-1
    expected = np.array(expected)
    black = (200, 210, 220, 230) if pattern in BAYER_PATTERNS else 200
    raw = to_raw(np.tile(colour, (image_size, image_size, 1)), pattern, black)
    with rawpy.imread(io.BytesIO(encode_dng(raw, render_preview(raw)))) as libraw_file:
        thumbnail = np.array(Image.open(io.BytesIO(libraw_file.extract_thumb().data)))
    assert np.allclose(thumbnail[10, 10], 255 * expected, atol=2)
    assert np.allclose(unrain.develop(raw).pixels[30, 40] / 65535, expected, atol=0.003)


def test_develop_ignores_odd_margins():
    raw = to_raw(make_scene(), black=(100, 200, 300, 400), crop=unrain.Box(3, 5, 50, 60))
    padded_raw = replace(raw, mosaic=np.pad(raw.mosaic, (5, 2)), active=unrain.Box(5, 5, 96, 128))
    assert np.array_equal(unrain.develop(padded_raw).pixels, unrain.develop(raw).pixels)


def test_develop_applies_crop_aspect_and_orientation():
    linear = np.full((60, 80, 3), 0.1)
    linear[:20, :20] = 0.8
    raw = to_raw(linear, crop=unrain.Box(4, 6, 50, 70), orientation=6)
    pixels = unrain.develop(raw).to_rgb8()
    assert pixels.shape == (70, 50, 3)
    assert pixels[5, -5, 1] > 200 > pixels[5, 5, 1]
    assert unrain.develop(replace(raw, pixel_aspect=2.0)).pixels.shape == (140, 50, 3)


def test_develop_exposure_ignores_highlight():
    linear = make_scene()
    highlight_scene = linear.copy()
    highlight_scene[:4, :4] = 0.85
    expected, actual = (unrain.develop(to_raw(x)).pixels[40:] for x in (linear, highlight_scene))
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize(
    "tag",
    [
        build_opcode_tag(build_gain_map((0, 0, 60, 200, 0, 1, 2, 2), GAIN_RAMP)),
        build_opcode_tag(
            build_gain_map((0, 0, 60, 200, 0, 3, 1, 1), GAIN_RAMP ** [1, 0, 0]), code=51022
        ),
    ],
    ids=["before the demosaic", "after it"],
)
def test_gain_map_is_applied_and_copied(tag):
    raw = decode_raw(build_dng(to_raw(np.full((60, 200, 3), 0.2)).mosaic, "RGGB", 256, 4095, [tag]))
    red, green, blue = develop_linear(raw)[30, 10:-10].T / 65535
    assert np.allclose(red, 0.2 * (1 + np.arange(10.5, 190) / 200), atol=0.002)
    assert np.allclose([green, blue], 0.2, atol=0.002)
    assert decode_raw(encode_photo(raw, Format.DNG)).calibration[tag[0]].data == tag[3]


def test_corrupt_gain_map_raises_only_corrupt_error():
    raw, rng, error_count = to_raw(make_scene(24, 24)), np.random.default_rng(0), 0
    *_, original = build_opcode_tag(build_gain_map((0, 0, 24, 24, 0, 1, 2, 2), GAIN_RAMP))
    for _ in range(400):
        corrupt_bytes = np.frombuffer(original, np.uint8).copy()
        corrupt_bytes[rng.integers(len(original), size=2)] = rng.integers(256, size=2)
        try:
            develop_linear(replace(raw, calibration={51009: Tag(7, corrupt_bytes.tobytes())}))
        except unrain.CorruptError:
            error_count += 1
    assert 0 < error_count < 350


def test_develop_applies_user_crop():
    tags = [(50719, "H", 2, (10, 6)), (50720, "H", 2, (140, 120))]
    original, cropped_pixels = (
        unrain.develop(
            decode_raw(build_dng(to_raw(CLEAN_SCENE).mosaic, "RGGB", 256, 4095, tags + extra_tags))
        ).pixels
        for extra_tags in ([], [(51125, "2I", 4, to_rationals([0.1, 0.2, 0.9, 0.7]))])
    )
    assert np.array_equal(cropped_pixels, original[12:108, 28:98])


def test_develop_ignores_negative_baseline_exposure():
    tags = [(50730, "2i", 1, (-1, 2))]
    raw = decode_raw(build_dng(np.ones((40, 40), np.float32), "RGGB", white=1, tags=tags))
    assert (unrain.develop(raw).to_rgb8() == 255).all()


def test_gain_map_area_continues_across_row_bands(monkeypatch):
    iterate_small_bands = partial(iterate_row_bands, band_pixel_count=1, min_row_count=7)
    monkeypatch.setattr("unrain.io.dng.opcodes.iterate_row_bands", iterate_small_bands)
    gains = np.array([[[1.0], [1]], [[2], [2]]])
    tag = build_opcode_tag(build_gain_map((9, 2, 30, 20, 0, 1, 2, 3), gains))
    raw = decode_raw(build_dng(np.full((40, 24), 1000, np.uint16), "RGGB", 0, 65535, [tag]))
    expected = np.full((40, 24), 1000.0)
    expected[9:30:2, 2:20:3] *= 1 + (np.arange(9, 30, 2)[:, None] + 0.5) / 40
    assert np.allclose(apply_gain_maps(raw, 1).mosaic, expected, atol=0.51)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
def test_forked_child_develops_after_parent(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # one thread has no worker pool
    program = """
import os, signal, numpy, unrain
raw = unrain.Raw(numpy.full((64, 64), 900, "u2"), "RGGB", 0, 4095)
expected = unrain.develop(raw).pixels
if not (pid := os.fork()):
    signal.alarm(20)
    os._exit(int((unrain.develop(raw).pixels != expected).any()))
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""
    assert run_python(program) == "0\n"


def test_developed_profile_is_srgb_with_constant_creation_time():
    content = unrain.develop(to_raw(make_scene())).icc_profile
    profile = ImageCms.ImageCmsProfile(io.BytesIO(content)).profile
    assert (profile.profile_description, profile.creation_date.year) == ("sRGB built-in", 2000)

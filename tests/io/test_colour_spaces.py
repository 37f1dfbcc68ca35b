import io
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin
from scenes import add_rain, compute_rmse, make_scene, to_pixels

import unrain
from unrain.photo.colour_space import SRGB_CHROMATICITIES, decode_srgb, encode_srgb

RAINY_SCENE = to_pixels(add_rain(make_scene()), np.uint16)
LINEAR_SCENE = decode_srgb(RAINY_SCENE / 65535)
LINEAR_PROFILE = imagecodecs.cms_profile("linearrgb")
SRGB_TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
P3_CHRM = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)


def encode_pq(linear):
    power = (linear * 203 / 10000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def write_png(path, values, chunks):
    info = PngImagePlugin.PngInfo()
    for name, body in chunks.items():
        info.add(name, body)
    Image.fromarray(np.rint(255 * values).astype(np.uint8)).save(path, pnginfo=info)


def render_srgb(path):
    with Image.open(path) as image:
        profile = io.BytesIO(image.info["icc_profile"])
        srgb = ImageCms.createProfile("sRGB")
        return np.array(ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB"))


@pytest.mark.parametrize("exponent", [1, 1.5, 3])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_transfer_curve_is_derained_like_srgb(derainer, exponent, channel_count):
    rgb_options = {"whitepoint": SRGB_CHROMATICITIES[:2], "primaries": SRGB_CHROMATICITIES[2:]}
    name, options = ("gray", {}) if channel_count == 1 else ("rgb", rgb_options)
    profile = imagecodecs.cms_profile(name, gamma=exponent, **options)
    pixels = np.rint(65535 * LINEAR_SCENE[..., :channel_count] ** (1 / exponent)).astype(np.uint16)
    srgb_pixels = RAINY_SCENE[..., :channel_count]
    result = derainer.remove(picture := unrain.Picture(pixels, 3, profile)).pixels
    expected = derainer.remove(unrain.Picture(srgb_pixels, 3)).pixels
    actual = 65535 * encode_srgb((result / 65535) ** exponent)
    assert compute_rmse(actual, expected) < 0.02 * compute_rmse(srgb_pixels, expected)
    is_unchanged = derainer.estimate(picture).correction == 0
    assert is_unchanged.mean() > 0.3
    assert np.array_equal(result[is_unchanged], pixels[is_unchanged])


@pytest.mark.parametrize("suffix", ["tif", "webp", "jpg"])
@pytest.mark.parametrize(
    ("values", "chunks"),
    [
        (LINEAR_SCENE ** (1 / 1.5), {b"gAMA": (66667).to_bytes(4)}),
        (LINEAR_SCENE[..., 1] ** (1 / 1.5), {b"gAMA": (66667).to_bytes(4)}),
        ((LINEAR_SCENE @ SRGB_TO_P3.T) ** 0.5, {b"gAMA": (50000).to_bytes(4), b"cHRM": P3_CHRM}),
        (
            encode_srgb(LINEAR_SCENE @ SRGB_TO_P3.T),
            {b"cICP": b"\x0c\x0d\0\1", b"gAMA": b"\0\1\0\0"},
        ),
        ((16 + 219 * encode_srgb(LINEAR_SCENE)) / 255, {b"cICP": b"\1\x0d\0\0"}),
        (encode_pq(LINEAR_SCENE), {b"cICP": b"\1\x10\0\1"}),
    ],
    ids=["gAMA", "grey", "cHRM", "cICP", "narrow range", "PQ"],
)
def test_conversion_preserves_png_colour_space(tmp_path, values, chunks, suffix):
    write_png(tmp_path / "a.png", values, chunks)
    unrain.write(unrain.read(tmp_path / "a.png"), tmp_path / f"b.{suffix}")
    expected = RAINY_SCENE[..., 1:2] if values.ndim == 2 else RAINY_SCENE
    assert np.abs(render_srgb(tmp_path / f"b.{suffix}") - expected / 257).mean() < 2
    profile = unrain.read(tmp_path / f"b.{suffix}").icc_profile
    assert b"cICP" not in chunks or b"cicp\0\0\0\0" + chunks[b"cICP"] in profile


def test_8_bit_output_of_linear_picture_has_no_banding(tmp_path):
    srgb = np.broadcast_to(np.arange(40)[:, None], (8, 40, 3))
    pixels = np.rint(65535 * decode_srgb(srgb / 255)).astype(np.uint16)
    unrain.write(unrain.Picture(pixels, icc_profile=LINEAR_PROFILE), tmp_path / "a.webp")
    assert np.abs(render_srgb(tmp_path / "a.webp") - srgb).max() <= 1


def test_invalid_profile_is_treated_as_srgb(derainer):
    result = derainer.remove(unrain.Picture(RAINY_SCENE, icc_profile=b"not a profile"))
    assert np.array_equal(result.pixels, derainer.remove(RAINY_SCENE))

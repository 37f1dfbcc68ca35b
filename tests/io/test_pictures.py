import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps
from scenes import (
    add_rain,
    compute_rmse,
    make_scene,
    make_textured_scene,
    to_pixels,
)

import unrain

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()

XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"></x:xmpmeta>'


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("suffix", ["png", "TIF"])
def test_lossless_format_round_trip(tmp_path, suffix, dtype, channels):
    pixels = np.random.default_rng(0).integers(0, 65536, (70, 9, channels)).astype(dtype)
    unrain.write(unrain.Picture(pixels), tmp_path / f"a.{suffix}")
    decoded_pixels = unrain.read(tmp_path / f"a.{suffix}").pixels
    assert decoded_pixels.dtype == dtype
    assert np.array_equal(decoded_pixels, pixels)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_jpeg_metadata_is_copied_to_each_format(tmp_path, derainer, suffix):
    exif = Image.Exif()
    exif.update({274: 6, 271: "Maker", 0x8769: {34855: 800}, 0x8825: {1: "N"}})
    source = tmp_path / "雨 é.JPG"
    Image.fromarray(to_pixels(add_rain(make_scene()))).save(
        source, exif=exif, icc_profile=PROFILE, xmp=XMP
    )
    unrain.write(derainer.remove(unrain.read(source)), tmp_path / f"out.{suffix}")
    with Image.open(tmp_path / f"out.{suffix}") as image:
        output_exif = image.getexif()
        assert (output_exif[274], output_exif[271]) == (6, "Maker")
        assert (output_exif.get_ifd(0x8769)[34855], output_exif.get_ifd(0x8825)[1]) == (800, "N")
        assert (image.info["icc_profile"], image.info["xmp"]) == (PROFILE, XMP)
    assert unrain.read(tmp_path / f"out.{suffix}").tags == unrain.read(source).tags


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(tmp_path, orientation):
    unrain.write(unrain.Picture(to_pixels(make_scene()), orientation), tmp_path / "a.png")
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    assert np.array_equal(unrain.read(tmp_path / "a.png").to_rgb8(), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"byteorder": ">"},
        {"compression": "lzw", "predictor": True},
        {"tile": (32, 32)},
        {"bigtiff": True},
        {"planarconfig": "separate"},
    ],
)
def test_read_decodes_tiff_layout(tmp_path, options):
    pixels = to_pixels(make_scene(), np.uint16)
    stored_pixels = pixels.transpose(2, 0, 1) if "planarconfig" in options else pixels
    tifffile.imwrite(tmp_path / "a.tif", stored_pixels, photometric="rgb", **options)
    assert np.array_equal(unrain.read(tmp_path / "a.tif").pixels, pixels)


@pytest.mark.parametrize(("mode", "suffix"), [("P", "png"), ("P", "tif"), ("1", "png")])
def test_read_expands_palette(tmp_path, mode, suffix):
    image = Image.fromarray(to_pixels(make_scene())).convert(mode)
    image.save(tmp_path / f"a.{suffix}")
    assert np.array_equal(unrain.read(tmp_path / f"a.{suffix}").to_rgb8(), image.convert("RGB"))


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("LA", "png"), ("I;16", "png"), ("P", "png"), ("RGBA", "webp"), ("RGB", "Tiff")],
)
def test_remove_reduces_error_and_preserves_bit_depth(tmp_path, derainer, mode, suffix):
    for name, linear in {"rainy": add_rain(make_scene()), "clean": make_scene()}.items():
        pixels = np.dstack([to_pixels(linear), to_pixels(make_scene(seed=3))[..., 0]])
        image = Image.fromarray(pixels if "A" in mode else pixels[..., :3])
        grey_16_bit_image = Image.fromarray(to_pixels(linear, np.uint16)[..., 1])
        image = (
            image.quantize()
            if mode == "P"
            else grey_16_bit_image
            if mode == "I;16"
            else image.convert(mode)
        )
        image.save(tmp_path / f"{name}.{suffix}")
    rainy, clean = (
        unrain.read(tmp_path / f"{name}.{suffix}").pixels for name in ("rainy", "clean")
    )
    result = unrain.read(derainer.remove_file(tmp_path / f"rainy.{suffix}")).pixels
    assert (result.shape, result.dtype) == (rainy.shape, rainy.dtype)
    assert compute_rmse(result, clean) < 0.5 * compute_rmse(rainy, clean)
    assert "A" not in mode or np.array_equal(result[..., -1], rainy[..., -1])


def test_read_detects_format_from_content(tmp_path):
    Image.fromarray(to_pixels(make_scene())).save(tmp_path / "a.jpg", "PNG")
    assert np.array_equal(unrain.read(tmp_path / "a.jpg").pixels, to_pixels(make_scene()))


@pytest.mark.parametrize(
    "options", [{"quality": 99, "progressive": True}, {"qtables": [[9] * 64, [3] * 64]}]
)
def test_jpeg_quantisation_is_not_coarser_than_source(tmp_path, derainer, options):
    Image.fromarray(to_pixels(add_rain(make_scene()))).save(tmp_path / "a.jpg", **options)
    input_image, output_image = (
        Image.open(p) for p in (tmp_path / "a.jpg", derainer.remove_file(tmp_path / "a.jpg"))
    )
    for table in (0, 1):
        assert np.all(
            np.less_equal(output_image.quantization[table], input_image.quantization[table])
        )


def test_unchanged_picture_is_copied(tmp_path, derainer):
    Image.fromarray(to_pixels(make_scene())).save(tmp_path / "a.jpeg", quality=60)
    output = derainer.remove_file(tmp_path / "a.jpeg", strength=0)
    assert output.name == "a-unrain.jpeg"
    assert output.read_bytes() == (tmp_path / "a.jpeg").read_bytes()


@pytest.mark.parametrize(("suffix", "cause"), [("jpg", "transparency"), ("dng", "needs a RAW")])
def test_write_rejects_incompatible_format(tmp_path, suffix, cause):
    with pytest.raises(unrain.OutputError, match=cause):
        unrain.write(unrain.Picture(np.zeros((8, 8, 4), np.uint8)), tmp_path / f"a.{suffix}")
    assert not list(tmp_path.iterdir())


def test_read_rejects_unsupported_picture(tmp_path):
    first_image, second_image = (
        Image.fromarray(to_pixels(make_scene(seed=seed))) for seed in (0, 1)
    )
    first_image.convert("CMYK").save(tmp_path / "CMYK.jpg")
    first_image.convert("LAB").save(tmp_path / "CIELAB.tif")
    first_image.save(tmp_path / "animation.webp", save_all=True, append_images=[second_image])
    first_image.save(tmp_path / "several pages.tif", save_all=True, append_images=[second_image])
    tifffile.imwrite(tmp_path / "32-bit.tif", np.zeros((8, 8), np.float32))
    for path in tmp_path.iterdir():
        with pytest.raises(unrain.UnsupportedError) as error:
            unrain.read(path)
        assert path.stem in error.value.cause


def test_unspecified_extra_sample_is_not_alpha(tmp_path, derainer):
    pixels = np.dstack([to_pixels(add_rain(make_scene())), np.tri(96, 128, dtype=np.uint8) * 255])
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=[0])
    for suffix in ("tif", "png", "jpg"):
        output = derainer.remove_file(tmp_path / "a.tif", tmp_path / f"b.{suffix}")
        assert Image.open(output).mode == "RGB"
    assert np.array_equal(tifffile.imread(tmp_path / "b.tif")[..., 3], pixels[..., 3])


def test_read_ignores_tiff_thumbnail_page(tmp_path):
    image = Image.fromarray(to_pixels(make_scene()))
    image.save(tmp_path / "a.tif", save_all=True, append_images=[image.resize((16, 12))])
    assert np.array_equal(unrain.read(tmp_path / "a.tif").pixels, image)


@pytest.mark.parametrize("suffix", ["jpg", "webp", "png"])
def test_read_ignores_pillow_pixel_limit(tmp_path, monkeypatch, suffix):
    Image.fromarray(to_pixels(make_textured_scene(50, 70))).save(path := tmp_path / f"a.{suffix}")
    expected = np.array(Image.open(path))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.array_equal(unrain.read(path).pixels, expected)


@pytest.mark.parametrize("suffix", ["jpg", "webp", "png"])
@pytest.mark.parametrize("fraction", [0.03, 0.5, 0.9])
def test_read_rejects_truncated_picture(tmp_path, suffix, fraction):
    Image.fromarray(to_pixels(make_textured_scene(99, 99))).save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(unrain.CorruptError, match="truncated"):
        unrain.read(path)


def test_jpeg_size_is_not_read_from_exif_thumbnail(tmp_path):
    Image.new("RGB", (8, 8)).save(thumbnail := io.BytesIO(), "JPEG")
    Image.new("RGB", (70, 50)).save(tmp_path / "a.jpg", exif=b"Exif\0\0" + thumbnail.getvalue())
    assert unrain.read(tmp_path / "a.jpg").pixels.shape == (50, 70, 3)

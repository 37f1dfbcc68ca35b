"""Files that hold several images: frames, previews and gain maps."""

import io
import re
import struct
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import add_rain, compute_rmse, make_scene, make_textured_scene, to_pixels

import unrain
from unrain.io.metadata.xmp import GAIN_MAP_NAMESPACE, build_packet
from unrain.io.picture.mpf import join_images
from unrain.photo.picture import GainMap

CLEAN_SCENE = make_scene()
RAINY_SCENE = add_rain(CLEAN_SCENE)
FIRST_FRAME, SECOND_FRAME = to_pixels(RAINY_SCENE), to_pixels(make_textured_scene(96, 128))
THUMBNAIL = np.array(Image.fromarray(FIRST_FRAME).resize((32, 24)))
APPLE_XMP = (
    'xmlns:apdi="http://ns.apple.com/pixeldatainfo/1.0/"'
    ' apdi:AuxiliaryImageType="urn:com:apple:photo:2020:aux:{}"'
)


def write_mpo(path, second, type_code):
    Image.fromarray(FIRST_FRAME).save(
        path, "MPO", save_all=True, append_images=[Image.fromarray(second)]
    )
    content = bytearray(path.read_bytes())
    entries = content.index(struct.pack("<I", 0x030000), content.index(b"MPF\0") + 50)
    struct.pack_into("<I", content, entries + 16, type_code)
    path.write_bytes(content)


def encode_jpeg(pixels, xmp_attributes):
    options = {"quality": 100, "xmp": build_packet(xmp_attributes)}
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


def compute_gains(linear):
    """A half-size gain map that rises with brightness."""
    return np.array(Image.fromarray(to_pixels(linear**1.5)).convert("L").reduce(2))


@pytest.mark.parametrize(
    ("second", "type_code"),
    [(FIRST_FRAME, 0x020002), (SECOND_FRAME, 0), (SECOND_FRAME[:24, :32], 0)],
)
def test_read_rejects_mpo_frame(tmp_path, second, type_code):
    write_mpo(tmp_path / "a.jpg", second, type_code)
    with pytest.raises(unrain.UnsupportedError, match="several frames"):
        unrain.read(tmp_path / "a.jpg")


@pytest.mark.parametrize(("second", "type_code"), [(SECOND_FRAME, 0x40010002), (THUMBNAIL, 0)])
def test_mpf_preview_is_dropped(tmp_path, second, type_code):
    write_mpo(tmp_path / "a.jpg", second, type_code)
    unrain.write(unrain.read(tmp_path / "a.jpg"), tmp_path / "b.jpg")
    assert (tmp_path / "b.jpg").read_bytes().count(b"\xff\xd8\xff") == 1


def test_read_rejects_tiff_and_png_frames(tmp_path):
    stack = np.stack([FIRST_FRAME, SECOND_FRAME])
    tifffile.imwrite(tmp_path / "imagej.tif", stack, imagej=True, truncate=True)
    tifffile.imwrite(tmp_path / "shaped.tif", stack, truncate=True)
    tifffile.imwrite(tmp_path / "volume.tif", stack, volumetric=True, tile=(2, 32, 32))
    for name, subifd_count in (("page.tif", 0), ("subifd.tif", 1)):
        with tifffile.TiffWriter(tmp_path / name) as writer:
            writer.write(FIRST_FRAME, subifds=subifd_count, metadata=None)
            writer.write(SECOND_FRAME[:16, :16], metadata=None)
    first_image, second = map(Image.fromarray, stack)
    first_image.save(tmp_path / "animation.png", save_all=True, append_images=[second])
    first_image.save(
        tmp_path / "default.png", save_all=True, append_images=[second], default_image=True
    )
    for path in tmp_path.iterdir():
        with pytest.raises(unrain.UnsupportedError, match="as single pictures"):
            unrain.read(path)


def test_ultra_hdr_output_decodes_without_rain(tmp_path, derainer):
    hdr = np.dstack([4 * RAINY_SCENE, np.ones(RAINY_SCENE.shape[:2])]).astype(np.float16)
    (tmp_path / "a.jpg").write_bytes(imagecodecs.ultrahdr_encode(hdr))
    output = derainer.remove_file(tmp_path / "a.jpg")
    input_hdr, output_hdr = (
        imagecodecs.ultrahdr_decode(path.read_bytes())[..., :3].astype(np.float32)
        for path in (tmp_path / "a.jpg", output)
    )
    assert compute_rmse(output_hdr, 4 * CLEAN_SCENE) < 0.5 * compute_rmse(
        input_hdr, 4 * CLEAN_SCENE
    )


@pytest.mark.parametrize("vendor", ["Adobe", "Apple"])
def test_gain_map_is_derained_and_indexed(tmp_path, derainer, vendor):
    adobe_xmp = f'xmlns:hdrgm="{GAIN_MAP_NAMESPACE}" hdrgm:Version="1.0"'
    gain_xmp = adobe_xmp if vendor == "Adobe" else APPLE_XMP.format("hdrgainmap")
    base = encode_jpeg(FIRST_FRAME, adobe_xmp if vendor == "Adobe" else "")
    matte = encode_jpeg(SECOND_FRAME[..., 0], APPLE_XMP.format("semanticskymatte"))
    images = [matte, encode_jpeg(compute_gains(RAINY_SCENE), gain_xmp)]
    (tmp_path / "a.jpg").write_bytes(join_images(base[:20], base[20:], images))
    output = derainer.remove_file(tmp_path / "a.jpg")
    assert output.read_bytes().endswith(matte)
    with Image.open(output) as image:
        packet, entries = image.info["xmp"], image._getmp()[0xB002]
    assert sum(entry["Size"] for entry in entries) == output.stat().st_size
    lengths = [int(length) for length in re.findall(rb'Item:Length="(\d+)"', packet)]
    assert lengths == ([entries[1]["Size"]] if vendor == "Adobe" else [])
    gain_map = Image.open(io.BytesIO(output.read_bytes()[entries[0]["Size"] :]))
    assert gain_map.info["xmp"] == build_packet(gain_xmp)
    input_rmse = compute_rmse(compute_gains(RAINY_SCENE), compute_gains(CLEAN_SCENE))
    assert compute_rmse(np.array(gain_map), compute_gains(CLEAN_SCENE)) < 0.5 * input_rmse
    unrain.write(unrain.read(output), tmp_path / "b.png")
    assert b"hdrgm:Version" not in (tmp_path / "b.png").read_bytes()


def test_gain_map_correction_is_local_and_scales_with_strength(derainer):
    gains = compute_gains(RAINY_SCENE)[..., None]
    picture = unrain.Picture(FIRST_FRAME, gain_map=GainMap(gains, b"", b""))
    estimate = derainer.estimate(picture)
    estimate = replace(estimate, correction=estimate.correction * (np.arange(128) < 64)[:, None])
    changes = [
        gains.astype(int) - unrain.apply_estimate(picture, estimate, strength).gain_map.pixels
        for strength in (0, 0.5, 1)
    ]
    assert not changes[0].any()
    assert not changes[2][:, 32:].any()
    assert changes[1].sum() / changes[2].sum() == pytest.approx(0.5, abs=0.1)

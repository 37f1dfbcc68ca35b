"""HEIF, AVIF and JPEG XL, against the tools of libheif, libavif and libjxl, and exiftool."""

import io
import json
import struct
import subprocess
import sys
from dataclasses import replace

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps
from scenes import add_rain, compute_rmse, make_textured_scene, requires_program, to_pixels

import unrain
from unrain.io.metadata import xmp
from unrain.io.picture import gain_map
from unrain.io.picture.boxes import Box, parse_boxes
from unrain.io.picture.heif import codecs
from unrain.io.picture.heif.container import (
    Item,
    build_xmp_item,
    read_container,
    serialise_container,
)
from unrain.io.picture.heif.decode import read_heif_packet
from unrain.io.picture.jxl import read_jxl_packet
from unrain.photo import colour_space, icc, tiff
from unrain.photo.orientation import view_upright

pytestmark = [requires_program(name) for name in ("heif-enc", "avifenc", "cjxl", "exiftool")]

SUFFIXES = ["heic", "avif", "jxl"]
SCENE = add_rain(make_textured_scene(64, 96))
PIXELS, PIXELS_16 = to_pixels(SCENE), to_pixels(SCENE, np.uint16)
GAINS = np.ascontiguousarray(PIXELS[::2, ::2, 1:2])
DEPTH = np.tile(np.arange(96, dtype=np.uint8), (64, 1))[..., None]
ISO_METADATA = bytes(4) + b"\x40" + struct.pack(">14I", 0, 1, 2, 1, 0, 1, 2, 1, 1, 1, 1, 64, 1, 64)
DEPTH_TYPE = b"urn:mpeg:hevc:2015:auxid:2"
MATTE_TYPE = b"urn:com:apple:photo:2020:aux:semanticskymatte"
APPLE_XMP = xmp.build_packet(
    'xmlns:HDRGainMap="http://ns.apple.com/HDRGainMap/1.0/" HDRGainMap:HDRGainMapHeadroom="3.5"'
)


def run_tool(*arguments):
    return subprocess.run(list(map(str, arguments)), check=True, capture_output=True).stdout


def read_exiftool_tags(*paths):
    return json.loads(run_tool("exiftool", "-j", "-n", "-G1", *paths))


def encode_with_tool(path, pixels, *options, lossless=False):
    """Write `pixels` to `path` with the reference encoder of its format."""
    png = path.with_name("source.png")
    png.write_bytes(imagecodecs.png_encode(pixels))
    command, lossless_options = {
        ".heic": (["heif-enc", png, "-q", 90, "-p", "preset=ultrafast", "-o", path], ["-L"]),
        ".avif": (["avifenc", png, path, "-s", 9], ["-l"]),
        ".jxl": (["cjxl", png, path, "-e", 3], ["-d", 0]),
    }[path.suffix]
    if path.suffix == ".heic":
        lossless_options += ["-p", "chroma=444", "--matrix_coefficients=0"]
    run_tool(*command, *options, *(lossless_options if lossless else ()))
    return path


def decode_with_tool(path):
    """Return the pixels that the reference decoder gives. Only avifdec leaves them unrotated."""
    png = path.with_name("decoded.png")
    run_tool({".heic": "heif-convert", ".avif": "avifdec", ".jxl": "djxl"}[path.suffix], path, png)
    return np.atleast_3d(imagecodecs.png_decode(png.read_bytes()))


def decode_upright(path):
    if path.suffix == ".avif":  # Pillow converts irot and imir to an EXIF orientation
        return np.asarray(ImageOps.exif_transpose(Image.open(path)))
    return decode_with_tool(path)


def copy_picture(source, output):
    unrain.write(unrain.read(source), output)
    return output


def edit_container(path, edit):
    container = read_container(io.BytesIO(path.read_bytes()))
    edit(container)
    path.write_bytes(serialise_container(container, codecs.list_brands(container)))


def add_image(container, pixels, auxiliary_type=None, packet=None):
    coding = codecs.Coding(container.get_coded_item(container.primary_id).type, 8, True)
    item_id = container.add_items(codecs.encode_image(pixels, coding))
    if auxiliary_type:
        container.items[item_id].references[b"auxl"] = [container.primary_id]
        container.items[item_id].properties.insert(
            0, Box(b"auxC", bytes(4) + auxiliary_type + b"\0")
        )
    if packet:
        container.add_item(build_xmp_item(packet, item_id))
    return item_id


def build_hdr_picture(**parameters):
    gains = gain_map.build_gain_map(GAINS, gain_map.Parameters(**parameters))
    return unrain.Picture(PIXELS, 6, gain_map=gains, is_lossless=True)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("channels", [[0], [0, 1], [0, 1, 2], [0, 1, 2, 0]])
@pytest.mark.parametrize("bit_depth", [8, 10, 12])
def test_lossless_picture_round_trip(tmp_path, suffix, channels, bit_depth):
    codes = PIXELS_16[:33, :47, channels] >> 16 - bit_depth
    white = 255 if bit_depth == 8 else 65535
    pixels = np.rint(codes * (white / (2**bit_depth - 1))).astype(np.min_scalar_type(white))
    unrain.write(
        unrain.Picture(pixels, bit_depth=bit_depth, is_lossless=True), tmp_path / f"a.{suffix}"
    )
    result = unrain.read(tmp_path / f"a.{suffix}")
    assert (result.format, result.bit_depth, result.is_lossless) == (suffix, bit_depth, True)
    assert result.icc_profile is None
    np.testing.assert_array_equal(result.pixels, pixels)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_lossless_source_gives_lossless_output(tmp_path, suffix):
    pixels = np.dstack([PIXELS, DEPTH + 100])
    source = encode_with_tool(tmp_path / f"a.{suffix}", pixels, lossless=True)
    cases = {source: decode_with_tool(source), tmp_path / "source.png": pixels}
    for index, (path, expected) in enumerate(cases.items()):
        output = copy_picture(path, tmp_path / f"{index}.{suffix}")
        np.testing.assert_array_equal(decode_with_tool(output), expected)


def test_jxl_preserves_16_bits(tmp_path):
    source = encode_with_tool(tmp_path / "a.jxl", PIXELS_16, lossless=True)
    output = copy_picture(source, tmp_path / "b.jxl")
    np.testing.assert_array_equal(decode_with_tool(output), PIXELS_16)


@pytest.mark.parametrize(
    ("suffix", "pixels", "options", "bit_depth"),
    [
        ("heic", PIXELS, [], 8),
        ("heic", PIXELS[:41, :77], [], 8),
        ("heic", PIXELS_16, ["-b", 10, "-p", "chroma=422"], 10),
        ("heic", PIXELS, ["--full_range_flag", 0, "--matrix_coefficients", 1], 8),
        ("avif", PIXELS, ["-y", 420, "-r", "limited"], 8),
        ("avif", PIXELS, ["-y", 400], 8),
        ("avif", PIXELS_16, ["-d", 10], 10),
        ("avif", np.tile(PIXELS, (2, 2, 1)), ["--grid", "2x2"], 8),
        ("avif", np.dstack([PIXELS, DEPTH + 150]), ["--premultiply"], 8),
        ("jxl", PIXELS, [], 8),
        ("jxl", PIXELS_16[..., 0], [], 16),
    ],
)
def test_lossy_picture_matches_reference_decoder(tmp_path, suffix, pixels, options, bit_depth):
    source = encode_with_tool(tmp_path / f"a.{suffix}", pixels, *options)
    expected, picture = decode_with_tool(source), unrain.read(source)
    assert picture.bit_depth == bit_depth
    assert compute_rmse(picture.pixels, expected) < 0.005 * picture.white
    output = copy_picture(source, tmp_path / f"b.{suffix}")
    assert compute_rmse(decode_with_tool(output), expected) < 0.008 * picture.white
    assert unrain.read(output).is_lossless == (400 in options)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_lossy_output_has_no_colour_cast(tmp_path, suffix):
    unrain.write(unrain.Picture(PIXELS), tmp_path / f"a.{suffix}")
    means = decode_with_tool(tmp_path / f"a.{suffix}").mean((0, 1))
    np.testing.assert_allclose(means, PIXELS.mean((0, 1)), atol=0.3)


@pytest.mark.parametrize("size", [(520, 600), (515, 70)])
def test_heif_grid_round_trip(tmp_path, size):
    pixels = np.tile(PIXELS[..., [1, 1, 1]], (9, 7, 1))[: size[0], : size[1]]
    options = {"tile_size": 256, "quality": 90, "enc_params": {"preset": "ultrafast"}}
    pillow_heif.encode("RGB", size[::-1], pixels.tobytes(), tmp_path / "a.heic", **options)
    picture = unrain.read(tmp_path / "a.heic")
    pixels = np.dstack([picture.pixels, pixels[..., 0]])
    unrain.write(replace(picture, pixels=pixels, orientation=6), tmp_path / "b.heic")
    assert pillow_heif.open_heif(tmp_path / "b.heic").info["tiling"]
    assert compute_rmse(decode_with_tool(tmp_path / "b.heic"), view_upright(pixels, 6)) < 1.5


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(tmp_path, suffix, orientation):
    path, expected = tmp_path / f"a.{suffix}", view_upright(PIXELS, orientation)
    unrain.write(unrain.Picture(PIXELS, orientation, is_lossless=True), path)
    np.testing.assert_array_equal(decode_upright(path), expected)
    np.testing.assert_array_equal(unrain.read(path).to_rgb8(), expected)


def test_read_applies_crop_rotation_and_mirror(tmp_path):
    options = ["--crop", "10,4,50,40", "--irot", 1, "--imir", 1]
    picture = unrain.read(encode_with_tool(tmp_path / "a.avif", PIXELS, *options, lossless=True))
    np.testing.assert_array_equal(picture.to_rgb8(), np.rot90(PIXELS[4:44, 10:60])[:, ::-1])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_ignores_exif_orientation_and_output_preserves_tags(tmp_path, suffix):
    source = encode_with_tool(
        tmp_path / f"a.{suffix}", PIXELS, *["--container=1"] * (suffix == "jxl")
    )
    tags = ["-Orientation#=6", "-Model=Phone", "-GPSLatitude=12.5", "-XMP-dc:Title=Harbour"]
    run_tool("exiftool", "-m", "-overwrite_original", *tags, source)
    output = copy_picture(source, tmp_path / f"b.{suffix}")
    assert unrain.read(output).to_rgb8().shape == PIXELS.shape
    expected = {"IFD0:Orientation": 1, "IFD0:Model": "Phone", "GPS:GPSLatitude": 12.5}
    assert read_exiftool_tags(output)[0].items() >= (expected | {"XMP-dc:Title": "Harbour"}).items()
    with output.open("rb") as file:
        assert b"Harbour" in (read_jxl_packet if suffix == "jxl" else read_heif_packet)(file)


def test_read_decodes_recompressed_jpeg_with_compressed_boxes(tmp_path):
    picture = build_hdr_picture(iso_metadata=ISO_METADATA)
    unrain.write(replace(picture, tags=tiff.build_text_tags(Model="Phone")), tmp_path / "a.jpg")
    run_tool("cjxl", "--lossless_jpeg=1", tmp_path / "a.jpg", tmp_path / "a.jxl")
    result = unrain.read(tmp_path / "a.jxl")
    assert (result.orientation, result.is_lossless) == (6, False)
    assert compute_rmse(result.pixels, PIXELS) < 3
    assert compute_rmse(result.gain_map.pixels, GAINS) < 3
    boxes = [
        Box(b"brob", box.name + imagecodecs.brotli_encode(box.body)) if box.name == b"Exif" else box
        for box in parse_boxes((tmp_path / "a.jxl").read_bytes())
    ]
    (tmp_path / "b.jxl").write_bytes(b"".join(box.serialise() for box in boxes))
    assert tiff.get_text(unrain.read(tmp_path / "b.jxl").tags, "Model") == "Phone"


@pytest.mark.parametrize(("primaries", "transfer"), [(9, 16), (9, 18), (12, 13)])
def test_code_points_are_preserved_across_formats(tmp_path, primaries, transfer):
    options = ["-d", 10, "--cicp", f"{primaries}/{transfer}/9"]
    path = encode_with_tool(tmp_path / "a.avif", PIXELS_16, *options)
    source = unrain.read(path)
    for name in ("b.avif", "c.heic", "d.jxl"):
        result = unrain.read(path := copy_picture(path, tmp_path / name))
        assert icc.get_cicp(result.icc_profile) == bytes([primaries, transfer, 0, 1])
        assert result.bit_depth == 10
        assert compute_rmse(result.pixels, source.pixels) < 0.01 * 65535
    info = pillow_heif.open_heif(tmp_path / "c.heic").info["nclx_profile"]
    assert (info["color_primaries"], info["transfer_characteristics"]) == (primaries, transfer)
    info = imagecodecs.avif_info((tmp_path / "b.avif").read_bytes())
    assert (info["primaries"], info["transfer"], info["iccprofile"]) == (primaries, transfer, None)
    assert {16: b"PQ", 18: b"HLG", 13: b"P3"}[transfer] in run_tool("jxlinfo", path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_custom_profile_is_preserved(tmp_path, suffix):
    curve = icc.build_curve(np.sin(np.linspace(0, np.pi / 2, 64)) ** 4)
    profile = icc.build_profile(curve, colour_space.SRGB_CHROMATICITIES, "Custom")
    unrain.write(unrain.Picture(PIXELS, icc_profile=profile), tmp_path / f"a.{suffix}")
    result = unrain.read(tmp_path / f"a.{suffix}")
    assert result.icc_profile == profile
    assert compute_rmse(result.pixels, PIXELS) < 2


def test_read_does_not_band_xyb_with_custom_profile(tmp_path):
    curve = icc.build_curve(np.linspace(0, 1, 64) ** 2 * np.linspace(0.5, 1, 64))
    profile = icc.build_profile(curve, colour_space.SRGB_CHROMATICITIES, "Custom")
    ramp = np.repeat(DEPTH // 2, 3, axis=2)
    (tmp_path / "a.jxl").write_bytes(imagecodecs.jpegxl_encode(ramp, 99, iccprofile=profile))
    assert len(np.unique(unrain.read(tmp_path / "a.jxl").pixels)) > 25


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_iso_gain_map_is_preserved_across_formats(tmp_path, suffix):
    unrain.write(build_hdr_picture(iso_metadata=ISO_METADATA), tmp_path / f"a.{suffix}")
    result = unrain.read(copy_picture(tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"))
    upright_gains = view_upright(result.gain_map.pixels, result.orientation)
    np.testing.assert_array_equal(upright_gains, view_upright(GAINS, 6))
    np.testing.assert_array_equal(decode_upright(tmp_path / f"b.{suffix}"), view_upright(PIXELS, 6))
    unrain.write(result, tmp_path / "c.jpg")
    hdr_pixels = imagecodecs.ultrahdr_decode((tmp_path / "c.jpg").read_bytes())
    sdr_pixels = colour_space.decode_srgb(result.pixels / 255)
    expected_gain = 4 ** (GAINS.mean() / 255)
    assert hdr_pixels[..., :3].mean(dtype=float) / sdr_pixels.mean() == pytest.approx(
        expected_gain, 0.1
    )


def test_ultra_hdr_properties_become_iso_metadata(tmp_path):
    packet = xmp.build_packet(
        f'xmlns:h="{xmp.GAIN_MAP_NAMESPACE}" h:Version="1.0" h:HDRCapacityMax="2.5"',
        "<h:GainMapMax><rdf:Seq><rdf:li>1</rdf:li><rdf:li>2</rdf:li><rdf:li>3</rdf:li></rdf:Seq>"
        "</h:GainMapMax>",
    )
    body = b"http://ns.adobe.com/xap/1.0/\0" + packet
    picture = build_hdr_picture()
    gains = replace(picture.gain_map, segments=b"\xff\xe1" + (2 + len(body)).to_bytes(2) + body)
    unrain.write(replace(picture, gain_map=gains), tmp_path / "a.avif")
    metadata = gain_map.parse_parameters(unrain.read(tmp_path / "a.avif").gain_map).iso_metadata
    values = [n / d for n, d in struct.iter_unpack(">iI", metadata[5:])]
    assert metadata[4] == 0xC0
    assert values == [0, 2.5, *(v for top in (1, 2, 3) for v in (0, top, 1, 1 / 64, 1 / 64))]


def test_remove_preserves_apple_images_and_omits_thumbnails(tmp_path, derainer):
    def add_apple_images(container):
        add_image(container, GAINS, gain_map.APPLE_TYPE, APPLE_XMP)
        add_image(container, DEPTH, DEPTH_TYPE)
        add_image(container, DEPTH + 1, MATTE_TYPE, xmp.build_packet('xmlns:a="a:" a:Matte="1"'))
        add_image(container, GAINS, b"tag:apple.com,2023:photo:aux:linearthumbnail")
        container.add_item(
            Item(b"uri ", b"styles", [], {b"cdsc": [container.primary_id]}, b"\0a:\0")
        )
        container.motion_clip = b"\0\0\0\x08ftypmp42"

    source = encode_with_tool(tmp_path / "a.heic", PIXELS, "--thumb", 32)
    edit_container(source, add_apple_images)
    picture = unrain.read(source)
    result = replace(derainer.remove(picture), is_lossless=True)
    unrain.write(result, tmp_path / "b.heic")
    output = pillow_heif.open_heif(copy_picture(tmp_path / "b.heic", tmp_path / "c.heic"))
    images = {
        k.encode(): np.asarray(output.get_aux_image(v[0])) for k, v in output.info["aux"].items()
    }
    assert images.keys() == {gain_map.APPLE_TYPE, MATTE_TYPE}
    assert pillow_heif.open_heif(source).info["thumbnails"] and not output.info["thumbnails"]
    np.testing.assert_array_equal(images[gain_map.APPLE_TYPE], result.gain_map.pixels[..., 0])
    np.testing.assert_array_equal(images[MATTE_TYPE], DEPTH[..., 0] + 1)
    np.testing.assert_array_equal(output.info["depth_images"][0], DEPTH[..., 0])
    content = (tmp_path / "c.heic").read_bytes()
    assert all(text in content for text in (b'Headroom="3.5"', b"a:Matte", b"styles"))
    assert content.endswith(b"mpvd\0\0\0\x08ftypmp42")
    avif = read_container(io.BytesIO(copy_picture(source, tmp_path / "d.avif").read_bytes()))
    [depth_id] = [i for i, item in avif.items.items() if item.auxiliary_type.endswith(b":depth")]
    assert avif.items[depth_id].type == b"av01"
    np.testing.assert_array_equal(codecs.decode_image(avif, depth_id), DEPTH)
    jpeg = copy_picture(source, tmp_path / "e.jpg")
    assert Image.open(jpeg).n_frames == 4
    info = pillow_heif.open_heif(copy_picture(jpeg, tmp_path / "f.heic")).info
    assert {name.encode() for name in info["aux"]} == {gain_map.APPLE_TYPE, MATTE_TYPE}
    assert compute_rmse(np.asarray(info["depth_images"][0]), DEPTH[..., 0]) < 1


@pytest.mark.parametrize("suffix", ["avif", "jxl"])
@pytest.mark.parametrize(("packet", "headroom"), [(APPLE_XMP, 3.5), (b"", 2**2.303 / 2**0.303)])
def test_apple_gain_map_becomes_iso_gain_map(tmp_path, suffix, packet, headroom):
    note = b"Apple iOS\0\0\1MM" + struct.pack(
        ">HHHIIHHII4x4i", 2, 33, 10, 1, 44, 48, 10, 1, 52, 3, 2, 1, 1
    )
    tags = {tiff.EXIF: [{tiff.TAG_CODES["MakerNote"]: tiff.MakerNote(note, 1000, ">")}]}
    picture = replace(
        build_hdr_picture(auxiliary_type=gain_map.APPLE_TYPE, packet=packet),
        orientation=1,
        tags=tags,
    )
    unrain.write(picture, tmp_path / f"a.{suffix}")
    jpeg = copy_picture(tmp_path / f"a.{suffix}", tmp_path / "b.jpg")
    hdr_pixels = imagecodecs.ultrahdr_decode(jpeg.read_bytes())[..., :3]
    gain = hdr_pixels.mean(dtype=float) / colour_space.decode_srgb(PIXELS / 255).mean()
    expected = 1 + (headroom - 1) * colour_space.decode_bt709(GAINS / 255).mean()
    assert gain == pytest.approx(expected, 0.05)


def test_gain_map_that_is_both_auxiliary_and_tmap_input_is_written_once(tmp_path):
    samsung_type = b"urn:com:samsung:photo:2024:aux:hdrgainmap"
    picture = build_hdr_picture(iso_metadata=ISO_METADATA, auxiliary_type=samsung_type)
    unrain.write(picture, tmp_path / "a.heic")
    output = copy_picture(tmp_path / "a.heic", tmp_path / "b.heic")
    items = read_container(io.BytesIO(output.read_bytes())).items.values()
    images = [(item.type, item.auxiliary_type) for item in items if item.properties]
    assert images == [(b"hvc1", b""), (b"hvc1", samsung_type), (b"tmap", b"")]


def test_read_takes_range_of_sony_file_from_bitstream(tmp_path):
    unrain.write(unrain.Picture(PIXELS), path := tmp_path / "a.hif")
    nclx = b"nclx\0\1\0\x0d\0\6"
    content = path.read_bytes().replace(nclx + b"\x80", nclx + b"\0")
    for brand, is_full_range in ((b"SHIF", True), (b"miaf", False)):
        path.write_bytes(content.replace(b"miaf", brand, 1))
        assert (compute_rmse(unrain.read(path).pixels, PIXELS) < 1.5) == is_full_range


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_read_unpremultiplies_jxl_alpha(tmp_path, dtype):
    straight = np.dstack([PIXELS, DEPTH + 150]) / 255
    premultiplied = np.dstack([straight[..., :3] * straight[..., 3:], straight[..., 3:]])
    samples = np.rint(premultiplied * np.iinfo(dtype).max).astype(dtype)
    (tmp_path / "a.jxl").write_bytes(imagecodecs.jpegxl_encode(samples, extrasample="assocalpha"))
    assert compute_rmse(unrain.read(tmp_path / "a.jxl").to_rgb8(), PIXELS) < 1


@pytest.mark.parametrize(("pixels", "profile"), [(DEPTH, "adobergb"), (PIXELS, "sgray")])
def test_jxl_accepts_profile_of_other_channel_count(tmp_path, pixels, profile):
    picture = unrain.Picture(pixels, icc_profile=imagecodecs.cms_profile(profile))
    unrain.write(picture, tmp_path / "a.jxl")
    assert compute_rmse(unrain.read(tmp_path / "a.jxl").to_rgb8(), picture.to_rgb8()) < 2


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("value", [b"\0", b"\xff"])
def test_read_rejects_erased_sector(tmp_path, suffix, value):
    unrain.write(unrain.Picture(PIXELS), path := tmp_path / f"a.{suffix}")
    content = path.read_bytes()
    path.write_bytes(content[:-600] + value * 512 + content[-88:])
    with pytest.raises(unrain.CorruptError):
        unrain.read(path)


def test_read_rejects_animation_and_several_images(tmp_path):
    first, second = Image.fromarray(PIXELS), Image.fromarray(255 - PIXELS)
    first.save(tmp_path / "a.avif", save_all=True, append_images=[second], speed=10)
    (tmp_path / "a.jxl").write_bytes(imagecodecs.jpegxl_encode(np.stack([first, second])))
    encode_with_tool(tmp_path / "a.heic", PIXELS, tmp_path / "source.png")
    for suffix, cause in (("avif", "animation"), ("jxl", "animation"), ("heic", "2 images")):
        with pytest.raises(unrain.UnsupportedError, match=cause):
            unrain.read(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_rejects_truncated_file(tmp_path, suffix):
    unrain.write(unrain.Picture(PIXELS), path := tmp_path / f"a.{suffix}")
    content = path.read_bytes()
    for size in (14, 40, 200, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(unrain.CorruptError, match="truncated or damaged"):
            unrain.read(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_rejects_size_over_limit(tmp_path, suffix):
    unrain.write(unrain.Picture(PIXELS), path := tmp_path / f"a.{suffix}")
    sizes = (struct.pack(">II", *size) for size in ((96, 64), (30000, 30000)))
    jxl_header = b"\xff\x0a" + (2 << 1 | 29999 << 3 | 1 << 21).to_bytes(12, "little")
    path.write_bytes(jxl_header if suffix == "jxl" else path.read_bytes().replace(*sizes))
    with pytest.raises(unrain.UnsupportedError, match="30000 x 30000 is over the limit"):
        unrain.read(path)


def test_missing_extra_error_names_install_command(tmp_path, monkeypatch):
    unrain.write(unrain.Picture(PIXELS), tmp_path / "a.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(unrain.UnsupportedError, match=r'pip install "\.\[heif\]"'):
        unrain.read(tmp_path / "a.heic")
    with pytest.raises(unrain.OutputError, match=r'pip install "\.\[heif\]"'):
        unrain.write(unrain.Picture(PIXELS), tmp_path / "b.heic")
    assert unrain.read(encode_with_tool(tmp_path / "a.avif", PIXELS)).format == "avif"


@pytest.mark.parametrize(
    ("brands", "format"), [(b"mif1\0\0\0\0mif1avif", "avif"), (b"isom\0\0\0\0mp41av01", None)]
)
def test_read_detects_format_from_brands(tmp_path, brands, format):
    unrain.write(unrain.Picture(PIXELS), path := tmp_path / "a.avif")
    path.write_bytes(path.read_bytes()[:8] + brands + path.read_bytes()[8 + len(brands) :])
    if format:
        assert unrain.read(path).format == format
    else:
        with pytest.raises(unrain.UnsupportedError, match="not a camera RAW"):
            unrain.read(path)

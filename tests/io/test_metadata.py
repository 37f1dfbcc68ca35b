import io
import json
import re
import struct
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import rawpy
from dngs import build_dng, build_opcode_tag, to_rationals
from PIL import Image, ImageOps, IptcImagePlugin, PngImagePlugin
from scenes import (
    add_rain,
    compute_rmse,
    make_scene,
    requires_program,
    to_pixels,
    to_raw,
)
from tifffile import DATATYPE

import unrain
from unrain.io.develop import render_preview
from unrain.io.raw.cr3 import parse_cr3_tags
from unrain.io.raw.decode import decode_with_libraw
from unrain.io.tiff import parse_tiff, serialise_tiff
from unrain.photo import tiff
from unrain.photo.tiff import MakerNote, Tag

RAINY_SCENE = Image.fromarray(to_pixels(add_rain(make_scene())))

EXIFTOOL_TAGS = {
    "EXIF:LensModel": "Prime 35",
    "EXIF:ISO": 640,
    "EXIF:GPSLatitude": 51.5,
    "EXIF:Orientation": 6,
    "EXIF:Artist": "Zoë",
    "XMP:Rating": 4,
    "IPTC:Keywords": "storm",
}


def run_exiftool(*arguments):
    return subprocess.check_output(["exiftool", "-n", "-q", *arguments])


def build_box(name, body):
    return struct.pack(">I", 4 + len(name) + len(body)) + name + body


CR3 = build_box(b"ftyp", b"crx " + bytes(12)) + build_box(
    b"moov",
    build_box(b"CMT1", serialise_tiff({272: Tag.from_text("EOS R")}))
    + build_box(b"CMT2", serialise_tiff({42036: Tag.from_text("RF35mm")}))
    + build_box(b"CMT4", serialise_tiff({1: Tag.from_text("N")})),
)

CR3 += build_box(b"uuid" + bytes.fromhex("be7acfcb97a942e89c71999491e3afac"), b"<x/>")

EDITED_XMP = b"""<?xpacket begin='' id='W5M0MpCehiHzreSzNTczkc9d'?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description
 xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:tiff="http://ns.adobe.com/tiff/1.0/"
 xmlns:darktable="http://darktable.sf.net/" xmlns:G="http://ns.google.com/photos/1.0/camera/"
 xmp:Rating="4" tiff:Orientation="6" G:MotionPhoto="1">
<darktable:history><rdf:Seq><rdf:li darktable:operation="filmicrgb"/></rdf:Seq></darktable:history>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end='w'?>"""


@requires_program("exiftool")
@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("dng", "dng"),
        ("dng", "jpg"),
        ("dng", "tif"),
        ("jpg", "jpg"),
        ("jpg", "tif"),
        ("tif", "jpg"),
    ],
)
def test_output_preserves_exiftool_tags(tmp_path, derainer, source, output):
    path = tmp_path / f"a.{source}"
    if source == "dng":
        path.write_bytes(build_dng(to_raw(add_rain(make_scene())).mosaic, "RGGB", 256, 4095))
    else:
        RAINY_SCENE.save(path)
    run_exiftool(*(f"-{name}={value}" for name, value in EXIFTOOL_TAGS.items()), path)
    (actual,) = json.loads(
        run_exiftool("-json", "-G", derainer.remove_file(path, tmp_path / f"b.{output}"))
    )
    orientation_override = {"EXIF:Orientation": 1} if source == "dng" != output else {}
    assert {
        name: actual.get(name) for name in EXIFTOOL_TAGS
    } == EXIFTOOL_TAGS | orientation_override


def test_dng_preserves_colour_crop_and_opcode_tags(tmp_path, derainer):
    tags = [
        *((code, "2i", 9, to_rationals(np.eye(3) + 0.1)) for code in (50722, 50964)),
        (50779, "H", 1, 17),
        (50719, "H", 2, (3, 5)),
        (50720, "H", 2, (100, 80)),
        (50936, "s", 0, "Portrait"),
        *(build_opcode_tag((1, bytes(range(8))), code=code) for code in (51008, 51009, 51022)),
    ]
    (tmp_path / "a.dng").write_bytes(
        build_dng(to_raw(add_rain(make_scene())).mosaic, "RGGB", 256, 4095, tags)
    )
    source = parse_tiff((tmp_path / "a.dng").read_bytes())
    output = parse_tiff(derainer.remove_file(tmp_path / "a.dng").read_bytes())
    output |= tiff.get_children(output, "SubIFDs")[0]
    for code in (50721, 50728, *(tag[0] for tag in tags)):
        assert output[code] == source[code], code


@pytest.mark.parametrize(("size", "retained"), [(300, True), (64_000, True), (70_000, False)])
def test_jpeg_preserves_maker_note_within_size_limit(tmp_path, derainer, size, retained):
    note = MakerNote(bytes(size), 900, ">")
    tags = {271: Tag.from_text("Maker"), tiff.EXIF: [{37500: note}]}
    unrain.write(unrain.Picture(np.array(RAINY_SCENE), tags=tags), tmp_path / "a.jpg")
    decoded = unrain.read(derainer.remove_file(tmp_path / "a.jpg")).tags
    assert (tiff.get_text(decoded, "Make"), tiff.get_maker_note(decoded)) == (
        "Maker",
        note if retained else None,
    )


def test_jpeg_preserves_iptc_comment_resolution_and_extended_xmp(tmp_path, derainer):
    extended_xmp = b"http://ns.adobe.com/xmp/extension/\0" + bytes(50)
    extra = b"\xff\xe1" + struct.pack(">H", len(extended_xmp) + 2) + extended_xmp
    extra += b"\xff\xed\0\x26Photoshop 3.0\x008BIM\4\4\0\0\0\0\0\x09"  # APP13 with IPTC
    extra += b"\x1c\2\x19\0\4rain\0"
    RAINY_SCENE.save(tmp_path / "a.jpg", comment="rainy", extra=extra, dpi=(240, 240))
    with Image.open(derainer.remove_file(tmp_path / "a.jpg")) as image:
        assert IptcImagePlugin.getiptcinfo(image) == {(2, 25): b"rain"}
        assert (image.info["comment"], image.info["dpi"]) == (b"rainy", (240, 240))
        assert ("APP1", extended_xmp) in image.applist


def test_png_preserves_colour_and_text_chunks(tmp_path, derainer):
    info = PngImagePlugin.PngInfo()
    info.add(b"gAMA", struct.pack(">I", 45455))
    info.add(b"cHRM", struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000))
    info.add(b"cICP", bytes([12, 13, 0, 1]))
    info.add_text("Title", "雨")
    RAINY_SCENE.save(tmp_path / "a.png", pnginfo=info, dpi=(300, 300))
    output = derainer.remove_file(tmp_path / "a.png")
    assert Image.open(output).info.items() > Image.open(tmp_path / "a.png").info.items()
    assert b"cICP" + bytes([12, 13, 0, 1]) in output.read_bytes()
    assert not np.array_equal(Image.open(output), RAINY_SCENE)


def test_parse_cr3_tags_reads_exif_gps_and_xmp():
    assert parse_cr3_tags(CR3) == {
        272: Tag.from_text("EOS R"),
        tiff.EXIF: [{42036: Tag.from_text("RF35mm")}],
        tiff.GPS: [{1: Tag.from_text("N")}],
        700: Tag(DATATYPE.BYTE, b"<x/>"),
    }


def test_corrupt_boxes_yield_intact_tags():
    rng, actual = np.random.default_rng(0), set()
    for _ in range(1000):
        cr3 = np.frombuffer(CR3, np.uint8).copy()
        cr3[rng.integers(len(cr3), size=3)] = rng.integers(256, size=3)
        actual.add(len(parse_tiff(serialise_tiff(parse_cr3_tags(cr3.tobytes())))))
    assert {2, 3, 4} <= actual


def test_lens_specification_defaults_to_libraw_value():
    tags = [(50736, "2I", 4, (24, 1, 70, 1, 4, 1, 4, 1))]
    raw = decode_with_libraw(build_dng(to_raw(make_scene()).mosaic, "RGGB", 256, 4095, tags), {})
    (exif,) = tiff.get_children(raw.tags, "ExifTag")
    assert tiff.get_numbers(exif, 42034)[:2] == [24, 70]


@requires_program("exiftool")
@pytest.mark.parametrize("name", ["nikon-d1.nef", "nikon-d2h.nef", "panasonic-lx7.rw2"])
def test_dng_preserves_camera_maker_note_and_has_new_preview(data, derainer, tmp_path, name):
    source = data / "cameras" / name
    output = derainer.remove_file(source, tmp_path / "a.dng", strength=0)
    expected, actual = json.loads(run_exiftool("-json", "-MakerNotes:all", source, output))
    assert sum(actual.get(tag) == value for tag, value in expected.items()) > 0.8 * len(expected)
    with rawpy.imread(str(output)) as libraw_file:
        expected_preview = render_preview(unrain.read(source))
        assert (
            compute_rmse(
                np.array(Image.open(io.BytesIO(libraw_file.extract_thumb().data))), expected_preview
            )
            < 8
        )


@requires_program("exiftool")
def test_jpeg_preserves_camera_maker_note(data, derainer, tmp_path):
    with rawpy.imread(str(data / "cameras/panasonic-lx7.rw2")) as raw:
        (tmp_path / "a.jpg").write_bytes(raw.extract_thumb().data)
    unrain.write(unrain.read(tmp_path / "a.jpg"), tmp_path / "b.jpg")
    expected, actual = (
        run_exiftool("-MakerNotes:all", tmp_path / name) for name in ("a.jpg", "b.jpg")
    )
    assert actual == expected
    assert expected.count(b"\n") > 50


def test_developed_picture_omits_xmp_edits_and_orientation(tmp_path, derainer):
    exif = {40961: Tag.from_values(DATATYPE.SHORT, 65535), 40965: [{1: Tag.from_text("R03")}]}
    tags = {700: Tag(DATATYPE.BYTE, EDITED_XMP), tiff.EXIF: [exif]}
    unrain.write(to_raw(make_scene(), orientation=6, tags=tags), tmp_path / "a.dng")
    (tmp_path / "a.dng.xmp").write_bytes(EDITED_XMP)
    with Image.open(derainer.remove_file(tmp_path / "a.dng", tmp_path / "b.jpg")) as image:
        assert ImageOps.exif_transpose(image).size == (96, 128)
        assert image.getexif().get_ifd(tiff.EXIF) == {40961: 1}
        for packet in (image.info["xmp"], (tmp_path / "b.jpg.xmp").read_bytes()):
            assert b'xmp:Rating="4"' in packet
            assert not re.search(b"Orientation|filmicrgb", packet)
    output = derainer.remove_file(tmp_path / "a.dng")
    assert unrain.read(output).tags[700].data.startswith(EDITED_XMP.partition(b"</rdf:RDF>")[0])
    assert (tmp_path / "a-unrain.dng.xmp").read_bytes() == EDITED_XMP


def test_jpeg_overrides_xmp_orientation_and_omits_motion_photo(tmp_path, derainer):
    exif = Image.Exif()
    exif[274] = 1
    RAINY_SCENE.save(tmp_path / "a.jpg", exif=exif, xmp=EDITED_XMP)
    with Image.open(derainer.remove_file(tmp_path / "a.jpg")) as image:
        assert ImageOps.exif_transpose(image).size == RAINY_SCENE.size
        assert b"MotionPhoto" not in image.info["xmp"]
        assert b"filmicrgb" in image.info["xmp"]


def test_read_parses_png_text_exif(tmp_path):
    exif, info = (
        b"Exif\0\0" + serialise_tiff({274: Tag.from_values(DATATYPE.SHORT, 6)}),
        PngImagePlugin.PngInfo(),
    )
    info.add_text("Raw profile type exif", f"\nexif\n{len(exif):8}\n{exif.hex()}\n", zip=True)
    RAINY_SCENE.save(tmp_path / "a.png", pnginfo=info)
    assert unrain.read(tmp_path / "a.png").orientation == 6


@pytest.mark.parametrize("order", "<>")
def test_dng_preserves_private_data_and_maker_note(tmp_path, order):
    note, private_tag = (
        MakerNote(b"a maker's note", 700, order),
        Tag(DATATYPE.BYTE, b"Someone\0else's"),
    )
    fields = {"tags": {tiff.EXIF: [{37500: note}]}, "calibration": {50740: private_tag}}
    for dtype in (np.uint16, np.float32):
        raw = to_raw(make_scene(), **fields)
        unrain.write(
            replace(raw, mosaic=raw.mosaic.astype(dtype)), tmp_path / "a.dng", overwrite=True
        )
        decoded = unrain.read(tmp_path / "a.dng")
        assert (tiff.get_maker_note(decoded.tags), decoded.calibration[50740]) == (
            note,
            private_tag,
        )
        assert np.array_equal(decoded.mosaic, raw.mosaic)

"""The makers' proprietary metadata and a DNG's extra profiles, in each output."""

import json
import struct
import subprocess

import numpy as np
import pytest
from dngs import build_dng
from PIL import Image, PngImagePlugin
from raws import build_arw, build_directory, build_image_entries, build_tiff
from scenes import make_scene, requires_program, to_pixels, to_raw

import unrain
from unrain.io.metadata import private_data
from unrain.io.raw.cr3 import parse_cr3_tags
from unrain.io.raw.private_records import extract_private_tags
from unrain.io.tiff import parse_tiff
from unrain.photo import tiff
from unrain.photo.tiff import MakerNote, Tag

MOSAIC = to_raw(make_scene()).mosaic
requires_exiftool = requires_program("exiftool")


def read_tags(path, *names):
    output = subprocess.check_output(["exiftool", "-n", "-j", *(f"-{n}" for n in names), path])
    return {name: value for name, value in json.loads(output)[0].items() if name != "SourceFile"}


def convert_content(directory, content, source_name, output_name="b.dng"):
    (directory / source_name).write_bytes(content)
    unrain.write(unrain.read(directory / source_name), directory / output_name, overwrite=True)
    return directory / output_name


def build_box(name, body):
    return struct.pack(">I", 8 + len(body)) + name + body


def build_cr3():
    timed_note = build_tiff({0x95: "RF24-105mm F4 L", 0x4015: (7, b"vignetting table")})
    block = struct.pack("<II", 8 + len(timed_note), 0x927C) + timed_note
    sample = (
        struct.pack("<IH6x", 16, 1) + bytes(4) + struct.pack("<IH6x", 12 + len(block), 8) + block
    )
    boxes = {
        b"CMT1": build_tiff({271: "Canon", 272: "Canon EOS R"}),
        b"CMT3": build_tiff({7: "Firmware Version 1.8.0", 0x10: (4, [0x80000424])}),
        b"CTMD": b"",
        b"stsz": struct.pack(">3I", 0, len(sample), 1),
        b"co64": struct.pack(">IIQ", 0, 1, 1000),
    }
    header = build_box(b"moov", b"".join(build_box(*item) for item in boxes.items()))
    return header.ljust(1000, b"\0") + sample


def build_heap(entries):
    """Return a CIFF heap. A value with the flag 0x4000 in its code is stored in the table."""
    values, table = b"", struct.pack("<H", len(entries))
    for code, value in entries.items():
        field = value if code & 0x4000 else struct.pack("<II", len(value), len(values))
        table += struct.pack("<H8s", code, field)
        values += b"" if code & 0x4000 else value
    return values + table + struct.pack("<I", len(values))


CRW = b"II\x0e\0\0\0HEAPCCDR" + build_heap(
    {
        0x2005: b"sensor data",
        0x2007: b"rainy preview",
        0x300A: build_heap(
            {0x5817: struct.pack("<I", 1010117), 0x2807: build_heap({0x810: b"Zoe\0"})}
        ),
    }
)


@requires_exiftool
@pytest.mark.parametrize("name", ["a.dng", "a.jpg"])
def test_cr3_maker_note_includes_timed_metadata(tmp_path, name):
    unrain.write(to_raw(make_scene(), tags=parse_cr3_tags(build_cr3())), tmp_path / name)
    assert read_tags(tmp_path / name, "MakerNotes:all", "Warning") == {
        "CanonFirmwareVersion": "Firmware Version 1.8.0",
        "CanonModelID": 0x80000424,
        "LensModel": "RF24-105mm F4 L",
        "VignettingCorrVersion": ord("v"),
    }
    assert b"vignetting table" in (tmp_path / name).read_bytes()


@requires_exiftool
def test_crw_records_are_kept_without_images(tmp_path):
    unrain.write(
        to_raw(make_scene(), calibration=extract_private_tags(CRW, {})), tmp_path / "a.dng"
    )
    actual = read_tags(tmp_path / "a.dng", "MakerNotes:all", "Warning")
    assert actual == {"FileNumber": 1010117, "OwnerName": "Zoe"}


def test_corrupt_crw_and_cr3_metadata_does_not_raise():
    rng, has_records = np.random.default_rng(0), set()
    for _ in range(300):
        crw, cr3 = (np.frombuffer(content, np.uint8).copy() for content in (CRW, build_cr3()))
        for content in (crw, cr3):
            content[rng.integers(len(content), size=4)] = rng.integers(256, size=4)
        has_records.add(bool(extract_private_tags(crw.tobytes(), {})))
        assert len(parse_cr3_tags(cr3.tobytes())) <= 3
    assert has_records == {False, True}


@requires_exiftool
def test_mrw_keeps_exif_maker_note_and_blocks(tmp_path):
    note = build_directory({0: (7, b"MLT0")}, 0)
    exif = {33434: (5, [0.5]), 37500: (7, note)}
    blocks = {
        b"\0PRD": b"21810002" + struct.pack(">4H4B2H", *MOSAIC.shape * 2, 16, 12, 0x52, 0, 0, 1),
        b"\0WBG": struct.pack(">4B4H", 2, 2, 2, 2, 512, 256, 256, 384),
        b"\0TTW": build_tiff({271: "MINOLTA", 272: "DYNAX 7D", 315: "Zoe", 34665: exif}),
    }
    header = b"".join(name + len(body).to_bytes(4) + body for name, body in blocks.items())
    content = b"\0MRM" + len(header).to_bytes(4) + header + MOSAIC.astype(">u2").tobytes()
    output = convert_content(tmp_path, content, "a.mrw")
    assert read_tags(output, "Artist", "MakerNoteVersion", "WB_RGGBLevels") == {
        "Artist": "Zoe",
        "MakerNoteVersion": "MLT0",
        "WB_RGGBLevels": "512 256 256 384",
    }


@requires_exiftool
def test_arw_keeps_sr2_block(tmp_path):
    start = len(build_arw(MOSAIC, {})) + 100
    entries = {0x7200: (4, [start + 42]), 0x7201: (4, [16]), 0x7221: (4, [0x44332211])}
    root = {271: "SONY", 272: "ILCE-7M3", 330: build_image_entries(MOSAIC, 14)}
    content = build_tiff(root | {50740: (1, struct.pack("<I", start))}, MOSAIC.tobytes())
    block = build_directory(entries, start) + b"enciphered bytes"
    tags = extract_private_tags(content.ljust(start, b"\0") + block, parse_tiff(content))
    unrain.write(to_raw(make_scene(), calibration=tags), tmp_path / "a.dng")
    assert read_tags(tmp_path / "a.dng", "SR2SubIFDKey") == {"SR2SubIFDKey": 0x44332211}
    assert block in (tmp_path / "a.dng").read_bytes()


@requires_exiftool
@pytest.mark.parametrize(
    ("name", "group"), [("canon-s40.crw", "MakerNotes"), ("panasonic-lx7.rw2", "PanasonicRaw")]
)
def test_dng_keeps_private_records_of_real_file(data, tmp_path, name, group):
    unrain.write(unrain.read(data / "cameras" / name), tmp_path / "a.dng")
    expected, actual = (
        read_tags(path, f"{group}:all") for path in (data / "cameras" / name, tmp_path / "a.dng")
    )
    assert len(expected.items() & actual.items()) > 0.9 * len(expected) > 10


def test_nef_lens_tag_is_kept_through_two_conversions(tmp_path):
    info = b"Nikon\0\2\0\0\0" + build_tiff({5: (7, b"0100\3" + bytes(79))})
    image = build_image_entries(MOSAIC, 16) | {0xC7D5: (7, info)}
    content = build_tiff(
        {271: "NIKON CORPORATION", 272: "NIKON D700", 330: image}, MOSAIC.tobytes()
    )
    for name in ("a.nef", "a.dng"):
        content = convert_content(tmp_path, content, name).read_bytes()
        assert tiff.get_children(parse_tiff(content), "SubIFDs")[0][0xC7D5].data == info


def test_developed_picture_has_maker_note_of_private_data(tmp_path):
    note = MakerNote(b"a maker's note", 700, ">")
    calibration = private_data.build_private_tags(b"Pano", b"II\0")
    raw = to_raw(make_scene(), tags={tiff.EXIF: [{37500: note}]}, calibration=calibration)
    unrain.write(raw, tmp_path / "a.dng")
    unrain.write(unrain.read(tmp_path / "a.dng"), tmp_path / "a.jpg")
    assert tiff.get_maker_note(unrain.read(tmp_path / "a.jpg").tags) == note


@requires_exiftool
def test_developed_jpeg_has_nikon_note_without_its_preview(data, tmp_path):
    source = data / "cameras/nikon-d2h.nef"
    unrain.write(unrain.read(source), tmp_path / "a.jpg")
    names = ("ShutterCount", "Lens", "LensIDNumber", "Warning")
    assert read_tags(tmp_path / "a.jpg", *names) == read_tags(source, *names) != {}


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp"])
@pytest.mark.parametrize("order", "<>")
def test_picture_keeps_maker_note_over_64_kb(tmp_path, name, order):
    note = MakerNote(b"\1" * 70_000, 900, order)
    pixels = np.random.default_rng(0).integers(65536, size=(70, 9, 3), dtype=np.uint16)
    unrain.write(unrain.Picture(pixels, tags={tiff.EXIF: [{37500: note}]}), tmp_path / name)
    picture = unrain.read(tmp_path / name)
    assert tiff.get_maker_note(picture.tags) == note
    assert np.array_equal(
        picture.pixels, unrain.Picture(pixels).quantise_pixels(picture.pixels.dtype)
    )


def build_profile(order, name):
    signature = b"IIRC" if order == "<" else b"MMCR"
    entries = struct.pack(f"{order}HHIIHHII", 50936, 2, 8, 38, 50940, 11, 2, 46)
    values = name.ljust(8, b"\0") + struct.pack(f"{order}2f", 0.25, 0.5)
    return signature + struct.pack(f"{order}IH", 8, 2) + entries + bytes(4) + values


@requires_exiftool
@pytest.mark.parametrize("file_order", "<>")
def test_dng_keeps_extra_profiles(tmp_path, file_order):
    tags = [(50933, "I", 3, (2**16, 2**16 + 54, 2**30))]
    content = build_dng(MOSAIC, "RGGB", 256, 4095, tags, byteorder=file_order).ljust(2**16, b"\0")
    content += build_profile("<", b"Vivid") + build_profile(">", b"Neutral")
    output = convert_content(tmp_path, content, "a.dng")
    command = ["exiftool", "-a", "-b", "-ProfileName", "-ProfileToneCurve", output]
    assert subprocess.check_output(command) == b"VividNeutral" + b"0.25 0.5" * 2


def build_structure_tags(order):
    header = struct.pack(f"{order}2I4dI5f", 1, 1, 0.5, 0.25, 0.1, 0.2, 2, 1, 2, 3, 4, 5)
    return {
        52525: header + struct.pack(f"{order}2f", 1.5, 2.5),
        52544: header + struct.pack(f"{order}I3f2H", 1, 1, 0.5, 2, 300, 400),
        52543: struct.pack(f"{order}2I", 2, 0)
        + struct.pack(f"{order}H3s5B24H", 3, b"sky", 2, 1, 0, 0, 0, *range(24))
        + struct.pack(f"{order}H5B24f", 0, 2, 2, 0, 0, 0, *range(24)),
        52551: struct.pack(f"{order}2Hf", 1, 1, 4),
        52533: struct.pack(f"{order}H4I", 0, 1, 3, 2, 7),
    }


@pytest.mark.parametrize("output_order", "<>")
def test_profile_structures_follow_output_byte_order(tmp_path, output_order):
    tags = [(code, 7, len(value), value) for code, value in build_structure_tags(">").items()]
    (tmp_path / "a.dng").write_bytes(build_dng(MOSAIC, "RGGB", 256, 4095, tags, byteorder=">"))
    raw = unrain.read(tmp_path / "a.dng")
    raw.tags[tiff.EXIF] = [{37500: MakerNote(b"a maker's note", 700, output_order)}]
    raw.calibration[50740] = Tag(1, b"Vendor\0")  # the note stays in EXIF and sets the byte order
    unrain.write(raw, tmp_path / "b.dng")
    output = (tmp_path / "b.dng").read_bytes()
    assert all(value in output for value in build_structure_tags(output_order).values())


@requires_exiftool
@pytest.mark.parametrize("name", ["b.jpg", "b.tif", "b.webp"])
def test_png_text_and_resolution_are_converted(tmp_path, name):
    info = PngImagePlugin.PngInfo()
    for keyword, text in {"Title": "雨", "Author": "Zoë", "Copyright": "<A & B>\x01"}.items():
        info.add_text(keyword, text, zip=keyword == "Author")
    Image.fromarray(to_pixels(make_scene())).save(tmp_path / "a.png", pnginfo=info, dpi=(300, 300))
    unrain.write(unrain.read(tmp_path / "a.png"), tmp_path / name)
    assert read_tags(tmp_path / name, "Title", "Creator", "Rights", "EXIF:XResolution") == {
        "Title": "雨",
        "Creator": "Zoë",
        "Rights": "<A & B>",
        "XResolution": 300,
    }

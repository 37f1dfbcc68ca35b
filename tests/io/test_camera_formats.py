"""Generated files of several makers. LibRaw's development of each source is the reference."""

import io
import struct

import numpy as np
import pytest
import rawpy
from raws import (
    build_arw,
    build_iiq,
    build_image_entries,
    build_nef,
    build_orf,
    build_raf,
    build_rw2,
    build_tiff,
)
from scenes import make_scene, to_raw

import unrain
from unrain.io.develop import develop_linear
from unrain.io.raw.decode import decode_raw
from unrain.io.write import encode_photo
from unrain.photo.formats import Format
from unrain.photo.opcodes import parse_opcodes
from unrain.photo.tiff import get_numbers

MOSAIC = to_raw(make_scene(120, 160)).mosaic  # its half diagonal is 100 pixels
ROW_OFFSETS = np.random.default_rng(0).integers(-200, 200, (120, 2))
STYLE_MATRIX = {0x200: (3, np.array([420, -130, -34, -50, 370, -64, 10, -140, 386]) % 2**16)}
SOURCES = {
    "Olympus with a picture style matrix": build_orf(MOSAIC, STYLE_MATRIX),
    "Phase One": build_iiq(16 * MOSAIC, 1024, ROW_OFFSETS),
    "no white balance": build_arw(MOSAIC + 512, {}),
    "Nikon": build_nef(MOSAIC, {}),
    "Nikon multiple exposure": build_nef(
        MOSAIC, {0xB0: (7, b"0100" + struct.pack("<3I", 1, 2, 0))}
    ),
}
KNOTS = np.sqrt(np.arange(1, 10) / 8)
FUJIFILM_TABLES = {
    0xF00B: [11, *KNOTS, *(-4 * KNOTS**2)],
    0xF00F: [11, *KNOTS, *(5e-4 * KNOTS**2), *(-3e-4 * KNOTS**2), 11],
    0xF010: [11, *KNOTS, *(100 - 35 * KNOTS**2)],
}
RADII = np.linspace(0.1, 0.9, 9)


def develop_with_libraw(data):
    with rawpy.imread(io.BytesIO(data)) as source:
        return source.postprocess(use_camera_wb=True, no_auto_bright=True, adjust_maximum_thr=0)


def convert_to_dng(data):
    return decode_raw(encode_photo(decode_raw(data), Format.DNG))


def get_lens_opcodes(data):
    return {
        o.id: o.parameters for o in parse_opcodes(convert_to_dng(data).calibration, "OpcodeList3")
    }


def evaluate_warp(parameters, radii):
    """Return each plane's sensor radius for the corrected `radii`, by the DNG specification."""
    values = np.frombuffer(parameters[4:], ">f8")
    assert values[-2:].tolist() == [0.5, 0.5]
    planes = values[:-2].reshape(int.from_bytes(parameters[:4]), 6)
    return np.array([radii * np.polyval(plane[3::-1], radii**2) for plane in planes])


def build_distortion_info(is_enabled=1, unit=100):
    words = np.zeros(16, "<i2")
    words[[4, 5, 7, 8, 11, 12]] = 330, 650, is_enabled, 3300, -100, unit
    return {0x119: (7, words.tobytes())}


@pytest.mark.parametrize("name", SOURCES)
def test_output_develops_like_source_in_libraw(name):
    expected = develop_with_libraw(SOURCES[name])
    actual = develop_with_libraw(encode_photo(decode_raw(SOURCES[name]), Format.DNG))
    assert np.abs(actual.astype(int) - expected).mean() < 0.2


def test_multiple_exposure_is_not_white_balanced_twice():
    assert decode_raw(SOURCES["Nikon"]).white_balance == (2, 1, 1.5)
    assert decode_raw(SOURCES["Nikon multiple exposure"]).white_balance == (1, 1, 1)


def test_phase_one_black_is_subtracted_by_row():
    expected = 16 * MOSAIC.astype(int) - 1024 + ROW_OFFSETS.repeat(80, 1)
    assert np.array_equal(decode_raw(SOURCES["Phase One"]).visible, expected[2:-1, 4:])


def test_panasonic_zeros_are_marked_and_interpolated():
    mosaic = MOSAIC.copy()
    mosaic[[40, 41, 70], [50, 90, 31]] = 0
    raw, intact_raw = (convert_to_dng(build_rw2(counts, {})) for counts in (mosaic, MOSAIC))
    assert raw.has_zero_bad_pixels
    assert np.array_equal(raw.mosaic, mosaic)
    (opcode,) = parse_opcodes(raw.calibration, "OpcodeList1")
    phase = ["RGGB", "GRBG", "GBRG", "BGGR"].index(raw.pattern)
    assert (opcode.id, opcode.parameters) == (4, struct.pack(">2I", 0, phase))
    assert np.allclose(develop_linear(raw), develop_linear(intact_raw), atol=200)


def test_decode_rejects_second_frame():
    frames = {271: "PENTAX", 272: "PENTAX K-5", 330: build_image_entries(MOSAIC, 16)}
    assert decode_raw(build_tiff(frames, MOSAIC.tobytes())).size[0] == 120
    with pytest.raises(unrain.UnsupportedError, match="several frames"):
        decode_raw(build_tiff(frames | build_image_entries(MOSAIC, 16), MOSAIC.tobytes()))


def test_sony_lens_tags_survive_arw_and_dng():
    tables = {0x7032: [16, *range(16)], 0x7035: [32, *range(-16, 16)], 0x7037: [16, *range(-16, 0)]}
    raw = convert_to_dng(build_arw(MOSAIC + 512, {code: (8, t) for code, t in tables.items()}))
    raw = decode_raw(encode_photo(raw, Format.DNG))
    assert {code: get_numbers(raw.calibration, code) for code in tables} == tables


def test_panasonic_distortion_becomes_warp():
    parameters = get_lens_opcodes(build_rw2(MOSAIC, build_distortion_info(unit=110)))[1]
    r = RADII / 1.1
    corrected_radii = RADII * (2**15 + 3300 * r**2 + 330 * r**4 - 100 * r**6) / (2**15 + 650)
    assert np.allclose(evaluate_warp(parameters, corrected_radii), RADII, atol=1e-4)


@pytest.mark.parametrize("header", [b"OLYMPUS\0II\3\0", b"OM SYSTEM\0\0\0II\4\0"])
def test_olympus_distortion_becomes_warp(header):
    tags = {0x150A: (11, [-0.05, 0.01, -0.002, 0.98]), 0x150C: (11, [2e-4, 1e-4, 0, -3e-4, 0, 0])}
    r = 0.98 * RADII
    green = r - 0.05 * r**3 + 0.01 * r**5 - 0.002 * r**7
    expected = [green * (1.0002 + 1e-4 * green**2), green, green * 0.9997]
    parameters = get_lens_opcodes(build_orf(MOSAIC, tags, header))[1]
    assert np.allclose(evaluate_warp(parameters, RADII), expected, atol=1e-6)


@pytest.mark.parametrize(("crop_mode", "crop_factor"), [(0, 1), (2, 1.25)])
def test_fujifilm_tables_become_vignette_and_warp(crop_mode, crop_factor):
    opcodes = get_lens_opcodes(build_raf(MOSAIC, FUJIFILM_TABLES, crop_mode))
    assert list(opcodes) == [3, 1]
    squared_radii = (RADII / crop_factor) ** 2
    gains = np.polyval([*struct.unpack(">7d", opcodes[3])[4::-1], 1], RADII**2)
    assert np.allclose(gains, 1 / (1 - 0.35 * squared_radii), atol=0.012)
    red, green, blue = evaluate_warp(opcodes[1], RADII / (1 - 0.04 * squared_radii))
    assert np.allclose(green, RADII, atol=4e-4)
    assert np.allclose(red - blue, 8e-4 * squared_radii * RADII, atol=1e-5)


def test_fujifilm_pincushion_warp_stays_inside_sensor():
    tables = FUJIFILM_TABLES | {0xF00B: [11, *KNOTS, *(5 * KNOTS**2)]}
    _, green, _ = evaluate_warp(get_lens_opcodes(build_raf(MOSAIC, tables))[1], np.array([1.0]))
    assert green == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    "data",
    [
        build_rw2(MOSAIC, build_distortion_info(is_enabled=0)),
        build_rw2(MOSAIC, build_distortion_info(unit=236)),
        build_orf(MOSAIC, {0x150A: (11, [0, 0, 0, 1])}),
        build_orf(MOSAIC, {0x150A: (11, [-3, np.inf, 0, 1])}),
        build_raf(MOSAIC, FUJIFILM_TABLES | {0xF00B: [11, 0.5, 1, 0, 0]}),
        build_raf(MOSAIC, {0xF00B: [-100] * 19, 0xF00F: [0] * 29, 0xF010: [0] * 19}),
    ],
    ids=["disabled", "other pixel pitch", "identity", "infinite", "unknown layout", "zeros"],
)
def test_unusable_lens_data_gives_no_opcode(data):
    assert not get_lens_opcodes(data)

"""What precedes the demosaic in a DNG: its segments, frames, first opcode list and levels."""

import io
import struct
from dataclasses import replace

import numpy as np
import pytest
import rawpy
import tifffile
from dngs import DNG_BUILDERS, build_dng, build_gain_map, build_opcode_tag
from scenes import compute_rmse, make_textured_scene, to_raw

import unrain
from unrain.io.develop import develop_linear, render_preview
from unrain.io.dng.encode import encode_minimal_dng
from unrain.io.raw.decode import decode_raw
from unrain.io.tiff import list_extents, parse_tiff
from unrain.io.write import encode_photo
from unrain.photo.formats import Format
from unrain.photo.opcodes import parse_opcodes
from unrain.photo.tiff import build_text_tags

SCENE = make_textured_scene(132, 160)
MOSAIC = to_raw(SCENE).mosaic
LOSSLESS_OPTIONS = {
    "compression": "jpeg",
    "compressionargs": {"lossless": True, "bitspersample": 16},
    "bitspersample": 16,
}
LINEARISATION_TABLE = 64 + np.arange(4096) ** 2 // 512
TABLE_TAG = (50712, "H", 4096, LINEARISATION_TABLE.tolist())
AREA = struct.pack(">8I", 0, 0, 132, 160, 0, 1, 1, 1)
ROWS, COLUMNS = np.arange(132)[:, None] % 3, np.arange(160) % 3


def round_trip_dng(data):
    return decode_raw(encode_photo(decode_raw(data), Format.DNG))


def pack_entries(values, dtype):
    return AREA + np.size(values).to_bytes(4) + np.array(values, dtype).tobytes()


def zero_byte_range(data, start, count):
    return data[:start] + bytes(count) + data[start + count :]


@pytest.mark.parametrize(
    ("opcode", "expected"),
    [
        ((7, pack_entries(np.arange(4096)[::-1], ">u2")), 4095 - MOSAIC),
        ((8, AREA + struct.pack(">I2d", 1, 5, 2)), 5 + 2 * MOSAIC),
        (build_gain_map((0, 0, 132, 160, 0, 1, 1, 1), np.full((2, 2, 1), 2)), 2 * MOSAIC),
        ((10, pack_entries(ROWS, ">f4")), MOSAIC + ROWS),
        ((11, pack_entries(COLUMNS, ">f4")), MOSAIC + COLUMNS),
        ((12, pack_entries(ROWS, ">f4")), MOSAIC * ROWS),
        ((13, pack_entries(COLUMNS, ">f4")), MOSAIC * COLUMNS),
    ],
    ids=range(7, 14),
)
def test_first_opcode_list_is_applied_before_table(opcode, expected):
    tags = [TABLE_TAG, build_opcode_tag(opcode, code=51008)]
    raw = round_trip_dng(
        build_dng(MOSAIC, "RGGB", 64, 32000, tags, tile=(64, 64), **LOSSLESS_OPTIONS)
    )
    assert np.array_equal(raw.mosaic, LINEARISATION_TABLE[expected])
    assert 51008 not in raw.calibration


@pytest.mark.parametrize(("constant", "table_tags"), [(0, []), (4095, []), (0, [TABLE_TAG])])
def test_bad_pixel_constant_marks_same_pixels_in_output(constant, table_tags):
    stored_mosaic = MOSAIC.copy()
    stored_mosaic[5, 7], stored_mosaic[9, 9], stored_mosaic[11, 3] = constant, 1, 0
    tag = build_opcode_tag((4, struct.pack(">2I", constant, 0)), code=51008)
    raw = round_trip_dng(build_dng(stored_mosaic, "RGGB", 64, 32000, [tag, *table_tags]))
    assert raw.has_zero_bad_pixels
    assert np.array_equal(raw.mosaic == 0, stored_mosaic == constant)


def test_listed_bad_pixels_are_copied_and_interpolated():
    intact_mosaic = np.full((40, 40), 1000, np.uint16)
    stored_mosaic = intact_mosaic.copy()
    stored_mosaic[5, 7], stored_mosaic[10:30, 20] = 4095, 300
    body = struct.pack(">9I", 0, 1, 1, 5, 7, 10, 20, 30, 21)
    tags = [(50829, "I", 4, (2, 2, 40, 40)), build_opcode_tag((5, body), code=51008)]
    raw = round_trip_dng(build_dng(stored_mosaic, "RGGB", 256, 4095, tags))
    assert not raw.has_zero_bad_pixels
    assert parse_opcodes(raw.calibration, "OpcodeList1")[0].parameters == body
    assert np.array_equal(develop_linear(raw), develop_linear(replace(raw, mosaic=intact_mosaic)))


@pytest.mark.parametrize("black", [0, 256])
def test_per_plane_white_levels_develop_and_preview_grey(black):
    levels = np.array([12000, 16000, 14000])
    counts = np.rint(black + 0.3 * (levels - black) / [2, 1, 1.5]).astype(np.uint16)
    tags = [(50717, "I", 3, levels.tolist())]
    raw = round_trip_dng(build_dng(np.tile(counts, (32, 32, 1)), "linear", black, tags=tags))
    assert raw.plane_white.tolist() == levels.tolist()
    assert np.allclose(develop_linear(raw) / 65535, 0.3, atol=0.001)
    assert np.allclose(render_preview(raw), 149, atol=1)


def test_preview_applies_gain_maps():
    gain_map = build_gain_map((0, 0, 60, 200, 0, 1, 2, 2), [[[1.0], [3]], [[1], [3]]])
    mosaic = to_raw(np.full((60, 200, 3), 0.2)).mosaic
    raw = decode_raw(build_dng(mosaic, "RGGB", 256, 4095, [build_opcode_tag(gain_map)]))
    assert compute_rmse(render_preview(raw), unrain.develop(raw).to_rgb8()[::2, ::2]) < 1


def test_minimal_dng_avoids_libraw_size_override():
    """LibRaw takes a Pentax of this size for a K10D, and crops it."""
    tags = build_text_tags(Make="PENTAX", Model="PENTAX K10D", UniqueCameraModel="Pentax K10D")
    raw = unrain.Raw(np.zeros((2624, 3936), np.uint16), "RGGB", 0, 4095, tags=tags)
    data = encode_minimal_dng(replace(raw, calibration={50708: tags[50708]}))
    assert rawpy.imread(io.BytesIO(data)).sizes[:4] == (2624, 3936, 2624, 3936)


def test_missing_white_balance_stays_missing():
    source = build_dng(MOSAIC, "RGGB", 256, 4095, [(50728, 0)])
    expected, actual = (
        rawpy.imread(io.BytesIO(data)).postprocess(use_camera_wb=True)
        for data in (source, encode_photo(decode_raw(source), Format.DNG))
    )
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize("layout", [{"tile": (64, 64)}, {"rowsperstrip": 50}])
@pytest.mark.parametrize("position", [0, 0.02, 0.3, 0.6, 0.95])
def test_decode_rejects_erased_lossless_jpeg_data(layout, position):
    data = build_dng(MOSAIC, "RGGB", 256, 4095, **layout, **LOSSLESS_OPTIONS)
    start, size = list_extents(parse_tiff(data))[1]
    with pytest.raises(unrain.CorruptError, match="damaged"):
        decode_raw(zero_byte_range(data, start + int(position * size), 500))


def test_decode_rejects_erased_lossy_jpeg_data():
    data = DNG_BUILDERS["lossy"](SCENE)
    with pytest.raises(unrain.CorruptError, match="Corrupt JPEG data"):
        decode_raw(zero_byte_range(data, len(data) // 2, 500))


@pytest.mark.parametrize("value", [0, 4095, 32768])
def test_decode_accepts_flat_lossless_jpeg_tiles(value):
    mosaic = MOSAIC.copy()
    mosaic[30:] = value
    data = build_dng(mosaic, "RGGB", 0, 65535, tile=(64, 64), **LOSSLESS_OPTIONS)
    assert np.array_equal(round_trip_dng(data).mosaic, mosaic)


def test_decode_rejects_empty_tile():
    tiles = iter([np.ones((32, 32), np.float32), None])
    layout = {"shape": (32, 64), "dtype": np.float32, "tile": (32, 32), "compression": 8}
    with pytest.raises(unrain.CorruptError, match="tile 1"):
        decode_raw(build_dng(None, "RGGB", data=tiles, **layout))


def test_decode_rejects_chained_frames():
    file = io.BytesIO(build_dng(MOSAIC, "RGGB", 256, 4095))
    tifffile.imwrite(file, MOSAIC, append=True, photometric="cfa", metadata=None)
    with pytest.raises(unrain.UnsupportedError, match="several frames"):
        decode_raw(file.getvalue())

import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from dngs import build_dng, to_rationals
from scenes import make_scene, to_raw

import unrain
from unrain.io.develop import develop_linear
from unrain.io.raw.decode import decode_raw
from unrain.io.write import encode_photo
from unrain.photo.formats import Format

SOURCE_TAGS = [
    (50713, "H", 2, (1, 1)),  # BlackLevelRepeatDim
    (50714, "H", 1, (256,)),  # BlackLevel
    (50716, "2i", 96, to_rationals([1, -1] * 48)),  # BlackLevelDeltaV
    (50718, "2I", 2, to_rationals([1.5, 1.5])),  # DefaultScale
    (50719, "2I", 2, to_rationals([4.5, 2.5])),  # DefaultCropOrigin
    (50720, "H", 2, (60, 50)),  # DefaultCropSize
    (50722, "2i", 9, to_rationals(np.eye(3) + 0.1)),  # ColorMatrix2
    (50727, "2I", 3, to_rationals([1.25, 1, 1])),  # AnalogBalance
    (50730, "2i", 1, (1, 2)),  # BaselineExposure
    (50779, "H", 1, (21,)),  # CalibrationIlluminant2
    (50830, "H", 4, (0, 0, 2, 128)),  # MaskedAreas
    (50964, "2i", 9, to_rationals(np.eye(3) + 0.2)),  # ForwardMatrix1
    (51125, "2I", 4, to_rationals([0.1, 0.1, 0.9, 0.9])),  # DefaultUserCrop
]
WHITE_XY_TAGS = [(50728, 0), (50729, "2I", 2, to_rationals([0.35, 0.36]))]
BLACK_CODES = {50713, 50714, 50716, 50830}
COLOUR_CODES = {50721, 50722, 50727, 50729, 50778, 50779, 50964}
CHANGES = {
    "black": (0, BLACK_CODES),
    "white": (4000, set()),
    "white_balance": ((1.25, 1, 2.5), {50728, 50729}),
    "xyz_to_camera": (np.eye(3) + 0.25, COLOUR_CODES),
    "active": (unrain.Box(2, 4, 80, 100), BLACK_CODES),
    "crop": (unrain.Box(6, 8, 30, 40), {50719, 50720, 51125}),
    "pixel_aspect": (2, {50718}),
    "pattern": ("BGGR", BLACK_CODES),
    "orientation": (6, set()),
}
"""For each field, a new value and the codes of the source tags that it invalidates."""


def read_source(extra_tags=()):
    mosaic = to_raw(make_scene()).mosaic
    return decode_raw(build_dng(mosaic, "RGGB", 256, 4095, [*SOURCE_TAGS, *extra_tags]))


def read_output_tags(raw):
    """Return the tag values of `raw`'s DNG by code, as tifffile parses them."""
    with tifffile.TiffFile(io.BytesIO(encode_photo(raw, Format.DNG))) as file:
        root = file.pages.first
        return {t.code: np.ravel(t.value).tolist() for p in (root, root.pages[0]) for t in p.tags}


@pytest.mark.parametrize("extra_tags", [[], WHITE_XY_TAGS], ids=["neutral", "white xy"])
@pytest.mark.parametrize("name", CHANGES)
def test_replaced_field_is_written_and_other_fields_are_unchanged(name, extra_tags):
    source = read_source(extra_tags)
    value, stale_codes = CHANGES[name]
    decoded_raw = decode_raw(encode_photo(replace(source, **{name: value}), Format.DNG))
    for field in CHANGES:
        expected = value if field == name else getattr(source, field)
        actual = getattr(decoded_raw, field)
        assert actual == expected if field == "pattern" else np.allclose(actual, expected), field
    for code in source.calibration.keys() - stale_codes:
        assert decoded_raw.calibration[code] == source.calibration[code], code


def test_unchanged_fields_write_source_tags():
    source = read_source()
    tags = read_output_tags(replace(source, black=256, mosaic=source.mosaic + 1))
    for code, _, _, values in SOURCE_TAGS:
        assert tags[code] == list(values), code


@pytest.mark.parametrize(
    ("fields", "absent_codes"),
    [
        ({"black": 0}, {50716, 50830}),
        ({"xyz_to_camera": np.eye(3)}, {50722, 50727, 50779, 50964}),
        ({"active": unrain.Box(2, 0, 90, 128)}, {50716, 50830}),
        ({"crop": None}, {51125}),
        ({"pattern": "mono", "black": 256}, {50721, 50722, 50728, 50964}),
        ({"calibration": {}}, {50716, 50722, 50730, 50830, 51125}),
    ],
)
def test_replaced_field_removes_dependent_tags(fields, absent_codes):
    assert not read_output_tags(replace(read_source(), **fields)).keys() & absent_codes


def test_replaced_white_overrides_per_plane_levels():
    mosaic, levels = to_raw(make_scene(), "linear").mosaic, [4095, 4000, 3900]
    source = decode_raw(build_dng(mosaic, "linear", 256, tags=[(50717, "I", 3, levels)]))
    assert read_output_tags(source)[50717] == levels
    assert read_output_tags(replace(source, white=3000))[50717] == [3000] * 3


def test_calibration_stays_bound_after_pickling_and_in_another_raw():
    source = pickle.loads(pickle.dumps(read_source()))
    new_raw = unrain.Raw(source.mosaic, "RGGB", 0, 4095, calibration=source.calibration)
    for raw in (replace(source, black=0), new_raw):
        assert read_output_tags(raw)[50714] == [0, 1]  # one rational


def test_develop_uses_replaced_black():
    source = decode_raw(build_dng(np.full((40, 40), 256, np.uint16), "RGGB", 256, 4096))
    assert develop_linear(source).max() == 0
    assert develop_linear(replace(source, black=0, white_balance=(1, 1, 1))) == pytest.approx(
        4096, abs=2
    )


def test_equal_black_levels_are_written_once():
    mosaic = np.full((24, 24), 90, np.uint16)
    tags = [(50713, "H", 2, (2, 2)), (50714, "H", 4, [16] * 4), (50716, "2i", 24, [1, 1] * 24)]
    decoded_dng = decode_raw(build_dng(mosaic, "RGGB", white=255, tags=tags))
    for raw in (unrain.Raw(mosaic, "RGGB", (16,) * 4, 255), decoded_dng):
        output_tags = read_output_tags(raw)
        assert (output_tags[50713], output_tags[50714]) == ([1, 1], [16, 1])
        assert decode_raw(encode_photo(raw, Format.DNG)).black == raw.black

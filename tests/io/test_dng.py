import io

import numpy as np
import pytest
import tifffile
from dngs import DNG_BUILDERS, build_dng, to_rationals
from hypothesis import given, settings
from hypothesis import strategies as st
from imagecodecs import jpeg8_encode
from scenes import add_rain, make_scene, make_textured_scene, patterns, to_raw
from tifffile import DATATYPE

import unrain
from unrain.io.develop import render_preview
from unrain.io.dng.encode import encode_dng, encode_minimal_dng
from unrain.io.raw.decode import decode_raw
from unrain.io.tiff import build_image_tags, build_segment_tags, parse_tiff, serialise_tiff
from unrain.io.write import encode_photo
from unrain.photo import tiff
from unrain.photo.formats import Format
from unrain.photo.patterns import PATTERN_CELLS
from unrain.photo.tiff import Tag


@st.composite
def draw_raw(draw):
    height, width = draw(st.integers(26, 600)), draw(st.integers(26, 600))
    top, left = draw(st.integers(0, 7)), draw(st.integers(0, 7))
    white = draw(st.sampled_from([1023, 16383, 65535]))
    rng, pattern = np.random.default_rng(draw(st.integers(0, 99))), draw(patterns)
    shape = (top + height + 3, left + width + 2, *PATTERN_CELLS[pattern].shape[2:])
    dtype = draw(st.sampled_from([np.uint16, np.uint16, np.float32, np.float16]))
    return unrain.Raw(
        rng.integers(0, min(white + 1, 65000), shape).astype(dtype),
        pattern,
        draw(st.tuples(*[st.integers(0, 300)] * PATTERN_CELLS[pattern].size)),
        white,
        (1, 1, 1) if pattern == "mono" else (draw(st.floats(1, 3)), 1.0, draw(st.floats(1, 3))),
        orientation=draw(st.integers(1, 8)),
        active=unrain.Box(top, left, height, width),
        crop=draw(st.sampled_from([None, unrain.Box(3, 2, height - 5, width - 4)])),
    )


def encode_with_tags(raw, tags):
    root = (
        parse_tiff(encode_minimal_dng(raw))
        | build_segment_tags("Strip", [raw.mosaic.tobytes()], RowsPerStrip=96)
        | tags
    )
    return serialise_tiff({code: tag for code, tag in root.items() if tag})


CLEAN_SCENE = make_textured_scene(132, 160)

RAINY_SCENE = add_rain(CLEAN_SCENE)

LOSSLESS_OPTIONS = {
    "compression": "jpeg",
    "compressionargs": {"lossless": True, "bitspersample": 16},
}


@settings(max_examples=100)
@given(draw_raw())
def test_dng_round_trip_preserves_fields(raw):
    decoded_raw = decode_raw(encode_dng(raw, render_preview(raw)))
    assert np.array_equal(decoded_raw.mosaic, raw.mosaic)
    assert decoded_raw.mosaic.dtype == raw.mosaic.dtype
    for name in ("pattern", "black", "white", "orientation", "active"):
        assert getattr(decoded_raw, name) == getattr(raw, name), name
    original = unrain.Box(0, 0, *raw.size)
    assert (decoded_raw.crop or original) == (raw.crop or original)
    assert decoded_raw.white_balance == pytest.approx(raw.white_balance, rel=1e-5)
    assert np.allclose(decoded_raw.camera_to_srgb, raw.camera_to_srgb, atol=2e-3)


@pytest.mark.parametrize("width", [22, 32, 33, 255, 256, 257, 512])
def test_dng_round_trip_at_tile_boundary_widths(width):
    raw = to_raw(make_scene(40, width))
    assert np.array_equal(decode_raw(encode_dng(raw, render_preview(raw))).mosaic, raw.mosaic)


def test_encode_copies_calibration_and_omits_digest():
    opcode_list, digest = Tag(DATATYPE.UNDEFINED, bytes(4)), Tag(DATATYPE.BYTE, bytes(16))
    exposure = Tag.from_values(DATATYPE.SRATIONAL, -0.35)
    raw = decode_raw(
        encode_with_tags(to_raw(make_scene()), {51009: opcode_list, 50730: exposure, 51111: digest})
    )
    with tifffile.TiffFile(io.BytesIO(encode_dng(raw, render_preview(raw)))) as file:
        first = file.pages.first
        assert first.tags[50730].value == (-7, 20)
        assert 51111 not in first.tags
        assert first.pages[0].tags[51009].value == bytes(4)


def test_white_balance_defaults_to_daylight():
    matrix = to_raw(make_scene()).xyz_to_camera / np.array([[2.5], [1], [1.25]])
    raw = decode_raw(encode_with_tags(to_raw(make_scene(), xyz_to_camera=matrix), {50728: None}))
    assert raw.white_balance == pytest.approx((2.5, 1, 1.25), rel=0.01)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        (
            {
                33421: Tag.from_values(DATATYPE.SHORT, [4, 4]),
                33422: Tag.from_values(DATATYPE.BYTE, np.kron([[0, 1], [1, 2]], [[1, 1], [1, 1]])),
            },
            "quad-Bayer",
        ),
        ({50710: Tag.from_values(DATATYPE.BYTE, [1, 3, 4, 5])}, "four-colour"),
        ({50711: Tag.from_values(DATATYPE.SHORT, 2)}, "staggered"),
        ({33422: Tag.from_values(DATATYPE.BYTE, [0, 0, 1, 2])}, "neither Bayer nor X-Trans"),
        ({259: Tag.from_values(DATATYPE.SHORT, 5)}, "unknown compression"),
        (
            {
                256: Tag.from_values(DATATYPE.LONG, 30000),
                257: Tag.from_values(DATATYPE.LONG, 20000),
            },
            "limit of 400 MP",
        ),
    ],
)
def test_decode_rejects_unsupported_layout(tags, cause):
    with pytest.raises(unrain.UnsupportedError, match=cause):
        decode_raw(encode_with_tags(to_raw(make_scene()), tags))


def test_black_level_pattern_is_averaged_and_copied():
    levels = np.arange(16).reshape(4, 4) + 100
    tags = [(50713, "H", 2, (4, 4)), (50714, "H", 16, levels.ravel().tolist())]
    tags += [(50716, "2i", 132, to_rationals([3] * 132))]
    raw = decode_raw(build_dng(to_raw(CLEAN_SCENE).mosaic, "RGGB", white=4095, tags=tags))
    assert raw.black == (108, 109, 112, 113)
    output_calibration = decode_raw(encode_photo(raw, Format.DNG)).calibration
    assert tiff.get_numbers(output_calibration, 50714) == levels.ravel().tolist()
    assert tiff.get_numbers(output_calibration, 50716) == [3] * 132


@pytest.mark.parametrize(
    ("tags", "balance"),
    [
        ([(50728, 0), (50729, "2I", 2, to_rationals([0.3127, 0.329]))], (2, 1, 1.5)),
        ([(50728, 0), (50729, "2I", 2, to_rationals([0.4476, 0.4074]))], (0.895, 1, 5.31)),
        ([(50728, "2I", 3, to_rationals([0, 0, 0]))], (2, 1, 1.5)),
        ([(50728, 0), (50721, 0)], (1, 1, 0.75)),
    ],
    ids=["D65", "tungsten", "zeros", "no matrix"],
)
def test_white_balance_fallback_round_trips(tags, balance):
    mosaic = to_raw(np.full((40, 40, 3), (0.4, 0.2, 0.4))).mosaic
    raw = decode_raw(build_dng(mosaic, "RGGB", 256, 4095, tags))
    assert raw.white_balance == pytest.approx(balance, rel=0.01)
    assert decode_raw(encode_photo(raw, Format.DNG)).white_balance == pytest.approx(
        balance, rel=0.01
    )


def test_pixel_aspect_round_trips_and_develops_square(derainer):
    scale = [(50718, "2I", 2, to_rationals([1, 2]))]
    raw = derainer.remove(
        decode_raw(build_dng(to_raw(RAINY_SCENE).mosaic, "RGGB", 256, 4095, scale))
    )
    assert decode_raw(encode_photo(raw, Format.DNG)).pixel_aspect == 0.5
    assert unrain.develop(raw).pixels.shape == (264, 160, 3)


def test_transparency_mask_is_copied():
    mask = np.tri(132, 160, dtype=np.uint8) * 255
    raw = to_raw(RAINY_SCENE, "linear")
    main_ifd = parse_tiff(build_dng(raw.mosaic, "linear", 256, 4095))
    main_ifd |= build_segment_tags("Strip", [raw.mosaic.tobytes()], RowsPerStrip=132)
    mask_ifd = build_image_tags(mask.shape, 8, 1, 4) | build_segment_tags(
        "Strip", [mask.tobytes()], RowsPerStrip=132
    )
    source = serialise_tiff(
        main_ifd | {tiff.SUB_IFDS: [mask_ifd | {254: Tag.from_values(DATATYPE.LONG, 4)}]}
    )
    with tifffile.TiffFile(io.BytesIO(encode_photo(decode_raw(source), Format.DNG))) as file:
        assert np.array_equal(file.pages.first.pages[1].asarray(), mask)


@pytest.mark.parametrize("variant", ["odd margins", "lossy", "HDR", "JPEG XL mosaic"])
def test_corrupt_dng_raises_only_unrain_error(variant):
    original, rng, error_count = (
        DNG_BUILDERS[variant](make_scene(30, 32)),
        np.random.default_rng(0),
        0,
    )
    for _ in range(250):
        corrupt_bytes = np.frombuffer(original, np.uint8).copy()
        corrupt_bytes[rng.integers(8, min(len(original), 900), size=2)] = rng.integers(256, size=2)
        try:
            encode_photo(decode_raw(corrupt_bytes.tobytes()), Format.DNG)
        except unrain.UnrainError:
            error_count += 1
    assert 0 < error_count < 240
    with pytest.raises(unrain.UnrainError, match="truncated"):
        decode_raw(original[:-200])


@pytest.mark.parametrize("pattern", ["RGGB", "mono", "linear"])
@pytest.mark.parametrize(
    "layout",
    [{"rowsperstrip": 32}, {"rowsperstrip": 132}, *({"tile": (64, w)} for w in (48, 80, 160, 256))],
)
@pytest.mark.parametrize("compression", [{}, LOSSLESS_OPTIONS | {"bitspersample": 16}])
def test_decode_handles_strip_and_tile_layouts(pattern, layout, compression):
    mosaic = to_raw(CLEAN_SCENE, pattern).mosaic
    data = build_dng(mosaic, pattern, 256, 4095, **layout, **compression)
    assert np.array_equal(decode_raw(data).mosaic, mosaic)


@pytest.mark.parametrize("rows", [32, 132])
def test_decode_handles_two_component_and_padded_strips(rows):
    mosaic = to_raw(CLEAN_SCENE).mosaic
    root, bands = (
        parse_tiff(build_dng(mosaic, "RGGB", 256, 4095)),
        np.split(mosaic, range(rows, 132, rows)),
    )
    jpeg_strips = [
        jpeg8_encode(b.reshape(len(b), -1, 2), lossless=True, bitspersample=16) for b in bands
    ]
    compressed_tags = (
        root
        | build_segment_tags("Strip", jpeg_strips, RowsPerStrip=rows)
        | {259: Tag.from_values(DATATYPE.SHORT, 7)}
    )
    padded_tags = root | build_segment_tags(
        "Strip", [band.tobytes() for band in bands], RowsPerStrip=rows
    )
    padded_tags[273] = tiff.Segments([band.tobytes() + bytes(10) for band in bands])
    for tags in (compressed_tags, padded_tags):
        assert np.array_equal(decode_raw(serialise_tiff(tags)).mosaic, mosaic)


def test_decode_rejects_multiple_frames():
    mosaic = to_raw(CLEAN_SCENE).mosaic
    frame = parse_tiff(build_dng(mosaic, "RGGB")) | build_segment_tags(
        "Strip", [mosaic.tobytes()], RowsPerStrip=132
    )
    with pytest.raises(unrain.UnsupportedError, match="several frames"):
        decode_raw(serialise_tiff(frame | {tiff.SUB_IFDS: [frame]}))

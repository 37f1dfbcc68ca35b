from dataclasses import replace

import numpy as np
import pytest
import rawpy
from hypothesis import given
from hypothesis import strategies as st

import unrain
from unrain.io.packing import PACKINGS


@pytest.mark.parametrize(
    ("packing", "row", "expected"),
    [
        # The byte tables of V4L2_PIX_FMT_SBGGR10P and V4L2_PIX_FMT_SBGGR12P
        ("mipi10", [0x12, 0x34, 0x56, 0xFF, 0b11_10_01_00], [0x048, 0x0D1, 0x15A, 0x3FF]),
        ("mipi12", [0x12, 0x45, 0x63, 0x78, 0xAB, 0xC9], [0x123, 0x456, 0x789, 0xABC]),
    ],
)
def test_packing_matches_v4l2_tables(packing, row, expected):
    dump = unrain.Dump(4, 2, "BGGR", 0, 2 ** PACKINGS[packing].bit_depth - 1, packing=packing)
    assert dump.decode(bytes(row * 2)).mosaic.tolist() == [expected] * 2
    assert dump.encode(unrain.Raw(np.uint16([expected] * 2), "BGGR", 0, 1023)) == bytes(row * 2)


def test_mipi10_matches_libraw(tmp_path):
    """LibRaw recognises a phone's headerless file by its size, which includes a trailer."""
    dump = unrain.Dump(2688, 1520, "BGGR", 0, 1023, packing="mipi10")
    raw = unrain.Raw(
        np.random.default_rng(0).integers(0, 1024, (1520, 2688), "u2"), "BGGR", 0, 1023
    )
    (tmp_path / "a.raw").write_bytes(dump.encode(raw).ljust(5_107_712, b"\0"))
    with rawpy.imread(str(tmp_path / "a.raw")) as libraw_file:
        assert np.array_equal(libraw_file.raw_image, raw.mosaic)


@given(
    st.sampled_from(list(PACKINGS)),
    st.sampled_from(["GRBG", "mono", "linear"]),
    st.integers(2, 9),
    st.integers(0, 5),
    st.integers(1, 3),
)
def test_frames_round_trip_with_padding(tmp_path_factory, packing, pattern, width, padding, count):
    directory = tmp_path_factory.mktemp("dump")
    source, output = directory / "source.bin", directory / "output.bin"
    dump = unrain.Dump(width, 3, pattern, 0, 2 ** PACKINGS[packing].bit_depth - 1, packing=packing)
    dump = replace(dump, stride=dump.frame_size // 3 + padding)
    source.write_bytes(np.random.default_rng(width).bytes(count * dump.frame_size))
    frames = list(unrain.read_frames(source, dump))
    assert len(frames) == count
    unrain.write_frames(frames, output, dump, template=source)
    assert output.read_bytes() == source.read_bytes()

    inverted = replace(frames[-1], mosaic=dump.white - frames[-1].mosaic)
    last_frame = replace(dump, frame=count - 1)
    assert np.array_equal(unrain.read(source, last_frame).mosaic, frames[-1].mosaic)
    for name, template in {"copied.raw": source, "zero.raw": None}.items():
        unrain.write(inverted, directory / name, dump=last_frame, template=template)
        assert np.array_equal(unrain.read(directory / name, dump).mosaic, inverted.mosaic)
        content = (directory / name).read_bytes()
        expected = source.read_bytes() if template else bytes(padding)
        assert content[len(content) - padding :] == expected[len(expected) - padding :]


@pytest.mark.parametrize(
    ("fields", "size", "cause"),
    [
        ({"packing": "mipi10"}, 61, "has 61 bytes.* 8x4: a frame has 40 as mipi10"),
        ({"stride": 20}, 64, "has 64 bytes.* 80 as u16"),
        ({"packing": "mipi10"}, 120, "holds 3 frames; select one with `frame`"),
        ({"packing": "mipi10", "frame": 3}, 120, "has frames 0 to 2"),
    ],
)
def test_read_rejects_mismatched_size(tmp_path, fields, size, cause):
    (tmp_path / "a.raw").write_bytes(bytes(size))
    with pytest.raises(unrain.UnsupportedError, match=f"a.raw: .*{cause}"):
        unrain.read(tmp_path / "a.raw", unrain.Dump(8, 4, "RGGB", 0, 1023, **fields))


def test_read_rejects_packed_frames_without_packing(tmp_path):
    (tmp_path / "a.raw").write_bytes(np.random.default_rng(0).bytes(8 * 40))  # 5 frames of u16
    with pytest.raises(unrain.UnsupportedError, match="`packing` or `stride` are wrong"):
        unrain.read(tmp_path / "a.raw", unrain.Dump(8, 4, "RGGB", 0, 1023))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"packing": "mipi14"}, "must be one of"),
        ({"packing": "mipi10"}, "cannot hold white"),
        ({"packing": "mipi12", "stride": 11}, "at least 12 bytes"),
        ({"stride": 8}, "at least 16 bytes"),
        ({"frame": -1}, "at least 0"),
    ],
)
def test_dump_rejects_invalid_layout(fields, cause):
    with pytest.raises(unrain.InvalidValueError, match=cause):
        unrain.Dump(8, 4, "RGGB", 0, 4095, **fields)


@pytest.mark.parametrize(
    ("shape", "count", "has_dump", "cause"),
    [
        ((4, 8), 1024, True, "cannot hold a count of 1024"),
        ((8, 4), 0, True, "the mosaic is 4x8"),
        ((4, 8), 0, False, "describe that with `dump`"),
    ],
)
def test_write_rejects_mismatched_mosaic(tmp_path, shape, count, has_dump, cause):
    raw = unrain.Raw(np.full(shape, count, np.uint16), "RGGB", 0, 1023)
    dump = unrain.Dump(8, 4, "RGGB", 0, 1023, packing="mipi10") if has_dump else None
    with pytest.raises(unrain.InvalidValueError, match=cause):
        unrain.write(raw, tmp_path / "a.raw", dump=dump)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["width", "height", "stride", "frame"])
def test_dump_rejects_float_dimension(name):
    fields = {"width": 64, "height": 64, "pattern": "RGGB", "black": 0, "white": 255, name: 128.0}
    with pytest.raises(unrain.InvalidValueError, match=f"`{name}` must be an integer"):
        unrain.Dump(**fields)

import struct

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from tifffile import DATATYPE

import unrain
from unrain.io.tiff import parse_tiff, serialise_tiff
from unrain.photo import tiff
from unrain.photo.tiff import MakerNote, Tag


def test_parse_reads_big_endian_values():
    entries = struct.pack(">HHIHH", 274, 3, 1, 6, 0) + struct.pack(">HHII", 282, 5, 1, 38)
    root = parse_tiff(b"MM\0*\0\0\0\x08\0\x02" + entries + struct.pack(">III", 0, 145, 2))
    root = parse_tiff(serialise_tiff(root))
    assert (tiff.get_numbers(root, 274), tiff.get_numbers(root, 282)) == ([6], [72.5])


def test_corrupt_directory_round_trips_or_raises():
    exif = [{33434: Tag.from_values(DATATYPE.RATIONAL, 0.01), 40965: [{1: Tag.from_text("R98")}]}]
    valid_bytes = serialise_tiff(
        {271: Tag.from_text("Maker"), tiff.EXIF: exif, tiff.SUB_IFDS: [{}, {}]}
    )
    rng, error_count = np.random.default_rng(0), 0
    for _ in range(2000):
        corrupt_bytes = np.frombuffer(valid_bytes, np.uint8).copy()
        corrupt_bytes[rng.integers(len(valid_bytes), size=3)] = rng.integers(256, size=3)
        try:
            serialised_bytes = serialise_tiff(parse_tiff(corrupt_bytes.tobytes()))
        except unrain.CorruptError:
            error_count += 1
        else:
            assert serialise_tiff(parse_tiff(serialised_bytes)) == serialised_bytes
    assert 0 < error_count < 1000


@given(st.sampled_from("<>"), st.integers(8, 400), st.binary(min_size=5, max_size=200))
def test_serialise_preserves_maker_note_offset_and_byte_order(order, offset, note):
    exif = {
        34855: Tag.from_values(DATATYPE.SHORT, [200, 300, 400]),
        37500: MakerNote(note, offset, order),
    }
    root = {271: Tag.from_text("A maker's name"), tiff.EXIF: [exif]}
    serialised_bytes = serialise_tiff(root)
    assert serialised_bytes[offset : offset + len(note)] == note
    assert parse_tiff(serialised_bytes) == root


@pytest.mark.parametrize("is_bigtiff", [False, True])
def test_big_endian_iptc_keeps_its_byte_order(tmp_path, is_bigtiff):
    iptc = b"\x1c\x02\x00\x00\x02\x00\x04\x1c\x02\x78\x00\x0cHarbour rain"
    tags = [(33723, "I", 6, struct.unpack(">6I", iptc), True), (315, "s", 0, "Zoe", True)]
    options = {"byteorder": ">", "bigtiff": is_bigtiff, "extratags": tags}
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8), np.uint8), **options)
    for name in ("b.tif", "b.jpg"):
        unrain.write(unrain.read(tmp_path / "a.tif"), tmp_path / name)
        assert iptc in (tmp_path / name).read_bytes()
        assert tiff.get_text(unrain.read(tmp_path / name).tags, "Artist") == "Zoe"


@pytest.mark.parametrize(
    ("text", "encoding"), [("Café", "utf-16-be"), ("雨の日", "utf-16-be"), ("Café", "utf-16-le")]
)
def test_user_comment_follows_output_byte_order(text, encoding):
    value = b"UNICODE\0" + text.encode(encoding)
    header = struct.pack(">4sIHHHII4x", b"MM\0*", 8, 1, 37510, 7, len(value), 26)
    exif = parse_tiff(header + value)
    for order, output_encoding in (("<", "utf-16-le"), (">", "utf-16-be")):
        serialised_bytes = serialise_tiff(
            {tiff.EXIF: [exif | {37500: MakerNote(bytes(8), 200, order)}]}
        )
        assert b"UNICODE\0" + text.encode(output_encoding) in serialised_bytes

import io
import os
import socket
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin
from scenes import make_textured_scene, to_pixels

import unrain

PIXELS = to_pixels(make_textured_scene(160, 192))
JPEG_OPTIONS = [{}, {"progressive": True}, {"optimize": True}, {"restart_marker_rows": 2}]


def encode_pixels(format, **options):
    Image.fromarray(PIXELS).save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def zero_byte_range(content, start, count):
    return content[:start] + bytes(count) + content[start + count :]


@pytest.fixture
def read_content(tmp_path):
    def read_content(content):
        (tmp_path / "a.tif").write_bytes(content)
        return unrain.read(tmp_path / "a.tif")

    return read_content


@pytest.mark.parametrize("fraction", [0.3, 0.5, 0.8])
@pytest.mark.parametrize(
    ("format", "options"),
    [
        *(("JPEG", options | {"quality": 95}) for options in JPEG_OPTIONS),
        ("PNG", {}),
        *(("TIFF", {"compression": name}) for name in ("tiff_lzw", "tiff_adobe_deflate")),
        ("TIFF", {"compression": "jpeg", "quality": 95}),
    ],
)
def test_read_rejects_zeroed_run(read_content, format, options, fraction):
    content = encode_pixels(format, **options)
    assert np.array_equal(read_content(content).pixels, Image.open(io.BytesIO(content)))
    with pytest.raises(unrain.CorruptError, match="damaged"):
        read_content(zero_byte_range(content, int(fraction * len(content)), 512))


def test_read_rejects_zeroed_jpeg_tail(read_content):
    content = encode_pixels("JPEG", quality=100)
    with pytest.raises(unrain.CorruptError, match="Corrupt JPEG data"):
        read_content(zero_byte_range(content, len(content) - 4002, 4000))


def test_read_rejects_progressive_jpeg_without_last_scan(read_content):
    content = encode_pixels("JPEG", progressive=True)
    with pytest.raises(unrain.CorruptError, match="last scan"):
        read_content(content[: content.rindex(b"\xff\xda")])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\xff\xdb", b"junk\xff\xdb"),
        (b"\xff\xd9", b"slack bytes\xff\xd9"),
        (b"\xff\xd9", bytes(3000) + b"\xff\xd9"),
        (b"\xff\xd9", b"\xff\xd9trailer"),
        (b"\xff\xd9", b""),
        (b"\xff\xd1", bytes(12) + b"\xff\xd1"),
        (b"JFIF\0\1", b"JFIF\0\2"),
        (b"\3\x11\0\x3f\0", b"\3\x11\0\0\0"),
    ],
    ids=["header", "slack", "padding", "trailer", "no EOI", "restart", "JFIF", "scan parameters"],
)
def test_harmless_jpeg_warning_is_accepted_and_hides_no_damage(read_content, old, new):
    content = encode_pixels("JPEG", quality=95, restart_marker_rows=2 * (old == b"\xff\xd1"))
    altered_content = content.replace(old, new, 1)
    assert altered_content != content
    assert np.array_equal(read_content(altered_content).pixels, read_content(content).pixels)
    with pytest.raises(unrain.CorruptError):
        read_content(zero_byte_range(altered_content, len(content) * 2 // 3, 1500))


def test_read_rejects_missing_tiff_strip(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, compression="zlib", rowsperstrip=80)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        tag = file.pages.first.tags["StripByteCounts"]
        tag.overwrite((tag.value[0], 0))
    with pytest.raises(unrain.CorruptError, match="missing"):
        unrain.read(tmp_path / "a.tif")


def test_png_crc_error_is_fatal_only_if_it_affects_rendering(read_content):
    info = PngImagePlugin.PngInfo()
    info.add(b"gAMA", b"\0\1AB")
    info.add_text("Title", "rain")
    content = encode_pixels("PNG", pnginfo=info)
    assert np.array_equal(read_content(content.replace(b"rain", b"ruin")).pixels, PIXELS)
    with pytest.raises(unrain.CorruptError, match="CRC error in the gAMA"):
        read_content(content.replace(b"\0\1AB", b"\0\0AB"))


def test_png_with_large_text_and_profile_round_trips(tmp_path, read_content):
    profile, text = bytes(imagecodecs.cms_profile("srgb")).ljust(2**21, b"\0"), b"rain " * 2**19
    info = PngImagePlugin.PngInfo()
    info.add(b"zTXt", body := b"Comment\0\0" + zlib.compress(text))
    info.add_itxt("XML:com.adobe.xmp", text.decode(), zip=True)
    picture = read_content(encode_pixels("PNG", pnginfo=info, icc_profile=profile))
    unrain.write(picture, tmp_path / "b.png")
    decoded = unrain.read(tmp_path / "b.png")
    assert (decoded.icc_profile, decoded.tags[700].data) == (profile, text)
    assert body in (tmp_path / "b.png").read_bytes()


def test_12_bit_jpeg_keeps_its_depth(tmp_path, read_content):
    samples = PIXELS.astype(np.uint16) * 16
    content = bytes(imagecodecs.jpeg8_encode(samples, level=98, bitspersample=12))
    picture = read_content(content)
    assert np.array_equal(np.rint(picture.pixels / 65535 * 4095), imagecodecs.jpeg8_decode(content))
    unrain.write(picture, tmp_path / "b.jpg")
    decoded = unrain.read(tmp_path / "b.jpg").pixels
    assert np.abs(decoded.astype(int) - picture.pixels).mean() < 257 / 4
    with pytest.raises(unrain.CorruptError, match="truncated"):
        read_content(content[: len(content) // 2])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires POSIX special files")
def test_read_rejects_special_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("fifo.jpg")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket.jpg")
    for name in ("fifo.jpg", "socket.jpg"):
        with pytest.raises(unrain.UnreadableError, match="not a regular file"):
            unrain.read(name)

"""Photoshop's image resources and layers, and the PNG text chunks that hold such metadata."""

import base64
import io
import struct

import pytest
import tifffile
from PIL import Image, PngImagePlugin
from scenes import make_textured_scene, to_pixels

import unrain
from unrain.io.metadata.xmp import build_packet

PIXELS = to_pixels(make_textured_scene(32, 32))
Image.fromarray(PIXELS).save(_buffer := io.BytesIO(), "JPEG")
PREVIEW = _buffer.getvalue()
IPTC = b"\x1c\2\x19\0\4rain"


def build_resource(resource_id, data, name=b""):
    header = b"8BIM" + struct.pack(">HB", resource_id, len(name)) + name + bytes(~len(name) % 2)
    return header + struct.pack(">I", len(data)) + data + bytes(len(data) % 2)


THUMBNAIL = build_resource(0x40C, bytes(28) + PREVIEW)
PATH_RESOURCE = build_resource(2000, bytes(range(26)), b"Outline")


@pytest.mark.parametrize("suffixes", [("tif", "tif"), ("jpg", "jpg"), ("tif", "jpg", "tif")])
@pytest.mark.parametrize("knot_count", [1, 3000])
def test_paths_are_kept_without_thumbnail(tmp_path, suffixes, knot_count):
    paths = (
        PATH_RESOURCE
        + build_resource(2001, bytes(26 * knot_count))
        + build_resource(2999, b"\7Outline")
    )
    block = THUMBNAIL + build_resource(0x404, IPTC) + paths
    if (path := tmp_path / f"a.{suffixes[0]}").suffix == ".tif":
        tifffile.imwrite(path, PIXELS, extratags=[(34377, 1, len(block), block)])
    else:
        bodies = [b"Photoshop 3.0\0" + block[i : i + 60000] for i in range(0, len(block), 60000)]
        extra = b"".join(b"\xff\xed" + (len(body) + 2).to_bytes(2) + body for body in bodies)
        Image.fromarray(PIXELS).save(path, extra=extra)
    for suffix in suffixes[1:]:
        unrain.write(unrain.read(path), path := tmp_path / f"b.{suffix}")
        assert PATH_RESOURCE in path.read_bytes()
        assert PREVIEW[-100:] not in path.read_bytes()
        tags = unrain.read(path).tags
        assert (tags[34377].data, tags[33723].data) == (paths, IPTC)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("key", [b"Layr", b"Lr16"])
def test_read_rejects_layered_tiff(tmp_path, order, key):
    step = 1 if order == ">" else -1
    for layer_count in (1, -3):
        data = b"Adobe Photoshop Document Data Block\0"
        data += struct.pack(f"{order}4s4sI4x", b"8BIM"[::step], b"Patt"[::step], 1)
        data += struct.pack(f"{order}4s4sIh2x", b"8BIM"[::step], key[::step], 4, layer_count)
        tags = [(37724, 7, len(data), data)]
        tifffile.imwrite(tmp_path / f"{layer_count}.tif", PIXELS, byteorder=order, extratags=tags)
    assert (unrain.read(tmp_path / "1.tif").pixels == PIXELS).all()
    with pytest.raises(unrain.UnsupportedError, match="3 Photoshop layers"):
        unrain.read(tmp_path / "-3.tif")


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("8bim", THUMBNAIL + PATH_RESOURCE, PATH_RESOURCE),
        ("iptc", b"Photoshop 3.0\0" + THUMBNAIL + build_resource(0x404, IPTC), IPTC),
        ("iptc", IPTC + b"\x1c\2\xca" + len(PREVIEW).to_bytes(2) + PREVIEW, IPTC),
        ("exif", b"Exif\0\0II*\0\x08\0\0\0\1\0\x0f\1\2\0\4\0\0\0Foo\0\0\0\0\0" + PREVIEW, b"Foo"),
        ("xmp", build_packet(f'a="kept" b="{base64.b64encode(PREVIEW).decode()}"'), b"kept"),
    ],
    ids=["8bim", "iptc-resources", "iptc", "exif", "xmp"],
)
def test_png_raw_profile_is_written_without_thumbnail(tmp_path, name, data, expected):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text(f"Raw profile type {name}", f"\n{name}\n{len(data):8}\n{data.hex()}\n", True)
    Image.fromarray(PIXELS).save(tmp_path / "a.png", pnginfo=chunks)
    unrain.write(unrain.read(tmp_path / "a.png"), tmp_path / "b.png")
    content = (tmp_path / "b.png").read_bytes()
    with Image.open(tmp_path / "b.png") as image:
        text = image.info.get(f"Raw profile type {name}", "")
    content += bytes.fromhex("".join(text.split()[2:]))
    assert expected in content
    assert PREVIEW[-100:] not in content
    assert base64.b64encode(PREVIEW)[-100:] not in content

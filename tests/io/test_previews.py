import base64
import io
import struct

import numpy as np
import pytest
from PIL import Image
from scenes import make_scene, make_textured_scene, to_pixels, to_raw
from tifffile import DATATYPE

import unrain
from unrain.io.metadata.xmp import build_packet
from unrain.photo import tiff
from unrain.photo.tiff import MakerNote, Tag

Image.fromarray(to_pixels(make_textured_scene(64, 64))).save(_buffer := io.BytesIO(), "JPEG")
PREVIEW = _buffer.getvalue()
PREVIEW_BASE64 = base64.b64encode(PREVIEW).decode()
NAMESPACES = (
    'xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:own="urn:example:"'
    ' xmlns:GImage="http://ns.google.com/photos/1.0/image/"'
)


def build_photo(suffix, tags):
    is_raw = suffix == "dng"
    return (
        to_raw(make_scene(), tags=tags)
        if is_raw
        else unrain.Picture(to_pixels(make_scene()), tags=tags)
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "dng"])
def test_large_xmp_is_written_without_previews(tmp_path, suffix):
    history = "step " * 30_000
    packet = build_packet(
        f'{NAMESPACES} own:Digest="abc" GImage:Data="{PREVIEW_BASE64}" own:Copy="{PREVIEW_BASE64}"',
        f"<xmp:Thumbnails>{PREVIEW_BASE64}</xmp:Thumbnails><own:History>{history}</own:History>",
    )
    unrain.write(build_photo(suffix, {700: Tag(DATATYPE.BYTE, packet)}), tmp_path / f"a.{suffix}")
    output_xmp = unrain.read(tmp_path / f"a.{suffix}").tags[700].data.decode()
    assert 'own:Digest="abc"' in output_xmp
    assert history in output_xmp
    assert PREVIEW_BASE64[-100:] not in output_xmp
    assert suffix != "jpg" or b'own:Digest="abc"' in Image.open(tmp_path / "a.jpg").info["xmp"]


def test_extended_xmp_is_written_without_previews(tmp_path):
    extension = build_packet(f'{NAMESPACES} GImage:Data="{PREVIEW_BASE64}" own:Note="kept"')
    segments = b""
    for offset in (400, 0):
        body = b"http://ns.adobe.com/xmp/extension/\0" + 32 * b"A"
        body += (
            struct.pack(">II", len(extension), offset) + extension[offset : None if offset else 400]
        )
        segments += b"\xff\xe1" + (len(body) + 2).to_bytes(2) + body
    packet = build_packet(f'xmlns:n="http://ns.adobe.com/xmp/note/" n:HasExtendedXMP="{32 * "A"}"')
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", xmp=packet, extra=segments)
    unrain.write(unrain.read(tmp_path / "a.jpg"), tmp_path / "b.jpg")
    content = (tmp_path / "b.jpg").read_bytes()
    assert b'own:Note="kept"' in content
    assert b"HasExtendedXMP" not in content
    assert PREVIEW_BASE64[-100:].encode() not in content


@pytest.mark.parametrize("container", ["jpg", "dng", "DNGPrivateData"])
def test_maker_note_is_written_without_preview(tmp_path, container):
    entry = b"Nikon\0" + struct.pack(">HHI", 0x202, DATATYPE.LONG, 1)
    data = entry + len(PREVIEW).to_bytes(4) + PREVIEW + b"lens data"
    if container == "DNGPrivateData":
        path, photo = tmp_path / "a.dng", to_raw(make_scene(), calibration={50740: Tag(1, data)})
    else:
        path = tmp_path / f"a.{container}"
        photo = build_photo(container, {tiff.EXIF: [{37500: MakerNote(data, 900, ">")}]})
    unrain.write(photo, path)
    output_bytes = path.read_bytes().partition(entry)[2]
    length, body = int.from_bytes(output_bytes[:4]), output_bytes[4:]
    assert np.array(Image.open(io.BytesIO(body[:length]))).shape == (1, 1)
    assert body[length:].startswith(bytes(len(PREVIEW) - length) + b"lens data")

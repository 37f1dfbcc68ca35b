"""The motion clips, portrait maps and vendor segments of a phone's JPEG."""

import io
import re
import struct
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scenes import add_rain, make_scene, make_textured_scene, to_pixels

import unrain
from unrain.io import jpeg_stream
from unrain.io.metadata.xmp import GAIN_MAP_NAMESPACE, build_packet
from unrain.io.picture.mpf import join_images
from unrain.io.picture.trailer import is_complete_jpeg

GOOGLE_URI = "http://ns.google.com/photos/"
CAMERA_XMLNS = f'xmlns:GCamera="{GOOGLE_URI}1.0/camera/"'
CONTAINER_XMLNS = (
    f'xmlns:Container="{GOOGLE_URI}1.0/container/" xmlns:Item="{GOOGLE_URI}1.0/container/item/"'
)
HDR_ATTRIBUTES = f'xmlns:hdrgm="{GAIN_MAP_NAMESPACE}" hdrgm:Version="1.0"'
VIDEO = b"\0\0\0\x10ftypmp42\0\0\0\0" + b"\0\0\1\x08mdat" + bytes(range(256))
RAINY_SCENE = to_pixels(add_rain(make_scene()))


def encode_jpeg(pixels, **options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


ORIGINAL_JPEG, DEPTH_JPEG = (
    encode_jpeg(RAINY_SCENE),
    encode_jpeg(to_pixels(make_textured_scene(32, 32))),
)
GAIN_MAP = encode_jpeg(RAINY_SCENE[::2, ::2, 1], xmp=build_packet(HDR_ATTRIBUTES))


def build_directory(*items):
    entries = "".join(
        f'<rdf:li rdf:parseType="Resource"><Container:Item Item:Semantic="{name}"'
        f' Item:Mime="{"video/mp4" if name == "MotionPhoto" else "image/jpeg"}"'
        f' Item:Length="{size}"/></rdf:li>'
        for name, size in (("Primary", 0), *items)
    )
    return f"<Container:Directory><rdf:Seq>{entries}</rdf:Seq></Container:Directory>"


def build_samsung_trailer(*blocks):
    parts = [struct.pack("<2xHI", kind, len(name)) + name + data for kind, name, data in blocks]
    directory = struct.pack("<4sII", b"SEFH", 107, len(parts))
    for index, (kind, _, _) in enumerate(blocks):
        directory += struct.pack("<2xHII", kind, sum(map(len, parts[index:])), len(parts[index]))
    return b"".join(parts) + directory + struct.pack("<I4s", len(directory), b"SEFT")


def split_items(content):
    """Return the items in the directory of `content`, located forwards from the primary image."""
    offset, items = list(jpeg_stream.iterate_segments(content))[-1].offset, {}
    root = ElementTree.fromstring(Image.open(io.BytesIO(content)).info["xmp"])
    for item in root.iterfind(".//{*}Item"):
        fields = {name.partition("}")[2]: value for name, value in item.items()}
        items[fields["Semantic"]] = content[offset : (offset := offset + int(fields["Length"]))]
        offset += int(fields.get("Padding", 0))
    assert offset == len(content)
    return items


@pytest.fixture
def derain_jpeg(tmp_path, derainer):
    def derain_content(content):
        (tmp_path / "a.jpg").write_bytes(content)
        output = derainer.remove_file(tmp_path / "a.jpg", overwrite=True).read_bytes()
        assert output != content
        assert ORIGINAL_JPEG[-200:] not in output
        return output

    return derain_content


@pytest.mark.parametrize("has_gain_map", [False, True])
def test_container_keeps_clip_and_depth_without_original(tmp_path, derain_jpeg, has_gain_map):
    files = {"GainMap": GAIN_MAP} if has_gain_map else {}
    files |= {"Original": ORIGINAL_JPEG, "Depth": DEPTH_JPEG, "MotionPhoto": VIDEO}
    attributes = (
        f'{CAMERA_XMLNS} {CONTAINER_XMLNS} GCamera:MotionPhoto="1" {HDR_ATTRIBUTES * has_gain_map}'
    )
    directory = build_directory(*((name, len(data)) for name, data in files.items()))
    base = encode_jpeg(RAINY_SCENE, xmp=build_packet(attributes, directory))
    base = join_images(base[:20], base[20:], [GAIN_MAP] * has_gain_map)
    output = derain_jpeg(base + ORIGINAL_JPEG + DEPTH_JPEG + VIDEO)
    items = split_items(output)
    if has_gain_map:
        assert items["GainMap"].endswith(b"\xff\xd9")
        assert Image.open(io.BytesIO(items.pop("GainMap"))).size == (64, 48)
    assert items == {"Primary": b"", "Depth": DEPTH_JPEG, "MotionPhoto": VIDEO}
    assert b'GCamera:MotionPhoto="1"' in output
    assert output.count(b"<rdf:Description") == 1 + has_gain_map
    assert is_complete_jpeg(output)
    assert not is_complete_jpeg(output[:-1])
    unrain.write(unrain.read(tmp_path / "a.jpg"), tmp_path / "b.png")
    assert not re.search(b"MotionPhoto|Item:", (tmp_path / "b.png").read_bytes())


def test_samsung_trailer_is_reindexed_without_original(derain_jpeg):
    clip, time = (0xA30, b"MotionPhoto_Data", VIDEO), (0xA01, b"Image_UTC_Data", b"1700000000000")
    depth, image_block = (
        (0xAB1, b"DualShot_DepthMap_1", bytes(99)),
        (1, b"DualShot_1", ORIGINAL_JPEG),
    )
    trailer = build_samsung_trailer(time, image_block, clip, image_block, depth)
    size = len(trailer) - trailer.index(VIDEO)
    attributes = (
        f'{CAMERA_XMLNS} {CONTAINER_XMLNS} GCamera:MicroVideo="1" GCamera:MicroVideoOffset="{size}"'
    )
    packet = build_packet(attributes, build_directory(("MotionPhoto", size)))
    expected = build_samsung_trailer(time, clip, depth)
    assert derain_jpeg(encode_jpeg(RAINY_SCENE) + trailer).endswith(b"\xff\xd9" + expected)
    output = derain_jpeg(encode_jpeg(RAINY_SCENE, xmp=packet) + trailer)
    assert output.endswith(b"\xff\xd9" + expected)
    tail = expected[expected.index(VIDEO) :]
    assert split_items(output)["MotionPhoto"] == tail
    assert b'MicroVideoOffset="%d"' % len(tail) in output


@pytest.mark.parametrize("attributes", ["", f'GCamera:MicroVideoOffset="{len(VIDEO)}"'])
def test_clip_without_directory_is_kept(derain_jpeg, attributes):
    output = derain_jpeg(
        encode_jpeg(RAINY_SCENE, xmp=build_packet(f"{CAMERA_XMLNS} {attributes}")) + VIDEO
    )
    assert output.endswith(b"\xff\xd9" + VIDEO)
    assert attributes.encode() in output


def test_directory_of_missing_clip_is_removed(derain_jpeg):
    attributes = f'{CAMERA_XMLNS} {CONTAINER_XMLNS} GCamera:MotionPhoto="1"'
    packet = build_packet(attributes, build_directory(("MotionPhoto", 500)))
    assert b"MotionPhoto" not in derain_jpeg(encode_jpeg(RAINY_SCENE, xmp=packet))


def test_dynamic_depth_refers_to_primary_image(derain_jpeg):
    files = {
        "primary_image": b"",
        "android/original_image": ORIGINAL_JPEG,
        "android/depthmap": DEPTH_JPEG,
    }
    entries = "".join(
        f"<rdf:li><Container:Item><Item:Mime>image/jpeg</Item:Mime><Item:Length>{len(data)}"
        f"</Item:Length><Item:DataURI>{uri}</Item:DataURI></Container:Item></rdf:li>"
        for uri, data in files.items()
    )
    names = ("Device", "Container", "Item", "Image")
    packet = build_packet(
        " ".join(f'xmlns:{name}="{GOOGLE_URI}dd/1.0/{name.lower()}/"' for name in names),
        f"<Device:Container><Container:Directory><rdf:Seq>{entries}</rdf:Seq></Container:Directory>"
        '</Device:Container><Device:Cameras Image:ItemURI="android/original_image"/>',
    )
    output = derain_jpeg(encode_jpeg(RAINY_SCENE, xmp=packet) + ORIGINAL_JPEG + DEPTH_JPEG)
    assert output.endswith(b"\xff\xd9" + DEPTH_JPEG)
    extension = output.partition(b"/xmp/extension/\0")[2]
    assert re.findall(rb"Length>(\d+)", extension) == [b"0", b"%d" % len(DEPTH_JPEG)]
    assert b'ItemURI="primary_image"' in extension
    assert b"original_image" not in output


def test_vendor_segments_are_kept_without_previews(derain_jpeg):
    def build_segments(*segments):
        return jpeg_stream.serialise_segments(jpeg_stream.Segment(*segment) for segment in segments)

    retained_segments = [(0xE6, b"GoPro\0settings"), (0xEC, b"Ducky\0\0")]
    split_preview = [(0xE3, ORIGINAL_JPEG[:900]), (0xE4, ORIGINAL_JPEG[900:])]
    extra = build_segments(
        retained_segments[0],
        *split_preview,
        retained_segments[1],
        (0xE5, b"ACME" + ORIGINAL_JPEG),
        (0xEB, b"JP\0c2pa"),
    )
    output = derain_jpeg(encode_jpeg(RAINY_SCENE, extra=extra))
    assert build_segments(*retained_segments) in output
    assert b"ACME" in output
    assert b"c2pa" not in output
    assert ORIGINAL_JPEG[800:900] not in output


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF"])
@pytest.mark.parametrize("has_gain_map", [False, True])
def test_unknown_trailer_is_kept_with_stills_overwritten(derain_jpeg, format, has_gain_map):
    Image.fromarray(RAINY_SCENE).save(buffer := io.BytesIO(), format)
    still, suffix = buffer.getvalue(), b"depth" + encode_jpeg(RAINY_SCENE[:8, :8, 0]) + b"index\0"
    base = encode_jpeg(RAINY_SCENE)
    base = join_images(base[:20], base[20:], [GAIN_MAP] * has_gain_map)
    output = derain_jpeg(base + b"ACME" + still + suffix)
    head, _, trailer = output.partition(b"\xff\xd9ACME")
    assert head.count(b"\xff\xd8\xff") == 1 + has_gain_map
    assert trailer[len(still) :] == suffix
    if format == "JPEG":
        assert Image.open(io.BytesIO(trailer)).size == (1, 1)
    assert not any(trailer[200 * (format == "JPEG") : len(still)])
    assert is_complete_jpeg(output)


@pytest.mark.parametrize(
    "still",
    [ORIGINAL_JPEG[:-2], encode_jpeg(np.array(Image.fromarray(RAINY_SCENE).convert("L")))],
    ids=["truncated", "grey"],
)
def test_partial_still_in_unknown_trailer_is_overwritten(derain_jpeg, still):
    output = derain_jpeg(encode_jpeg(RAINY_SCENE) + b"ACME" + still)
    assert not any(output.partition(b"\xff\xd9ACME")[2][200:])
    assert b"ACME" in output


def test_unknown_data_before_clip_is_kept(derain_jpeg):
    packet = build_packet(CONTAINER_XMLNS, build_directory(("MotionPhoto", len(VIDEO))))
    output = derain_jpeg(encode_jpeg(RAINY_SCENE, xmp=packet) + b"debug data" + VIDEO)
    assert output.endswith(b"\xff\xd9debug data" + VIDEO)
    assert split_items(output)["MotionPhoto"] == VIDEO


def test_trailing_padding_is_removed(derain_jpeg):
    assert derain_jpeg(encode_jpeg(RAINY_SCENE) + bytes(99) + b"\xff" * 9).endswith(b"\xff\xd9")

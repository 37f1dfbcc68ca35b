"""Reading a video's frames as pictures, with ffmpeg as the reference."""

import struct

import numpy as np
import pytest
from scenes import requires_program
from videos import TEST_SOURCE, decode_video, run_ffmpeg

import unrain
from unrain.io.video.planes import PlaneCoding
from unrain.io.video.read import read_frames
from unrain.photo.colour_space import find_srgb_table

pytestmark = requires_program("ffmpeg")
GRADIENT = (
    "-f lavfi -i gradients=s=64x48:d=0.1:seed=1:c0=0xd04020:c1=0x20a0e0:x0=0:y0=0:x1=63:y1=47"
)


@pytest.mark.parametrize(
    "options",
    [
        "-pix_fmt yuv420p",
        "-pix_fmt yuv422p10le -colorspace bt709 -color_range pc",
        "-pix_fmt yuv444p12le -colorspace bt2020nc",
        "-pix_fmt gray",
        "-pix_fmt bgr0",
    ],
)
def test_read_frames_matches_ffmpeg_rgb(tmp_path, options):
    run_ffmpeg(GRADIENT, options, "-c:v ffv1", path := tmp_path / "a.mkv")
    expected = decode_video(path, "rgb24", (48, 64, 3), "-sws_flags accurate_rnd+full_chroma_int")
    actual = np.array([picture.to_rgb8() for picture in read_frames(path)])
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).mean() < 1


def test_read_frames_applies_display_matrix(tmp_path):
    run_ffmpeg(GRADIENT, "-pix_fmt yuv444p", path := tmp_path / "a.mp4")
    content, orientations = bytearray(path.read_bytes()), set()
    offset = content.rindex(b"tkhd") + 44
    for matrix in [(0, 1, -1, 0), (0, -1, 1, 0), (-1, 0, 0, -1), (-1, 0, 0, 1), (0, 1, 1, 0)]:
        a, b, c, d = (value << 16 for value in matrix)
        struct.pack_into(">5i", content, offset, a, b, 0, c, d)
        path.write_bytes(content)
        picture = next(read_frames(path))
        upright = picture.to_rgb8()
        assert np.abs(upright - decode_video(path, "rgb24", upright.shape)[0]).mean() < 1
        orientations.add(picture.orientation)
    assert orientations == {2, 3, 5, 6, 8}


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67", "bt709"])
def test_only_hdr_frames_have_transfer_curve(tmp_path, transfer):
    run_ffmpeg(GRADIENT, "-pix_fmt yuv420p10le -color_trc", transfer, path := tmp_path / "a.mp4")
    picture = next(read_frames(path))
    assert picture.pixels.dtype == np.uint16
    assert (find_srgb_table(picture.icc_profile) is None) == (transfer == "bt709")


@pytest.mark.parametrize("scan", ["tff", "bff"])
def test_interlaced_fields_are_in_temporal_order(tmp_path, scan):
    source = f"-f lavfi -i color=s=64x48:r=8:d=1,format=gray,geq=lum=30*N,interlace={scan}:0"
    run_ffmpeg(
        source,
        "-pix_fmt yuv420p -flags +ildct+ilme -r 4",
        f"-top {int(scan == 'tff')}",
        path := tmp_path / "a.mp4",
    )
    fields = list(read_frames(path))
    assert {field.pixels.shape for field in fields} == {(24, 64, 3)}
    assert [field.pixels.mean() for field in fields] == pytest.approx(range(0, 240, 30), abs=4)


def test_add_difference_keeps_out_of_gamut_samples_and_removes_superwhite_streak():
    coding, rng = PlaneCoding(3, 8, 1, False, (2, 2)), np.random.default_rng(0)
    planes = [rng.integers(256, size=shape, dtype=np.uint8) for shape in [(9, 11), (5, 6), (5, 6)]]
    planes[0][4, 4], planes[1][1:4, 1:4], planes[2][1:4, 1:4] = 250, 128, 128
    expected = [plane.copy() for plane in planes]
    expected[0][4, 4] = 16 + 219 * 85 / 255
    before = coding.convert_to_rgb(planes)
    after = before.copy()
    after[4, 4] = 85
    coding.add_difference(planes, before, after)
    assert all(map(np.array_equal, planes, expected))


def test_describe_reports_video_properties(tmp_path):
    run_ffmpeg(TEST_SOURCE, "-f lavfi -i sine=d=1", path := tmp_path / "a.MOV")
    expected = {"kind": "video", "width": 64, "height": 48, "codec": "h264", "frame_count": 10}
    expected |= {"streams": ["video", "audio"], "output": str(tmp_path / "a-unrain.MOV")}
    assert expected.items() <= unrain.describe(path).items()

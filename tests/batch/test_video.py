"""`remove` on video files. ffmpeg writes the inputs, and reads the outputs."""

import errno
import io
import os
import subprocess

import numpy as np
import pytest
from scenes import compute_rmse, read_directory, requires_program
from videos import PATCH, TEST_SOURCE, PatchDerainer, decode_video, probe_video, run_ffmpeg

import unrain
from unrain.io.video.read import read_frames

pytestmark = requires_program("ffmpeg")
AUDIO_SOURCE = "-f lavfi -i sine=d=1:r=8000"
STREAM_PROPERTIES = (
    *("codec_name", "width", "height", "pix_fmt", "sample_aspect_ratio", "disposition"),
    *("color_range", "color_space", "color_transfer", "color_primaries", "side_data_list"),
)


@pytest.fixture(scope="module")
def rainy_derainer():
    return PatchDerainer(first_rainy_index=2)


@pytest.fixture(scope="module")
def dry_derainer():
    return PatchDerainer(first_rainy_index=10**6)


@pytest.fixture(scope="module")
def clip_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "a.mp4"
    run_ffmpeg(TEST_SOURCE, AUDIO_SOURCE, "-movflags faststart", path)
    return path.read_bytes()


@pytest.fixture
def clip(tmp_path, clip_content):
    (tmp_path / "a.mp4").write_bytes(clip_content)
    return tmp_path / "a.mp4"


def run_job(derainer, source, output=None, **options):
    [outcome] = unrain.run_jobs(derainer, unrain.plan(source, output), **options)
    return outcome


def assert_same_streams(source, output):
    """Return ffprobe's documents of `source` and `output`, after comparing their streams."""
    expected, actual = probe_video(source), probe_video(output)
    for before, after in zip(expected["streams"], actual["streams"], strict=True):
        assert [after.get(n) for n in STREAM_PROPERTIES] == [
            before.get(n) for n in STREAM_PROPERTIES
        ]
        assert after["times"] == pytest.approx(before["times"], abs=0.001)
        if before["codec_type"] in ("audio", "subtitle"):
            assert after["hashes"] == before["hashes"]
    durations = [float(document["format"]["duration"]) for document in (expected, actual)]
    assert durations[1] == pytest.approx(durations[0], abs=0.002)
    return expected, actual


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
def test_streams_timestamps_and_metadata_are_kept(tmp_path, rainy_derainer, suffix):
    (subtitles := tmp_path / "a.srt").write_text("1\n00:00:00,200 --> 00:00:00,600\nHello\n")
    (chapters := tmp_path / "a.txt").write_text(
        ";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/10\nSTART=0\nEND=5\ntitle=One\n"
    )
    run_ffmpeg(
        *(TEST_SOURCE, AUDIO_SOURCE, "-i", subtitles, "-i", chapters, "-map_chapters 3"),
        r"-vf select=not(between(n\,2\,4)),setsar=4/3 -fps_mode vfr",
        "-colorspace bt709 -color_trc bt709 -color_primaries bt709 -color_range tv",
        "-c:s srt -c:a flac" if suffix == "mkv" else "-c:s mov_text -timecode 01:02:03:04",
        "-metadata creation_time=2020-01-02T03:04:05Z -metadata location=+48.8577+002.2950/",
        "-metadata title=Störm -metadata:s:a language=fra",
        source := tmp_path / f"a.{suffix}",
    )
    output = rainy_derainer.remove_file(source)
    assert output.name == f"a-unrain.{suffix}"
    expected, actual = assert_same_streams(source, output)
    assert len(actual["streams"][0]["times"]) == 7
    assert actual["streams"][1]["tags"]["language"] == "fra"
    assert actual["streams"][0]["tags"].get("timecode") == expected["streams"][0]["tags"].get(
        "timecode"
    )
    assert [(c["start_time"], c["tags"]) for c in actual["chapters"]] == [
        ("0.000000", {"title": "One"})
    ]
    tags = {name.lower(): value for name, value in actual["format"]["tags"].items()}
    assert (tags["title"], tags["creation_time"][:19]) == ("Störm", "2020-01-02T03:04:05")
    assert tags["location"].startswith("+48.857")
    assert run_job(rainy_derainer, source).status == "skipped"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", "-pix_fmt yuvj422p"),
        ("a.mp4", "-vf scale=63:47 -pix_fmt yuv444p10le"),
        ("a.mp4", "-flags +ildct+ilme -vf setfield=bff"),
        ("a.mp4", "-output_ts_offset 5 -c:a pcm_alaw -f mov"),
        ("a.mov", "-vf setsar=2 -c:v prores_ks -profile:v hq -pix_fmt yuv422p10le -c:a pcm_s16le"),
        ("a.webm", "-vf scale=63:47 -deadline realtime -an"),
    ],
)
def test_format_is_kept_and_encoding_is_visually_lossless(tmp_path, rainy_derainer, name, options):
    run_ffmpeg(TEST_SOURCE, AUDIO_SOURCE, options, source := tmp_path / name)
    expected, actual = assert_same_streams(source, output := rainy_derainer.remove_file(source))
    for key in ("interlaced_frame", "top_field_first"):
        assert actual["streams"][0]["frames"][0][key] == expected["streams"][0]["frames"][0][key]
    results = rainy_derainer.remove_sequence(read_frames(source))
    expected_luma = np.array([picture.to_rgb8() for picture in results]) @ [0.3, 0.59, 0.11]
    actual_luma = np.array([picture.to_rgb8() for picture in read_frames(output)]) @ [
        0.3,
        0.59,
        0.11,
    ]
    assert compute_rmse(actual_luma, expected_luma) < 2.55


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p10le", "gray"])
def test_samples_without_rain_keep_their_values(tmp_path, rainy_derainer, pixel_format):
    options = f"-vf scale=63:47 -c:v ffv1 -pix_fmt {pixel_format}"
    run_ffmpeg(TEST_SOURCE, options, source := tmp_path / "a.mkv")
    paths = (source, rainy_derainer.remove_file(source))
    before, after = (decode_video(path, pixel_format, (1,)).reshape(10, -1) for path in paths)
    is_changed, luma_size = before != after, 63 * 47
    assert not is_changed[:2].any()
    expected_mask = np.zeros((47, 63), bool)
    expected_mask[PATCH] = True
    assert np.array_equal(is_changed[:, :luma_size].any(0).reshape(47, 63), expected_mask)
    chroma_count = {"yuv420p": 64, "yuv422p10le": 128, "gray": 0}[pixel_format]
    assert is_changed[:, luma_size:].any(0).sum() <= chroma_count


def test_rotation_and_hdr_metadata_are_kept(tmp_path, rainy_derainer):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    run_ffmpeg(
        TEST_SOURCE,
        "-c:v libx265 -preset ultrafast -pix_fmt yuv420p10le -color_trc smpte2084",
        "-color_primaries bt2020 -colorspace bt2020nc",
        f"-x265-params log-level=none:master-display={display}:max-cll=1000,400",
        upright := tmp_path / "upright.mp4",
    )
    run_ffmpeg("-i", upright, "-c copy -metadata:s:v rotate=90", source := tmp_path / "a.mov")
    expected, actual = assert_same_streams(source, rainy_derainer.remove_file(source))
    before, after = (
        [item for item in document["streams"][0]["frames"][0]["side_data_list"] if len(item) > 1]
        for document in (expected, actual)
    )
    assert after == before
    assert {"max_luminance", "max_content"} <= {key for item in after for key in item}
    assert actual["streams"][0]["side_data_list"][0]["rotation"] == 90
    assert actual["streams"][0]["codec_tag_string"] == "hvc1"


def test_other_codec_becomes_h264_with_its_size_and_rotation(tmp_path, rainy_derainer):
    run_ffmpeg(TEST_SOURCE, "-vf scale=63:47 -c:v mjpeg", upright := tmp_path / "upright.mov")
    run_ffmpeg("-i", upright, "-c copy -metadata:s:v rotate=90", source := tmp_path / "a.mov")
    [stream] = probe_video(rainy_derainer.remove_file(source))["streams"]
    assert [stream[n] for n in ("codec_name", "width", "height", "color_range")] == [
        "h264",
        63,
        47,
        "pc",
    ]
    assert stream["side_data_list"][0]["rotation"] == 90


def test_edit_list_keeps_hidden_frames_hidden(clip, rainy_derainer, dry_derainer):
    run_ffmpeg("-ss 0.4 -i", clip, "-c copy", source := clip.with_name("trimmed.mp4"))
    _, actual = assert_same_streams(source, rainy_derainer.remove_file(source))
    assert len(actual["streams"][0]["times"]) == 6
    video, audio = probe_video(dry_derainer.remove_file(source, clip.with_name("b.mkv")))["streams"]
    assert len(video["times"]) == 6
    assert audio["times"][0] == pytest.approx(video["times"][0], abs=0.13)


def test_every_video_stream_is_processed_and_cover_art_is_kept(clip, rainy_derainer):
    unrain.write(unrain.Picture(np.zeros((16, 16, 3), np.uint8)), cover := clip.with_name("a.png"))
    options = "-map 0:v -map 0:v -map 1 -c copy -disposition:2 attached_pic"
    run_ffmpeg("-i", clip, "-i", cover, options, source := clip.with_name("b.mp4"))
    expected = probe_video(source)["streams"]
    for name in ("c.mp4", "c.mkv"):
        assert run_job(rainy_derainer, source, clip.with_name(name)).frame_count == 20
        actual = probe_video(clip.with_name(name))["streams"]
        assert [a["hashes"] == b["hashes"] for a, b in zip(actual, expected, strict=True)] == [
            False,
            False,
            True,
        ]
        assert actual[2]["disposition"]["attached_pic"]


def test_size_change_scales_to_largest_frame(tmp_path, rainy_derainer):
    parts = (
        f"-f lavfi -i testsrc2=s={size}:r=5:d=1 -bf 0 -f h264 -" for size in ("64x48", "96x72")
    )
    (stream_path := tmp_path / "a.h264").write_bytes(b"".join(map(run_ffmpeg, parts)))
    subprocess.run(["ffmpeg", "-v", "quiet", "-i", stream_path, "-c", "copy", tmp_path / "a.mp4"])
    [stream] = probe_video(rainy_derainer.remove_file(tmp_path / "a.mp4"))["streams"]
    assert [(frame["width"], frame["height"]) for frame in stream["frames"]] == [(96, 72)] * 10


def test_phone_boxes_are_kept_and_data_tracks_are_copied_or_reported(clip, rainy_derainer):
    options = "-c copy -timecode 01:00:00:00 -movflags use_metadata_tags -metadata com.apple.a=b"
    run_ffmpeg("-i", clip, options, source := clip.with_name("b.mov"))
    content = source.read_bytes()
    source.write_bytes(content.replace(b"tmcd", b"mebx") + b"vendor trailer")
    outcome = run_job(rainy_derainer, source)
    assert outcome.omitted_streams == ("data stream 2 (VideoHandler)",)
    assert probe_video(outcome.output)["format"]["tags"]["com.apple.a"] == "b"
    source.write_bytes(content.replace(b"tmcd", b"gpmd"))
    outcome = run_job(rainy_derainer, source)
    expected, actual = (probe_video(path)["streams"][2] for path in (source, outcome.output))
    assert (actual["codec_tag_string"], actual["hashes"]) == ("gpmd", expected["hashes"])


def test_dry_clip_is_copied(clip, dry_derainer):
    outcome = run_job(dry_derainer, clip)
    assert (outcome.changed, outcome.output.read_bytes()) == (False, clip.read_bytes())
    assert run_job(dry_derainer, clip).status == "skipped"
    expected = [stream["hashes"] for stream in probe_video(clip)["streams"]]
    for name in ("b.mov", "b.mkv"):
        remuxed = probe_video(dry_derainer.remove_file(clip, clip.with_name(name)))
        assert [stream["hashes"] for stream in remuxed["streams"]] == expected


def test_outcome_progress_and_memory(tmp_path):
    run_ffmpeg(TEST_SOURCE.replace("d=1", "d=4"), source := tmp_path / "a.mp4")
    derainer, progress = PatchDerainer(first_rainy_index=30), []
    outcome = run_job(
        derainer, source, strength=0.5, on_frame=lambda *counts: progress.append(counts)
    )
    assert (outcome.score, outcome.strength, outcome.changed) == (0.25, 0.125, True)
    assert (outcome.frame_count, outcome.fallback_count, outcome.fallback) == (40, 1, "a cut")
    assert progress == [(count, 40) for count in range(1, 41)]
    assert derainer.max_live_count <= 6


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_only_finished_output_is_skipped(clip, rainy_derainer, suffix):
    source = clip.with_name(f"b:\udcff.{suffix}")
    run_ffmpeg("-i", clip, "-c copy", source)
    source.chmod(0o600)
    output = run_job(rainy_derainer, source).output
    assert output.stat().st_mode & 0o777 == 0o600
    assert run_job(rainy_derainer, source).status == "skipped"
    assert run_job(rainy_derainer, source, strength=0.5).conflict == "was made with other options"
    os.truncate(output, output.stat().st_size - 10)
    assert run_job(rainy_derainer, source).output.stem.endswith("-unrain-3")


def test_interrupt_leaves_no_file(clip, rainy_derainer):
    def interrupt(completed_count, frame_count):
        assert not clip.with_name("a-unrain.mp4").exists()
        if completed_count == frame_count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_job(rainy_derainer, clip, on_frame=interrupt)
    assert list(clip.parent.iterdir()) == [clip]


def test_full_disk_is_reported(clip, rainy_derainer, monkeypatch):
    class FullFile(io.BytesIO):
        def write(self, content):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("unrain.io.files._create_file", lambda *arguments: FullFile())
    with pytest.raises(unrain.OutputError, match="No space left"):
        rainy_derainer.remove_file(clip)


def overwrite_bytes(content, marker, offset, replacement):
    start = content.index(marker) + offset
    return content[:start] + replacement + content[start + len(replacement) :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: b"", "empty"),
        (lambda content: b"#EXTM3U\n#EXTINF:1,\nother.mp4\n", "not an MP4, MOV or MKV"),
        (lambda content: content[:-500], "truncated"),
        (lambda content: content.replace(b"moov", b"free"), "recording was interrupted"),
        (lambda content: overwrite_bytes(content, b"mdat", 2000, b"\xff" * 2000), "damaged video"),
        (lambda content: content.replace(b"avc1", b"abcd"), "no decoder"),
    ],
)
def test_invalid_video_fails_with_cause(clip, rainy_derainer, damage, cause):
    clip.write_bytes(damage(clip.read_bytes()))
    error = run_job(rainy_derainer, clip).error
    assert (cause in error.cause, error.path) == (True, clip), error
    assert list(clip.parent.iterdir()) == [clip]


def test_damaged_matroska_cluster_is_not_skipped(clip, rainy_derainer):
    run_ffmpeg("-i", clip, "-c copy -cluster_time_limit 300", source := clip.with_name("b.mkv"))
    start, _, end = source.read_bytes().rpartition(b"\x1f\x43\xb6\x75")
    source.write_bytes(start + bytes(4) + end)
    with pytest.raises(
        unrain.CorruptError, match=f"no valid Matroska element at byte {len(start)}"
    ):
        rainy_derainer.remove_file(source)


@pytest.mark.parametrize("limit_name", ["MAX_MEGAPIXELS", "MAX_HOURS"])
def test_video_over_limit_is_refused_before_hashing(clip, rainy_derainer, monkeypatch, limit_name):
    monkeypatch.setattr(f"unrain.io.video.read.{limit_name}", 0.0001)
    monkeypatch.delattr("hashlib.file_digest")
    with pytest.raises(unrain.UnsupportedError, match=r"is over the limit of 0\.0001"):
        rainy_derainer.remove_file(clip)


def test_container_that_would_lose_subtitles_is_refused(clip, rainy_derainer):
    (subtitles := clip.with_name("a.srt")).write_text("1\n00:00:00,200 --> 00:00:00,600\nHello\n")
    run_ffmpeg("-i", clip, "-i", subtitles, "-c copy", source := clip.with_name("b.mkv"))
    initial_contents = read_directory(clip.parent)
    with pytest.raises(unrain.UnsupportedError, match="cannot hold its subtitle stream 2"):
        rainy_derainer.remove_file(source, clip.with_name("c.mp4"))
    assert read_directory(clip.parent) == initial_contents

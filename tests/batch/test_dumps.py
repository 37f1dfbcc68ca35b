import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scenes import add_rain, make_textured_scene, read_directory, run_command, to_pixels, to_raw

import unrain
from unrain.score.command_line import format_options

DUMP = unrain.Dump(126, 96, "GRBG", 64, 1023, (2, 1, 1.5), packing="mipi10", stride=192)
SCENE = make_textured_scene(96, 126)
FRAMES = [to_raw(add_rain(SCENE, seed), "GRBG", 64, 1023) for seed in range(4)]


@pytest.fixture(scope="module")
def derainer():
    return unrain.Derainer("fast", assume_rain=True)


def write_clip(path, frames=FRAMES):
    """Write `frames` with random padding."""
    rng = np.random.default_rng(0)
    path.write_bytes(b"".join(DUMP.encode(x, rng.bytes(DUMP.frame_size)) for x in frames))
    return path


def run_plan(derainer, inputs, output=None, format="raw", dump=DUMP, **options):
    jobs = unrain.plan(inputs, output, format)
    return list(unrain.run_jobs(derainer, jobs, dump=dump, **options))


def assert_equal_mosaics(actual, expected):
    assert np.array_equal([x.mosaic for x in actual], [x.mosaic for x in expected])


def test_command_copies_layout_at_strength_0(tmp_path, derainer):
    write_clip(tmp_path / "clip.raw")
    write_clip(tmp_path / "one.raw", FRAMES[:1])
    flags = [*format_options(derainer, DUMP).split(), "--strength", 0, "--format", "raw", "--json"]
    records = json.loads(run_command("remove", tmp_path, *flags).stdout)["files"]
    assert [(x["status"], x["frame_count"]) for x in records] == [("done", 4), ("done", None)]
    files = read_directory(tmp_path)
    assert (files["clip-unrain.raw"], files["one-unrain.raw"]) == (
        files["clip.raw"],
        files["one.raw"],
    )


@pytest.mark.parametrize("burst", [False, True])
def test_frames_match_library_and_keep_padding(tmp_path, derainer, burst):
    source = write_clip(tmp_path / "clip.raw")
    expected = list(derainer.remove_sequence(FRAMES) if burst else map(derainer.remove, FRAMES))
    [outcome] = run_plan(derainer, source, burst=burst)
    assert (outcome.changed, outcome.frame_count, outcome.fallback_count) == (True, 4, 0)
    assert outcome.output.read_bytes() == write_clip(tmp_path / "x.bin", expected).read_bytes()
    assert [x.status for x in run_plan(derainer, source, burst=burst)] == ["skipped"]

    [outcome] = run_plan(derainer, source, format=None, burst=burst)
    paths = [tmp_path / f"clip-unrain/00000{index}-unrain.dng" for index in range(4)]
    assert sorted(outcome.output.iterdir()) == paths
    assert [x.status for x in run_plan(derainer, source, format=None, burst=burst)] == ["skipped"]
    paths[2].unlink()
    run_plan(derainer, source, format=None, burst=burst)
    assert sorted(outcome.output.iterdir()) == paths
    assert_equal_mosaics(map(unrain.read, paths), expected)


def test_burst_of_single_frame_files_writes_dumps(tmp_path, derainer):
    for index, frame in enumerate(FRAMES):
        write_clip(tmp_path / f"{index}.raw", [frame])
    outputs = [unrain.read(x.output, DUMP) for x in run_plan(derainer, tmp_path, burst=True)]
    assert_equal_mosaics(outputs, derainer.remove_sequence(FRAMES))


def test_frame_selects_one_frame(tmp_path, derainer):
    source = write_clip(tmp_path / "clip.raw")
    [outcome] = run_plan(derainer, source, dump=replace(DUMP, frame=2), strength=0)
    assert outcome.output.read_bytes() == source.read_bytes()[2 * 96 * 192 : 3 * 96 * 192]


def test_mask_applies_to_every_frame(tmp_path, derainer):
    source, mask = write_clip(tmp_path / "clip.raw"), np.zeros((96, 126, 1), np.uint8)
    mask[:48] = 255
    unrain.write(unrain.Picture(mask), tmp_path / "clip-mask.png")
    [outcome] = run_plan(derainer, source, burst=True)
    for result, frame in zip(unrain.read_frames(outcome.output, DUMP), FRAMES, strict=True):
        is_changed = result.mosaic != frame.mosaic
        assert is_changed[:48].any() and not is_changed[50:].any()


@pytest.mark.parametrize("burst", [False, True])
def test_memory_is_independent_of_frame_count(tmp_path, derainer, burst):
    peaks = []
    for index, frames in enumerate([FRAMES, FRAMES * 3, FRAMES * 10]):  # the first compiles graphs
        source = write_clip(tmp_path / f"{index}.raw", frames)
        tracemalloc.start()
        assert run_plan(derainer, source, burst=burst)[0].frame_count == len(frames)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 14 * DUMP.frame_size  # half of the added frames


@pytest.mark.parametrize(
    ("name", "output", "options", "cause"),
    [
        ("short.raw", "out.raw", {}, "has 73727 bytes, which is no whole number of frames"),
        ("clip.raw", "out.dng", {}, "holds 4 frames, one for each output"),
        ("clip.raw", "out.raw", {"rain_layer": True}, "`rain_layer` needs `frame`"),
        ("photo.png", "out.raw", {}, "only a sensor dump"),
        ("clip.raw", "out.raw", {"dump": None}, "only a sensor dump"),
    ],
)
def test_invalid_job_fails_without_output(tmp_path, derainer, name, output, options, cause):
    (tmp_path / "short.raw").write_bytes(write_clip(tmp_path / "clip.raw").read_bytes()[:-1])
    unrain.write(unrain.Picture(to_pixels(SCENE)), tmp_path / "photo.png")
    [outcome] = run_plan(derainer, tmp_path / name, tmp_path / output, None, **options)
    assert cause in outcome.error.cause
    assert len(list(tmp_path.iterdir())) == 3

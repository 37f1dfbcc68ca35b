"""`run_jobs` with `burst`. The first sample of each frame identifies it."""

from dataclasses import replace

import numpy as np
import pytest
from scenes import make_scene, to_raw
from videos import PatchDerainer

import unrain
from unrain.batch.capture_order import split_sequences
from unrain.batch.decoder import Decoder
from unrain.photo import tiff


@pytest.fixture
def derainer():
    return PatchDerainer()


@pytest.fixture
def in_process_decoder(monkeypatch):
    monkeypatch.setattr(Decoder, "read", lambda self, path, dump: unrain.read(path, dump))


def write_frame(path, value, seconds=None, subseconds=""):
    tags = {}
    if seconds is not None:
        times = {
            "DateTimeOriginal": f"2024:05:06 07:08:{seconds:02}",
            "SubsecTimeOriginal": subseconds,
        }
        tags = {tiff.EXIF: [tiff.build_text_tags(**times)]}
    photo = unrain.Picture(np.full((32, 32, 3), value, np.uint8))
    if path.suffix == ".dng":
        photo = to_raw(make_scene(32, 32))
        photo.mosaic[0, 0] = value
    unrain.write(replace(photo, tags=tags), path, overwrite=True)
    return path


def run_burst(derainer, directory, **options):
    return list(unrain.run_jobs(derainer, unrain.plan(directory), burst=True, **options))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "dng"])
def test_frames_are_sorted_by_capture_time(tmp_path, suffix):
    frames = [("B", 1, "25"), ("A", 1, "3"), ("D_9999", 2, ""), ("D_0001", 2, ""), ("C", 3, "01")]
    paths = [write_frame(tmp_path / f"{name}.{suffix}", 1, *time) for name, *time in frames]
    assert split_sequences(paths[::-1]) == [[4, 3, 2, 1, 0]]


def test_frames_without_time_are_sorted_by_natural_name(tmp_path):
    names = ["f10.png", "f9.jpg", "F1.png", "f2.nef", "f2.dng", "f1.nef"]
    assert split_sequences([tmp_path / name for name in names]) == [[4], [5, 3], [2, 1, 0]]


def test_raw_and_pictures_are_separate_sequences(tmp_path, derainer):
    for name, value in [("a", 30), ("b", 10), ("c", 20)]:
        write_frame(tmp_path / f"{name}.dng", value + 1, value)
        write_frame(tmp_path / f"{name}.png", value, value)
    outcomes = run_burst(derainer, tmp_path, strength=0.5)
    assert derainer.sequences == [[11, 21, 31], [10, 20, 30]]
    assert [o.output.name for o in outcomes] == [
        f"{n}-unrain.{s}" for s in ("dng", "png") for n in "bca"
    ]
    assert [o.fallback for o in outcomes] == ["a cut", None, None] * 2
    assert {(o.status, o.changed, o.score, o.strength) for o in outcomes} == {
        ("done", True, 1, 0.5)
    }
    assert unrain.read(tmp_path / "a-unrain.png").pixels[[0, 8], 8, 0].tolist() == [30, 15]
    assert unrain.read(tmp_path / "a-unrain.dng").mosaic[0, 0] == 31


@pytest.mark.usefixtures("in_process_decoder")
def test_unreadable_frames_fail_alone(tmp_path, derainer):
    paths = [write_frame(tmp_path / f"{index}.png", index) for index in range(5)]
    paths[1].write_bytes(paths[1].read_bytes()[:60])
    paths[3].unlink()
    outcomes = run_burst(derainer, paths)
    assert [outcome.status for outcome in outcomes] == ["done", "failed", "done", "failed", "done"]
    assert derainer.sequences == [[0, 2, 4]]


@pytest.mark.usefixtures("in_process_decoder")
def test_error_in_process_sequence_fails_one_frame(tmp_path, derainer, monkeypatch):
    def check_frames(frames):
        for frame in frames:
            if frame.pixels[0, 0, 0] == 5:
                raise MemoryError
            yield frame

    process_sequence = derainer.process_sequence
    monkeypatch.setattr(
        derainer,
        "process_sequence",
        lambda frames, _, masks: process_sequence(check_frames(frames), masks=masks),
    )
    outcomes = run_burst(derainer, [write_frame(tmp_path / f"{i}.png", i) for i in range(7)])
    assert [outcome.status for outcome in outcomes] == ["done"] * 5 + ["failed", "done"]


@pytest.mark.usefixtures("in_process_decoder")
def test_rerun_computes_only_outputs_whose_neighbours_changed(tmp_path, derainer, monkeypatch):
    monkeypatch.setattr("unrain.batch.burst.PRECEDING_COUNT", 3)
    monkeypatch.setattr("unrain.batch.burst.FOLLOWING_COUNT", 2)

    def list_written_indices():
        derainer.sequences.clear()
        return [i for i, o in enumerate(run_burst(derainer, tmp_path)) if o.status != "skipped"]

    paths = [write_frame(tmp_path / f"{index}.png", index + 100) for index in range(12)]
    assert list_written_indices() == list(range(12))
    assert derainer.max_live_count == 4
    with monkeypatch.context() as patch:
        patch.delattr("hashlib.file_digest")
        assert (list_written_indices(), derainer.sequences) == ([], [])
    paths[5].touch()
    for index in (0, 8):
        (tmp_path / f"{index}-unrain.png").unlink()
    assert list_written_indices() == [0, 8]
    assert derainer.sequences == [[100, 101, 102], [105, 106, 107, 108, 109, 110]]
    write_frame(paths[11], 200)
    assert list_written_indices() == [9, 10, 11]


@pytest.mark.usefixtures("in_process_decoder")
def test_single_frame_output_is_not_burst_output(tmp_path, derainer):
    jobs = unrain.plan([write_frame(tmp_path / f"{index}.dng", index) for index in range(2)])
    assert [outcome.status for outcome in unrain.run_jobs(derainer, jobs[:1])] == ["done"]
    outputs = [outcome.output.name for outcome in run_burst(derainer, tmp_path)]
    assert outputs == ["0-unrain-2.dng", "1-unrain.dng"]


@pytest.mark.usefixtures("in_process_decoder")
def test_dry_frames_are_copied(tmp_path):
    paths = [write_frame(tmp_path / f"{index}.jpg", index) for index in range(2)]
    for outcome in run_burst(derainer := PatchDerainer(first_rainy_index=2), paths):
        assert (outcome.changed, outcome.output.read_bytes()) == (
            False,
            outcome.source.read_bytes(),
        )
    assert [outcome.status for outcome in run_burst(derainer, paths)] == ["skipped"] * 2

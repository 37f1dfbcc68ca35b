"""`unrain pairs`, and `evaluate --burst` on its output."""

import shutil
import subprocess

import pytest
from scenes import add_rain, make_textured_scene, requires_program, run_command, to_pixels, to_raw

import unrain

SCENE = make_textured_scene(96, 128, contrast=0.5)


@pytest.fixture
def burst_directory(tmp_path):
    for seed in range(10):
        unrain.write(unrain.Picture(to_pixels(add_rain(SCENE, seed))), tmp_path / f"in/{seed}.png")
    return tmp_path / "in"


def test_raw_burst_gives_set_that_evaluate_scores(tmp_path, derainer):
    for seed in range(6):
        unrain.write(to_raw(add_rain(SCENE, seed)), tmp_path / f"{seed}.dng")
    (tmp_path / "3.dng").write_bytes(b"")
    names, [failure] = unrain.write_pairs([tmp_path], tmp_path / "set")
    assert (names, failure.path) == ([f"{n}.dng" for n in (0, 1, 2, 4, 5)], tmp_path / "3.dng")
    (tmp_path / "set/clean/5.dng").write_bytes(b"")
    single, burst = (unrain.evaluate(tmp_path / "set", derainer, burst=x) for x in (False, True))
    assert (burst.input, len(burst.failures)) == (single.input, 1)
    assert burst.output.psnr > single.output.psnr + 1


def test_rerun_ignores_own_outputs_and_needs_overwrite(burst_directory):
    names, _ = unrain.write_pairs([burst_directory], burst_directory, step=4)
    assert names == ["0.png", "4.png", "8.png"]
    _, [failure] = unrain.write_pairs([burst_directory], burst_directory)
    assert isinstance(failure, unrain.OutputError)
    assert unrain.write_pairs([burst_directory], burst_directory, step=4, overwrite=True) == (
        names,
        [],
    )


def test_missing_input_gives_one_failure(tmp_path):
    _, [failure] = unrain.write_pairs([tmp_path / "missing"], tmp_path / "set")
    assert isinstance(failure, unrain.UnreadableError)


def test_named_inputs_are_never_replaced(burst_directory, tmp_path):
    paths = sorted(burst_directory.rename(tmp_path / "rainy").iterdir())
    names, [failure] = unrain.write_pairs(paths, tmp_path, overwrite=True)
    assert (names, type(failure)) == ([], unrain.OutputError)


def test_equal_stems_of_two_directories_get_distinct_names(burst_directory, tmp_path):
    other_directory = shutil.copytree(burst_directory, tmp_path / "other")
    result = unrain.write_pairs([burst_directory, other_directory], tmp_path / "set", step=10)
    assert result == (["0.png", "0+.png"], [])


@requires_program("ffmpeg")
def test_command_takes_video_and_reports_short_one(burst_directory, tmp_path):
    for name, frame_count in (("clip.mp4", "10"), ("short.mp4", "3")):
        arguments = ["-i", burst_directory / "%d.png", "-frames:v", frame_count, tmp_path / name]
        subprocess.run(["ffmpeg", "-v", "error", *arguments], check=True)
    result = run_command("pairs", "clip.mp4", "short.mp4", "-o", "set", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "set: 2 pairs\n")
    assert "short.mp4: gives no pair" in result.stderr
    names = sorted(path.name for path in (tmp_path / "set/clean").iterdir())
    assert names == ["clip-000000.png", "clip-000005.png"]

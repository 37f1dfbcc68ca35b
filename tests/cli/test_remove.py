import errno
import json
import os

import pytest
from scenes import add_rain, compute_rmse, make_scene, read_directory, run_command, to_raw

import unrain


def test_remove_writes_dng_beside_input(input_directory):
    result = run_command("remove", "a.DNG", cwd=input_directory)
    assert (result.returncode, result.stdout, result.stderr) == (0, "a-unrain.dng\n", "")
    clean, rainy, derained = (
        to_raw(make_scene()),
        unrain.read(input_directory / "a.DNG"),
        unrain.read(input_directory / "a-unrain.dng"),
    )
    assert compute_rmse(derained.mosaic, clean.mosaic) < 0.3 * compute_rmse(
        rainy.mosaic, clean.mosaic
    )


@pytest.mark.parametrize(("suffix", "bits"), [("tiff", 16), ("png", 16), ("jpg", 8)])
def test_remove_file_develops_raw(input_directory, derainer, suffix, bits):
    properties = unrain.describe(
        derainer.remove_file(input_directory / "a.DNG", input_directory / f"out.{suffix}")
    )
    assert (properties["format"], properties["bits"], properties["icc_profile"]) == (
        suffix,
        bits,
        True,
    )


def test_remove_mirrors_directories_and_continues_after_failure(input_directory):
    for name in ("0.nef", "a.xmp", "._a.DNG", "clip.mp4"):
        (input_directory / name).write_bytes(b"")
    result = run_command("remove", input_directory, "-o", input_directory.parent / "out", "--json")
    assert result.returncode == 1
    assert [f["status"] for f in json.loads(result.stdout)["files"]] == ["failed", "done", "done"]
    assert read_directory(input_directory.parent / "out").keys() == {
        "a-unrain.dng",
        "a-unrain.xmp",
        "day/b-unrain.jpg",
    }


def test_second_run_skips_only_matching_outputs(input_directory):
    run_command("remove", input_directory)
    first_contents = read_directory(input_directory)
    second_run = run_command("remove", input_directory)
    assert (second_run.returncode, read_directory(input_directory)) == (0, first_contents)
    assert "2 skipped" in second_run.stderr
    assert "--overwrite" in second_run.stderr
    third_run = run_command("remove", ".", "--strength", "0", cwd=input_directory)
    assert third_run.stdout.split() == ["a-unrain-2.dng", "day/b-unrain-2.jpg"]
    assert "a-unrain.dng: kept; it was made with other options" in third_run.stderr
    assert first_contents.items() < read_directory(input_directory).items()


def test_remove_rejects_input_as_output(input_directory):
    (input_directory / "link.dng").symlink_to(input_directory / "a.DNG")
    (input_directory / "a-unrain.dng").symlink_to(input_directory / "day/b.jpg")
    initial_contents = read_directory(input_directory)
    for arguments in (["-o", "a.DNG"], ["-o", "link.dng"], ["day/b.jpg"]):
        result = run_command("remove", "a.DNG", *arguments, "--overwrite", cwd=input_directory)
        assert result.returncode == 1
        assert "never overwritten" in result.stderr
    assert initial_contents.items() <= read_directory(input_directory).items()


def test_write_on_full_disk_preserves_existing_file(input_directory, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    initial_contents = read_directory(input_directory)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(unrain.OutputError, match="No space left"):
        unrain.write(to_raw(make_scene()), input_directory / "a.DNG", overwrite=True)
    assert read_directory(input_directory) == initial_contents


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gone.nef", None, "No such file"),
        ("empty.nef", b"", "empty"),
        ("notes.jpg", b"plain text", "not a camera RAW"),
        ("dump.raw", bytes(786432), "no RAW header"),
        ("stub.nef", b"MM\0*\0\0\0\x08\0\x19", "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_prints_one_line_and_writes_nothing(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    initial_contents = list(tmp_path.iterdir())
    result = run_command("remove", name, "-o", "out", cwd=tmp_path)
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (1, "", initial_contents)
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"unrain: {name}: ")
    assert cause in line.removeprefix(f"unrain: {name}")


@pytest.mark.parametrize("suffix", ["dng", "jpg", "png", "webp", "tif"])
def test_truncated_file_is_reported(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    unrain.write(to_raw(add_rain(make_scene())), path)
    content = path.read_bytes()
    for fraction in (0.02, 0.3, 0.9, 0.99):
        path.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(unrain.UnrainError) as exc_info:
            unrain.read(path)
        assert "truncated" in exc_info.value.cause
    result = run_command("remove", path)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["a.DNG", "--strength", "2.1"],
        ["a.DNG", "--strength", "nan"],
        ["a.DNG", "-o", "b.nef"],
        ["a.DNG", "-o", "b.png", "--format", "jpg"],
        ["a.DNG", "day", "-o", "b.dng"],
    ],
)
def test_usage_error_exits_with_2(input_directory, arguments):
    assert run_command("remove", *arguments, cwd=input_directory).returncode == 2

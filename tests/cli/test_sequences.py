"""The command's options and reports for bursts and videos."""

import json
from contextlib import nullcontext

import pytest
from scenes import requires_program, run_python
from typer.testing import CliRunner
from videos import TEST_SOURCE, PatchDerainer, run_ffmpeg

import unrain
from unrain.cli import app

WITHOUT_AV_PROGRAM = """
import sys
sys.modules["av"] = None
import unrain
try:
    unrain.describe("a.mp4")
except unrain.UnsupportedError as error:
    print(error)
print(next(unrain.run_jobs(unrain.Derainer("fast"), unrain.plan("a.mp4"))).error)
"""


@pytest.fixture
def invoke_command(input_directory, monkeypatch):
    monkeypatch.chdir(input_directory)
    monkeypatch.setattr("unrain.cli.console.suppress_native_stderr", nullcontext)
    return lambda command: CliRunner().invoke(app, command, catch_exceptions=False)


def test_json_reports_score_and_applied_strength(invoke_command, derainer):
    [record] = json.loads(invoke_command("remove a.DNG --model fast --strength 0.5 --json").stdout)[
        "files"
    ]
    score = derainer.analyse(unrain.read("a.DNG")).score
    assert (record["score"], record["strength"]) == pytest.approx((score, score / 2))


@requires_program("ffmpeg")
def test_directory_includes_videos_only_with_flag(invoke_command, input_directory, monkeypatch):
    monkeypatch.setattr("unrain.Derainer", lambda *arguments, **options: PatchDerainer())
    (input_directory / "clips").mkdir()
    run_ffmpeg(TEST_SOURCE, "clips/c.mp4")
    assert "--videos includes its videos" in invoke_command("remove clips").stderr
    result = invoke_command("remove clips day --videos --burst")
    assert result.stdout.split() == ["day/b-unrain.jpg", "clips/c-unrain.mp4"]
    assert "day/b.jpg: processed without neighbours: a cut" in result.stderr
    assert "clips/c.mp4: 1 of 10 frames were processed without neighbours" in result.stderr
    [record] = json.loads(invoke_command("remove clips --videos --overwrite --json").stdout)[
        "files"
    ]
    assert (record["frame_count"], record["fallback_count"], record["score"]) == (10, 1, 1)
    result = invoke_command("info clips/c.mp4 missing.mov --json")
    assert [record["kind"] for record in json.loads(result.stdout)["files"]] == ["video"]
    assert (result.exit_code, result.stderr) == (
        1,
        "unrain: missing.mov: No such file or directory\n",
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.DNG --burst --reference day/b.jpg", "--burst cannot be combined with --reference"),
        ("a.DNG --burst --scheduler unused", "--burst cannot be combined with --scheduler"),
        ("a.DNG -o b.mp4", "the input is a photo"),
        ("c.mp4 --reference day/b.jpg", "--reference needs a RAW file"),
        ("c.mp4 --scheduler unused", "omit --scheduler"),
        ("c.mp4 --format png", "--format is for photos"),
        ("c.mp4 -o d.jpg", "must be one of .mp4"),
        ("c.mp4 -o d.avi", "must be one of .mp4"),
    ],
)
def test_conflicting_options_are_usage_errors(invoke_command, arguments, cause):
    result = invoke_command(f"remove {arguments}")
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_missing_extra_names_install_command():
    lines = run_python(WITHOUT_AV_PROGRAM).splitlines()
    assert [line.endswith('pip install ".[video]"') for line in lines] == [True, True]

"""Control characters in file names and metadata never reach the terminal."""

import pytest
from scenes import make_scene, to_raw
from typer.testing import CliRunner

import unrain
from unrain.cli import app
from unrain.photo.tiff import build_text_tags

TEXT = "a\x1b[2J\x9b\x07\r\n\u202eb"


@pytest.mark.parametrize(
    "arguments",
    [
        ["remove", f"{TEXT}.dng", f"{TEXT}.jpg"],
        ["info", f"{TEXT}.dng"],
        ["info", f"{TEXT}.dng", "--json"],
        ["compare", ".", "-o", f"{TEXT}.html"],
        ["evaluate", "--dry", "."],
        ["evaluate", ".", TEXT[:-2]],
        ["info", f"--{TEXT[:-2]}"],
    ],
    ids=lambda arguments: ascii(arguments[:2]),
)
def test_command_escapes_control_characters(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("unrain.batch.decoder.is_descriptor", lambda path: True)  # in-process
    unrain.write(to_raw(make_scene(), tags=build_text_tags(Make=TEXT)), f"{TEXT}.dng")
    output = CliRunner().invoke(app, arguments).output
    assert "1b[2J" in output
    assert output.replace("\n", "").isprintable()

import re
from pathlib import Path

import pytest
from scenes import (
    add_rain,
    make_scene,
    make_textured_scene,
    read_directory,
    run_command,
    run_python,
    to_pixels,
    to_raw,
)

import unrain

REPOSITORY_ROOT = Path(__file__).parent.parent
PACKAGE_DIRECTORY = Path(unrain.__file__).parent


def test_public_library_imports_without_lab():
    module_names = run_python("from unrain import *; import sys; print(*sys.modules)").split()
    assert "unrain.engine.runtime" in module_names
    assert not {"torch", "onnx", "pydantic", "dask", "unrain.lab"} & set(module_names)


def test_command_starts_without_numpy():
    assert "numpy" not in run_python("import unrain.cli, sys; print(*sys.modules)").split()


def test_shipped_weights_are_under_30_mb():
    assert sum(path.stat().st_size for path in (PACKAGE_DIRECTORY / "assets").iterdir()) < 30e6


def test_documented_commands_run(input_directory, monkeypatch):
    monkeypatch.chdir(input_directory.parent)
    linear = add_rain(make_textured_scene(240, 320))
    for name in ("photo.dng", "photo.jpg"):
        unrain.write(to_raw(linear), name)
    unrain.write(unrain.Picture(to_pixels(linear)), "photo-mask.png")
    page = (REPOSITORY_ROOT / "docs/photographers.md").read_text("utf-8")
    commands = re.findall(r"^unrain ([^#\n]*)", page, re.MULTILINE)
    assert {run_command(*command.split()).returncode for command in commands} == {0}
    expected_names = {
        "photo-unrain.dng",
        "photo-unrain.tiff",
        "photo-unrain.jpg",
        "photo-rain.tiff",
        "gentle.dng",
        "final.jpg",
    }
    assert read_directory(input_directory.parent).keys() >= expected_names | {
        "dry/day/b-unrain.jpg",
        "card.html",
    }


@pytest.mark.parametrize(
    "page", ["README.md", "docs/library.md", "docs/dumps.md", "docs/synthesis.md"]
)
def test_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unrain.write(to_raw(add_rain(make_scene())), "photo.dng")
    examples = re.findall(
        r"```python\n(.*?)```", (REPOSITORY_ROOT / page).read_text("utf-8"), re.DOTALL
    )
    assert examples
    exec("\n".join(examples), {})

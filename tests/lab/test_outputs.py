"""No job replaces a file that it did not make, or writes one that it reads."""

import shutil

import numpy as np
import pytest
from lab.helpers import MODEL_PATH, STORED_DIRECTORY, make_recipe
from PIL import Image

import unrain
from unrain.engine.model import SHIPPED_MODEL_PATHS
from unrain.lab.checkpoint import Checkpoint, Progress
from unrain.lab.data.sets import Manifest, Settings
from unrain.lab.export import export
from unrain.lab.paper.isps import Isp, develop_file
from unrain.lab.paper.presets import PRESETS
from unrain.lab.paper.reproduce import reproduce
from unrain.lab.paper.synth import synthesise
from unrain.lab.recipe import RainRecipe
from unrain.lab.train.outputs import write_report
from unrain.lab.train.run import CHECKPOINT_NAME, train
from unrain.lab.weights import load_network


def copy_photos(photo_directory, directory):
    directory.mkdir(exist_ok=True)
    for index in range(3):
        shutil.copy(photo_directory / f"{index}.jpg", directory)
    return directory


def test_write_report_replaces_only_unedited_reports(tmp_path):
    path, lines = tmp_path / "tables.md", []
    for content in (b"first\n", b"second\n"):
        write_report(path, content, pytest.fail)
    path.write_bytes(edited_content := b"my note\n" + path.read_bytes())
    (tmp_path / "tables-2.md").symlink_to("missing")
    for content in (b"third\n", b"fourth\n"):
        write_report(path, content, lines.append)
    assert path.read_bytes() == edited_content
    assert edited_content.startswith(b"my note\nsecond\n")
    assert (tmp_path / "tables-2.md").is_symlink()
    assert (tmp_path / "tables-3.md").read_bytes().startswith(b"fourth\n")
    assert lines[-1].endswith("wrote tables-3.md")


def test_train_in_photo_directory_keeps_photos_and_ignores_reports(photo_directory, tmp_path):
    Image.open(photo_directory / "3.jpg").save(
        copy_photos(photo_directory, tmp_path) / "samples.png"
    )
    original_bytes, lines = (tmp_path / "samples.png").read_bytes(), []
    for steps in (1, 2):
        recipe = make_recipe(steps=steps, rain=RainRecipe(layers=2), validation_samples=2)
        train(recipe, tmp_path, tmp_path, log=lines.append)
    assert (tmp_path / "samples.png").read_bytes() == original_bytes
    assert sum(line.startswith("3 photos") for line in lines) == 2
    names = {path.name for path in tmp_path.glob("*.png")}
    assert names == {"samples.png", "samples-2.png", "curves.png"}
    for name in names:
        Image.open(tmp_path / name).verify()
    assert np.array(Image.open(tmp_path / "samples-2.png")).shape == (6 * 32, 2 * 32, 3)


@pytest.mark.parametrize("parameter", ["start_from", "base"])
def test_train_rejects_own_checkpoint_as_input(photo_directory, tmp_path, parameter):
    shutil.copy(STORED_DIRECTORY / "checkpoint-1.safetensors", tmp_path / CHECKPOINT_NAME)
    (tmp_path / "link").symlink_to(CHECKPOINT_NAME)
    with pytest.raises(unrain.OutputError, match="is an input"):
        train(make_recipe(), photo_directory, tmp_path, **{parameter: tmp_path / "link"})


def test_export_rejects_default_model_as_output_if_it_supplies_stages(tmp_path, monkeypatch):
    monkeypatch.setitem(
        SHIPPED_MODEL_PATHS,
        "default",
        default_path := shutil.copy(MODEL_PATH, tmp_path / "a.unrain"),
    )
    network, progress = load_network(MODEL_PATH, "refiner")
    Checkpoint(Progress(recipe=progress.recipe), {}, network.state_dict(), {}).save(tmp_path / "b")
    with pytest.raises(unrain.OutputError, match="is an input"):
        export(tmp_path / "b", default_path, overwrite=True)


def test_develop_keeps_existing_output_and_linked_input(photo_directory, tmp_path):
    (tmp_path / "a.png").write_bytes(b"mine")
    (tmp_path / "b.tif").symlink_to(photo_directory / "camera.dng")
    with pytest.raises(unrain.OutputError, match="already exists"):
        develop_file(photo_directory / "camera.dng", tmp_path / "a.png", Isp())
    with pytest.raises(unrain.OutputError, match="is an input"):
        develop_file(photo_directory / "camera.dng", tmp_path / "b.tif", Isp(), overwrite=True)
    assert (tmp_path / "a.png").read_bytes() == b"mine"


def test_resumed_synthesise_keeps_edited_files(photo_directory, tmp_path):
    arguments = [photo_directory / "0.jpg"], tmp_path, Settings(angles=2)
    synthesise(*arguments)
    first_sample, second_sample = Manifest.load(tmp_path).list_samples(tmp_path, "0.jpg")
    first_sample.streaks.write_bytes(b"mine")
    second_sample.parameters.unlink()
    synthesise(*arguments)
    assert second_sample.parameters.exists()
    first_sample.parameters.unlink()
    with pytest.raises(unrain.OutputError, match="move it away"):
        synthesise(*arguments)
    assert first_sample.streaks.read_bytes() == b"mine"


def test_reproduce_in_photo_directory_keeps_other_files(photo_directory, tmp_path):
    directory, test_directory = copy_photos(photo_directory, tmp_path / "photos"), tmp_path / "test"
    test_directory.mkdir()
    shutil.copy(photo_directory / "3.jpg", test_directory)
    (directory / "tables.md").write_text("mine")
    (model := directory / "work/runs/jorder-0/model.unrain").parent.mkdir(parents=True)
    shutil.copy(MODEL_PATH, model)
    arguments = PRESETS["smoke"], directory, {"test": test_directory}, directory
    with pytest.raises(unrain.OutputError, match="not the model of this run"):
        reproduce(*arguments, only=["jorder-0"])
    assert len(reproduce(*arguments, minutes=0)) == 17  # the plan's digest of the photos holds
    assert (directory / "tables.md").read_text() == "mine"
    assert model.read_bytes() == MODEL_PATH.read_bytes()
    assert "Table 1" in (directory / "tables-2.md").read_text()

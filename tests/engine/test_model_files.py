"""Model files as the engine reads them. Those in `stored` are as users have them."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scenes import add_rain, compute_rmse, make_scene, to_pixels

import unrain
from unrain.engine.model import Model
from unrain.engine.photos import get_samples
from unrain.engine.rain_score import DryThresholds
from unrain.lab.weights import load_network

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("name", ["model-1", "model-1-detector"])
@pytest.mark.parametrize(("key", "pattern"), [("mosaic", "GBRG"), ("picture", None)])
def test_version_1_file_reproduces_stored_results(name, key, pattern):
    """The results were recorded with an engine that read only version 1."""
    recorded_arrays = np.load(STORED_DIRECTORY / "model-1-results.npz")
    photo = recorded_arrays[key]
    photo = unrain.Raw(photo, pattern, 256, 4095, (2.0, 1.0, 1.5)) if pattern else photo
    model = Model.load(STORED_DIRECTORY / f"{name}.unrain")
    for loaded_model in (model, Model.from_bytes(model.to_bytes())):
        result = get_samples(unrain.Derainer(loaded_model, bfloat16=False).remove(photo))
        difference = np.abs(result.astype(int) - recorded_arrays[f"{name}/{key}"])
        assert difference.max() <= 1  # processors differ in float32 rounding
        assert difference.mean() < 0.002


@pytest.mark.parametrize(("shape", "factor"), [((96, 128), 1), ((1500, 1500), 2)])
def test_version_2_file_loads(shape, factor):
    derainer = unrain.Derainer(STORED_DIRECTORY / "model-2.unrain", assume_rain=True)
    rainy, clean = to_pixels(add_rain(make_scene(*shape))), to_pixels(make_scene(*shape))
    analysis = derainer.analyse(rainy)
    assert analysis.factor == factor
    result = unrain.apply_estimate(rainy, derainer.estimate(rainy, analysis))
    assert compute_rmse(result, clean) < 0.7 * compute_rmse(rainy, clean)


@pytest.mark.parametrize("stage", ["base", "refiner", "reference"])
def test_load_network_reads_version_2_file(stage):
    network, progress = load_network(STORED_DIRECTORY / "model-2.unrain", stage)
    assert (network.shape.stage, progress.fraction_done) == (stage, 1)


def test_manifest_dry_thresholds_are_saved_and_applied(tmp_path):
    rainy = to_pixels(add_rain(make_scene()))
    for lower_bound, expected_score in ((-99, 1), (98, 0)):
        thresholds = DryThresholds((lower_bound, lower_bound + 1), (98, 99), 0.2, 3)
        model = replace(Model.load(STORED_DIRECTORY / "model-2.unrain"), dry_thresholds=thresholds)
        (tmp_path / "a.unrain").write_bytes(model.to_bytes())
        derainer = unrain.Derainer(tmp_path / "a.unrain")
        assert derainer.model == model
        assert derainer.analyse(rainy).score == expected_score


@pytest.mark.parametrize(
    "damage",
    [
        lambda manifest, members: manifest["stages"].pop("refiner"),
        lambda manifest, members: manifest["stages"]["base"]["geometry"].update(halo=3),
        lambda manifest, members: manifest["dry_thresholds"].update(mean_range=[1, 0]),
        lambda manifest, members: manifest.update(stages=[]),
        lambda manifest, members: members.pop("base/weights.pb"),
        lambda manifest, members: members.update({"base/weights.pb": b""}),
    ],
)
def test_damaged_version_2_file_error_has_path(tmp_path, damage):
    with zipfile.ZipFile(STORED_DIRECTORY / "model-2.unrain") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    damage(manifest := json.loads(members["model.json"]), members)
    with zipfile.ZipFile(tmp_path / "a.unrain", "w") as archive:
        for name, content in (members | {"model.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    with pytest.raises(unrain.ModelError, match=r"a\.unrain: .*(damaged|cannot load)"):
        unrain.Derainer(tmp_path / "a.unrain").remove(to_pixels(make_scene()))


def test_any_damaged_zip_header_byte_raises_model_error_or_loads():
    content = (STORED_DIRECTORY / "model-1.unrain").read_bytes()
    directory_start, error_count = content.index(b"PK\1\2"), 0
    for index in (*range(40), *range(directory_start, len(content))):
        for value in (1, 12, 14, 93, 255):
            try:
                Model.from_bytes(content[:index] + bytes([value]) + content[index + 1 :])
            except unrain.ModelError:
                error_count += 1
    assert error_count > 100

"""Damaged checkpoints and model files give a `ModelError` that names the file."""

import json
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from lab.helpers import MODEL_PATH, STORED_DIRECTORY, make_recipe
from safetensors import safe_open

import unrain
from unrain.engine.model import Model
from unrain.lab.checkpoint import Checkpoint
from unrain.lab.export import export
from unrain.lab.nets.shapes import RefinerShape
from unrain.lab.train.run import CHECKPOINT_NAME, train
from unrain.lab.train.soap import Soap
from unrain.lab.weights import load_network

CHECKPOINT = STORED_DIRECTORY / "checkpoint-1.safetensors"
WEIGHT_NAME = "stems.mosaic.weight"


def write_edited_checkpoint(path, key=None, edit_tensor=None, **progress_fields):
    """Write `CHECKPOINT` with `edit_tensor` applied to the tensor `key`. None deletes it."""
    tensors = safetensors.torch.load_file(CHECKPOINT)
    if key and (edited_tensor := edit_tensor(tensors.pop(key, None))) is not None:
        tensors[key] = edited_tensor.contiguous()
    with safe_open(CHECKPOINT, "pt") as file:
        progress = json.loads(file.metadata()["unrain-checkpoint"]) | progress_fields
    safetensors.torch.save_file(tensors, path, {"unrain-checkpoint": json.dumps(progress)})


def assert_all_readers_reject(path, cause):
    output, content = path.parent / "output", path.read_bytes()
    for read_checkpoint in (
        lambda: train(make_recipe(), output, path.parent),
        lambda: train(make_recipe(), output, output, start_from=path),
        lambda: train(make_recipe(network=RefinerShape()), output, output, base=path),
        lambda: export(path, output),
    ):
        with pytest.raises(unrain.ModelError, match=cause) as exc_info:
            read_checkpoint()
        assert exc_info.value.path == path
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == content


@pytest.mark.parametrize("size", [0, 5, 200, -1])
def test_readers_reject_truncated_checkpoint(tmp_path, size):
    (path := tmp_path / CHECKPOINT_NAME).write_bytes(CHECKPOINT.read_bytes()[:size])
    assert_all_readers_reject(path, "damaged")


@pytest.mark.parametrize(
    ("name", "edit_tensor", "cause"),
    [
        (WEIGHT_NAME, lambda x: None, "is missing"),
        (WEIGHT_NAME, lambda x: x[:1], r"has the shape \(1, 4, 3, 3\), not \(8, 4, 3, 3\)"),
        (WEIGHT_NAME, lambda x: x.int(), "has the type torch.int32"),
        (WEIGHT_NAME, lambda x: x / 0, "has values that are not finite"),
        ("extra", lambda x: torch.zeros(1), "is not part"),
    ],
)
def test_readers_reject_invalid_tensor(tmp_path, name, edit_tensor, cause):
    write_edited_checkpoint(path := tmp_path / CHECKPOINT_NAME, f"average/{name}", edit_tensor)
    assert_all_readers_reject(path, f"{name} {cause}")


@pytest.mark.parametrize("key", [f"network/{WEIGHT_NAME}", f"optimiser/{WEIGHT_NAME}/mean"])
@pytest.mark.parametrize("edit_tensor", [lambda x: None, lambda x: x[:1], lambda x: x / 0])
def test_only_resume_rejects_invalid_training_state(tmp_path, key, edit_tensor):
    write_edited_checkpoint(tmp_path / CHECKPOINT_NAME, key, edit_tensor)
    with pytest.raises(unrain.ModelError, match=f"{CHECKPOINT_NAME}: is damaged.*{WEIGHT_NAME}"):
        train(make_recipe(), tmp_path, tmp_path)
    assert load_network(tmp_path / CHECKPOINT_NAME)[0].shape == make_recipe().network


@pytest.mark.parametrize(
    "fields",
    [{"step": -1}, {"step": 10**400}, {"minutes": "nan"}, {"recipe": {}}, {"reports": [1]}],
)
def test_readers_reject_invalid_metadata(tmp_path, fields):
    write_edited_checkpoint(tmp_path / CHECKPOINT_NAME, **fields)
    assert_all_readers_reject(tmp_path / CHECKPOINT_NAME, "damaged")


@pytest.mark.parametrize("width", [10**6, 10**30])
def test_load_network_rejects_oversized_recipe_without_allocation(tmp_path, width):
    recipe = make_recipe().model_dump()
    recipe["network"]["widths"] = [width, width]
    write_edited_checkpoint(tmp_path / "a", recipe=recipe)
    with pytest.raises(unrain.ModelError, match="damaged"):
        load_network(tmp_path / "a")


def test_readers_reject_zeroed_bytes(tmp_path):
    checkpoint = Checkpoint.load(CHECKPOINT)
    checkpoint.save(path := tmp_path / CHECKPOINT_NAME)
    weight = checkpoint.average[WEIGHT_NAME].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weight, bytes(4) + weight[4:]))
    assert_all_readers_reject(path, f"checksum of average/{WEIGHT_NAME}")


def test_readers_reject_changed_progress(tmp_path):
    Checkpoint.load(CHECKPOINT).save(path := tmp_path / CHECKPOINT_NAME)
    path.write_bytes(path.read_bytes().replace(rb"seed\":0", rb"seed\":1"))
    assert_all_readers_reject(path, "checksum of unrain-checkpoint")


def test_export_rejects_weights_beyond_float16(tmp_path):
    write_edited_checkpoint(tmp_path / "a", f"average/{WEIGHT_NAME}", lambda x: x * 1e30)
    with pytest.raises(unrain.ModelError, match="a: has weights beyond the range of float16"):
        export(tmp_path / "a", tmp_path / "a.unrain")


def test_load_network_rejects_undecodable_weights(tmp_path):
    model = Model.load(MODEL_PATH)
    stages = model.stages | {"base": replace(model.stages["base"], weights=b"\xff" * 9)}
    (tmp_path / "a.unrain").write_bytes(replace(model, stages=stages).to_bytes())
    with pytest.raises(unrain.ModelError, match="cannot be decoded"):
        load_network(tmp_path / "a.unrain")


def test_soap_propagates_nan_gradient_without_error():
    weight = torch.zeros(8, 8)
    weight.grad = torch.full((8, 8), torch.nan)
    Soap([("weight", weight)], 0).step(torch.tensor(1.0), torch.tensor(0.1))
    assert weight.isnan().all()

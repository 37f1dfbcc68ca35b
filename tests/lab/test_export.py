"""Export, and the stored formats."""

import logging
import pickle
import warnings
from dataclasses import replace
from pathlib import Path
from unittest import TestCase
from unittest.mock import patch

import numpy as np
import pytest
import torch
from lab.helpers import (
    RECIPE_PATH,
    STORED_DIRECTORY,
    assert_equal_weights,
    invoke_command,
    make_recipe,
)
from scenes import (
    add_rain,
    compute_rmse,
    make_scene,
    make_textured_scene,
    run_command,
    to_pixels,
    to_raw,
)

import unrain
from unrain.engine.backends import open_vino
from unrain.engine.inputs import MosaicFrame
from unrain.engine.model import SHIPPED_MODEL_PATHS, Model
from unrain.engine.rain_score import DryThresholds
from unrain.engine.runtime import Session
from unrain.lab.checkpoint import Checkpoint, Progress
from unrain.lab.export import export, stages
from unrain.lab.export.gate import compute_gate
from unrain.lab.export.graphs import GraphModule, find_graph
from unrain.lab.nets.build import build_network
from unrain.lab.nets.encoding import decode_correction, encode_input
from unrain.lab.nets.guides import bin_values, make_guide, resize_guide
from unrain.lab.nets.shapes import Levels, ReferenceShape, RefinerShape, UNetShape
from unrain.lab.train.run import CHECKPOINT_NAME, train
from unrain.lab.weights import load_network


def test_train_export_and_remove_commands(photo_directory, tmp_path):
    train_process = invoke_command("train", RECIPE_PATH, photo_directory, "-o", tmp_path / "run")
    assert "finished" in train_process.stdout, train_process.stderr
    assert "broken.jpg: the file is empty" in train_process.stdout
    assert {p.name for p in (tmp_path / "run").iterdir()} == {
        CHECKPOINT_NAME,
        "curves.png",
        "samples.png",
    }
    export_result = invoke_command("export", tmp_path / "run", "-o", tmp_path / "mine.unrain")
    assert (export_result.exit_code, export_result.stderr) == (0, "")
    assert str(Path(unrain.__file__).parent).encode() not in (tmp_path / "mine.unrain").read_bytes()
    network, _ = load_network(tmp_path / "mine.unrain")
    average = Checkpoint.load(tmp_path / "run" / CHECKPOINT_NAME).average
    assert_equal_weights(
        network.state_dict(), {name: x.half().float() for name, x in average.items()}
    )
    options = ["-o", tmp_path, "--model", tmp_path / "mine.unrain"]
    assert (
        run_command(
            "remove", photo_directory / "camera.dng", photo_directory / "0.jpg", *options
        ).returncode
        == 0
    )


def test_exported_detector_separates_rainy_from_dry(photo_directory, tmp_path):
    recipe = make_recipe(steps=300, report_steps=300)
    rain = recipe.rain.model_copy(update={"dry_share": 0.4})
    network = recipe.network.model_copy(update={"detector": True, "kinds": ("picture",)})
    train(
        recipe.model_copy(update={"network": network, "rain": rain, "batch": {"picture": 4}}),
        photo_directory,
        tmp_path,
        start_from=STORED_DIRECTORY / "model-1.unrain",
    )
    export(tmp_path / CHECKPOINT_NAME, tmp_path / "a.unrain")
    derainer = unrain.Derainer(tmp_path / "a.unrain")
    rainy, dry = (
        derainer.analyse(to_pixels(x)).logits for x in (add_rain(make_scene()), make_scene())
    )
    assert rainy.shape == (96 // network.multiple, 128 // network.multiple)
    assert rainy.mean() > dry.mean() + 0.3


def test_export_rejects_graph_mismatch_and_restores_logger(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "torch.onnx")
    monkeypatch.setattr(Session, "run", lambda self, inputs: {"correction": inputs["values"]})
    with pytest.raises(unrain.ModelError, match="differs from PyTorch"):
        export(STORED_DIRECTORY / "checkpoint-1.safetensors", tmp_path / "bad.unrain")
    assert not list(tmp_path.iterdir())
    assert logging.getLogger("torch.onnx").level == logging.INFO


class PickleMarker:
    """Creates the file `path` if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_load_rejects_pickle_files(tmp_path):
    (tmp_path / "plain.pt").write_bytes(pickle.dumps(PickleMarker(tmp_path / "marker")))
    torch.save(PickleMarker(tmp_path / "marker"), tmp_path / "zipped.pt")
    for name in ("plain.pt", "zipped.pt"):
        with pytest.raises(unrain.ModelError, match="not an unrain"):
            load_network(tmp_path / name)
    assert not (tmp_path / "marker").exists()


def test_version_1_checkpoint_and_model_load(photo_directory, tmp_path):
    """These files are from released versions. Add new versions; never regenerate them."""
    (tmp_path / CHECKPOINT_NAME).write_bytes(
        (STORED_DIRECTORY / "checkpoint-1.safetensors").read_bytes()
    )
    network, progress = load_network(STORED_DIRECTORY / "model-1.unrain")
    assert_equal_weights(
        network.state_dict(), load_network(tmp_path / CHECKPOINT_NAME)[0].state_dict()
    )
    assert (
        train(make_recipe(steps=progress.step + 2), photo_directory, tmp_path).step
        == progress.step + 2
    )
    rainy, clean = to_pixels(add_rain(make_scene())), to_pixels(make_scene()).astype(int)
    result = unrain.Derainer(STORED_DIRECTORY / "model-1.unrain").remove(rainy)
    assert (result - clean).std() < 0.8 * (rainy - clean).std()


def test_version_1_detector_model_loads():
    path, rainy = STORED_DIRECTORY / "model-1-detector.unrain", to_pixels(add_rain(make_scene()))
    assert load_network(path)[0].shape.detector
    derainer, clean = unrain.Derainer(path), to_pixels(make_scene())
    assert all(graph.ranges for graph in derainer.model.stages["base"].graphs.values())
    assert compute_rmse(derainer.remove(rainy), clean) < 0.8 * compute_rmse(rainy, clean)


LEVELS = {"widths": (8, 8), "encoder_blocks": (1, 1), "decoder_blocks": (1,)}
SHAPES = {
    "base": UNetShape(**LEVELS, kinds=("mosaic", "picture", "binned"), detector=True, biases=False),
    "refiner": RefinerShape(**LEVELS),
    "reference": ReferenceShape(guided=True, colour=Levels(**LEVELS)),
}


def save_checkpoint(path, stage, seed):
    """Save random float16 weights, whose correction is large enough to pass the gate."""
    torch.manual_seed(seed)
    network = build_network(SHAPES[stage])
    weights = {name: x * (10 if "head" in name else 1) for name, x in network.state_dict().items()}
    batch = dict.fromkeys(network.shape.kinds, 1)
    progress = Progress(recipe=make_recipe(network=network.shape, batch=batch), step=seed)
    Checkpoint(progress, {}, {name: x.half() for name, x in weights.items()}, {}).save(path)
    return path


@pytest.fixture(scope="module")
def complete_model(tmp_path_factory):
    """A file with all three stages, exported by the command, and with its own dry thresholds."""
    directory = tmp_path_factory.mktemp("stages")
    paths = [save_checkpoint(directory / stage, stage, seed) for seed, stage in enumerate(SHAPES)]
    with (
        warnings.catch_warnings(record=True, action="always") as caught_warnings,
        TestCase().assertNoLogs("torch", logging.WARNING),
        patch.object(logging.getLogger("torch.onnx"), "handlers", []),
        patch.object(logging.getLogger("torch.onnx"), "propagate", True),
    ):
        warnings.simplefilter("ignore", DeprecationWarning)  # as outside pytest
        export_result = invoke_command(
            "export", *paths, "-o", path := directory / "complete.unrain"
        )
    assert (export_result.exit_code, export_result.stderr, caught_warnings) == (0, "", [])
    thresholds = DryThresholds(mean_range=(-3, -2))
    path.write_bytes(replace(Model.load(path), dry_thresholds=thresholds).to_bytes())
    return path


@pytest.mark.parametrize("stage", SHAPES)
def test_stage_round_trips_through_model_file(complete_model, stage):
    network, progress = load_network(complete_model, stage)
    source_network, source_progress = load_network(complete_model.parent / stage, "refiner")
    assert_equal_weights(network.state_dict(), source_network.state_dict())
    assert {x.dtype for x in (*network.parameters(), *source_network.parameters())} == {
        torch.float32
    }
    assert progress == source_progress


@torch.no_grad()
def test_engine_output_matches_pytorch(complete_model, unlimited_borders):
    base, refiner, reference = (load_network(complete_model, stage)[0] for stage in SHAPES)
    linear = add_rain(make_textured_scene(96, 144))
    raw, picture = to_raw(linear), unrain.Picture(np.float32(to_pixels(linear) / 255))
    mosaic = torch.tensor(MosaicFrame(raw).read_tile((slice(0, 96), slice(0, 144))))[None]
    pixels = torch.tensor(picture.pixels).permute(2, 0, 1)[None]

    def compute_correction(kind, base_kind, values):
        rain, logits = base.estimate_rain(
            {base_kind: encode_input(base_kind, bin_values(kind, values, 4))}
        )
        guide, encoded = (
            resize_guide(make_guide(rain[base_kind], logits), 4),
            encode_input(kind, values),
        )
        rain = refiner.estimate_rain({kind: encoded}, {kind: guide}).rain[kind]
        return decode_correction(kind, encoded, rain * compute_gate(rain, encoded))

    picture_correction = compute_correction("picture", "picture", pixels)
    guides = {
        "reference": torch.cat(
            [compute_correction("mosaic", "binned", mosaic), picture_correction], 1
        )
    }
    encoded = {"reference": encode_input("reference", torch.cat([mosaic, pixels], 1))}
    residual = reference.estimate_rain(encoded, guides).rain["reference"] - picture_correction
    reference_correction = residual * compute_gate(residual, pixels)
    model = replace(Model.load(complete_model), working_pixels=1000)
    derainer = unrain.Derainer(model, tile=40, bfloat16=False, assume_rain=True)
    assert min(picture_correction.abs().max(), reference_correction.abs().max()) > 0.01
    expected = (pixels - picture_correction - reference_correction).clamp(0, 1)[0].permute(1, 2, 0)
    assert np.allclose(derainer.remove_from(picture, raw, aligned=True).pixels, expected, atol=1e-3)


@pytest.mark.parametrize("stage", SHAPES)
def test_int8_output_approximates_float32(complete_model, monkeypatch, stage):
    """The base network here has no biases."""
    monkeypatch.setattr(open_vino, "_has_bfloat16", lambda core: False)
    export_result, network = Model.load(complete_model).stages[stage], build_network(SHAPES[stage])
    kind = network.shape.kinds[-1]
    tensors = GraphModule(network, kind).make_inputs(8, 8)
    inputs = {name: tensor[0].numpy() for name, tensor in tensors.items()}
    expected, actual = (
        Session(export_result, kind, low_precision=x).run(inputs) for x in (False, True)
    )
    assert export_result.graphs[kind].ranges
    assert all(
        compute_rmse(actual[name], x) < 0.1 * compute_rmse(x, 0) for name, x in expected.items()
    )


@pytest.mark.parametrize("stage", SHAPES)
def test_export_fills_missing_stages_from_default(complete_model, tmp_path, monkeypatch, stage):
    default_model = Model.load(complete_model)

    def build_stage_without_tracing(network, progress, base_network, known_stages):
        assert base_network.shape == SHAPES["base"]
        return replace(default_model.stages[stage], training=progress.model_dump(mode="json")), 0

    monkeypatch.setattr("unrain.lab.export.assembly.build_stage", build_stage_without_tracing)
    monkeypatch.setitem(SHIPPED_MODEL_PATHS, "default", complete_model)
    runs = [save_checkpoint(tmp_path / str(seed), stage, seed) for seed in (10, 11)]
    export(runs, tmp_path / "a.unrain")
    model = Model.load(tmp_path / "a.unrain")
    assert [name for name in SHAPES if model.stages[name] != default_model.stages[name]] == [stage]
    assert load_network(tmp_path / "a.unrain", stage)[1].step == 11
    assert model.dry_thresholds == (
        DryThresholds() if stage == "base" else default_model.dry_thresholds
    )


def test_export_reuses_graphs_and_inherits_thresholds(
    complete_model, photo_directory, tmp_path, monkeypatch
):
    monkeypatch.setitem(SHIPPED_MODEL_PATHS, "default", complete_model)
    monkeypatch.delattr("unrain.lab.export.stages.trace_graph")
    batch = dict.fromkeys(SHAPES["base"].kinds, 1)
    recipe = make_recipe(network=SHAPES["base"], batch=batch, steps=1)
    train(recipe, photo_directory, tmp_path, start_from="default")
    export(tmp_path / CHECKPOINT_NAME, tmp_path / "a.unrain")
    actual, source = Model.load(tmp_path / "a.unrain"), Model.load(complete_model)
    assert actual.stages["base"].weights != source.stages["base"].weights
    assert actual.dry_thresholds == source.dry_thresholds != DryThresholds()


def test_find_graph_rejects_changed_computation(complete_model, monkeypatch):
    model = Model.load(complete_model)
    module = GraphModule(build_network(SHAPES["refiner"]), "mosaic")
    arguments = module, torch.float16, model.stages.values()
    assert find_graph(*arguments) == model.stages["refiner"].graphs["mosaic"]
    monkeypatch.setattr("unrain.lab.export.gate.DEAD_ZONE", 0.009)
    assert find_graph(*arguments) is None


def test_export_traces_if_known_graph_differs(complete_model, tmp_path, monkeypatch):
    graph, traced_kinds = Model.load(complete_model).stages["reference"].graphs["reference"], []
    monkeypatch.setitem(SHIPPED_MODEL_PATHS, "default", complete_model)
    differences = iter([1, 0])
    monkeypatch.setattr(stages, "measure_difference", lambda *_: next(differences))
    monkeypatch.setattr(stages, "trace_graph", lambda x, _: traced_kinds.append(x.kind) or graph)
    assert export(complete_model.parent / "reference", tmp_path / "a.unrain") == 0
    assert traced_kinds == ["reference"]


def test_export_rejects_refiner_without_binned_base(tmp_path):
    runs = [STORED_DIRECTORY / "model-2.unrain", STORED_DIRECTORY / "model-1-detector.unrain"]
    with pytest.raises(unrain.ModelError, match="kinds binned and picture"):
        export(runs, tmp_path / "a.unrain")


def test_gate_zeroes_weak_corrections_and_flat_regions():
    encoded, rain = torch.rand(1, 1, 32, 128), torch.full((1, 1, 32, 128), 0.005)
    encoded[..., 64:] = 1
    rain[..., 20:22] = rain[..., 100:102] = 0.1
    expected = torch.zeros_like(rain)
    expected[..., 16:26] = rain[..., 16:26]
    assert torch.equal(rain * compute_gate(rain, encoded), expected)

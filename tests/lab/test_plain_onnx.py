"""The standalone ONNX graph, in ONNX Runtime."""

import re
from dataclasses import replace

import numpy as np
import pytest
from lab.helpers import MODEL_PATH, REPOSITORY_ROOT, STORED_DIRECTORY, invoke_command
from scenes import add_rain, make_scene, make_textured_scene, to_pixels, to_raw

import unrain
from unrain.engine.inputs import MosaicFrame
from unrain.engine.model import Model
from unrain.engine.rain_score import DryThresholds, summarise_logits
from unrain.lab.export.plain import build_plain_onnx

onnxruntime = pytest.importorskip("onnxruntime")


def run_graph(content, values):
    return onnxruntime.InferenceSession(content).run(["derained"], {"values": values[None]})[0][0]


def read_mosaic(raw):
    return MosaicFrame(raw).read_tile(tuple(slice(0, size) for size in raw.size))


@pytest.mark.parametrize(
    ("path", "working_pixels", "size"),
    [
        (MODEL_PATH, 10**6, (67, 93)),
        (MODEL_PATH, 10**6, (1, 3)),
        (MODEL_PATH, 3000, (67, 93)),
        (MODEL_PATH, 1000, (67, 93)),
        (STORED_DIRECTORY / "model-1.unrain", None, (67, 93)),
    ],
)
def test_picture_graph_matches_engine(unlimited_borders, path, working_pixels, size):
    model = replace(Model.load(path), working_pixels=working_pixels)
    pixels = np.float32(to_pixels(add_rain(make_textured_scene(67, 93))) / 255)[
        : size[0], : size[1]
    ]
    expected = unrain.Derainer(model, bfloat16=False).remove(pixels)
    actual = run_graph(build_plain_onnx(model, None), pixels.transpose(2, 0, 1))
    assert size[0] == 1 or np.abs(expected - pixels).max() > 0.01
    assert np.allclose(actual.transpose(1, 2, 0), expected, atol=1e-3)


@pytest.mark.parametrize(("working_pixels", "statistic"), [(10**6, 0), (1000, 1)])
def test_mosaic_graph_applies_rain_score(unlimited_borders, working_pixels, statistic):
    model = replace(Model.load(MODEL_PATH), working_pixels=working_pixels)
    raw = to_raw(add_rain(make_scene()))
    logits = unrain.Derainer(model, bfloat16=False).analyse(raw).logits
    logit = summarise_logits(logits, DryThresholds())[statistic]
    ranges = [(50, 51), (50, 51)]
    ranges[statistic] = logit - 0.1, logit + 0.1
    model = replace(model, dry_thresholds=DryThresholds(*ranges))
    result = unrain.Derainer(model, bfloat16=False).remove(raw)
    expected = read_mosaic(result) * MosaicFrame(raw).exposure / MosaicFrame(result).exposure
    assert np.abs(expected - read_mosaic(raw)).max() > 0.01
    actual = run_graph(build_plain_onnx(model, "mosaic"), read_mosaic(raw))
    assert np.allclose(actual, expected, atol=1e-3)


def test_documented_example_runs_on_exported_graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rainy, clean = to_pixels(add_rain(make_scene())), to_pixels(make_scene()).astype(int)
    unrain.write(unrain.Picture(rainy), "photo.png")
    assert invoke_command("export", "default", "-o", "unrain.onnx").exit_code == 0
    page = (REPOSITORY_ROOT / "docs/training.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert (unrain.read("derained.png").pixels - clean).std() < 0.7 * (rainy - clean).std()
    assert (
        "needs an --output"
        in invoke_command("export", "fast", "-o", "a", "--kind", "mosaic").stderr
    )

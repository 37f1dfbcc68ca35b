"""Devices, precision, threads and forks."""

import json
import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scenes import (
    add_rain,
    compute_rmse,
    make_scene,
    make_textured_scene,
    run_command,
    run_python,
    to_pixels,
    to_raw,
)

import unrain
from unrain.engine.backends import open_vino
from unrain.engine.model import Model

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def test_telemetry_is_off_before_the_runtime_loads():
    program = """
import os, sys
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="0", ORT_DISABLE_TELEMETRY="0")

def audit_event(event, args):
    if event == "import" and args[0] == "openvino":
        print(os.environ["OPENVINO_TELEMETRY_OPTOUT"], os.environ["ORT_DISABLE_TELEMETRY"])
    if event in ("socket.connect", "socket.getaddrinfo"):
        print(event)
        raise OSError

sys.addaudithook(audit_event)
import numpy, unrain
unrain.Derainer("fast").remove(numpy.zeros((8, 8), "u1"))
"""
    assert run_python(program).split() == ["1", "1"]


@pytest.mark.parametrize("name", ["default", "fast"])
def test_low_precision_error_is_below_residual_rain(name):
    derainer, float32_reference = unrain.Derainer(name), unrain.Derainer(name, bfloat16=False)
    linear = make_textured_scene(160, 200)
    for make_photo in (lambda x: to_pixels(x, np.uint16), lambda x: to_raw(x, white=65535)):
        rainy = make_photo(add_rain(linear))
        results = (make_photo(linear), float32_reference.remove(rainy), derainer.remove(rainy))
        clean, exact_result, low_precision_result = (
            getattr(result, "mosaic", result) for result in results
        )
        assert compute_rmse(low_precision_result, exact_result) < 0.15 * compute_rmse(
            exact_result, clean
        )


@pytest.mark.skipif(platform.machine() not in open_vino._X86_MACHINES, reason="int8 is for x86")
@pytest.mark.parametrize("name", ["default", "fast"])
def test_int8_is_used_without_bfloat16_support(monkeypatch, name):
    monkeypatch.setattr(open_vino, "_has_bfloat16", lambda core: False)
    linear, model = make_textured_scene(160, 200), Model.load(name)
    base = model.stages["base"]
    graphs = {kind: replace(graph, ranges={}) for kind, graph in base.graphs.items()}
    unquantised_model = replace(model, stages=model.stages | {"base": replace(base, graphs=graphs)})
    derainers = (
        unrain.Derainer(unquantised_model),
        unrain.Derainer(name, bfloat16=False),
        unrain.Derainer(name),
    )
    for make_photo in (lambda x: to_pixels(x, np.uint16), lambda x: to_raw(x, white=65535)):
        rainy = make_photo(add_rain(linear))
        results = (make_photo(linear), *(derainer.remove(rainy) for derainer in derainers))
        clean, float32_reference, float_result, low_precision_result = (
            getattr(result, "mosaic", result) for result in results
        )
        assert np.array_equal(float_result, float32_reference)
        assert (
            0
            < compute_rmse(low_precision_result, float32_reference)
            < 0.2 * compute_rmse(float32_reference, clean)
        )


def test_threads_share_a_derainer(derainer):
    photos = [to_pixels(add_rain(make_scene(60 + 9 * seed), seed)) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        concurrent = list(pool.map(derainer.remove, photos))
    assert all(map(np.array_equal, concurrent, map(derainer.remove, photos)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_derains_and_exits():
    program = """
import os, signal, sys, numpy, unrain
pixels = numpy.random.default_rng(0).random((300, 300, 3), "f")
derainer = unrain.Derainer("fast")
expected = derainer.remove(pixels)
for get_derainer in (lambda: derainer, lambda: unrain.Derainer("fast")):
    if not os.fork():
        signal.alarm(60)
        sys.exit(not numpy.array_equal(get_derainer().remove(pixels), expected))
    print(os.wait()[1], numpy.array_equal(derainer.remove(pixels), expected), flush=True)
"""
    assert run_python(program).split() == ["0", "True"] * 2


@pytest.mark.parametrize("provider", [CUDA, CPU])
def test_device_reports_active_provider(monkeypatch, capsys, provider):
    session = SimpleNamespace(
        get_providers=lambda: [provider], run=lambda names, inputs: [0 * inputs["values"] + 0.2]
    )
    module = SimpleNamespace(
        __spec__=ModuleSpec("onnxruntime", None),
        get_available_providers=lambda: [CUDA, CPU],
        disable_telemetry_events=lambda: None,
        preload_dlls=lambda: print("Failed to load libcudnn"),
        SessionOptions=SimpleNamespace,
        InferenceSession=lambda graph, options, providers: session,
    )
    monkeypatch.setitem(sys.modules, "onnxruntime", module)
    derainer, grey_pixels = (
        unrain.Derainer(STORED_DIRECTORY / "model-1.unrain"),
        np.full((16, 16), 151, np.uint8),
    )
    level = derainer.remove(grey_pixels)[0, 0]
    assert (derainer.device, level == 100) == (
        ("cuda", True) if provider == CUDA else ("cpu", False)
    )
    assert tuple(capsys.readouterr()) == ("", "Failed to load libcudnn\n")
    if provider == CPU:
        with pytest.raises(unrain.InvalidValueError, match="no working CUDA device"):
            unrain.Derainer(device="cuda").remove(grey_pixels)


def test_cuda_error_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(unrain.InvalidValueError, match=r"pip install .*\[cuda\]"):
        unrain.Derainer(device="cuda")


def test_command_reports_device(input_directory):
    assert "ran on cpu" in run_command("remove", input_directory, "--device", "cpu").stderr
    files = json.loads(
        run_command("remove", input_directory, "--device", "cpu", "--overwrite", "--json").stdout
    )
    assert [file["device"] for file in files["files"]] == ["cpu", "cpu"]


def test_onnx_runtime_replaces_missing_openvino(monkeypatch):
    pytest.importorskip("onnxruntime")
    pixels = to_pixels(add_rain(make_scene()))
    expected = unrain.Derainer("fast", bfloat16=False).remove(pixels)
    monkeypatch.setitem(sys.modules, "openvino", None)
    derainer = unrain.Derainer("fast")
    assert np.abs(derainer.remove(pixels).astype(int) - expected).max() <= 1
    assert derainer.device == "cpu"

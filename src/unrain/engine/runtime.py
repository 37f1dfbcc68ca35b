"""Choosing a backend for a graph, and checking what it returns."""

from importlib.util import find_spec

import numpy as np

from unrain.engine.backends import CompiledGraph, Tensors
from unrain.engine.backends.onnx_runtime import OnnxRuntimeGraph, is_cuda_installed
from unrain.engine.backends.open_vino import OpenVinoGraph
from unrain.engine.inputs import Kind
from unrain.engine.model import Stage
from unrain.errors import InvalidValueError, ModelError


def choose_device(name: str) -> str:
    """Resolve ``auto``, ``cpu`` or ``cuda`` to a device that an installed backend supports."""
    if name not in ("auto", "cpu", "cuda"):
        raise InvalidValueError(f"`device` must be auto, cpu or cuda, not {name!r}")
    if name != "cpu" and is_cuda_installed():
        return "cuda"
    if name == "cuda":
        raise InvalidValueError(
            '`device` cuda needs the cuda extra; in a clone of unrain, run: pip install ".[cuda]"'
        )
    return "cpu"


class Session:
    """The compiled graph of `stage` for `kind`. Threads may share it."""

    def __init__(
        self,
        stage: Stage,
        kind: Kind,
        device: str = "cpu",
        *,
        low_precision: bool = False,
        static: bool = False,
        threads: int | None = None,
    ) -> None:
        """`device` is as for `choose_device`. The other options are as for `OpenVinoGraph`."""
        self._output_names = stage.graphs[kind].outputs
        chosen_device, has_openvino = choose_device(device), find_spec("openvino") is not None
        try:
            graph: CompiledGraph | None = None
            if chosen_device == "cuda" or not has_openvino:
                graph = OnnxRuntimeGraph(stage, kind, chosen_device, threads)
            if graph is None or (graph.device == "cpu" and has_openvino):
                graph = OpenVinoGraph(
                    stage, kind, low_precision=low_precision, static=static, threads=threads
                )
        except Exception as error:  # the runtimes' errors share no base class
            raise ModelError(f"the runtime cannot load the model: {error}") from error
        if device == "cuda" != graph.device:
            raise InvalidValueError(
                "the cuda extra finds no working CUDA device; set `device` to cpu"
            )
        self.graph = graph

    def run(self, inputs: Tensors) -> Tensors:
        """Return the graph's outputs for `inputs`. All arrays are ``(C, H, W)``."""
        try:
            batches = self.graph.run({name: array[None] for name, array in inputs.items()})
            outputs = {name: x for name, [x] in zip(self._output_names, batches, strict=True)}
        except Exception as error:
            raise ModelError(f"the runtime cannot run the model: {error}") from error
        is_finite = all(np.isfinite(array).all() for array in outputs.values())
        values = inputs["values"][-3:]
        if outputs.get("correction", values).shape != values.shape or not is_finite:
            raise ModelError(
                "the model gave a result of the wrong shape, or one that is not finite"
            )
        return outputs

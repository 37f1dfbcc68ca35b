"""The OpenVINO backend, for the CPU."""

import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from threading import Lock, local
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from unrain.engine.backends import Tensors
from unrain.engine.inputs import Kind
from unrain.engine.model import ChannelRanges, Stage

_MIN_RANGE, _MIN_WEIGHT = 0.01, 1e-12
_X86_MACHINES = ("x86_64", "AMD64")

_Shape = tuple[int, ...] | None
"""The input shape of a compiled model; None if it takes any."""

_live_graphs: WeakSet["OpenVinoGraph"] = WeakSet()
_fork_state = local()


class OpenVinoGraph:
    device = "cpu"

    def __init__(
        self,
        stage: Stage,
        kind: Kind,
        *,
        low_precision: bool,
        static: bool,
        threads: int | None = None,
    ) -> None:
        """With `low_precision`, use bfloat16 if the CPU has it, and otherwise int8 on x86.

        A `static` graph, which has one input, is compiled whenever the shape of that changes.
        Its intermediate tensors take a quarter less memory. `threads` limits those of a run.
        """
        self._stage, self._kind, self._threads = stage, kind, threads
        self._low_precision, self._is_static = low_precision, static
        self._lock = Lock()  # one inference uses all cores, so they run one at a time
        self._compiled_models: dict[_Shape, Any] = {}
        _live_graphs.add(self)
        if not static:
            with self._lock:
                self._get_compiled_model(None)

    def run(self, inputs: Tensors) -> Sequence[NDArray[np.float32]]:
        shape = inputs["values"].shape if self._is_static else None
        with self._lock:
            # No later run uses this request, so its outputs need no copy.
            request = self._get_compiled_model(shape).create_infer_request()
            return tuple(request.infer(inputs, share_inputs=True, share_outputs=True).values())

    def release_memory(self) -> None:
        with self._lock:
            for compiled_model in self._compiled_models.values():
                compiled_model.release_memory()

    def _get_compiled_model(self, shape: _Shape) -> Any:
        if shape not in self._compiled_models:
            self._compiled_models.clear()
            self._compiled_models[shape] = self._compile_model(shape)
        return self._compiled_models[shape]

    def _compile_model(self, shape: _Shape) -> Any:
        import openvino

        core = openvino.Core()
        core.set_property({"FORCE_TBB_TERMINATE": True})  # its threads end with the last graph
        model = core.read_model(self._stage.build_onnx(self._kind))
        if shape:
            model.reshape(list(shape))
        bfloat16 = self._low_precision and self._stage.bfloat16 and _has_bfloat16(core)
        if self._low_precision and not bfloat16 and platform.machine() in _X86_MACHINES:
            _quantise_convolutions(model, self._stage.graphs[self._kind].ranges)
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
            "INFERENCE_NUM_THREADS": self._threads or 0,
            "ENABLE_CPU_PINNING": False,  # processes would all pick the same cores
        }
        return core.compile_model(model, "CPU", settings)


def _stop_threads() -> None:
    """End OpenVINO's threads before a fork: the child lacks them, and would block at its exit."""
    _fork_state.locks = ExitStack()
    for graph in sorted(_live_graphs, key=id):
        _fork_state.locks.enter_context(graph._lock)
        graph._compiled_models.clear()


def _release_locks() -> None:
    _fork_state.locks.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_stop_threads, after_in_parent=_release_locks, after_in_child=_release_locks
    )


def _has_bfloat16(core: Any) -> bool:
    return "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _find_convolution_ports(node: Any) -> Iterator[Any]:
    """Yield the convolution inputs that read `node`, directly or through a type conversion.

    A convolution without a bias has other consumers of its weights, which read their shape.
    """
    for port in node.output(0).get_target_inputs():
        consumer = port.get_node()
        if consumer.get_type_name() == "Convolution":
            yield port
        elif consumer.get_type_name() == "Convert":
            yield from _find_convolution_ports(consumer)


def _quantise_convolutions(model: Any, ranges: ChannelRanges) -> None:
    """Mark the inputs and weights of the convolutions in `ranges` as 8-bit. Sums stay float."""
    from openvino import opset13

    for constant in model.get_ops():
        if (name := constant.get_friendly_name()) not in ranges:
            continue
        [weight_port] = _find_convolution_ports(constant)
        feature_port, (minima, maxima) = weight_port.get_node().input(0), np.array(ranges[name])
        q_min, q_max = (-128, 127) if minima.min() < 0 else (0, 255)
        # Each input channel has its own step, which is folded into the weights.
        steps = np.maximum(maxima, -minima).clip(_MIN_RANGE)[None, :, None, None] / q_max
        limits = (np.array(x, np.float32) for x in (q_min * steps, q_max * steps, q_min, q_max))
        features = opset13.fake_quantize(feature_port.get_source_output(), *limits, 256)
        feature_port.replace_source_output(features.output(0))
        weights = np.float32(constant.data * steps)
        peaks = np.abs(weights).max((1, 2, 3), keepdims=True).clip(_MIN_WEIGHT)
        levels = np.rint((weights + peaks) / (2 * peaks) * 254)  # as FakeQuantize rounds them
        int8_weights = opset13.constant((levels - 127).astype(np.int8))
        float_weights = opset13.multiply(opset13.convert(int8_weights, np.float32), peaks / 127)
        weight_port.replace_source_output(float_weights.output(0))

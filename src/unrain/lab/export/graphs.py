"""Tracing a network to the ONNX graphs of one stage, and checking them against PyTorch."""

import logging
import warnings
from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from unrain.engine.inputs import BINNED_KINDS, CHANNEL_COUNTS, Kind
from unrain.engine.model import Graph, Stage
from unrain.engine.runtime import Session
from unrain.lab.export.gate import compute_gate
from unrain.lab.export.signature import compute_signature
from unrain.lab.nets.encoding import decode_correction, encode_input, select_target
from unrain.lab.nets.fusion import FusionNet
from unrain.lab.nets.guides import GUIDE_CHANNELS, make_guide
from unrain.lab.nets.network import Network
from unrain.lab.weights import WEIGHT_PREFIX


class GraphModule(nn.Module):
    """The exported computation: input encoding, `network`, its gate if any, and decoding."""

    def __init__(self, network: Network, kind: Kind) -> None:
        super().__init__()
        self.network, self.kind = network, kind
        self.eval()

    def forward(self, values: Tensor, guide: Tensor | None = None) -> dict[str, Tensor]:
        if isinstance(self.network, FusionNet):
            return _compute_fusion_outputs(self.network, values)
        kind, encoded = self.kind, encode_input(self.kind, values)
        guides = None if guide is None else {kind: guide}
        rain_by_kind, logits = self.network.estimate_rain({kind: encoded}, guides)
        rain = rain_by_kind[kind]
        if guide is not None and kind == "reference":
            rain = rain - guide[:, 1:]  # the engine adds the picture's own correction itself
        outputs = {}
        if kind != "binned":  # a binned mosaic is never corrected
            gated_rain = rain
            if self.network.export_settings.is_gated:
                gated_rain = rain * compute_gate(rain, select_target(kind, encoded))
            outputs["correction"] = decode_correction(kind, encoded, gated_rain)
        if logits is not None:
            outputs["logits"] = logits
            if "binned" in self.network.shape.kinds and kind in BINNED_KINDS.values():
                outputs["guide"] = make_guide(rain, logits)
        return outputs

    def make_inputs(self, row_count: int, column_count: int) -> dict[str, Tensor]:
        """Return ``(1, C, H, W)`` inputs of that many cells: noise with streaks."""
        multiple, rng = self.network.shape.multiple, np.random.default_rng(0)
        height, width = row_count * multiple, column_count * multiple
        values = torch.tensor(
            rng.normal(0.2, 0.02, (1, CHANNEL_COUNTS[self.kind], height, width))
        ).float()
        values[..., multiple:-multiple, ::13] += 0.3
        if not self.network.shape.guided or self.kind == "burst":
            return {"values": values}
        stride = 1 if self.kind == "reference" else 2
        guide = rng.uniform(0, 0.1, (1, GUIDE_CHANNELS, height // stride, width // stride))
        return {"values": values, "guide": torch.tensor(guide).float()}


def _compute_fusion_outputs(network: FusionNet, values: Tensor) -> dict[str, Tensor]:
    """Return the gated blend. Away from rain, the neighbours' weight goes to the single frame."""
    single_weight, weights, offset, rain, logits = network.compute_blend(values)
    gate = compute_gate(rain, select_target("burst", values))
    single_weight = single_weight + (1 - gate) * weights.sum(1, keepdim=True)
    return {
        "weights": torch.cat([single_weight, gate * offset, gate * weights], 1),
        "logits": logits,
    }


def serialise_weights(network: Network, dtype: torch.dtype) -> bytes:
    """Return `Stage.weights` for `network`, stored as `dtype`."""
    proto = onnx.ModelProto()
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(tensor.to(dtype).contiguous().numpy(), WEIGHT_PREFIX + name)
        for name, tensor in network.state_dict().items()
    )
    return bytes(proto.SerializeToString())


def find_graph(module: GraphModule, dtype: torch.dtype, stages: Iterable[Stage]) -> Graph | None:
    """Return a graph of `stages` that `trace_graph` made from the same operators, if any."""
    signature = compute_signature(module, module.make_inputs(4, 6), dtype).encode()
    graphs = (graph for stage in stages for graph in stage.graphs.values())
    return next((graph for graph in graphs if signature in graph.content), None)


def trace_graph(module: GraphModule, dtype: torch.dtype) -> Graph:
    """Return the graph of `module`, for weights that `serialise_weights` stores as `dtype`."""
    inputs = module.make_inputs(4, 6)
    cell_sizes = [tensor.shape[2] // 4 for tensor in inputs.values()]
    output_names = tuple(module(**inputs))
    rows, columns = torch.export.Dim("rows"), torch.export.Dim("columns")
    logger = logging.getLogger("torch.onnx")
    with warnings.catch_warnings(action="ignore", category=FutureWarning), ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)  # it lists absent optional packages
        warnings.filterwarnings("ignore", "# The axis name")  # of inputs that share their axes
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=[
                {2: cell_size * rows, 3: cell_size * columns} for cell_size in cell_sizes
            ],
            opset_version=18,
            optimize=False,  # it would fold weights together, and the graphs could not share them
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    proto.doc_string = compute_signature(module, inputs, dtype)
    graph = proto.graph
    for message in (graph, *graph.node, *graph.input, *graph.output):
        del message.metadata_props[:]  # stack traces, which contain local paths
    del graph.value_info[:]
    _remove_weights(graph, {WEIGHT_PREFIX + name for name in module.network.state_dict()}, dtype)
    return Graph(bytes(proto.SerializeToString()), tuple(inputs), output_names)


def _remove_weights(graph: onnx.GraphProto, names: set[str], dtype: torch.dtype) -> None:
    """Delete the initializers in `names`, and cast their replacements if `dtype` is not float32."""
    constants = [tensor for tensor in graph.initializer if tensor.name not in names]
    del graph.initializer[:]
    graph.initializer.extend(constants)
    if dtype == torch.float32:
        return
    used_names = {name for node in graph.node for name in node.input} & names
    for node in graph.node:
        node.input[:] = [f"{name}.float" if name in names else name for name in node.input]
    for name in sorted(used_names):
        cast = onnx.helper.make_node("Cast", [name], [f"{name}.float"], to=onnx.TensorProto.FLOAT)
        graph.node.insert(0, cast)


@torch.no_grad()
def measure_difference(module: GraphModule, stage: Stage) -> float:
    """Return the largest difference of `module` from its graph, at a size that was not traced."""
    inputs = module.make_inputs(7, 5)
    actual = Session(stage, module.kind).run({name: x[0].numpy() for name, x in inputs.items()})
    # Logits can be large, so values over 1 are compared relatively.
    return max(
        float(((expected - torch.tensor(actual[name])).abs() / expected.abs().clamp_min(1)).max())
        for name, expected in module(**inputs).items()
    )

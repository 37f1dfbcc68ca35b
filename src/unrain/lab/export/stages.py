"""Converting a trained network to a stage of a model file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from unrain.engine.model import Graph, Stage
from unrain.engine.tiling import Geometry, round_up
from unrain.errors import ModelError
from unrain.lab.checkpoint import Progress
from unrain.lab.export.gate import FLAT_RADIUS, RAIN_RADIUS
from unrain.lab.export.graphs import (
    GraphModule,
    find_graph,
    measure_difference,
    serialise_weights,
    trace_graph,
)
from unrain.lab.export.ranges import measure_ranges
from unrain.lab.nets.network import Network

EXPORT_TOLERANCE = 1e-4


def build_stage(
    network: Network,
    progress: Progress,
    base_network: Network | None,
    known_stages: Sequence[Stage],
) -> tuple[Stage, float]:
    """Return the stage of `network`, whose weights this rounds, and its difference from PyTorch.

    A guided `network` is calibrated for int8 on guides from `base_network`. Tracing takes seconds,
    so the graphs of `known_stages` are used instead where they have the same operators.
    """
    settings, multiple = network.export_settings, network.shape.multiple
    dtype = torch.float16 if settings.low_precision else torch.float32
    network.load_state_dict({name: x.to(dtype) for name, x in network.state_dict().items()})
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise ModelError("has weights beyond the range of float16; it is damaged, or it diverged")
    ranges = measure_ranges(network, base_network) if settings.low_precision else {}
    weights, training_metadata = serialise_weights(network, dtype), progress.model_dump(mode="json")
    halo = round_up(max(network.compute_halo(RAIN_RADIUS), FLAT_RADIUS), multiple)
    geometry = Geometry(multiple, min(halo, settings.max_halo or halo), settings.tile)
    stage = Stage({}, geometry, weights, settings.low_precision, training_metadata)
    differences = []
    for kind in network.shape.kinds:
        module = GraphModule(network, kind)
        for graph in _iterate_graphs(module, dtype, known_stages):
            stage.graphs[kind] = replace(graph, ranges=ranges.get(kind, {}))
            if (difference := measure_difference(module, stage)) <= EXPORT_TOLERANCE:
                break
        else:
            cause = f"the {network.shape.stage} graph differs from PyTorch by {difference:.2g}"
            raise ModelError(cause)
        differences.append(difference)
    return stage, max(differences)


def _iterate_graphs(
    module: GraphModule, dtype: torch.dtype, known_stages: Sequence[Stage]
) -> Iterator[Graph]:
    """Yield the graph of `module` in `known_stages`, if there is one, then a traced one."""
    if graph := find_graph(module, dtype, known_stages):
        yield graph
    yield trace_graph(module, dtype)

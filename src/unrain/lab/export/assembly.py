"""Assembling a model file from checkpoints and other model files."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from unrain.batch.outputs import protect_input
from unrain.engine.inputs import Kind
from unrain.engine.model import WORKING_PIXELS, Model, Stage, StageName, resolve_model_path
from unrain.engine.rain_score import DryThresholds
from unrain.errors import InvalidValueError, ModelError, error_context
from unrain.io.files import check_not_exists, write_atomically
from unrain.lab.checkpoint import Progress
from unrain.lab.export.graphs import GraphModule, measure_difference
from unrain.lab.export.plain import build_plain_onnx
from unrain.lab.export.stages import build_stage
from unrain.lab.nets.guides import check_base
from unrain.lab.nets.network import Network
from unrain.lab.weights import load_model, load_network

Source = str | PathLike[str]
"""A checkpoint, a model file, or a shipped model's name."""


class _StageSource(NamedTuple):
    network: Network
    progress: Progress
    path: Path
    stage: Stage | None
    """The stage as it is stored, if `path` is a model file."""


def export(
    weights: Source | Sequence[Source],
    output: str | PathLike[str],
    *,
    kind: Kind | None = None,
    overwrite: bool = False,
) -> float:
    """Write a model file with the stages of `weights`; return its largest difference from PyTorch.

    A later source replaces an earlier one's stage. The stages of a two-stage model that no source
    has are the shipped default's. Raises `ModelError`, and writes nothing, if the stages do not fit
    together or the difference is over `EXPORT_TOLERANCE`.

    An `output` that ends in ``.onnx`` is a standalone graph for inputs of `kind`.
    """
    sources = [weights] if isinstance(weights, str | PathLike) else list(weights)
    if not sources:
        raise InvalidValueError("weights must name at least one checkpoint or model file")
    output = Path(output)
    is_plain = output.suffix.lower() == ".onnx"
    if kind and not is_plain:
        raise InvalidValueError("`kind` needs an `output` that ends in .onnx")
    for source in sources:
        protect_input(resolve_model_path(source), output)
    if not overwrite:
        check_not_exists(output)
    stage_sources, template = _load_sources(sources)
    stages = _load_default_stages({name: x.network for name, x in stage_sources.items()})
    if stages:
        protect_input(resolve_model_path("default"), output)
    base_network = stage_sources["base"].network if "base" in stage_sources else None
    if "base" in stages:
        base_network = load_network("default", "base")[0]
        template = template or Model.load("default")
    for network, _, path, _ in stage_sources.values():
        if network.shape.guided and base_network:
            with error_context(path):
                check_base(base_network.shape, network.shape)
    models = filter(None, map(load_model, [*sources, "default"]))
    known_stages = [stage for model in models for stage in model.stages.values()]
    largest_difference = 0.0
    for name, (network, progress, path, stage) in stage_sources.items():
        with error_context(path):
            if is_plain and stage:  # these graphs are what `remove` runs
                modules = (GraphModule(network, x) for x in stage.graphs)
                stages[name], difference = stage, max(measure_difference(x, stage) for x in modules)
            else:
                stages[name], difference = build_stage(
                    network, progress, base_network, known_stages
                )
        largest_difference = max(largest_difference, difference)
    thresholds = template.dry_thresholds if template else DryThresholds()
    if (base := stage_sources.get("base")) and not template:
        thresholds = base.progress.dry_thresholds or thresholds
    model = _assemble_model(stages, template, thresholds)
    content = build_plain_onnx(model, kind) if is_plain else model.to_bytes()
    write_atomically(output, content, overwrite=overwrite)
    return largest_difference


def _load_sources(sources: list[Source]) -> tuple[dict[StageName, _StageSource], Model | None]:
    """Return the last network for each stage, and the last model file that has a base stage."""
    stage_sources, template = {}, None
    for source in sources:
        model = load_model(source)
        for name in model.stages if model else [None]:
            network, progress = load_network(source, name)
            stage = model.stages[name] if model and name else None
            stage_sources[network.shape.stage] = _StageSource(
                network, progress, resolve_model_path(source), stage
            )
        if model and ("base" in model.stages or template is None):
            template = model
    return stage_sources, template


def _load_default_stages(networks: dict[StageName, Network]) -> dict[StageName, Stage]:
    """Return the stages of the shipped default that complete `networks` to a two-stage model."""
    if "base" in networks:
        kinds = networks["base"].shape.kinds
        if "binned" not in kinds:
            return {}
        names = {"refiner", "fusion"} | (
            {"reference"} if {"mosaic", "picture"} <= set(kinds) else set()
        )
    elif any(network.shape.guided for network in networks.values()):
        names = {"base", "refiner", "reference", "fusion"}
    else:
        return {}
    missing_names = names - networks.keys()
    stages = Model.load("default").stages if missing_names else {}
    return {name: stages[name] for name in stages if name in missing_names}


def _assemble_model(
    stages: dict[StageName, Stage], template: Model | None, thresholds: DryThresholds
) -> Model:
    """Return a model of `stages`, with the working size of `template`."""
    graphs = {kind for name, stage in stages.items() if name != "refiner" for kind in stage.graphs}
    input_kinds: tuple[Kind, ...] = ("mosaic", "picture", "reference")
    working_pixels = (template and template.working_pixels) or WORKING_PIXELS
    try:
        return Model(
            dict(sorted(stages.items())),
            tuple(kind for kind in input_kinds if kind in graphs),
            working_pixels if "refiner" in stages else None,
            thresholds,
        )
    except InvalidValueError as error:
        raise ModelError(f"the networks do not make a complete model: {error.cause}") from error

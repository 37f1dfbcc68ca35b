"""Loading a trained network from a checkpoint or from a model file. Nothing is unpickled."""

import zipfile
from os import PathLike
from typing import Any

import onnx
import torch
from pydantic import ValidationError
from torch import Tensor

from unrain.engine.model import Model, Stage, StageName, resolve_model_path
from unrain.errors import ModelError, error_context
from unrain.lab.checkpoint import Checkpoint, Progress, check_tensors
from unrain.lab.nets.build import build_network
from unrain.lab.nets.network import Network

WEIGHT_PREFIX = "network."
"""The prefix of a weight's state dict name in an ONNX graph."""


def load_network(
    name_or_path: str | PathLike[str], stage: StageName | None = None
) -> tuple[Network, Progress]:
    """Return the averaged network of a checkpoint, a model file or a shipped model, and its run.

    `stage` selects among several networks. The default is ``base``, or ``reference`` for a model
    that accepts only that input. A file with one network gives it for any `stage`.
    """
    with error_context(resolve_model_path(name_or_path)):
        model = load_model(name_or_path)
        if model is None:
            checkpoint = Checkpoint.load(resolve_model_path(name_or_path), average_only=True)
            return _restore_network(checkpoint.progress, checkpoint.average)
        if len(model.stages) == 1:
            [stage] = model.stages
        stage = stage or ("reference" if model.kinds == ("reference",) else "base")
        if stage not in model.stages:
            raise ModelError(f"has no {stage} stage, only {' and '.join(model.stages)}")
        return _restore_network(model.stages[stage].training, _read_weights(model.stages[stage]))


def load_model(name_or_path: str | PathLike[str]) -> Model | None:
    """Return a shipped model or a model file; None for any other file, such as a checkpoint."""
    path = resolve_model_path(name_or_path)
    return Model.load(name_or_path) if path.is_file() and zipfile.is_zipfile(path) else None


def _restore_network(
    training: Progress | dict[str, Any], weights: dict[str, Tensor]
) -> tuple[Network, Progress]:
    try:
        progress = Progress.model_validate(training)
        with torch.device("meta"):  # a damaged recipe may ask for any amount of memory
            expected_weights = build_network(progress.recipe.network).state_dict()
    except (ValidationError, RuntimeError, TypeError) as error:
        raise ModelError("its recipe is damaged, or is from a newer unrain") from error
    check_tensors(weights, expected_weights, "average")
    network = build_network(progress.recipe.network)
    network.load_state_dict(weights)
    return network.eval(), progress


def _read_weights(stage: Stage) -> dict[str, Tensor]:
    """Return the network's weights, which a version 1 file holds inside its graphs."""
    contents = [stage.weights, *(graph.content for graph in stage.graphs.values())]
    try:
        return {
            x.name.removeprefix(WEIGHT_PREFIX): torch.tensor(onnx.numpy_helper.to_array(x))
            for content in contents
            for x in onnx.load_model_from_string(content).graph.initializer
            if x.name.startswith(WEIGHT_PREFIX)
        }
    except Exception as error:  # protobuf, onnx and NumPy share no base class
        raise ModelError("is damaged: its weights cannot be decoded") from error

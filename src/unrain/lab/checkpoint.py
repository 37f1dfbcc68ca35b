"""Checkpoints: a safetensors file with the state needed to resume a run. Nothing is pickled."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import safetensors.torch
import torch
from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from unrain.engine.rain_score import DryThresholds
from unrain.errors import ModelError
from unrain.io.files import open_regular_file, write_atomically
from unrain.lab.recipe import Recipe

_METADATA_KEY, _CHECKSUMS_KEY = "unrain-checkpoint", "unrain-checksums"
_FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

_Step = Annotated[int, Field(ge=0, lt=2**53)]


class Report(BaseModel):
    """The training loss and the validation scores at one step."""

    step: _Step
    minutes: float
    loss: FiniteFloat
    psnr: dict[str, FiniteFloat]
    """On the validation crops, for each kind of input, rainy and dry."""


class Progress(BaseModel):
    """A run's recipe, step count, elapsed time and reports."""

    version: Literal[1] = 1
    recipe: Recipe
    step: _Step = 0
    minutes: Annotated[FiniteFloat, Field(ge=0)] = 0
    reports: list[Report] = []
    base_checksum: int | None = None
    """The CRC-32 of the weights of the base network that guided the run, if it is recorded."""
    dry_thresholds: DryThresholds | None = None
    """Those of the model whose detector the run started from."""

    @property
    def fraction_done(self) -> float:
        """The completed fraction of the run: the larger of those by steps and by time."""
        time_fraction = self.minutes / self.recipe.minutes if self.recipe.minutes else 0
        return min(1, max(self.step / self.recipe.steps, time_fraction))


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    network: dict[str, Tensor]
    average: dict[str, Tensor]
    """The moving average of `network`, which is what gets validated and exported."""
    optimiser: dict[str, Tensor]

    def save(self, path: Path) -> None:
        groups = {"network": self.network, "average": self.average, "optimiser": self.optimiser}
        tensors = {
            f"{group}/{name}": tensor.cpu().contiguous()
            for group, group_tensors in groups.items()
            for name, tensor in group_tensors.items()
        }
        checksums = dict(_compute_checksum(key, tensor) for key, tensor in tensors.items())
        progress_json = self.progress.model_dump_json()
        checksums[_METADATA_KEY] = zlib.crc32(progress_json.encode())
        metadata = {_METADATA_KEY: progress_json, _CHECKSUMS_KEY: json.dumps(checksums)}
        write_atomically(path, safetensors.torch.save(tensors, metadata))

    @classmethod
    def load(cls, path: Path, *, average_only: bool = False) -> Self:
        """Return the checkpoint at `path`. Raises `ModelError` or `UnreadableError`."""
        groups: dict[str, dict[str, Tensor]] = {"network": {}, "average": {}, "optimiser": {}}
        with open_regular_file(path):
            try:
                with safe_open(path, "pt") as file:
                    metadata = file.metadata() or {}
                    progress_json = metadata[_METADATA_KEY]
                    progress = Progress.model_validate_json(progress_json)
                    checksums_json = metadata.get(_CHECKSUMS_KEY, "{}")
                    checksums = TypeAdapter(dict[str, int]).validate_json(checksums_json)
                    _verify_checksum(checksums, _METADATA_KEY, zlib.crc32(progress_json.encode()))
                    for key in file.offset_keys():
                        group, _, name = key.partition("/")
                        if average_only and group != "average":
                            continue
                        groups[group][name] = tensor = file.get_tensor(key).clone()
                        _verify_checksum(checksums, *_compute_checksum(key, tensor))
            except (SafetensorError, KeyError, RuntimeError) as error:
                raise ModelError("not an unrain checkpoint, or a damaged one") from error
            except ValidationError as error:
                raise ModelError("a checkpoint from a newer unrain, or a damaged one") from error
        return cls(progress, **groups)


def check_tensors(actual: dict[str, Tensor], expected: dict[str, Tensor], group: str) -> None:
    """Raise `ModelError` unless `actual` has finite tensors, named and shaped as in `expected`.

    An integer tensor of `expected` is a batch counter, which a model file may lack.
    """
    for name in sorted(actual.keys() | expected.keys()):
        tensor, expected_tensor = actual.get(name), expected.get(name)
        if expected_tensor is None:
            cause = "is not part of its recipe's network"
        elif tensor is None:
            cause = "is missing" if expected_tensor.is_floating_point() else ""
        elif tensor.shape != expected_tensor.shape:
            cause = f"has the shape {tuple(tensor.shape)}, not {tuple(expected_tensor.shape)}"
        elif tensor.dtype not in (*_FLOAT_DTYPES, expected_tensor.dtype):
            cause = f"has the type {tensor.dtype}"
        else:
            cause = "" if tensor.float().isfinite().all() else "has values that are not finite"
        if cause:
            raise ModelError(f"is damaged: the {group} tensor {name} {cause}")


def _verify_checksum(checksums: dict[str, int], label: str, actual: int) -> None:
    if checksums.get(label, actual) != actual:
        raise ModelError(f"is damaged: the checksum of {label} is wrong")


def _compute_checksum(key: str, tensor: Tensor) -> tuple[str, int]:
    """Return a label and the CRC-32 of `tensor`. A copy in another dtype has another label."""
    content = tensor.flatten().view(torch.uint8).numpy()
    return f"{key} {str(tensor.dtype).removeprefix('torch.')}", zlib.crc32(content.data)

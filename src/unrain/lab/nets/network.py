"""The interface of a network for the trainer and the exporter."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unrain.engine.inputs import Kind
from unrain.engine.tiling import Geometry
from unrain.errors import RecipeError
from unrain.lab.nets.shapes import Shape

MID_GREY = 0.45
_VISIBLE_RAIN_RMS = 0.004  # the detector's target is 1 from this amount of rain upwards
_DETECTOR_WINDOW = 160  # pixels over which that amount is measured
_DETECTOR_LOSS_WEIGHT, _RAINY_CELL_WEIGHT = 0.3, 0.35  # most training cells are rainy

type Tensors = dict[Kind, Tensor]


class Estimate(NamedTuple):
    rain: Tensors
    logits: Tensor | None = None
    """A detector's logits of rain, concatenated over the kinds, in cells of `shape.multiple`."""


class ExportSettings(NamedTuple):
    tile: int = Geometry.tile
    max_halo: int | None = None
    is_gated: bool = True
    low_precision: bool = True
    """Whether weights may be stored as float16, and graphs may run in bfloat16 or int8."""
    float_blocks: tuple[str, ...] = ("encoders.1", "decoders.0")
    """The module paths that must not run in int8, since their rounding error would be visible."""


class Network(nn.Module, ABC):
    """Estimates the rain, to subtract, in encoded ``(N, C, H, W)`` batches of one size."""

    shape: Shape
    export_settings = ExportSettings()

    @abstractmethod
    def estimate_rain(self, encoded: Tensors, guides: Tensors | None = None) -> Estimate:
        """Return the rain and the detector's logits. `guides` is required if `shape.guided`."""

    @abstractmethod
    def compute_halo(self, margin: int) -> int:
        """Return the receptive radius in pixels past a cell, for outputs within `margin` of it."""

    def forward(self, encoded: Tensors, guides: Tensors | None = None) -> Tensors:
        return self.estimate_rain(encoded, guides).rain

    def compute_loss(self, inputs: Tensors, rain: Tensors, guides: Tensors, floor: float) -> Tensor:
        """Return the loss of the estimate for `inputs` against the target `rain`."""
        estimate, logits = self.estimate_rain(inputs, guides)
        error = torch.cat([compute_log_mse(estimate[k], rain[k], floor) for k in rain]).mean()
        if logits is None:
            return error
        targets = compute_detector_targets(rain, self.shape.multiple)
        weights = 1 - (1 - _RAINY_CELL_WEIGHT) * targets
        cross_entropy = F.binary_cross_entropy_with_logits(logits, targets, weights)
        return error + _DETECTOR_LOSS_WEIGHT * cross_entropy

    def copy_weights(self, source_network: "Network") -> None:
        """Copy the weights of `source_network`. Raises `RecipeError` if its shape differs."""
        if source_network.shape != self.shape:
            raise RecipeError(f"its network does not match the recipe's: {source_network.shape}")
        self.load_state_dict(source_network.state_dict())


def compute_detector_targets(rain: Tensors, cell_size: int) -> Tensor:
    """Return ``(N, 1, rows, columns)`` values: 0 for a dry cell, 1 amid visible `rain`."""
    power = torch.cat([x.square().mean(1, keepdim=True) for x in rain.values()])
    radius = _DETECTOR_WINDOW // cell_size // 2
    cells = F.avg_pool2d(power, cell_size)
    local_power = F.avg_pool2d(cells, 2 * radius + 1, 1, radius, count_include_pad=False)
    return (local_power.sqrt() / _VISIBLE_RAIN_RMS).clamp_max(1)


def compute_log_mse(estimate: Tensor, target: Tensor, floor: float) -> Tensor:
    """Return ``log(MSE + floor)`` for each sample, which weights light and heavy rain equally."""
    return ((estimate - target).square().mean((1, 2, 3)) + floor).log()

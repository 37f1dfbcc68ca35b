"""JORDER (Yang et al. 2017): it estimates a rain mask, then the streaks, then the background."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unrain.lab.nets.jorrrp import EXPORT_SETTINGS
from unrain.lab.nets.layers import make_conv, scale_weights
from unrain.lab.nets.network import MID_GREY, Estimate, Network, Tensors, compute_log_mse
from unrain.lab.nets.shapes import JorderShape

_SIZES = {"published": (64, 2, 3), "small": (16, 1, 2)}  # width, context stages, recurrences
_DILATIONS = (1, 2, 3)
_MASK_THRESHOLD = 0.02  # a pixel that rain changes by more than this belongs to the mask
_MASK_WEIGHT, _STREAK_WEIGHT = 1.0, 0.5


class _ContextBlock(nn.ModuleList):
    """Three paths with increasing dilation, added to their input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        for dilation in _DILATIONS:
            first_conv, second_conv = (make_conv(width, width, 3, dilation) for _ in range(2))
            self.append(nn.Sequential(first_conv, nn.ReLU(True), second_conv, nn.ReLU(True)))

    def forward(self, x: Tensor) -> Tensor:
        return sum((path(x) for path in self), x)


class Jorder(Network):
    shape: JorderShape

    def __init__(self, shape: JorderShape) -> None:
        super().__init__()
        self.shape, self.export_settings = shape, EXPORT_SETTINGS[shape.size]
        width, stage_count, self._recurrence_count = _SIZES[shape.size]
        blocks = (_ContextBlock(width) for _ in range(stage_count))
        self.features = nn.Sequential(make_conv(3, width), *blocks)
        self.mask = make_conv(width, 1)
        self.streaks = scale_weights(make_conv(width + 1, 3))
        self.background = scale_weights(make_conv(width + 7, 3))

    def compute_halo(self, margin: int) -> int:
        halo = 4 + 2 * max(_DILATIONS) * (len(self.features) - 1)
        return margin + self._recurrence_count * halo

    def estimate_rain(self, encoded: Tensors, guides: Tensors | None = None) -> Estimate:
        *_, (_, _, _, background) = self._run_recurrences(encoded["picture"])
        return Estimate({"picture": encoded["picture"] - background})

    def compute_loss(self, inputs: Tensors, rain: Tensors, guides: Tensors, floor: float) -> Tensor:
        """Return the mean over all recurrences of the background, streak and mask losses."""
        clean = inputs["picture"] - rain["picture"]
        losses = []
        for picture, logits, streaks, background in self._run_recurrences(inputs["picture"]):
            residual = picture.detach() - clean
            target_mask = (residual.abs().mean(1, keepdim=True) > _MASK_THRESHOLD).float()
            losses.append(
                compute_log_mse(background, clean, floor).mean()
                + _STREAK_WEIGHT * compute_log_mse(streaks, residual, floor).mean()
                + _MASK_WEIGHT * F.binary_cross_entropy_with_logits(logits, target_mask)
            )
        return torch.stack(losses).mean()

    def _run_recurrences(self, picture: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Yield each recurrence's input, mask logits, streaks and background."""
        for _ in range(self._recurrence_count):
            features = self.features(4 * (picture - MID_GREY))
            logits = self.mask(features).float()
            mask = logits.sigmoid()
            streaks = 0.1 * self.streaks(torch.cat([features, mask], 1)).float()
            initial_background = picture - mask * streaks
            inputs = torch.cat([features, mask, streaks, initial_background - MID_GREY], 1)
            background = initial_background + 0.1 * self.background(inputs).float()
            yield picture, logits, streaks, background
            picture = background

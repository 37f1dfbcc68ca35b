"""Muon (Jordan et al. 2024) on a trunk's kernels, and Adam on the other weights.

A step launches few kernels and has no host synchronisation, so a CUDA graph can capture it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

_MOMENTUM, _ADAM_BETAS, _ADAM_RATE_RATIO = 0.95, (0.9, 0.99), 0.15
_TRUNK_MODULES = ("encoders.", "decoders.", "downs.", "ups.")
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Return a batch of `matrices` with their singular values brought near 1."""
    x, (a, b, c) = F.normalize(matrices, dim=(1, 2)), _NEWTON_SCHULZ_COEFFICIENTS
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.float()


def _compute_bias_correction(beta: float, step: Tensor) -> Tensor:
    """Return ``1 - beta**step``, without copying `beta` to the device."""
    return -torch.expm1(step * math.log(beta))


def _get_gradient(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad


class Muon:
    """The optimiser. Checkpoints hold its flat `state`."""

    def __init__(self, parameters: Iterable[tuple[str, Tensor]], weight_decay: float) -> None:
        self._weight_decay = weight_decay
        self._kernels: dict[str, list[Tensor]] = defaultdict(list)
        self._adam_weights: list[Tensor] = []
        for name, parameter in parameters:
            if parameter.ndim == 4 and any(module in name for module in _TRUNK_MODULES):
                self._kernels["x".join(map(str, parameter.shape))].append(parameter)
            else:
                self._adam_weights.append(parameter)
        zeros = self._adam_weights[0].new_zeros
        self.state = {
            shape: zeros(len(group), len(group[0]), group[0][0].numel())
            for shape, group in self._kernels.items()
        }
        self._sizes = [parameter.numel() for parameter in self._adam_weights]
        self.state |= {name: zeros(sum(self._sizes)) for name in ("mean", "square")}

    @torch.no_grad()
    def step(self, step: Tensor, learning_rate: Tensor) -> None:
        """Apply the update of `step`, counted from 1."""
        for shape, group in self._kernels.items():
            # Channels-last views, which are contiguous, so that the updates fuse.
            weights = [parameter.permute(0, 2, 3, 1) for parameter in group]
            gradient = torch.stack([_get_gradient(p).permute(0, 2, 3, 1) for p in group]).flatten(2)
            momentum = self.state[shape].lerp_(gradient, 1 - _MOMENTUM)
            update = orthogonalise_matrices(gradient.lerp_(momentum, _MOMENTUM))
            update = update.view(-1, *weights[0].shape)
            update.add_(torch.stack(weights), alpha=self._weight_decay).mul_(learning_rate)
            torch._foreach_sub_(weights, list(update))
        beta1, beta2 = _ADAM_BETAS
        gradient = torch.cat([_get_gradient(x).flatten() for x in self._adam_weights])
        mean = self.state["mean"].lerp_(gradient, 1 - beta1) / _compute_bias_correction(beta1, step)
        square = self.state["square"].lerp_(gradient.square(), 1 - beta2)
        square = square / _compute_bias_correction(beta2, step)
        update = _ADAM_RATE_RATIO * learning_rate * mean / (square.sqrt() + 1e-8)
        for weight, weight_update in zip(
            self._adam_weights, torch.split(update, self._sizes), strict=True
        ):
            weight.sub_(weight_update.view(weight.shape))

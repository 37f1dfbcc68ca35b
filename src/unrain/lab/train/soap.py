"""SOAP (Vyas et al. 2024): Adam, run in the eigenbasis of each weight's gradient covariances."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

_BETA1 = 0.93
_BETA2 = 0.99
_REFRESH_STEPS = 20


def _rotate_axes(x: Tensor, bases: Sequence[Tensor]) -> Tensor:
    """Return the ``(outputs, inputs, taps)`` `x` times one of `bases` along each axis."""
    for basis in bases:
        x = (x.flatten(1).T @ basis).view(*x.shape[1:], -1)
    return x


class Soap:
    """The optimiser. Checkpoints hold its flat `state`."""

    def __init__(self, parameters: Iterable[tuple[str, Tensor]], weight_decay: float) -> None:
        self._parameters, self._weight_decay = dict(parameters), weight_decay
        self.state: dict[str, Tensor] = {}
        for name, parameter in self._parameters.items():
            shape = parameter.flatten(2).shape if parameter.ndim > 2 else parameter.shape
            self.state[f"{name}/mean"] = parameter.new_zeros(shape)
            self.state[f"{name}/square"] = parameter.new_zeros(shape)
            for axis, size in enumerate(shape if parameter.ndim > 1 else ()):
                self.state[f"{name}/covariance{axis}"] = parameter.new_zeros(size, size)
                self.state[f"{name}/basis{axis}"] = torch.eye(size, device=parameter.device)

    @torch.no_grad()
    def step(self, step_number: Tensor, rate_tensor: Tensor) -> None:
        """Apply the update of `step_number`, counted from 1, at the learning rate `rate_tensor`."""
        step, learning_rate = int(step_number), float(rate_tensor)
        rate = learning_rate * (1 - _BETA2**step) ** 0.5 / (1 - _BETA1**step)
        for name, parameter in self._parameters.items():
            assert parameter.grad is not None
            mean, square = self.state[f"{name}/mean"], self.state[f"{name}/square"]
            gradient = parameter.grad.reshape(mean.shape).contiguous()
            bases = self._update_bases(name, gradient, step) if parameter.ndim > 1 else []
            gradient = _rotate_axes(gradient, bases)
            mean.lerp_(gradient, 1 - _BETA1)
            square.lerp_(gradient.square(), 1 - _BETA2)
            update = _rotate_axes(mean / square.sqrt().add_(1e-12), [basis.T for basis in bases])
            if bases:
                parameter.mul_(1 - learning_rate * self._weight_decay)
            parameter.sub_(update.view(parameter.shape), alpha=rate)

    def _update_bases(self, name: str, gradient: Tensor, step: int) -> list[Tensor]:
        """Update the covariances, and periodically their eigenbases; return the eigenbases."""
        covariances = [self.state[f"{name}/covariance{axis}"] for axis in range(gradient.ndim)]
        bases = [self.state[f"{name}/basis{axis}"] for axis in range(gradient.ndim)]
        for axis, covariance in enumerate(covariances):
            rows = gradient.movedim(axis, 0).flatten(1)
            covariance.addmm_(rows, rows.T, beta=_BETA2, alpha=1 - _BETA2)
        if step % _REFRESH_STEPS == 1:
            # `eigh` can raise on NaN. A run that diverged is stopped at its next report.
            finite_covariances = (x.double().nan_to_num(0, 0, 0) for x in covariances)
            new_bases = [torch.linalg.eigh(x).eigenvectors.float() for x in finite_covariances]
            rotations = [
                old_basis.T @ new_basis
                for old_basis, new_basis in zip(bases, new_bases, strict=True)
            ]
            mean, square = self.state[f"{name}/mean"], self.state[f"{name}/square"]
            mean.copy_(_rotate_axes(mean, rotations))
            square.copy_(_rotate_axes(square, [rotation.square() for rotation in rotations]))
            for old_basis, new_basis in zip(bases, new_bases, strict=True):
                old_basis.copy_(new_basis)
        return bases

"""Seeded random numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


@dataclass(frozen=True)
class Draws:
    """Random arrays of shape ``(count, *shape)``. Distributions are named as in NumPy."""

    count: int
    generator: torch.Generator

    @property
    def device(self) -> torch.device:
        return self.generator.device

    def with_count(self, count: int) -> "Draws":
        return Draws(count, self.generator)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        values = torch.empty(self.count, *shape, device=self.device)
        return values.uniform_(low, high, generator=self.generator)

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.count, *shape, device=self.device, generator=self.generator)

    def bernoulli(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability

    def apply_randomly(
        self, probability: float, batch: Tensor, transform: Callable[[Tensor, "Draws"], Tensor]
    ) -> Tensor:
        """Return `batch` with `transform` applied to each sample with `probability`.

        A `probability` of 0 does not advance the generator.
        """
        if not probability or not len(indices := self.bernoulli(probability).nonzero()[:, 0]):
            return batch
        transformed_batch = transform(batch[indices], self.with_count(len(indices)))
        return batch.index_copy(0, indices, transformed_batch)

    def integers(self, limit: Tensor | int) -> Tensor:
        """Return integers from 0 to `limit`, exclusive."""
        values = torch.randint(2**62, (self.count,), device=self.device, generator=self.generator)
        return values % limit

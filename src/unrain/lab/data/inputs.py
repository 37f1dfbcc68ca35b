"""The inputs and targets of a network of any stage, from a sampler and a frozen base network."""

from typing import NamedTuple

from unrain.engine.inputs import Kind
from unrain.errors import RecipeError
from unrain.lab.data.bursts import sample_bursts
from unrain.lab.data.samples import Sampler
from unrain.lab.data.set_samples import SetSampler
from unrain.lab.nets.guides import compute_guides
from unrain.lab.nets.network import Network, Tensors
from unrain.lab.nets.shapes import Shape


class Batch(NamedTuple):
    """``(N, C, H, W)`` tensors by kind. `guides` is empty unless the network takes a guide."""

    rainy: Tensors
    clean: Tensors
    guides: Tensors


def sample_inputs(
    sampler: Sampler | SetSampler,
    shape: Shape,
    base: Network | None,
    counts: dict[Kind, int],
    seed: int,
) -> Batch:
    """Return `counts` samples of each kind for a network of `shape`, guided by `base` if any."""
    if shape.stage == "fusion":
        if not isinstance(sampler, Sampler) or base is None:
            raise RecipeError("a fusion network needs rain-free photos, not a synthesised set")
        values, targets = sample_bursts(sampler, base, counts["burst"], seed)
        return Batch({"burst": values}, {"burst": targets}, {})
    pairs = sampler.sample_batch(counts, seed)
    rainy, clean = ({kind: pair[side] for kind, pair in pairs.items()} for side in range(2))
    return Batch(rainy, clean, compute_guides(base, shape, rainy, seed) if base else {})

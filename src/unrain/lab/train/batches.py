"""Training batches: a sampler's pairs, guides from a frozen base network, and a shuffle buffer."""

import math
import random
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from unrain.engine.inputs import Kind
from unrain.lab.data.inputs import Batch, sample_inputs
from unrain.lab.data.samples import Sampler
from unrain.lab.data.set_samples import SetSampler
from unrain.lab.nets.network import Network
from unrain.lab.recipe import Recipe

_PART_PIXELS = 8_000_000  # per sampler call; some random choices are shared within a call
_PIXEL_RATIOS: dict[Kind, int] = {"binned": 4, "burst": 8}  # of the sampler's memory to a crop's


@dataclass
class BatchSource:
    """The batches of one run. `base` is the frozen network under a guided one."""

    sampler: Sampler | SetSampler
    recipe: Recipe
    base: Network | None = None
    _buffer: tuple[int, Batch] | None = None

    def sample_crops(self, counts: dict[Kind, int], seed: int) -> Batch:
        """Return `counts` new crops of each kind. A refiner's are tiles of larger scenes."""
        grid_size = self.recipe.scene_size // self.recipe.crop
        scene_counts = {kind: math.ceil(count / grid_size**2) for kind, count in counts.items()}
        scenes = sample_inputs(self.sampler, self.recipe.network, self.base, scene_counts, seed)
        tiles = (
            {kind: _split_tiles(x, grid_size)[: counts[kind]] for kind, x in tensors.items()}
            for tensors in scenes
        )
        return Batch(*tiles)

    def get_batch(self, step: int, rank: int = 0, process_count: int = 1) -> Batch:
        """Return the batch for `step`, counted from 0, of the process `rank`."""
        recipe, step_count = self.recipe, self.recipe.buffer_steps
        first_step = step - step % (step_count * recipe.sample_reuse)
        # PyTorch's CPU generator reads only 32 bits of its seed.
        seed = (recipe.seed * 2_654_435_761 + first_step * process_count + rank) % 2**32
        if isinstance(self.sampler, Sampler):
            self.sampler.coverage.bank.advance_window(first_step * recipe.rain.new_layers)
        if step_count == 1:
            return self.sample_crops(recipe.batch, seed)
        if self._buffer is None or self._buffer[0] != first_step:
            self._buffer = first_step, self._fill_buffer(seed)
        epoch, position = divmod(step - first_step, step_count)

        def select_crops(crops: Tensor) -> Tensor:
            # Each stride gives other batches, and takes their crops from parts that are far apart.
            rows = torch.arange(len(crops) // step_count, device=crops.device)
            return crops[rows * step_count + (position + epoch * rows) % step_count]

        return Batch(*tree_map(select_crops, self._buffer[1]))

    def _fill_buffer(self, seed: int) -> Batch:
        recipe, seed_rng, buffer = self.recipe, random.Random(seed), Batch({}, {}, {})
        part_size = max(_PART_PIXELS // recipe.crop**2, 1)
        for kind, count in recipe.batch.items():
            crop_count = count * recipe.buffer_steps
            size = min(math.ceil(part_size / _PIXEL_RATIOS.get(kind, 1)), crop_count)
            part_seeds = [seed_rng.getrandbits(32) for _ in range(0, crop_count, size)]
            parts = [self.sample_crops({kind: size}, part_seed) for part_seed in part_seeds]
            merged_batch = tree_map(lambda *crops, n=crop_count: torch.cat(crops)[:n], *parts)
            for tensors, new_tensors in zip(buffer, merged_batch, strict=True):
                tensors.update(new_tensors)
        return buffer


def _split_tiles(scenes: Tensor, grid_size: int) -> Tensor:
    tiles = torch.unflatten(torch.unflatten(scenes, 3, (grid_size, -1)), 2, (grid_size, -1))
    return tiles.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)

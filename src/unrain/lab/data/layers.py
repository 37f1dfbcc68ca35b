"""Rendered layers of rain or clutter, kept on the training device and cropped in batches."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader

from unrain.lab.draws import Draws

type Renderer = Callable[[int, np.random.Generator], NDArray[np.float32]]

_MAX_SIDE = 560
_MAX_LAYER_INDEX = 10**9


def _render_layers(render: Renderer, side: int, seed: int, indices: list[int]) -> Tensor:
    layers = [render(side, np.random.default_rng([seed, index])) for index in indices]
    return torch.from_numpy(np.stack(layers)).half()


def _disable_opencv_threads(worker_index: int) -> None:
    cv2.setNumThreads(0)


class LayerBank:
    """A window of `count` square layers, in an unbounded sequence that `seed` determines."""

    def __init__(
        self, render: Renderer, crop_size: int, count: int, seed: int, device: torch.device
    ) -> None:
        self._render = partial(_render_layers, render, min(crop_size * 7 // 4, _MAX_SIDE), seed)
        self._count, self._device = count, device
        self._layers: Tensor | None = None
        self._stream: Iterator[Tensor] = iter(())
        self._end = 0

    def advance_window(self, first_index: int) -> Tensor:
        """Return the window that starts at `first_index`, which may only increase."""
        if self._layers is None or first_index > self._end:
            self._stream, self._end = self._iterate_layers(first_index), first_index
        for index in range(self._end, first_index + self._count):
            layer = next(self._stream)
            if self._layers is None:
                self._layers = layer.new_empty(self._count, *layer.shape, device=self._device)
            self._layers[index % self._count], self._end = layer, index + 1
        assert self._layers is not None
        return self._layers

    def _iterate_layers(self, first_index: int) -> Iterator[Tensor]:
        """Yield the layers from `first_index` on. With a GPU, worker processes prefetch them."""
        worker_count = max((os.cpu_count() or 1) - 2, 0) if self._device.type == "cuda" else 0
        loader: DataLoader[int] = DataLoader(
            range(first_index, _MAX_LAYER_INDEX),  # type: ignore[arg-type]
            batch_size=16 if worker_count else 1,
            collate_fn=self._render,
            num_workers=worker_count,
            worker_init_fn=_disable_opencv_threads,
        )
        for layers in loader:
            yield from layers.to(self._device)

    def sample_crops(self, size: int, zoom: Tensor, draws: Draws) -> Tensor:
        """Return ``(N, 1, size, size)`` crops, magnified by the ``(N, 2)`` `zoom` in x and y.

        Half are mirrored. A crop that is larger than its layer wraps around.
        """
        layers = self.advance_window(0) if self._layers is None else self._layers
        side, steps = layers.shape[1], torch.arange(size, device=self._device)
        starts = (draws.uniform(0, 1, 2) * (side - size / zoom).relu()).floor()
        pixels = (starts[..., None] + steps / zoom[..., None]) % side
        x, y = ((2 * pixels + 1) / side - 1).unbind(1)
        x = torch.where(draws.bernoulli(0.5, 1), x, -x)
        axes = torch.broadcast_tensors(x[:, None], y[:, :, None])  # type: ignore[no-untyped-call]
        grid = torch.stack(axes, 3)
        selected_layers = layers[draws.integers(self._count), None].float()
        return F.grid_sample(selected_layers, grid, "bicubic", "border", align_corners=False)

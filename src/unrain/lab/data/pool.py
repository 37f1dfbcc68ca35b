"""Images of any sizes, kept on the training device and cropped a batch at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unrain.lab.draws import Draws


class Windows(NamedTuple):
    """Crops in a pool. A pixel's offset adds ``(N, H)`` `rows` and ``(N, W)`` `columns`."""

    images: Tensor
    rows: Tensor
    columns: Tensor

    def select_rows(self, index: Tensor) -> "Windows":
        return Windows(*(field[index] for field in self))

    def where(self, mask: Tensor, other: "Windows") -> "Windows":
        """Return these windows where the ``(N,)`` `mask` holds, and elsewhere `other`."""
        rows, columns = (self[i].where(mask[:, None], other[i]) for i in (1, 2))
        return Windows(self.images.where(mask, other.images), rows, columns)


class ImagePool:
    """Concatenates ``(H, W, C)`` arrays of one dtype, so that a batch is one gather."""

    def __init__(self, images: Sequence[NDArray[Any]], device: torch.device) -> None:
        flat_pixels = np.concatenate([image.reshape(-1, image.shape[2]) for image in images])
        self._pixels = torch.from_numpy(flat_pixels).to(device)
        self._sizes = torch.tensor([image.shape[:2] for image in images], device=device)
        areas = self._sizes.prod(1)
        self._starts = areas.cumsum(0) - areas

    def __len__(self) -> int:
        return len(self._sizes)

    def gather_crops(self, windows: Windows) -> Tensor:
        """Return the float ``(N, C, H, W)`` crops at `windows` of a pool with these image sizes."""
        offsets = windows.rows[:, :, None] + windows.columns[:, None]
        pixels = self._pixels.index_select(0, offsets.flatten())
        return pixels.view(*offsets.shape, -1).permute(0, 3, 1, 2).contiguous().float()

    def sample_windows(self, index: Tensor, size: int, draws: Draws, bayer: bool) -> Windows:
        """Return random windows of the images at `index`, half of them mirrored.

        With `bayer`, each crop starts at the same site of the 2x2 cell as its image. An image
        that is smaller than `size` is extended by reflection.
        """
        pixel_offsets = torch.arange(size, device=draws.device)
        height, width = self._sizes[index].unbind(1)
        top, left = (
            draws.integers(torch.where(n >= size, n - size + 1, n))
            for n in (height, width - int(bayer))
        )
        is_mirrored = draws.bernoulli(0.5)
        if bayer:
            top, left = top & ~1, (left & ~1) + is_mirrored
        rows = _reflect_indices(top[:, None] + pixel_offsets, height[:, None] - 1)
        columns = left[:, None] + torch.where(
            is_mirrored[:, None], pixel_offsets.flip(0), pixel_offsets
        )
        columns = _reflect_indices(columns, width[:, None] - 1)
        return Windows(index, self._starts[index, None] + rows * width[:, None], columns)


def _reflect_indices(positions: Tensor, last_index: Tensor) -> Tensor:
    return last_index - (positions % (2 * last_index) - last_index).abs()

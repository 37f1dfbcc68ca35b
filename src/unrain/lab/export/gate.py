"""The gate of an exported graph, which makes its correction exactly 0 away from rain.

It uses slices and element-wise operations only. OpenVINO pads a pooling's or a reduction's few
channels to a whole vector, which makes those four times as slow here.
"""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from unrain.lab.nets.layers import pack_cells

DEAD_ZONE = 0.008  # on the encoded scale: two 8-bit steps
RAIN_RADIUS, FLAT_RADIUS = 4, 14  # pixels
_FLAT_RANGE = 1e-6
_PADDING_VALUE = -1e4


def compute_gate(rain: Tensor, encoded: Tensor) -> Tensor:
    """Return 1, but 0 where all of `rain` nearby is under `DEAD_ZONE`, or `encoded` is flat."""
    magnitudes = reduce(torch.maximum, [means.abs() for means in _average_cells(rain)])
    gate = (_dilate(magnitudes, RAIN_RADIUS // 2) / DEAD_ZONE - 1).clamp(0, 1)
    return F.interpolate(gate * _compute_texture_mask(encoded), scale_factor=2.0)


def _compute_texture_mask(encoded: Tensor) -> Tensor:
    """Return 1 for each 2x2 cell, but 0 inside a flat area such as clipped sky."""
    levels = reduce(torch.add, _average_cells(encoded))
    maxima, negated_minima = _dilate(torch.cat([levels, -levels], 1), FLAT_RADIUS // 2).chunk(2, 1)
    return (maxima + negated_minima > _FLAT_RANGE).float()


def _average_cells(pixels: Tensor) -> list[Tensor]:
    """Return the ``(N, 1, H / 2, W / 2)`` means of the 2x2 cells of each channel."""
    sites = pack_cells(pixels).chunk(4 * pixels.shape[1], 1)
    return [reduce(torch.add, sites[i : i + 4]) * 0.25 for i in range(0, len(sites), 4)]


def _dilate(cells: Tensor, radius: int) -> Tensor:
    """Return the maximum within `radius` of each cell, by doubling the window in each step."""
    cells, window_size = F.pad(cells, (radius,) * 4, value=_PADDING_VALUE), 1
    while step := min(window_size, 2 * radius + 1 - window_size):
        cells = torch.maximum(cells[:, :, step:], cells[:, :, :-step])
        cells = torch.maximum(cells[..., step:], cells[..., :-step])
        window_size += step
    return cells

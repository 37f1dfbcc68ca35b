"""The detail layer of Fu et al. 2017: the residual of a guided filter."""

import torch
import torch.nn.functional as F
from torch import Tensor

FILTER_RADIUS = 15
FILTER_EPSILON = 1.0
HALO = 2 * FILTER_RADIUS


def extract_details(x: Tensor) -> Tensor:
    """Return ``(N, C, H, W)`` `x` minus its guided filtering. Each channel is its own guide."""
    areas = _sum_windows(torch.ones_like(x[:1, :1]))
    mean = _sum_windows(x) / areas
    variance = _sum_windows(x * x) / areas - mean * mean
    slope = variance / (variance + FILTER_EPSILON)
    return x - (_sum_windows(slope) * x + _sum_windows(mean - slope * mean)) / areas


def _sum_windows(x: Tensor) -> Tensor:
    window_size = 2 * FILTER_RADIUS + 1
    prefix_sums = F.pad(x, (0, 0, FILTER_RADIUS + 1, FILTER_RADIUS)).cumsum(2)
    column_sums = prefix_sums[:, :, window_size:] - prefix_sums[:, :, :-window_size]
    prefix_sums = F.pad(column_sums, (FILTER_RADIUS + 1, FILTER_RADIUS)).cumsum(3)
    return prefix_sums[..., window_size:] - prefix_sums[..., :-window_size]

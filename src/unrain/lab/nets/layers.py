"""Layers and tensor rearrangements that the networks share."""

import torch
from torch import Tensor, nn


def pack_cells(pixels: Tensor) -> Tensor:
    """Return ``pixel_unshuffle(pixels, 2)``, in operations that keep the runtime's layout planar.

    In a channels-last layout, arithmetic on so few channels is slow.
    """
    cells = torch.unflatten(torch.unflatten(pixels, 3, (-1, 2)), 2, (-1, 2))
    return cells.permute(0, 1, 3, 5, 2, 4).flatten(1, 3)


def unpack_cells(cells: Tensor) -> Tensor:
    """Invert `pack_cells`."""
    pixels = torch.unflatten(cells, 1, (-1, 2, 2)).permute(0, 1, 4, 2, 5, 3)
    return pixels.flatten(4).flatten(2, 3)


def average_cells(pixels: Tensor) -> Tensor:
    """Return 2x2 average pooling of `pixels`. The runtime's pooling pads to 16 channels."""
    return torch.unflatten(pack_cells(pixels), 1, (-1, 4)).mean(2)


def make_conv(
    in_channels: int, out_channels: int, size: int = 3, dilation: int = 1, bias: bool = True
) -> nn.Conv2d:
    """Return a convolution that preserves height and width."""
    return nn.Conv2d(in_channels, out_channels, size, 1, size // 2 * dilation, dilation, bias=bias)


def scale_weights(layer: nn.Conv2d) -> nn.Conv2d:
    """Return `layer` with its initial weights scaled down, so that its output is near 0."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(0.05)
    return layer

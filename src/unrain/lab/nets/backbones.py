"""JoRRRP's four backbones. Each maps input channels to features of the same height and width."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unrain.lab.nets.layers import make_conv
from unrain.lab.nets.shapes import Backbone, Size

type _Layers = Iterable[nn.Module]


class _ResidualBlock(nn.Sequential):
    """A sequence of layers with a residual connection."""

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return branch + x


class _Concatenation(nn.ModuleList):
    """A sequence of blocks whose outputs are concatenated."""

    def forward(self, x: Tensor) -> Tensor:
        outputs = []
        for block in self:
            outputs.append(x := block(x))
        return torch.cat(outputs, 1)


class _DenseBlock(nn.ModuleList):
    """Densely connected layers: each reads the input and all earlier outputs."""

    def __init__(self, width: int, layer_count: int) -> None:
        super().__init__(make_conv(width * (i + 1), width) for i in range(layer_count))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = torch.cat([x, layer(x).relu_()], 1)
        return x


class _DistillationBlock(nn.ModuleList):
    """Information distillation: four convolutions each contribute a quarter of the channels."""

    def __init__(self, width: int) -> None:
        distilled_features, remaining_channels = width // 4, width - width // 4
        super().__init__(
            map(
                make_conv,
                (width, *[remaining_channels] * 3),
                (width, width, width, distilled_features),
            )
        )
        self._sizes = [distilled_features, remaining_channels]

    def forward(self, x: Tensor) -> Tensor:
        *split_layers, last_layer = self
        distilled_outputs = []
        for split_layer in split_layers:
            distilled_features, x = torch.split(F.leaky_relu(split_layer(x), 0.05), self._sizes, 1)
            distilled_outputs.append(distilled_features)
        return torch.cat([*distilled_outputs, last_layer(x)], 1)


class _ChannelAttention(nn.Module):
    """Channel attention from global means, plus standard deviations if `contrast`."""

    def __init__(self, width: int, *, contrast: bool = False) -> None:
        super().__init__()
        self._contrast = contrast
        squeeze, excite = make_conv(width, 4, 1), make_conv(4, width, 1)
        self.weights = nn.Sequential(squeeze, nn.ReLU(), excite, nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        statistics = x.mean((2, 3), keepdim=True)
        if self._contrast:
            variance = (x - statistics).square().mean((2, 3), keepdim=True)
            statistics = statistics + (variance + 1e-8).sqrt()
        weights: Tensor = self.weights(statistics)
        return x * weights


def _make_resn(in_channels: int, width: int, pair_count: int) -> _Layers:
    """Yield the layers of Fu et al. 2017, except the last convolution, which is JoRRRP's tail."""

    def make_layer(channels: int) -> list[nn.Module]:
        return [
            make_conv(channels, width, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        ]

    yield from make_layer(in_channels)
    yield from (_ResidualBlock(*make_layer(width), *make_layer(width)) for _ in range(pair_count))


def _make_rdn(in_channels: int, width: int, block_count: int, layer_count: int) -> _Layers:
    """Yield the layers of RDN (Zhang et al. 2018), with a growth rate equal to `width`."""
    dense_blocks = _Concatenation(
        _ResidualBlock(
            _DenseBlock(width, layer_count), make_conv(width * (layer_count + 1), width, 1)
        )
        for _ in range(block_count)
    )
    yield make_conv(in_channels, width)
    first_conv, fusion_conv = make_conv(width, width), make_conv(width * block_count, width, 1)
    yield _ResidualBlock(first_conv, dense_blocks, fusion_conv, make_conv(width, width))


def _make_rcan(in_channels: int, width: int, group_count: int, block_count: int) -> _Layers:
    """Yield the layers of RCAN (Zhang et al. 2018)."""

    def make_block() -> nn.Module:
        first_conv, second_conv = make_conv(width, width), make_conv(width, width)
        return _ResidualBlock(first_conv, nn.ReLU(True), second_conv, _ChannelAttention(width))

    def make_group(child_modules: _Layers) -> nn.Module:
        return _ResidualBlock(*child_modules, make_conv(width, width))

    yield make_conv(in_channels, width)
    groups = (make_group(make_block() for _ in range(block_count)) for _ in range(group_count))
    yield make_group(groups)


def _make_imdn(in_channels: int, width: int, block_count: int) -> _Layers:
    """Yield the layers of IMDN (Hui et al. 2019)."""
    distillation_blocks = _Concatenation(
        _ResidualBlock(
            _DistillationBlock(width),
            _ChannelAttention(width, contrast=True),
            make_conv(width, width, 1),
        )
        for _ in range(block_count)
    )
    yield make_conv(in_channels, width)
    fusion_conv = make_conv(width * block_count, width, 1)
    yield _ResidualBlock(
        distillation_blocks, fusion_conv, nn.LeakyReLU(0.05), make_conv(width, width)
    )


# The width, then the depths. A small backbone has 20 to 30 thousand multiply-adds per position.
_BACKBONES: dict[Backbone, tuple[Callable[..., _Layers], dict[Size, tuple[int, ...]]]] = {
    "resn": (_make_resn, {"published": (16, 12), "small": (16, 5)}),
    "rdn": (_make_rdn, {"published": (64, 16, 8), "small": (16, 3, 2)}),
    "rcan": (_make_rcan, {"published": (64, 10, 20), "small": (16, 2, 2)}),
    "imdn": (_make_imdn, {"published": (64, 6), "small": (16, 3)}),
}


def make_backbone(name: Backbone, size: Size, in_channels: int) -> tuple[nn.Sequential, int]:
    """Return a backbone for `in_channels`, and its output channel count."""
    make_layers, sizes = _BACKBONES[name]
    return nn.Sequential(*make_layers(in_channels, *sizes[size])), sizes[size][0]

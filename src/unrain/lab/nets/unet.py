"""The base network and the refiner: a U-Net trunk, and a stem and head for each kind of input."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from unrain.engine.inputs import CHANNEL_COUNTS, Kind
from unrain.lab.nets.guides import GUIDE_CHANNELS
from unrain.lab.nets.layers import make_conv, pack_cells, scale_weights, unpack_cells
from unrain.lab.nets.network import MID_GREY, Estimate, ExportSettings, Network, Tensors
from unrain.lab.nets.shapes import Levels, RefinerShape, UNetShape


class ResidualBlock(nn.Module):
    def __init__(self, width: int, bias: bool) -> None:
        super().__init__()
        self.first, self.second = (make_conv(width, width, bias=bias) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = self.second(self.first(x).relu_())
        return branch.add_(x)


def make_detector(width: int) -> nn.Sequential:
    """Return the layers from `width` features of the coarsest level to its logits of rain."""
    hidden_layer = make_conv(width, width, 1)
    return nn.Sequential(hidden_layer, nn.ReLU(), scale_weights(make_conv(width, 1, 1)))


class Trunk(nn.Module):
    """Plain convolutions on packed 2x2 cells. Nothing is pooled, so tiles join exactly."""

    def __init__(self, levels: Levels, *, bias: bool = True) -> None:
        super().__init__()

        def make_blocks(width: int, count: int) -> nn.Sequential:
            return nn.Sequential(*(ResidualBlock(width, bias) for _ in range(count)))

        self._levels, widths = levels, levels.widths
        self.encoders = nn.ModuleList(map(make_blocks, widths, levels.encoder_blocks))
        self.downs = nn.ModuleList(
            nn.Conv2d(a, b, 2, stride=2, bias=bias) for a, b in pairwise(widths)
        )
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(b, a, 2, stride=2, bias=bias) for a, b in pairwise(widths)
        )
        self.decoders = nn.ModuleList(map(make_blocks, widths, levels.decoder_blocks))

    def compute_halo(self, margin: int) -> int:
        """Return `Network.compute_halo` for a 3x3 stem, this trunk and a 3x3 head."""
        halo = -(-margin // 2) + 1  # in packed cells, propagated from the head back to the stem
        for block_count in self._levels.decoder_blocks:
            halo = -(-(halo + 2 * block_count) // 2)
        for block_count in reversed(self._levels.encoder_blocks):
            halo = 2 * (halo + 2 * block_count)
        return halo + 2

    def run_encoder_decoder(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs of the finest and of the coarsest level."""
        skips = []
        for encoder, downsampler in zip(self.encoders, self.downs, strict=False):
            skips.append(encoder(x))
            x = downsampler(skips[-1])
        y = coarse_features = self.encoders[-1](x)
        for level in reversed(range(len(skips))):
            y = self.decoders[level](self.ups[level](y).add_(skips[level]))
        return y, coarse_features


class UNet(Trunk, Network):
    shape: UNetShape | RefinerShape

    def __init__(self, shape: UNetShape | RefinerShape) -> None:
        super().__init__(shape, bias=shape.biases)
        self.shape, width = shape, shape.widths[0]
        if shape.guided:
            self.export_settings = ExportSettings(tile=1536, float_blocks=())
        elif "binned" in shape.kinds:  # one tile holds a binned frame, up to an aspect ratio of 7
            self.export_settings = ExportSettings(tile=4096)
        guide_channels = GUIDE_CHANNELS if shape.guided else 0
        self.stems = nn.ModuleDict(
            {
                kind: make_conv(4 * CHANNEL_COUNTS[kind] + guide_channels, width)
                for kind in shape.kinds
            }
        )
        self.heads = nn.ModuleDict(
            {
                kind: scale_weights(make_conv(width, 4 * CHANNEL_COUNTS[kind] + 4))
                for kind in shape.kinds
            }
        )
        self.detector = make_detector(shape.widths[-1]) if shape.detector else None

    def copy_weights(self, source_network: Network) -> None:
        """Copy the weights of `source_network`, which may differ in its detector and its kinds."""
        if not isinstance(source_network, UNet) or not self.has_same_trunk(source_network):
            return super().copy_weights(source_network)
        weights = source_network.state_dict()
        # A new stem and head for binned mosaics start as those for pictures.
        binned_weights = {
            name.replace("picture", "binned"): tensor for name, tensor in weights.items()
        }
        self.load_state_dict(binned_weights | weights, strict=False)
        return None

    def has_same_trunk(self, other_network: "UNet") -> bool:
        names = ("type", "biases", *Levels.model_fields)
        return all(
            getattr(self.shape, name) == getattr(other_network.shape, name) for name in names
        )

    def estimate_rain(self, encoded: Tensors, guides: Tensors | None = None) -> Estimate:
        features, logits = self.compute_features(encoded, guides)
        rain = {kind: self.compute_rain(kind, x, features[kind]) for kind, x in encoded.items()}
        return Estimate(rain, logits)

    def compute_features(
        self, encoded: Tensors, guides: Tensors | None = None
    ) -> tuple[Tensors, Tensor | None]:
        """Return the trunk's output, at half resolution, and the detector's logits."""
        inputs = {kind: pack_cells(4 * (x - MID_GREY)) for kind, x in encoded.items()}
        if guides:
            inputs = {kind: torch.cat([x, guides[kind]], 1) for kind, x in inputs.items()}
        stems = [self.stems[kind](x) for kind, x in inputs.items()]
        counts = [len(x) for x in encoded.values()]
        fine_features, coarse_features = self.run_encoder_decoder(torch.cat(stems))
        logits = self.detector(coarse_features).float() if self.detector else None
        return dict(zip(encoded, torch.split(fine_features, counts), strict=True)), logits

    def compute_rain(self, kind: Kind, encoded: Tensor, features: Tensor) -> Tensor:
        # A streak adds light and also hides the scene: an offset, and a slope on the input.
        head = unpack_cells(self.heads[kind](features).float())
        return 0.1 * head[:, :-1] + 0.2 * head[:, -1:] * (MID_GREY - encoded)

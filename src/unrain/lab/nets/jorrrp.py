"""JoRRRP (section 3.2): a rain branch, and a colour branch that maps its output to a picture."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unrain.lab.nets import detail
from unrain.lab.nets.backbones import make_backbone
from unrain.lab.nets.layers import make_conv, pack_cells, scale_weights, unpack_cells
from unrain.lab.nets.network import MID_GREY, Estimate, ExportSettings, Network, Tensors
from unrain.lab.nets.shapes import COLOUR_LEVELS, JorrrpShape, Levels
from unrain.lab.nets.unet import Trunk

# As published: no gate, and float32 for the guided filter. Only a published RCAN exceeds the halo,
# and its attention pools whole tiles. Published sizes would take gigabytes on a larger tile.
_SMALL_SETTINGS = ExportSettings(max_halo=384, is_gated=False, low_precision=False)
EXPORT_SETTINGS = {"small": _SMALL_SETTINGS, "published": _SMALL_SETTINGS._replace(tile=512)}


class ColourBranch(Trunk):
    """A shallow U-Net that gives each pixel a 3x3 matrix and an offset, and applies them."""

    def __init__(self, levels: Levels, in_channels: int, fused_channels: int) -> None:
        """`in_channels` are at full resolution, and `fused_channels`, if any, at half."""
        super().__init__(levels)
        width = levels.widths[0]
        self.stem = make_conv(4 * in_channels, width)
        self.fuse = make_conv(fused_channels, width, 1) if fused_channels else None
        self.head = scale_weights(make_conv(width, 4 * 12, 1))

    def forward(self, residual: Tensor, inputs: Tensor, features: Tensor) -> Tensor:
        """Return the unpacked transform of `residual`. `residual` and `inputs` are packed."""
        x = self.stem(inputs)
        if self.fuse:
            x = x + self.fuse(features)
        # The matrix minus the identity, in groups of 3 colours by the 4 pixels of a cell.
        *columns, offset = self.head(self.run_encoder_decoder(x)[0]).float().chunk(4, 1)
        result = residual + 0.1 * offset
        for column, colour in zip(columns, residual.chunk(3, 1), strict=True):
            result = result + column * torch.cat([colour] * 3, 1)
        return unpack_cells(result)


class Jorrrp(Network):
    """With an RGB source, no packing and no colour branch, the ResN backbone makes this DDN."""

    shape: JorrrpShape

    def __init__(self, shape: JorrrpShape) -> None:
        super().__init__()
        self.shape, self.export_settings = shape, EXPORT_SETTINGS[shape.size]
        self._stride = 1 if shape.packing == "none" else 2
        in_channels = (1 if shape.source == "raw" else 3) * self._stride**2
        self.backbone, width = make_backbone(shape.backbone, shape.size, in_channels)
        self.tail = scale_weights(make_conv(width, 3 * self._stride**2))
        fused_channels = width * (2 // self._stride) ** 2 if shape.fusion else 0
        levels = COLOUR_LEVELS[shape.size]
        self.colour = ColourBranch(levels, 6, fused_channels) if shape.colour_branch else None

    def compute_halo(self, margin: int) -> int:
        depth = sum(x.padding == (1, 1) for x in self.backbone.modules() if type(x) is nn.Conv2d)
        output_halo = self.colour.compute_halo(margin) if self.colour else margin + 1
        return output_halo + self._stride * (1 + depth + detail.HALO)

    def estimate_rain(self, encoded: Tensors, guides: Tensors | None = None) -> Estimate:
        [(kind, x)] = encoded.items()
        picture = x[:, -3:]
        source = x[:, :1] if self.shape.source == "raw" else picture
        if self.shape.packing == "first":
            details = detail.extract_details(pack_cells(source))
        else:
            details = F.pixel_unshuffle(detail.extract_details(source), self._stride)
        features = self.backbone(4 * details)
        residual = 0.1 * F.pixel_shuffle(self.tail(features).float(), self._stride)
        if not self.colour:
            return Estimate({kind: residual})
        inputs = torch.cat([picture - MID_GREY, detail.extract_details(picture)], 1)
        features = F.pixel_unshuffle(features, 2 // self._stride)
        return Estimate({kind: self.colour(pack_cells(residual), pack_cells(4 * inputs), features)})

"""The fusion network, which weighs a frame against its registered neighbours."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unrain.engine.inputs import NEIGHBOUR_COUNT
from unrain.lab.nets.layers import average_cells, make_conv, pack_cells, scale_weights, unpack_cells
from unrain.lab.nets.network import MID_GREY, Estimate, ExportSettings, Network, Tensors
from unrain.lab.nets.shapes import FusionShape
from unrain.lab.nets.unet import Trunk, make_detector

_ABSENT_ERROR, _ABSENT_PENALTY = 0.95, 600  # from this flow error to 1, a logit falls by 30
_DIFFERENCE_SCALE = 10


class Blend(NamedTuple):
    """``(N, C, H, W)`` terms of the rain estimate. The remaining weight keeps the pixel."""

    single_weight: Tensor
    """Of the single-frame correction."""
    neighbour_weights: Tensor
    """Of the difference from each derained neighbour."""
    offset: Tensor
    """Grey rain that the other terms leave."""
    rain: Tensor
    logits: Tensor


class FusionNet(Trunk, Network):
    """Takes the values of `unrain.sequence.features.build_features`."""

    shape: FusionShape
    export_settings = ExportSettings(tile=4096, float_blocks=())

    def __init__(self, shape: FusionShape) -> None:
        super().__init__(shape)
        self.shape, width = shape, shape.widths[0]
        self.penalties = nn.Parameter(torch.tensor([1.0, 1.0, 0.5]))
        self.stem = make_conv(4 * (4 + NEIGHBOUR_COUNT) + NEIGHBOUR_COUNT, width, 1)
        self.pixel_head = scale_weights(make_conv(width, 4 * 3, 1))
        self.cell_head = scale_weights(make_conv(width, NEIGHBOUR_COUNT, 1))
        self.detector = make_detector(shape.widths[-1])

    def estimate_rain(self, encoded: Tensors, guides: Tensors | None = None) -> Estimate:
        blend = self.compute_blend(encoded["burst"])
        return Estimate({"burst": blend.rain}, blend.logits)

    def compute_blend(self, values: Tensor) -> Blend:
        luma, single_rain, lumas, rains, errors = torch.split(
            values, [1, 1, *3 * [NEIGHBOUR_COUNT]], 1
        )
        differences = luma - lumas + rains  # each derained neighbour's estimate of the rain
        rain_penalty, brightness_penalty, error_penalty = (10 * self.penalties).unbind()
        priors = (
            brightness_penalty * differences.minimum(single_rain)
            - rain_penalty * rains.abs()
            - error_penalty * errors
            - _ABSENT_PENALTY * (errors - _ABSENT_ERROR).relu()
        )
        prior_weights = priors.softmax(1)
        # What the base network also finds in the neighbours belongs to the scene.
        consensus, persistent_rain = (
            (prior_weights * x).sum(1, keepdim=True) for x in (differences, rains)
        )
        signals = torch.cat([single_rain, consensus, differences - consensus, persistent_rain], 1)
        pixels = torch.cat([2 * (luma - MID_GREY), _compress(_DIFFERENCE_SCALE * signals)], 1)
        inputs = torch.cat([pack_cells(pixels), 2 * average_cells(errors)], 1)
        features, coarse_features = self.run_encoder_decoder(self.stem(inputs))
        head = unpack_cells(self.pixel_head(features).float())
        cell_logits = F.interpolate(self.cell_head(features).float(), scale_factor=2.0)
        logits = torch.cat([4 * head[:, :2], priors + 2 * cell_logits], 1)
        _, single_weight, weights = torch.split(logits.softmax(1), [1, 1, NEIGHBOUR_COUNT], 1)
        # Without any neighbour, a pixel gets exactly its single-frame result.
        presence = ((1 - errors.amin(1, keepdim=True)) / (1 - _ABSENT_ERROR)).clamp(0, 1)
        single_weight, weights = 1 - presence * (1 - single_weight), presence * weights
        offset = 0.05 * presence * head[:, 2:]
        temporal_rain = (weights * differences).sum(1, keepdim=True)
        rain = single_weight * single_rain + temporal_rain + offset
        return Blend(single_weight, weights, offset, rain, self.detector(coarse_features).float())


def _compress(x: Tensor) -> Tensor:
    """Return `x` with large magnitudes reduced, so that faint rain keeps its precision in int8."""
    return x * (1 + x.abs()).rsqrt()

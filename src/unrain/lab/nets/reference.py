"""The networks of the reference stage: JoRRRP's colour branch on a base network's estimate."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unrain.errors import RecipeError
from unrain.lab.isp.stages import demosaic_bilinear
from unrain.lab.nets.encoding import encode_correction
from unrain.lab.nets.jorrrp import ColourBranch
from unrain.lab.nets.layers import average_cells, make_conv, pack_cells, scale_weights, unpack_cells
from unrain.lab.nets.network import MID_GREY, Estimate, ExportSettings, Network, Tensors
from unrain.lab.nets.shapes import ReferenceShape, UNetShape
from unrain.lab.nets.unet import UNet

_SLOPE_HALO = 18  # pixels
_MIN_VARIANCE = 1e-4  # under this variance a slope cannot be measured, and tends to 1


class GuidedReferenceNet(Network):
    """Its guide is the correction of the mosaic, then that of the picture alone.

    The colour branch acts on the difference of the two, so it can fall back on the picture's.
    """

    shape: ReferenceShape
    export_settings = ExportSettings(tile=1024)  # it shares memory with the refiner

    def __init__(self, shape: ReferenceShape) -> None:
        super().__init__()
        self.shape = shape
        self.demosaic = _make_demosaic_layer()
        self.colour = ColourBranch(shape.colour, 9, 7)

    def compute_halo(self, margin: int) -> int:
        return self.colour.compute_halo(margin) + _SLOPE_HALO

    def estimate_rain(self, encoded: Tensors, guides: Tensors | None = None) -> Estimate:
        assert guides is not None
        mosaic, picture = torch.split(encoded["reference"], [1, 3], 1)
        mosaic_correction, picture_rain = torch.split(guides["reference"], [1, 3], 1)
        cells, packed_picture_rain = pack_cells(mosaic), pack_cells(picture_rain)
        slope = _estimate_slope(cells, picture)
        mosaic_rain = self.demosaic(encode_correction(cells, pack_cells(mosaic_correction)))
        difference = 0.5 * (_apply_slope(mosaic_rain, slope) - packed_picture_rain)
        inputs = [pack_cells(4 * (picture - MID_GREY)), 8 * packed_picture_rain, 32 * difference]
        fusion_features = torch.cat([slope - 1, 4 * (cells - MID_GREY)], 1)
        rain_residual = self.colour(difference, torch.cat(inputs, 1), fusion_features)
        return Estimate({"reference": picture_rain + rain_residual})


class ReferenceNet(Network):
    """It holds a frozen base network as its rain branch, and takes no guide."""

    shape: ReferenceShape

    def __init__(self, shape: ReferenceShape) -> None:
        super().__init__()
        self.shape, width = shape, shape.rain.widths[0]
        rain_shape = UNetShape(**dict(shape.rain), kinds=("mosaic",), detector=shape.detector)
        self.finder = UNet(rain_shape).requires_grad_(False)
        self.demosaic = _make_demosaic_layer()
        self.tail = scale_weights(make_conv(width, 12, 1))
        self.colour = ColourBranch(shape.colour, 6, width + 7)

    def compute_halo(self, margin: int) -> int:
        output_halo = self.colour.compute_halo(margin)
        return max(self.finder.compute_halo(output_halo + 2), output_halo + _SLOPE_HALO)

    def copy_weights(self, source_network: Network) -> None:
        """Copy a whole reference network, or a base network into the rain branch."""
        if not isinstance(source_network, UNet):
            return super().copy_weights(source_network)
        lacks_detector = self.shape.detector and not source_network.shape.detector
        is_usable = "mosaic" in source_network.shape.kinds and self.finder.has_same_trunk(
            source_network
        )
        if lacks_detector or not is_usable:
            raise RecipeError(
                f"its network is not the recipe's rain branch: {source_network.shape}"
            )
        return self.finder.copy_weights(source_network)

    def estimate_rain(self, encoded: Tensors, guides: Tensors | None = None) -> Estimate:
        mosaic, picture = torch.split(encoded["reference"], [1, 3], 1)
        features_by_kind, logits = self.finder.compute_features({"mosaic": mosaic})
        features, factor = (
            features_by_kind["mosaic"],
            self.shape.multiple // self.finder.shape.multiple,
        )
        if logits is not None and factor > 1:
            logits = F.avg_pool2d(logits, factor)
        rain = pack_cells(self.finder.compute_rain("mosaic", mosaic, features))
        cells = pack_cells(mosaic)
        slope = _estimate_slope(cells, picture)
        residual = _apply_slope(self.demosaic(rain) + 0.1 * self.tail(features), slope)
        inputs = torch.cat([pack_cells(4 * (picture - MID_GREY)), 8 * residual], 1)
        fusion_features = torch.cat([features, slope - 1, 4 * (cells - MID_GREY)], 1)
        return Estimate({"reference": self.colour(residual, inputs, fusion_features)}, logits)


def _apply_slope(packed_rgb: Tensor, slope: Tensor) -> Tensor:
    return (torch.unflatten(packed_rgb.float(), 1, (3, 4)) * slope.unsqueeze(2)).flatten(1, 2)


def _make_demosaic_layer() -> torch.nn.Conv2d:
    """Return a convolution from packed RGGB to packed RGB, initialised as bilinear."""
    layer, impulses = make_conv(4, 12, bias=False), unpack_cells(torch.eye(36).view(36, 4, 3, 3))
    responses = pack_cells(demosaic_bilinear(impulses, "RGGB"))[..., 1, 1]  # of the central cell
    layer.weight.data = responses.T.contiguous().view_as(layer.weight)
    return layer


def _estimate_slope(cells: Tensor, picture: Tensor) -> Tensor:
    """Return the local regression slope of `picture` on the mosaic `cells`, at half size.

    It is most of a rendering's local matrix, and a ratio that convolutions learn slowly.
    """
    red, first_green, second_green, blue = cells.chunk(4, 1)
    stacked_rgb = torch.cat(
        [red, (first_green + second_green) / 2, blue, average_cells(picture)], 1
    )
    # The local mean is subtracted first: a difference of mean squares cancels in bfloat16.
    local_mean = F.interpolate(_apply_box_blur(average_cells(stacked_rgb)), scale_factor=2.0)
    x, y = (stacked_rgb - local_mean).chunk(2, 1)
    products = average_cells(torch.cat([x * y, x * x], 1))
    covariance, variance = _apply_box_blur(_apply_box_blur(products)).chunk(2, 1)
    slope = ((covariance + _MIN_VARIANCE) / (variance + _MIN_VARIANCE)).clamp(0, 3)
    return F.interpolate(slope, scale_factor=2.0, mode="bilinear")


def _apply_box_blur(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)

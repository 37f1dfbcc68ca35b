"""The forward and inverse ISP for a batch of cameras."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

from unrain.lab.draws import Draws
from unrain.lab.isp import stages
from unrain.photo.levels import iterate_row_bands

Demosaic = Literal["bilinear", "frequency"]
Tone = Literal["smoothstep", "reinhard", "cryengine", "aces"]

_DEMOSAICS = {"bilinear": stages.demosaic_bilinear, "frequency": stages.demosaic_frequency}
# The maximum response of each camera channel to the other two sRGB primaries.
_CROSSTALK = ((0.0, 0.36, 0.10), (0.14, 0.0, 0.22), (0.06, 0.34, 0.0))
_BAND_PIXELS = 100_000


@dataclass(frozen=True)
class Cameras:
    """The ISP settings of ``N`` captures."""

    shading_alpha: Tensor
    """``(N, 3)``"""
    shading_beta: Tensor
    """``(N, 3)``"""
    exposure: Tensor
    """``(N,)`` digital gain."""
    white_balance: Tensor
    """``(N, 3)`` gains, green 1."""
    camera_to_srgb: Tensor
    """``(N, 3, 3)``, with rows that sum to 1."""
    pattern: str = "RGGB"

    def select_rows(self, index: Tensor) -> Self:
        """Return the settings of the captures at `index`."""
        settings = {name: value[index] for name, value in vars(self).items() if name != "pattern"}
        return replace(self, **settings)

    @classmethod
    def draw(cls, draws: Draws) -> Self:
        """Return random daylight cameras, with up to 0.6 stops of vignetting and 2 of headroom."""
        crosstalk = torch.tensor(_CROSSTALK, device=draws.device)
        off_diagonal = crosstalk * draws.uniform(0.6, 1, 3, 3) * draws.uniform(0.3, 1.2, 1, 1)
        red, blue = draws.log_uniform(1.1, 2.6), draws.log_uniform(1.1, 2.4)
        return cls(
            shading_alpha=draws.uniform(0, 0.7, 1).square() * draws.uniform(0.95, 1.05, 3),
            shading_beta=draws.uniform(0.99, 1.01, 3),
            exposure=draws.log_uniform(1, 4),
            white_balance=torch.stack([red, torch.ones_like(red), blue], 1),
            camera_to_srgb=torch.linalg.inv(
                off_diagonal + torch.diag_embed(1 - off_diagonal.sum(2))
            ),
        )


def to_camera_rgb(sensor: Tensor, cameras: Cameras, demosaic: Demosaic = "bilinear") -> Tensor:
    """Return `sensor` after lens shading correction and demosaicing."""
    x = stages.correct_shading(sensor, cameras.shading_alpha, cameras.shading_beta, cameras.pattern)
    return _DEMOSAICS[demosaic](x, cameras.pattern)


def to_linear_srgb(
    sensor: Tensor,
    cameras: Cameras,
    demosaic: Demosaic = "bilinear",
    upper_bound: float = torch.inf,
) -> Tensor:
    """Return `sensor` as linear sRGB, clipped at green's clip level or at a lower `upper_bound`.

    Without that clipping, white balance would turn clipped highlights magenta.
    """

    def convert_colour(x: Tensor) -> Tensor:
        x = stages.white_balance(x, cameras.white_balance)
        x = stages.expose(x.clamp_max(1), cameras.exposure).clamp_max_(upper_bound)
        return stages.correct_colour(x, cameras.camera_to_srgb)

    return _map_row_bands(convert_colour, to_camera_rgb(sensor, cameras, demosaic))


def process(
    sensor: Tensor, cameras: Cameras, demosaic: Demosaic = "bilinear", tone: Tone = "smoothstep"
) -> Tensor:
    """Return sRGB pictures in 0..1 of the ``(N, 1, H, W)`` mosaics `sensor`, black 0, white 1."""
    if tone == "smoothstep":
        linear_rgb = to_linear_srgb(sensor, cameras, demosaic, upper_bound=1)
        return _map_row_bands(lambda x: stages.smoothstep(stages.compress_gamma(x)), linear_rgb)
    linear_rgb, curve = to_linear_srgb(sensor, cameras, demosaic), stages.FILMIC_CURVES[tone]
    return _map_row_bands(lambda x: stages.compress_gamma(curve(x.clamp_min(0))), linear_rgb)


def unprocess(srgb: Tensor, cameras: Cameras) -> Tensor:
    """Return noise-free mosaics, black 0 and white 1, of ``(N, 3, H, W)`` `srgb` in 0..1."""

    def invert_stages(x: Tensor) -> Tensor:
        x = stages.expand_gamma(stages.invert_smoothstep(x))
        x = stages.invert_colour(x, cameras.camera_to_srgb)
        x = stages.invert_white_balance(x, cameras.white_balance * cameras.exposure[:, None])
        return stages.mosaic(x, cameras.pattern)

    sensor = _map_row_bands(invert_stages, srgb)
    return stages.add_shading(sensor, cameras.shading_alpha, cameras.shading_beta, cameras.pattern)


def _map_row_bands(transform: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
    """Return the pointwise `transform` of `pixels`, run on row bands to keep temporaries small."""
    height, width = pixels.shape[2:]
    bands = [pixels[:, :, rows] for rows in iterate_row_bands(height, width, _BAND_PIXELS, 2, 2)]
    return transform(pixels) if len(bands) == 1 else torch.cat(list(map(transform, bands)), 2)

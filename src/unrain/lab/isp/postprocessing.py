"""Post-processing that a camera or an editor applies to a rainy picture."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unrain.lab.draws import Draws
from unrain.lab.isp import stages

_BLOCK_SIZE = 8
_RGB_TO_YCC = ((0.299, 0.587, 0.114), (-0.1687, -0.3313, 0.5), (0.5, -0.4187, -0.0813))


def postprocess_pictures(pictures: Tensor, draws: Draws) -> Tensor:
    """Return `pictures` after a random tone curve, blur or sharpening, and JPEG compression."""
    x = pictures.lerp(stages.smoothstep(pictures), draws.uniform(-0.3, 0.7, 1, 1, 1))
    blurred_pixels = F.pad(x, (1,) * 4, mode="reflect")
    for _ in range(2):
        blurred_pixels = blurred_pixels[..., 1:].lerp(blurred_pixels[..., :-1], 0.5)
        blurred_pixels = blurred_pixels[..., 1:, :].lerp(blurred_pixels[..., :-1, :], 0.5)
    x = x.lerp(blurred_pixels, draws.uniform(-1.8, 0.9, 1, 1, 1)).clamp(0, 1)
    return draws.apply_randomly(0.8, x, lambda x, d: simulate_jpeg(x, d.log_uniform(0.08, 0.9), d))


def simulate_jpeg(pictures: Tensor, quantisation_scale: Tensor, draws: Draws) -> Tensor:
    """Return `pictures` as shifted 4:2:0 JPEG; `quantisation_scale` 1 is quality 50."""
    (height, width), (top, left) = pictures.shape[2:], draws.with_count(2).integers(16).tolist()
    margins = (left, -(left + width) % 16, top, -(top + height) % 16)
    to_ycc = pictures.new_tensor(_RGB_TO_YCC).expand(len(pictures), 3, 3)
    ycc = stages.correct_colour(F.pad(pictures, margins, mode="replicate"), to_ycc)
    indices = torch.arange(_BLOCK_SIZE, device=pictures.device)
    frequency = indices[:, None] + indices
    scale = quantisation_scale.view(-1, 1, 1, 1, 1, 1) / 255
    luma = _quantise_dct(ycc[:, :1], scale * (11 + 1.1 * frequency**2).clamp_max(105))
    chroma_steps = scale * (17 + 4 * frequency**2).clamp_max(99)
    chroma = _quantise_dct(F.avg_pool2d(ycc[:, 1:], 2), chroma_steps)
    ycc = torch.cat([luma, F.interpolate(chroma, scale_factor=2.0, mode="bilinear")], 1)
    rgb = stages.correct_colour(ycc, to_ycc.inverse())
    return rgb[..., top : top + height, left : left + width].clamp(0, 1)


def _quantise_dct(planes: Tensor, steps: Tensor) -> Tensor:
    indices = torch.arange(_BLOCK_SIZE, device=planes.device)
    basis = F.normalize(torch.cos(torch.pi * indices[:, None] * (indices + 0.5) / _BLOCK_SIZE))
    blocks = planes.unfold(2, _BLOCK_SIZE, _BLOCK_SIZE).unfold(3, _BLOCK_SIZE, _BLOCK_SIZE)
    transform, steps = torch.kron(basis, basis), steps.flatten(4)
    coefficients = (blocks.flatten(4) @ transform.T / steps).round() * steps
    blocks = (coefficients @ transform).view(blocks.shape)
    return blocks.transpose(3, 4).reshape(planes.shape)

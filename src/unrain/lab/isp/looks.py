"""Random renderings that imitate cameras and editors, for training the reference stage."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unrain.lab.draws import Draws
from unrain.lab.isp import stages
from unrain.lab.isp.pipeline import Cameras, to_camera_rgb

_TAP_COUNT = 7


def render_random_looks(sensor: Tensor, cameras: Cameras, gain: Tensor, draws: Draws) -> Tensor:
    """Return pictures in 0..1 of the mosaics `sensor`, each with a random ISP, grade and optics.

    `gain` is each mosaic's nominal exposure. The result depends on the state of `draws`.
    """
    linear = to_camera_rgb(sensor, cameras, "frequency" if draws.bernoulli(0.8)[0] else "bilinear")
    linear = stages.white_balance(linear, cameras.white_balance).clamp_max(1)
    x = _apply_tone_curve(_apply_colour(linear, cameras, gain, draws), draws)
    return _apply_optics(_apply_grade(x, draws), draws).clamp(0, 1)


def _apply_colour(linear: Tensor, cameras: Cameras, gain: Tensor, draws: Draws) -> Tensor:
    colour_cast = torch.where(draws.bernoulli(0.3, 1), 0.25, 0.04) * draws.normal(3)
    exposure = gain[:, None] * draws.log_uniform(0.15, 3.5, 1)
    x = stages.correct_colour(
        stages.white_balance(linear, colour_cast.exp()), cameras.camera_to_srgb
    )
    return stages.white_balance(x, exposure).clamp_min(0)


def _apply_tone_curve(linear: Tensor, draws: Draws) -> Tensor:
    """Return `linear` after a random highlight shoulder, per channel or on the mean, and gamma."""
    exponent = draws.log_uniform(0.9, 8, 1, 1, 1)
    brightness = torch.where(draws.bernoulli(0.3, 1, 1, 1), linear.mean(1, keepdim=True), linear)
    tone_mapped_rgb = linear / (1 + brightness**exponent) ** (1 / exponent)
    tone_mapped_rgb = torch.where(draws.bernoulli(0.3, 1, 1, 1), linear, tone_mapped_rgb).clamp_max(
        1
    )
    toe, power = draws.log_uniform(5e-4, 2e-2, 1, 1, 1), 1 / draws.uniform(1.8, 2.8, 1, 1, 1)
    return ((tone_mapped_rgb + toe) ** power - toe**power) / ((1 + toe) ** power - toe**power)


def _apply_grade(x: Tensor, draws: Draws) -> Tensor:
    """Return `x` with random contrast, saturation, local contrast, and black and white points."""
    x = torch.lerp(x, stages.smoothstep(x), draws.uniform(-0.6, 1.4, 1, 1, 1).clamp(-0.3, 1))
    grey = x.mean(1, keepdim=True)
    x = torch.lerp(grey, x, draws.uniform(0.6, 1.5, 1, 1, 1) * ~draws.bernoulli(0.06, 1, 1, 1))
    local_mean = F.interpolate(F.avg_pool2d(grey, 16, ceil_mode=True), x.shape[2:], mode="bilinear")
    local_contrast = draws.uniform(-0.2, 0.7, 1, 1, 1) * draws.bernoulli(0.3, 1, 1, 1)
    is_faded = draws.bernoulli(0.2, 1, 1, 1)
    black = draws.uniform(-0.05, 0.12, 3, 1, 1) * is_faded
    white = 1 - draws.uniform(0, 0.15, 3, 1, 1) * is_faded
    return torch.lerp(black, white, (x + local_contrast * (grey - local_mean)).clamp(0, 1))


def _apply_optics(x: Tensor, draws: Draws) -> Tensor:
    """Return `x` with random sharpening or blur, chroma blur, and a subpixel shift."""
    taps = torch.arange(_TAP_COUNT, device=x.device) - _TAP_COUNT // 2
    offsets = taps - 0.25 * draws.normal(2, 1).clamp(-2, 2) * draws.bernoulli(0.4, 1, 1)
    shift = torch.sinc(offsets) * torch.sinc(offsets / (_TAP_COUNT / 2 + 1))
    blur = torch.exp(-0.5 * (offsets / draws.uniform(0.6, 1.3, 1, 1)).square())
    shift, blur = (kernel / kernel.sum(2, keepdim=True) for kernel in (shift, blur))
    luma_blur_weight = draws.uniform(-0.8, 1, 1, 1) * draws.bernoulli(0.65, 1, 1)
    chroma_blur_weight = torch.maximum(luma_blur_weight, draws.uniform(-1, 1, 1, 1))
    grey = x.mean(1, keepdim=True)
    luma = _convolve_separably(grey, shift.lerp(blur, luma_blur_weight))
    return luma + _convolve_separably(x - grey, shift.lerp(blur, chroma_blur_weight))


def _convolve_separably(x: Tensor, kernels: Tensor) -> Tensor:
    """Return `x` convolved with each sample's ``(2, taps)`` vertical and horizontal `kernels`."""
    kernels = kernels.repeat_interleave(x.shape[1], 0)
    planes = F.pad(x, (_TAP_COUNT // 2,) * 4, mode="reflect").flatten(0, 1)[None]
    planes = F.conv2d(planes, kernels[:, None, 0, :, None], groups=len(kernels))
    return F.conv2d(planes, kernels[:, None, None, 1], groups=len(kernels)).view(x.shape)

"""The stages of the paper's ISP (section 3.1), each followed by its inverse.

Pictures are ``(N, 3, H, W)`` and mosaics ``(N, 1, H, W)`` float tensors. Parameters are per
sample, and nothing is clipped unless a docstring says so. A pattern is spelt from the top-left
pixel, row by row: ``"RGGB"``.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

GAMMA = 2.4
EPSILON = 1e-8
HIGHLIGHT_KNEE = 0.9
LUMINANCE_WEIGHTS = (0.2126, 0.7152, 0.0722)
_RED_BLUE_KERNEL = ((0.25, 0.5, 0.25), (0.5, 1.0, 0.5), (0.25, 0.5, 0.25))
_BILINEAR_KERNELS = (
    _RED_BLUE_KERNEL,
    ((0.0, 0.25, 0.0), (0.25, 1.0, 0.25), (0.0, 0.25, 0.0)),
    _RED_BLUE_KERNEL,
)
_CHROMA_TAPS = 11


def expand_to_pixels(values: Tensor) -> Tensor:
    """Return ``(N,)`` or ``(N, C)`` `values` reshaped to broadcast over pictures."""
    return values.reshape(len(values), -1, 1, 1)


def normalise_levels(counts: Tensor, black: Tensor, white: Tensor) -> Tensor:
    """Return `counts` scaled so that the ``(N,)`` `black` is 0 and `white` is 1."""
    return (counts - expand_to_pixels(black)) / expand_to_pixels(white - black)


def restore_levels(sensor: Tensor, black: Tensor, white: Tensor) -> Tensor:
    """Invert `normalise_levels`, without rounding."""
    return sensor * expand_to_pixels(white - black) + expand_to_pixels(black)


def _compute_shading(reference: Tensor, alpha: Tensor, beta: Tensor, pattern: str) -> Tensor:
    height, width = reference.shape[-2:]
    y = torch.arange(height, device=reference.device)[:, None] - (height - 1) / 2
    x = torch.arange(width, device=reference.device) - (width - 1) / 2
    radius_squared = (y**2 + x**2) / (y[0] ** 2 + x[0] ** 2)
    return tile_colours(alpha, reference, pattern) * radius_squared + tile_colours(
        beta, reference, pattern
    )


def correct_shading(sensor: Tensor, alpha: Tensor, beta: Tensor, pattern: str) -> Tensor:
    """Return `sensor` times ``alpha r^2 + beta``, both ``(N, 3)``; ``r`` is 1 in the corners."""
    return sensor * _compute_shading(sensor, alpha, beta, pattern)


def add_shading(sensor: Tensor, alpha: Tensor, beta: Tensor, pattern: str) -> Tensor:
    """Invert `correct_shading`."""
    return sensor / _compute_shading(sensor, alpha, beta, pattern)


def mosaic(rgb: Tensor, pattern: str) -> Tensor:
    """Return the mosaic that samples `rgb` with the Bayer `pattern`."""
    sensor = rgb.new_empty(len(rgb), 1, *rgb.shape[2:])
    for site, colour in enumerate(pattern):
        y, x = divmod(site, 2)
        sensor[:, 0, y::2, x::2] = rgb[:, "RGB".index(colour), y::2, x::2]
    return sensor


def tile_colours(rgb: Tensor, reference: Tensor, pattern: str) -> Tensor:
    """Return a mosaic of the size of `reference` that repeats the ``(N, 3)`` colours `rgb`."""
    height, width = reference.shape[2:]
    cell = mosaic(expand_to_pixels(rgb).expand(-1, -1, 2, 2), pattern)
    return cell.tile(-(-width // 2))[..., :width].tile(-(-height // 2), 1)[..., :height, :]


def demosaic_bilinear(sensor: Tensor, pattern: str) -> Tensor:
    """Return RGB in which a missing colour is the mean of its nearest samples in `sensor`."""
    sparse_planes = (sensor * _make_site_masks(sensor, pattern)).chunk(3, 1)
    return torch.cat(list(map(_filter_planes, sparse_planes, _BILINEAR_KERNELS)), 1)


def demosaic_frequency(sensor: Tensor, pattern: str) -> Tensor:
    """Demultiplex luminance and chrominance (Alleysson 2005, Dubois 2005). `mosaic` inverts it.

    A mosaic is luminance plus two chrominances on carriers at the highest frequencies. Each is
    demodulated through a binomial low-pass filter, and the luminance is what remains.
    """
    red, green, blue = _make_site_masks(sensor, pattern).chunk(3, 1)
    carriers = torch.cat([green - red - blue, red - blue], 1)
    order = _CHROMA_TAPS - 1
    taps = [math.comb(order, i) / 2**order for i in range(order + 1)]
    chroma = _filter_planes(_filter_planes(sensor * carriers, [[tap] for tap in taps]), [taps])
    green_chroma, red_blue_chroma = (
        chroma[:, :1],
        2 * chroma[:, 1:],
    )  # the second carrier is 0 on half the sites
    luminance = sensor - green_chroma * carriers[:, :1] - red_blue_chroma * carriers[:, 1:]
    return luminance + torch.cat(
        [red_blue_chroma - green_chroma, green_chroma, -red_blue_chroma - green_chroma], 1
    )


def _filter_planes(planes: Tensor, kernel: Sequence[Sequence[float]]) -> Tensor:
    """Return `planes` filtered with reflected borders. `conv2d` would pad them to 16 channels."""
    (height, width), pad_y, pad_x = planes.shape[2:], len(kernel) // 2, len(kernel[0]) // 2
    padded_planes = F.pad(planes, (pad_x, pad_x, pad_y, pad_y), mode="reflect")
    weighted_sum = torch.zeros_like(planes)
    for y, row in enumerate(kernel):
        for x, weight in enumerate(row):
            weighted_sum.add_(padded_planes[..., y : y + height, x : x + width], alpha=weight)
    return weighted_sum


def _make_site_masks(reference: Tensor, pattern: str) -> Tensor:
    """Return ``(1, 3, H, W)`` masks of the sites of each colour."""
    colours = torch.eye(3, device=reference.device, dtype=reference.dtype)
    return tile_colours(colours, reference, pattern).transpose(0, 1)


def exposure_gain(linear_srgb: Tensor, mean_luminance: Tensor) -> Tensor:
    """Return the ``(N,)`` gain that scales each picture to its `mean_luminance`."""
    luminance = linear_srgb.mean((2, 3)) @ linear_srgb.new_tensor(LUMINANCE_WEIGHTS)
    return mean_luminance / luminance.clamp_min(EPSILON)


def expose(linear: Tensor, gain: Tensor) -> Tensor:
    """Return `linear` times the ``(N,)`` digital `gain`."""
    return linear * expand_to_pixels(gain)


def unexpose(linear: Tensor, gain: Tensor) -> Tensor:
    """Invert `expose`."""
    return linear / expand_to_pixels(gain)


def white_balance(camera_rgb: Tensor, gains: Tensor) -> Tensor:
    """Return `camera_rgb` times the ``(N, 3)`` channel `gains`."""
    return camera_rgb * expand_to_pixels(gains)


def invert_white_balance(camera_rgb: Tensor, gains: Tensor) -> Tensor:
    """Return `camera_rgb` over `gains`, with highlights kept near the clip level (Eq. 1 and 2).

    This is the exact inverse of `white_balance` up to `HIGHLIGHT_KNEE`.
    """
    alpha = ((camera_rgb - HIGHLIGHT_KNEE) / (1 - HIGHLIGHT_KNEE)).clamp(0, 1).square()
    unbalanced_rgb = camera_rgb / expand_to_pixels(gains)
    return torch.maximum(unbalanced_rgb, (1 - alpha) * unbalanced_rgb + alpha * camera_rgb)


def correct_colour(camera_rgb: Tensor, camera_to_srgb: Tensor) -> Tensor:
    """Return white-balanced `camera_rgb` times the ``(N, 3, 3)`` matrices `camera_to_srgb`."""
    return (camera_to_srgb @ camera_rgb.flatten(2)).reshape(camera_rgb.shape)


def invert_colour(linear_srgb: Tensor, camera_to_srgb: Tensor) -> Tensor:
    """Invert `correct_colour`."""
    return correct_colour(linear_srgb, torch.linalg.inv(camera_to_srgb))


def compress_gamma(linear: Tensor) -> Tensor:
    """Return `linear` gamma-encoded (Eq. 3)."""
    return linear.clamp_min(EPSILON) ** (1 / GAMMA)


def expand_gamma(encoded: Tensor) -> Tensor:
    """Invert `compress_gamma` (Eq. 4)."""
    return encoded.clamp_min(EPSILON) ** GAMMA


def smoothstep(encoded: Tensor) -> Tensor:
    """Return the tone curve of Eq. 5 at `encoded`, clipped to 0..1."""
    x = encoded.clamp(0, 1)
    return x * x * (3 - 2 * x)


def invert_smoothstep(values: Tensor) -> Tensor:
    """Invert `smoothstep` (Eq. 6), for `values` clipped to 0..1."""
    return 0.5 - torch.sin(torch.asin(1 - 2 * values.clamp(0, 1)) / 3)


FILMIC_CURVES: dict[str, Callable[[Tensor], Tensor]] = {
    "reinhard": lambda x: x / (1 + x),
    "cryengine": lambda x: 1 - torch.exp(-x),
    "aces": lambda x: (x * (2.51 * x + 0.03) / (x * (2.43 * x + 0.59) + 0.14)).clamp_max(1),
}
"""The tone curves of Eq. 7 to 9, for non-negative linear light."""

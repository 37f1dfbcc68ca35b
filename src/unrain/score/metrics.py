"""PSNR and SSIM as the deraining literature computes them, on ``(H, W, 3)`` 8-bit sRGB."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.photo.levels import iterate_row_bands

Rgb = NDArray[np.uint8]
SCORING_PROTOCOL = (
    "8-bit sRGB; BT.601 studio-range Y, rounded; no border crop; PSNR capped at 60 dB"
)
MAX_PSNR = 60.0
SSIM_WINDOW = 11
_BAND_PIXELS = 2**16  # converted to float at a time, to fit in the CPU cache


def compute_luma(rgb: Rgb) -> NDArray[np.uint8]:
    """Return the ``(H, W)`` BT.601 luma of `rgb`, from 16 to 235."""
    luma = np.empty(rgb.shape[:2], np.uint8)
    for rows in iterate_row_bands(len(rgb), rgb.shape[1], _BAND_PIXELS):
        red, green, blue = rgb[rows].transpose(2, 0, 1)
        luma[rows] = np.rint(16 + (65.481 * red + 128.553 * green + 24.966 * blue) / 255)
    return luma


def compute_psnr(a: NDArray[Any], b: NDArray[Any]) -> float:
    """Return the PSNR between `a` and `b` in dB, for a peak of 255, capped at `MAX_PSNR`."""
    mse = cv2.norm(a, b, cv2.NORM_L2SQR) / a.size
    return min(MAX_PSNR, 10 * math.log10(255**2 / mse)) if mse else MAX_PSNR


def compute_ssim(a: NDArray[Any], b: NDArray[Any]) -> float:
    """Return the mean SSIM (Wang et al. 2004) of `a` and `b`, over windows that need no padding."""
    overlap = SSIM_WINDOW - 1
    height, width = np.subtract(a.shape, overlap)
    bands = (
        slice(r.start, r.stop + overlap) for r in iterate_row_bands(height, width, _BAND_PIXELS)
    )
    maps = (_compute_ssim_map(a[rows].astype(float), b[rows].astype(float)) for rows in bands)
    return float(sum(band.sum() for band in maps) / (height * width))


def _compute_ssim_map(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    radius, c1, c2 = SSIM_WINDOW // 2, (0.01 * 255) ** 2, (0.03 * 255) ** 2
    mean_a, mean_b, mean_product, mean_squares = (
        cv2.GaussianBlur(x, (SSIM_WINDOW, SSIM_WINDOW), 1.5)[radius:-radius, radius:-radius]
        for x in (a, b, a * b, a * a + b * b)
    )
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    numerator = (2 * product + c1) * (2 * (mean_product - product) + c2)
    return np.asarray(numerator / (squares + c1) / (mean_squares - squares + c2))

"""Conversion between a codec's samples and a `Picture`'s, which span their whole integer type."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def expand_samples(samples: NDArray[Any], bit_depth: int) -> NDArray[Any]:
    """Return the `samples` of `bit_depth` bits as ``(H, W, C)`` over the range of their type."""
    return _rescale_samples(np.atleast_3d(samples), bit_depth, 8 * samples.itemsize)


def reduce_samples(pixels: NDArray[Any], bit_depth: int) -> NDArray[Any]:
    """Return the uint8 or uint16 `pixels` as contiguous samples of `bit_depth` bits."""
    return np.ascontiguousarray(_rescale_samples(pixels, 8 * pixels.itemsize, bit_depth))


def unpremultiply_alpha(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return `pixels` with their colour channels divided by their last channel."""
    white, result = np.iinfo(pixels.dtype).max, pixels.copy()
    gains = np.float32(white) / np.maximum(pixels[..., -1:], 1)
    result[..., :-1] = np.rint(pixels[..., :-1] * gains).clip(0, white)
    return result


def _rescale_samples(samples: NDArray[Any], bit_depth: int, new_bit_depth: int) -> NDArray[Any]:
    if bit_depth == new_bit_depth:
        return samples
    table = np.rint(np.linspace(0, 2**new_bit_depth - 1, 2**bit_depth))
    return np.asarray(table.astype(np.uint8 if new_bit_depth <= 8 else np.uint16)[samples])

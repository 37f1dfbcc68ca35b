"""The input encoding and output decoding of all networks, shared by training and export."""

import torch
from torch import Tensor

from unrain.engine.inputs import SQRT_OFFSET, Kind

_LINEAR_KINDS = ("mosaic", "binned")


def encode_input(kind: Kind, values: Tensor) -> Tensor:
    """Return `values` on a perceptual scale. Pictures are returned unchanged."""
    if kind == "reference":
        return torch.cat([encode_input("mosaic", values[:, :1]), values[:, 1:]], 1)
    return (values + SQRT_OFFSET).clamp_min(0).sqrt() if kind in _LINEAR_KINDS else values


def select_target(kind: Kind, encoded: Tensor) -> Tensor:
    """Return the channels of `encoded` that a network's rain is subtracted from."""
    if kind == "burst":
        return encoded[:, :1]
    return encoded[:, 1:] if kind == "reference" else encoded


def decode_correction(kind: Kind, encoded: Tensor, rain: Tensor) -> Tensor:
    """Return the linear correction that lowers `encoded` by `rain`. It is 0 where `rain` is."""
    if kind not in _LINEAR_KINDS:
        return rain
    rain = rain.minimum(encoded)
    return rain * (2 * encoded - rain)


def encode_correction(encoded: Tensor, correction: Tensor) -> Tensor:
    """Invert `decode_correction` for a mosaic, in a form that is accurate in bfloat16."""
    corrected_values = (encoded.square() - correction).clamp_min(0).sqrt()
    return correction / (encoded + corrected_values).clamp_min(SQRT_OFFSET)

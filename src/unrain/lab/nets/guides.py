"""The guides that a base network computes for the other stages."""

import random

import torch
import torch.nn.functional as F
from torch import Tensor

from unrain.engine.inputs import BINNED_KINDS, GUIDE_SCALE, Kind
from unrain.errors import ModelError
from unrain.lab.nets.encoding import decode_correction, encode_input
from unrain.lab.nets.network import Network, Tensors
from unrain.lab.nets.shapes import Shape

GUIDE_CHANNELS = 4
_BIN_FACTORS = (2, 2, 2, 4, 4, 4, 4, 6, 8)


def bin_values(kind: Kind, values: Tensor, factor: int) -> Tensor:
    """Return the RGB means of a picture or an RGGB mosaic, in blocks of an even `factor`."""
    if kind == "picture":
        return F.avg_pool2d(values, factor)
    sites = F.avg_pool2d(F.pixel_unshuffle(values, 2), factor // 2)
    red, first_green, second_green, blue = sites.unbind(1)
    return torch.stack([red, (first_green + second_green) / 2, blue], 1)


def make_guide(rain: Tensor, logits: Tensor) -> Tensor:
    """Return a refiner's guide, at the size of a base network's encoded RGB `rain`."""
    probabilities = F.interpolate(logits.sigmoid(), rain.shape[2:], mode="bilinear")
    return torch.cat([GUIDE_SCALE * rain, probabilities], 1)


def resize_guide(guide: Tensor, factor: int) -> Tensor:
    """Return `guide`, made from values binned by `factor`, at half of their original size."""
    return F.interpolate(guide, scale_factor=factor / 2, mode="bilinear")


def check_base(base_shape: Shape, shape: Shape) -> None:
    """Raise `ModelError` if a network of `base_shape` cannot guide one of `shape`."""
    kinds = {"picture", "binned" if shape.stage == "refiner" else "mosaic"}
    if base_shape.type != "unet" or not base_shape.detector or not kinds <= set(base_shape.kinds):
        raise ModelError(
            f"the base network of a {shape.stage} stage must be a unet with a detector"
            f" and the kinds {' and '.join(sorted(kinds))}"
        )


@torch.no_grad()
def compute_guides(base: Network, shape: Shape, inputs: Tensors, seed: int) -> Tensors:
    """Return the guides that `base` gives a network of `shape` for the rainy `inputs`."""
    if shape.stage == "reference":
        mosaic, picture = torch.split(inputs["reference"], [1, 3], 1)
        mosaic_guide = compute_correction(base, "mosaic", mosaic)
        picture_guide = compute_correction(base, "picture", picture)
        return {"reference": torch.cat([mosaic_guide, picture_guide], 1)}
    guides, factor = {}, random.Random(seed).choice(_BIN_FACTORS)
    for kind, rainy in inputs.items():
        padding = (0, -rainy.shape[3] % factor, 0, -rainy.shape[2] % factor)
        binned_values = bin_values(kind, F.pad(rainy, padding, mode="reflect"), factor)
        _, rain, logits = _run_padded(base, BINNED_KINDS[kind], binned_values)
        assert logits is not None
        guide = resize_guide(make_guide(rain, logits), factor)
        guides[kind] = guide[..., : rainy.shape[2] // 2, : rainy.shape[3] // 2]
    return guides


def compute_correction(base: Network, kind: Kind, values: Tensor) -> Tensor:
    """Return the ungated correction that `base` gives `values`, which may have any size."""
    encoded, rain, _ = _run_padded(base, kind, values)
    return decode_correction(kind, encoded, rain)[..., : values.shape[2], : values.shape[3]]


def _run_padded(base: Network, kind: Kind, values: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """Return the encoded `values`, their rain and the logits, padded to `base`'s multiple."""
    pad_rows, pad_columns = (-size % base.shape.multiple for size in values.shape[2:])
    encoded = encode_input(kind, F.pad(values, (0, pad_columns, 0, pad_rows), mode="replicate"))
    with torch.autocast(values.device.type, torch.bfloat16, enabled=values.is_cuda):
        rain, logits = base.estimate_rain({kind: encoded})
    return encoded, rain[kind], logits

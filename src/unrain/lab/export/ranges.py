"""Measuring the range of a network's features, which the CPU backend needs for int8."""

from functools import partial

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unrain.engine.inputs import Kind
from unrain.engine.model import ChannelRanges
from unrain.engine.tiling import round_up
from unrain.lab.data.backgrounds import Backgrounds
from unrain.lab.data.inputs import sample_inputs
from unrain.lab.data.samples import Sampler
from unrain.lab.nets.encoding import encode_input
from unrain.lab.nets.network import Network
from unrain.lab.nets.unet import ResidualBlock
from unrain.lab.recipe import RainRecipe
from unrain.lab.weights import WEIGHT_PREFIX

_SAMPLE_COUNT, _SCENE_COUNT, _DISC_COUNT = 48, 8, 300
_MIN_CROP_SIZE = 96


@torch.no_grad()
def measure_ranges(network: Network, base: Network | None) -> dict[Kind, ChannelRanges]:
    """Return the input ranges of the residual blocks of `network`, under rain on drawn scenes.

    A guided `network` gets its guides from `base`.
    """
    shape, cpu = network.shape, torch.device("cpu")
    multiple = max(shape.multiple, (base or network).shape.multiple)
    image_size = round_up(_MIN_CROP_SIZE, 2 * multiple)
    scenes = [
        _draw_scene(2 * image_size, np.random.default_rng(seed)) for seed in range(_SCENE_COUNT)
    ]
    rain = RainRecipe(layers=_SAMPLE_COUNT, storm_share=0.4)
    sampler = Sampler(Backgrounds(scenes, []), rain, image_size, 0, cpu)
    counts = dict.fromkeys(shape.kinds, _SAMPLE_COUNT)
    rainy, _, guides = sample_inputs(sampler, shape, base if shape.guided else None, counts, 0)
    return {kind: _record_ranges(network, kind, values, guides) for kind, values in rainy.items()}


def _record_ranges(
    network: Network, kind: Kind, values: Tensor, guides: dict[Kind, Tensor]
) -> ChannelRanges:
    ranges: ChannelRanges = {}

    def record_range(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        limits = torch.stack([inputs[0].amin((0, 2, 3)), inputs[0].amax((0, 2, 3))])
        ranges[f"{WEIGHT_PREFIX}{name}.weight"] = limits.double().round(decimals=3).tolist()

    # The refiner corrects the rounding error of a binned frame.
    float_blocks = () if kind == "binned" else network.export_settings.float_blocks
    hooks = [
        layer.register_forward_pre_hook(partial(record_range, f"{path}.{name}"))
        for path, block in network.named_modules()
        if isinstance(block, ResidualBlock) and not any(prefix in path for prefix in float_blocks)
        for name, layer in block.named_children()
    ]
    network.estimate_rain({kind: encode_input(kind, values)}, guides)
    for hook in hooks:
        hook.remove()
    return ranges


def _draw_scene(image_size: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return overlapping discs, from large to small, which have edges of every contrast."""
    scene = np.full((image_size, image_size, 3), 120, np.uint8)
    for index in range(_DISC_COUNT):
        colour = (rng.uniform(0, 255) + rng.normal(0, 25, 3)).tolist()
        centre, radius = (
            rng.integers(image_size, size=2).tolist(),
            image_size // (2 + index // 4) + 1,
        )
        cv2.circle(scene, centre, radius, colour, -1, cv2.LINE_AA)
    return scene

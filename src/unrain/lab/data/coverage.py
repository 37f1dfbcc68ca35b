"""Batches of rain coverage: augmented crops of rendered layers."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from unrain.lab.data.augmentation import resize_squares
from unrain.lab.data.layers import LayerBank
from unrain.lab.draws import Draws
from unrain.lab.rain.filtered import render_editor_rain
from unrain.lab.rain.storms import render_storm
from unrain.lab.rain.streaks import Shower, render
from unrain.lab.rain.texture import Texture
from unrain.lab.recipe import RainRecipe


def render_layer(recipe: RainRecipe, side: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Return ``(side, side)`` coverage of a rain type drawn by the fractions in `recipe`."""
    shape, shower, choice = (side, side), Shower.draw(rng, recipe.widths), rng.random()
    is_textured = rng.random() < recipe.texture_share
    if choice < recipe.storm_share:
        return render_storm(rng, shape, recipe.widths, is_textured=is_textured)
    if choice < recipe.storm_share + recipe.editor_share:
        return render_editor_rain(rng, shape, shower.angle)
    texture = Texture.sample(rng, is_dripping=shower.bend > 0.1) if is_textured else None
    return render(shower, shape, rng, texture)


class CoverageSampler:
    def __init__(self, recipe: RainRecipe, size: int, seed: int, device: torch.device) -> None:
        self._recipe = recipe
        self.bank = LayerBank(partial(render_layer, recipe), size, recipe.layers, seed, device)

    def sample_coverage(self, scene: Tensor, draws: Draws, scale: int = 1) -> Tensor:
        """Return ``(N, 1, H, W)`` coverage for `scene`, with all sizes multiplied by `scale`."""
        recipe, size = self._recipe, scene.shape[2]
        zoom = draws.log_uniform(*recipe.zooms, 1) * (0.1 * draws.normal(2)).exp()
        zoom = scale * torch.where(draws.bernoulli(recipe.zoom_share, 1), zoom, 1)
        layers = self.bank.sample_crops(size, zoom, draws)
        if recipe.layered_share:
            far_zoom = (zoom * draws.uniform(0.25, 0.7, 1)).clamp_min(0.8)
            distant_layers = self.bank.sample_crops(size, far_zoom, draws) * draws.uniform(
                0.1, 0.6, 1, 1, 1
            )
            layers = layers + (1 - layers) * distant_layers * draws.bernoulli(
                recipe.layered_share, 1, 1, 1
            )
        layers = draws.apply_randomly(recipe.storm_share, layers, _restyle_streaks)
        if recipe.storm_share:
            is_masked = draws.bernoulli(recipe.storm_share / 2, 1, 1, 1)
            layers = layers * torch.where(is_masked, _sample_visibility(scene, draws), 1)
        opacity = torch.where(
            draws.bernoulli(recipe.faint_share, 1, 1, 1),
            draws.log_uniform(0.08, 0.4, 1, 1, 1),
            draws.uniform(0.35, 1.35, 1, 1, 1),
        )
        return (layers * opacity * ~draws.bernoulli(recipe.dry_share, 1, 1, 1)).clamp_max(0.95)


def _restyle_streaks(layers: Tensor, draws: Draws) -> Tensor:
    """Return `layers` upside down, with a fuller or a narrower streak profile."""
    knee = draws.log_uniform(0.6, 3, 1, 1, 1)
    return (knee * layers / (1 + (knee - 1) * layers.abs())).flip(2)


def _sample_visibility(scene: Tensor, draws: Draws) -> Tensor:
    """Return a mask in 0..1. Little rain is in front of a near subject or under a roof.

    Its outline follows the colour edges of `scene`, as that of a subject does.
    """
    cells = F.avg_pool2d(scene, 8).relu().sqrt()
    regions = (cells * draws.normal(scene.shape[1], 1, 1)).sum(1, keepdim=True)
    deviation, mean = torch.std_mean(regions, (2, 3), keepdim=True)
    regions = (regions - mean) / (deviation + 0.02) * draws.uniform(-0.5, 1, 1, 1, 1).relu()
    field = regions + resize_squares(draws.normal(1, 3, 3), cells.shape[2]) + 0.4
    mask = (resize_squares(field, scene.shape[2]) * draws.log_uniform(0.7, 20, 1, 1, 1)).clamp(0, 1)
    return mask.maximum(draws.uniform(-0.3, 0.4, 1, 1, 1))

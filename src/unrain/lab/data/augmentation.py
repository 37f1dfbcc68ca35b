"""Augmenting backgrounds with warps, clutter, defocus, haze and night lighting."""

from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from unrain.lab.data.clutter import render_clutter
from unrain.lab.data.layers import LayerBank
from unrain.lab.draws import Draws
from unrain.lab.isp.stages import correct_colour
from unrain.lab.recipe import RainRecipe


class BackgroundAugmenter:
    """A callable that augments ``(N, 3, size, size)`` sRGB crops as `recipe` specifies."""

    def __init__(self, recipe: RainRecipe, size: int, seed: int, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self._clutter = LayerBank(render_clutter, size, -(-recipe.layers // 3), seed + 1, device)

    def __call__(self, crops: Tensor, draws: Draws, zoom_fraction: float) -> Tensor:
        recipe, enlarge_transform = self.recipe, partial(enlarge_crops, zooms=self.recipe.zooms)
        crops = draws.apply_randomly(
            max(zoom_fraction, recipe.zoom_share), crops, enlarge_transform
        )
        crops = _jitter_colours(crops, draws)
        crops = draws.apply_randomly(recipe.scenery_share / 2, crops, lambda x, _: x.flip(2))
        crops = draws.apply_randomly(recipe.warp_share, crops, _rotate_and_scale)
        crops = draws.apply_randomly(recipe.warp_share / 4, crops, lambda x, _: 1 - x)
        crops = draws.apply_randomly(recipe.warp_share / 3, crops, _make_collage)
        crops = draws.apply_randomly(recipe.clutter_share, crops, self._add_clutter)
        crops = draws.apply_randomly(recipe.clutter_share / 2, crops, _add_border_strip)
        for transform in (_add_defocus, _add_haze, _simulate_night):
            crops = draws.apply_randomly(recipe.scenery_share / 3, crops, transform)
        return crops

    def sample_clutter(self, size: int, draws: Draws) -> Tensor:
        """Return the ``(N, 1, size, size)`` opacity of thin structures that are not rain."""
        zoom = draws.log_uniform(0.8, self.recipe.zooms[1] ** 0.7, 1).expand(-1, 2)
        return self._clutter.sample_crops(size, zoom, draws).clamp(0, 1)

    def _add_clutter(self, crops: Tensor, draws: Draws) -> Tensor:
        opacity = self.sample_clutter(crops.shape[2], draws)
        shadow = opacity.roll(2, 3) * draws.uniform(-0.5, 0.7, 1, 1, 1).relu()
        illumination = draws.uniform(0.05, 1.2, 1, 1, 1) * (0.12 * draws.normal(3, 1, 1)).exp()
        shading = 1 + 0.25 * _sample_field(draws, 6, crops)
        return (crops * (1 - shadow)).lerp((illumination * shading).clamp(0, 1), opacity)


def enlarge_crops(crops: Tensor, draws: Draws, zooms: tuple[float, float]) -> Tensor:
    """Return a corner of `crops` at their size. A sensor at 100% is softer than a small photo."""
    side = int(crops.shape[2] / draws.log_uniform(*zooms)[0])
    return resize_squares(crops[..., :side, :side], crops.shape[2])


def _jitter_colours(crops: Tensor, draws: Draws) -> Tensor:
    identity, grey = torch.eye(3, device=draws.device), crops.new_full((3, 3), 1 / 3)
    permutation = identity[draws.uniform(0, 1, 3).argsort()]
    hues = torch.where(draws.bernoulli(0.3, 1, 1), permutation, identity)
    saturation = draws.uniform(0.6, 1.6, 1, 1) * ~draws.bernoulli(0.03, 1, 1)
    return correct_colour(crops, grey.lerp(hues, saturation)).clamp_(0, 1)


def _rotate_and_scale(crops: Tensor, draws: Draws) -> Tensor:
    angle, scales = draws.uniform(-torch.pi, torch.pi), draws.log_uniform(0.7, 1.5, 1, 2)
    cosine, sine = angle.cos(), angle.sin()
    matrix = torch.stack([cosine, -sine, sine, cosine], 1).view(-1, 2, 2) * scales
    steps = torch.linspace(-1, 1, crops.shape[2], device=crops.device)[:, None]
    grid = matrix[:, None, None, :, 0] * steps + matrix[:, None, None, :, 1] * steps[:, None]
    return F.grid_sample(crops, grid, "bicubic", "reflection", align_corners=True).clamp(0, 1)


def _add_border_strip(crops: Tensor, draws: Draws) -> Tensor:
    """Return `crops` with a bright full-height strip at one side, as of a wall that is cut off.

    The engine mirrors a frame's right border, which puts such a strip a few pixels inside.
    """
    columns = torch.arange(crops.shape[3], device=crops.device)
    distances = torch.where(draws.bernoulli(0.5, 1, 1, 1), columns, columns.flip(0))
    start = draws.uniform(-20, 24, 1, 1, 1).relu().floor()
    opacity = (start + draws.log_uniform(1, 10, 1, 1, 1) - distances).clamp(0, 1)
    colour = draws.uniform(0.4, 1.1, 1, 1, 1) * (0.08 * draws.normal(3, 1, 1)).exp()
    return crops.lerp(colour.clamp_max(1), opacity * (distances >= start))


def _make_collage(crops: Tensor, draws: Draws) -> Tensor:
    """Return each crop with a region of another one pasted in."""
    field = _sample_field(draws, 4, crops) + 2 * (crops[:, 1:2] - 0.5)
    return crops.lerp(crops.roll(1, 0).flip(3), (15 * field).clamp(0, 1))


def resize_squares(squares: Tensor, side: int) -> Tensor:
    """Return `squares` resized bicubically to `side`, faster on a CPU than by `interpolate`."""
    weights = _make_resampling_matrix(squares.shape[-1], side, squares.device)
    return weights @ squares @ weights.T


@cache
def _make_resampling_matrix(in_size: int, out_size: int, device: torch.device) -> Tensor:
    identity = torch.eye(in_size, device=device)[None, None]
    return F.interpolate(identity, (out_size, in_size), mode="bicubic", antialias=True)[0, 0]


def _sample_field(draws: Draws, grid_side: int, crops: Tensor) -> Tensor:
    return resize_squares(draws.normal(1, grid_side, grid_side), crops.shape[2])


def _add_defocus(crops: Tensor, draws: Draws) -> Tensor:
    """Return `crops` blurred in linear light, everywhere or outside a random region."""
    side = max(int(crops.shape[2] / draws.log_uniform(2.5, 12)[0]), 2)
    blurred_crops = resize_squares(
        resize_squares(crops.square(), side).relu().sqrt(), crops.shape[2]
    )
    mask = _sample_field(draws, 4, crops) + draws.uniform(0, 2.5, 1, 1, 1)
    return crops.lerp(blurred_crops.clamp(0, 1), (20 * mask).clamp(0, 1))


def _add_haze(crops: Tensor, draws: Draws) -> Tensor:
    airlight = draws.uniform(0.35, 0.9, 1, 1, 1) * (0.03 * draws.normal(3, 1, 1)).exp()
    depth = draws.uniform(0.15, 0.75, 1, 1, 1) + 0.1 * _sample_field(draws, 3, crops)
    return crops.lerp(airlight.clamp_max(1), depth.clamp(0, 0.9))


def _simulate_night(crops: Tensor, draws: Draws) -> Tensor:
    """Return `crops` darkened, with patches of coloured light."""
    illumination = (0.7 * draws.normal(1, 3, 3) + 0.2 * draws.normal(3, 3, 3) - 0.4).exp()
    exponent = draws.uniform(1.2, 2.8, 1, 1, 1)
    return (crops**exponent * resize_squares(illumination, crops.shape[2])).clamp(0, 1)

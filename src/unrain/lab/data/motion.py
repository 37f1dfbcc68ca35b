"""Bursts from still photos: a moving camera, wind, and objects with motions of their own."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unrain.lab.data.augmentation import resize_squares
from unrain.lab.draws import Draws

SCENE_RATIO = 1.5
"""The side of a scene over that of its frames."""


def render_motion(
    scenes: Tensor, clutter: Tensor, size: int, times: Tensor, draws: Draws
) -> Tensor:
    """Return ``(N, T, 3, size, size)`` views of `scenes` at the ``(N, T)`` `times`.

    `clutter` is the ``(N, 1, H, W)`` opacity of thin structures, for a layer with parallax.
    """
    camera = _sample_camera(size, times, draws)
    frames = _sample_layer(scenes, camera + _sample_deformation(size, times, draws))
    side = scenes.shape[2]
    colours = draws.uniform(0.1, 1.2, 1, 1, 1) * (0.15 * draws.normal(3, 1, 1)).exp()
    field = resize_squares(draws.normal(1, 6, 6), side) - draws.uniform(0.3, 1.5, 1, 1, 1)
    body = (field * draws.log_uniform(8, 60, 1, 1, 1)).clamp(0, 1)
    textures = scenes.roll(1, 0).lerp(colours, draws.uniform(-1, 1, 1, 1, 1).relu())
    for colour, opacity, probability, speeds in (
        (colours.lerp(textures, 0.2), clutter, 0.2, (0.2, 5)),
        (textures, body, 0.4, (0.5, 60)),
        (colours.roll(1, 0).lerp(textures, 0.1).sqrt(), _sample_discs(side, draws), 0.3, (2, 60)),
    ):
        velocity = draws.normal(1, 1, 1, 2) * draws.log_uniform(*speeds, 1, 1, 1, 1) * 2 / side
        layer = torch.cat([colour, opacity * draws.bernoulli(probability, 1, 1, 1)], 1)
        deformation = _sample_deformation(size, times, draws)
        views = _sample_layer(layer, camera + times[..., None, None, None] * velocity + deformation)
        frames = frames.lerp(views[:, :, :3], views[:, :, 3:].clamp(0, 1))
    return frames.clamp(0, 1)


def _sample_camera(size: int, times: Tensor, draws: Draws) -> Tensor:
    """Return ``(N, T, size, size, 2)`` positions in a scene, which spans -1 to 1."""
    frame_count = times.shape[1]
    speed = draws.log_uniform(0.003, 0.06, 1, 1, 1) * ~draws.bernoulli(0.15, 1, 1, 1)
    motion = times[..., None, None] * draws.normal(1, 2, 3) + 0.5 * draws.normal(frame_count, 2, 3)
    motion = speed * motion * torch.tensor([0.15, 0.15, 1], device=draws.device)
    # A scale over 1 aliases, as a sharp lens does.
    scale = draws.log_uniform(0.9, 1.35, 1, 1, 1) / SCENE_RATIO
    matrices = motion + scale * torch.eye(2, 3, device=draws.device)
    grid = F.affine_grid(matrices.flatten(0, 1), [times.numel(), 1, size, size], False)
    return torch.unflatten(grid, 0, times.shape)


def _sample_deformation(size: int, times: Tensor, draws: Draws) -> Tensor:
    """Return offsets for `_sample_camera`'s positions, as of parallax or of leaves in the wind."""
    side = int(draws.log_uniform(3, size / 6)[0])
    drift = times[..., None, None, None] * draws.normal(1, 2, side, side)
    field = resize_squares(drift + 0.5 * draws.normal(times.shape[1], 2, side, side), size)
    pixels = draws.log_uniform(0.05, 1, 1, 1, 1, 1) * draws.bernoulli(0.5, 1, 1, 1, 1)
    return torch.movedim(field * (pixels * (3 / side) ** 0.4 * 3 / SCENE_RATIO / size), 2, 4)


def _sample_discs(side: int, draws: Draws) -> Tensor:
    """Return the opacity of a few small ellipses, such as a ball or a bird."""
    steps = torch.arange(side, device=draws.device)
    x, y = (steps - draws.uniform(0, side, 2, 4, 1)).unbind(1)
    radii = draws.log_uniform(3.5, 30, 4, 1, 1)
    aspect = (0.35 * draws.normal(4, 1, 1)).exp()
    distances = torch.hypot(x[..., None, :] * aspect, y[..., None] / aspect)
    return (radii - distances).clamp(0, 1).amax(1, keepdim=True)


def _sample_layer(layer: Tensor, positions: Tensor) -> Tensor:
    views = F.grid_sample(layer, positions.flatten(1, 2), "bicubic", "reflection", False)
    return torch.unflatten(views, 2, positions.shape[1:3]).transpose(1, 2)

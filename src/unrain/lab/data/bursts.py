"""Samples for the fusion network: rainy bursts, derained singly and registered as in the engine."""

import math
from itertools import combinations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unrain.engine.inputs import NEIGHBOUR_COUNT
from unrain.lab.data.motion import SCENE_RATIO, render_motion
from unrain.lab.data.samples import Pairs, Sampler, transform_pairs
from unrain.lab.draws import Draws
from unrain.lab.isp.postprocessing import postprocess_pictures
from unrain.lab.nets.guides import compute_correction
from unrain.lab.nets.network import Network
from unrain.photo.levels import FloatImage
from unrain.sequence.features import build_features, sort_by_distance
from unrain.sequence.images import WorkingImage, compute_luma, make_working_image
from unrain.sequence.registration import register_pair

_FRAME_COUNT = NEIGHBOUR_COUNT + 1
_NEIGHBOUR_COUNTS = (1, 1, 2, 3, *[NEIGHBOUR_COUNT] * 8)
_FIXED_STREAK_FRACTION = 0.12  # of scenes, with streaks that stay in place as a railing does
_DUPLICATE_FRACTION = 0.04  # of samples, in which a neighbour repeats the frame with its rain


@torch.no_grad()
def sample_bursts(sampler: Sampler, base: Network, count: int, seed: int) -> Pairs:
    """Return `count` inputs of the kind ``burst``, and the clean luma of each.

    Each frame of a burst gives one, with the other frames as its neighbours.
    """
    draws = sampler.make_draws(math.ceil(count / _FRAME_COUNT), seed)
    rainy, clean = _sample_frames(sampler, draws)
    rain = compute_correction(base, "picture", rainy.flatten(0, 1)).reshape(rainy.shape)
    frames, corrections, targets = (
        x.movedim(2, 4).contiguous().cpu().numpy() for x in (rainy, rain, clean)
    )
    rng, features = np.random.default_rng(seed), []
    for burst in zip(frames, corrections, strict=True):
        images = [make_working_image(*frame) for frame in zip(*burst, strict=True)]
        features += _build_burst_features(images, rng)
    lumas = [compute_luma(frame)[None] for burst in targets for frame in burst]
    tensors = (torch.from_numpy(np.stack(x[:count])).to(draws.device) for x in (features, lumas))
    return Pairs(*tensors)


def _build_burst_features(images: list[WorkingImage], rng: np.random.Generator) -> list[FloatImage]:
    registrations, features = {}, []
    for first, second in combinations(range(len(images)), 2):
        pair = register_pair(images[first], images[second])
        registrations[first, second], registrations[second, first] = pair
    for index, image in enumerate(images):
        nearest_indices = sort_by_distance(range(len(images)), index)[
            : rng.choice(_NEIGHBOUR_COUNTS)
        ]
        neighbours = [registrations[index, other] for other in nearest_indices]
        if len(neighbours) > 1 and rng.random() < _DUPLICATE_FRACTION:
            neighbours[0] = register_pair(image, image)[0]
        features.append(build_features(image, neighbours, image.luma.shape))
    return features


def _sample_frames(sampler: Sampler, draws: Draws) -> Pairs:
    """Return ``(N, T, 3, size, size)`` frames."""
    size, side = sampler.size, round(sampler.size * SCENE_RATIO)
    scenes = sampler.backgrounds.sample_pictures(side, draws)

    def add_fixed_streaks(pictures: Tensor, draws: Draws) -> Tensor:
        coverage = sampler.coverage.sample_coverage(pictures, draws)
        return pictures.lerp(draws.uniform(0.6, 1, 1, 1, 1), coverage.clamp(0, 1))

    scenes = draws.apply_randomly(_FIXED_STREAK_FRACTION, scenes, add_fixed_streaks)
    times = torch.arange(_FRAME_COUNT, device=draws.device).expand(draws.count, -1) - 2
    frames = render_motion(
        scenes, sampler.augmenter.sample_clutter(side, draws), size, times, draws
    )
    # Camera shake blurs some frames more than others.
    blurred_frames = F.avg_pool2d(frames.flatten(0, 1), 3, 1, 1, count_include_pad=False)
    blur = draws.uniform(-1, 1, _FRAME_COUNT, 1, 1, 1).relu() * draws.bernoulli(0.3, 1, 1, 1, 1)
    frames = frames.lerp(blurred_frames.view_as(frames), blur)
    # The frames are stacked into one picture, so that they share the rain's light and a look.
    coverage = _sample_coverage(sampler, scenes, draws)
    pairs = sampler.add_picture_rain(frames.transpose(1, 2).flatten(2, 3), coverage, draws)
    spread = draws.log_uniform(0.002, 0.1, 1, 1, 1, 1) * draws.bernoulli(0.6, 1, 1, 1, 1)
    gains, exponents = ((spread * draws.normal(1, _FRAME_COUNT, 1, 1) / n).exp() for n in (1, 3))

    def process_frames(pictures: Tensor) -> Tensor:
        exposed = (torch.unflatten(pictures, 2, (-1, size)) ** exponents * gains).clamp(0, 1)
        noise_sigma = draws.log_uniform(0.01, 0.06, 1, 1, 1, 1) * draws.bernoulli(0.1, 1, 1, 1, 1)
        exposed = (exposed + noise_sigma * draws.normal(*exposed.shape[1:])).clamp(0, 1)
        processed = draws.apply_randomly(0.6, exposed.flatten(2, 3), postprocess_pictures)
        return torch.unflatten(processed, 2, (-1, size)).transpose(1, 2)

    return transform_pairs(process_frames, pairs, draws)


def _sample_coverage(sampler: Sampler, scenes: Tensor, draws: Draws) -> Tensor:
    """Return ``(N, 1, T * size, size)`` coverage: other drops of one shower."""
    size, side = sampler.size, scenes.shape[2]
    shower = sampler.coverage.sample_coverage(scenes, draws)
    offsets = [index * (side - size) // (_FRAME_COUNT - 1) for index in range(_FRAME_COUNT)]
    # Under a short exposure or a defocus, a drop is a blob.
    short_streaks = F.avg_pool2d(torch.cat([shower.roll(x, 3) for x in offsets[:4]], 2), (4, 1))
    blobs = F.avg_pool2d(short_streaks, 3, 1, 1) * (draws.uniform(0, 1, 1, 1, 1) + 0.7)
    shower = torch.where(draws.bernoulli(0.2, 1, 1, 1), blobs.clamp_max(0.9), shower)
    corners = zip(offsets, offsets[::2] + offsets[1::2], strict=True)
    return torch.cat([shower[..., y : y + size, x : x + size] for y, x in corners], 2)

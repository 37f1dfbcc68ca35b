"""Pairs of rainy and clean crops, in the units that the engine gives a model."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unrain.engine.inputs import MEAN_LEVEL, Kind
from unrain.lab.data.augmentation import BackgroundAugmenter, enlarge_crops
from unrain.lab.data.backgrounds import Backgrounds, BackgroundSampler, Captures
from unrain.lab.data.coverage import CoverageSampler
from unrain.lab.draws import Draws
from unrain.lab.isp import stages
from unrain.lab.isp.looks import render_random_looks
from unrain.lab.isp.postprocessing import postprocess_pictures
from unrain.lab.nets.guides import bin_values
from unrain.lab.rain.composite import add_unprocessed, composite
from unrain.lab.recipe import RainRecipe


class Pairs(NamedTuple):
    """``(N, C, H, W)`` crops with and without their rain."""

    rainy: Tensor
    clean: Tensor


class Sampler:
    """Generates batches on one device, from backgrounds and a bank of coverage layers."""

    def __init__(
        self, backgrounds: Backgrounds, rain: RainRecipe, size: int, seed: int, device: torch.device
    ) -> None:
        self._rain, self.size, self._device = rain, size, device
        self.coverage = CoverageSampler(rain, size, seed, device)
        self.augmenter = BackgroundAugmenter(rain, size, seed, device)
        self.backgrounds = BackgroundSampler(backgrounds, self.augmenter)

    def make_draws(self, count: int, seed: int) -> Draws:
        return Draws(count, torch.Generator(self._device).manual_seed(seed))

    def sample_batch(self, counts: dict[Kind, int], seed: int) -> dict[Kind, Pairs]:
        """Return `counts` pairs of each kind. The same `seed` gives the same batch."""
        draws = self.make_draws(0, seed)
        return {kind: self._sample_pairs(kind, draws.with_count(n)) for kind, n in counts.items()}

    def _sample_pairs(self, kind: Kind, draws: Draws) -> Pairs:
        if kind == "picture":
            return self._sample_pictures(draws)
        scale = 2 if kind == "binned" else 1
        batches = list(self.backgrounds.sample_captures(scale * self.size, draws, scale))
        pair_batches = [
            self._convert_captures(kind, x, draws.with_count(len(x.sensor))) for x in batches
        ]
        return Pairs(*(torch.cat(crop_batches) for crop_batches in zip(*pair_batches, strict=True)))

    def _convert_captures(self, kind: Kind, captures: Captures, draws: Draws) -> Pairs:
        sensors, scale = self._add_rain(captures, draws)

        def convert_sensor(sensor: Tensor) -> Tensor:
            if kind != "reference":
                return sensor * scale if kind == "mosaic" else bin_values(kind, sensor * scale, 2)
            picture = render_random_looks(sensor, captures.cameras, captures.gain, draws)
            # This noise models compression and denoising artefacts, which the mosaic lacks.
            picture = (picture + _sample_noise(picture, draws)).clamp(0, 1)
            return torch.cat([sensor * scale, picture], 1)

        return transform_pairs(convert_sensor, sensors, draws)

    def _add_rain(self, captures: Captures, draws: Draws) -> tuple[Pairs, Tensor]:
        """Return rainy and clean sensor values, and the gains that convert them to model inputs."""
        clean, cameras = captures.sensor, captures.cameras
        channel_gains = cameras.white_balance * captures.gain[:, None]
        scene = F.pixel_unshuffle(clean[..., :32, :], 2).mean((2, 3))[:, [0, 1, 3]] * channel_gains
        tint = self._sample_tint(scene, draws)
        coverage = self.coverage.sample_coverage(clean, draws, clean.shape[2] // self.size)
        # A drop refracts a wide view, mostly sky, so it is several times as bright as the scene.
        light = tint * draws.log_uniform(0.4, 2.0, 1) / channel_gains
        rainy = composite(clean, coverage, stages.tile_colours(light, clean, cameras.pattern))
        if (is_added := draws.bernoulli(self._rain.added_share)).any():
            streaks = coverage[is_added] * stages.expand_to_pixels(tint[is_added])
            selected_cameras = cameras.select_rows(is_added)
            rainy[is_added] = add_unprocessed(clean[is_added], streaks, selected_cameras)

        # Both sides get the same noise, so that the network learns to preserve it.
        noise = draws.normal(*clean.shape[1:])
        shot_variance, read_variance = (
            stages.expand_to_pixels(variance) for variance in captures.noise.unbind(1)
        )
        metering_gains = torch.exp(0.3 * draws.normal(1) + 0.05 * draws.normal(3))
        # The engine meters the frame with its rain.
        metering_gains /= (
            1 + (rainy - clean).mean((2, 3)).relu() * captures.gain[:, None] / MEAN_LEVEL
        )
        scale = stages.tile_colours(channel_gains * metering_gains, clean, cameras.pattern)

        def add_noise(sensor: Tensor) -> Tensor:
            return (
                sensor + noise * (sensor.clamp_min(0) * shot_variance + read_variance).sqrt()
            ).clamp_max(1)

        return Pairs(add_noise(rainy), add_noise(clean)), scale

    def add_picture_rain(self, clean: Tensor, coverage: Tensor, draws: Draws) -> Pairs:
        """Return the sRGB pictures `clean` with and without `coverage`, under the same noise."""
        tint = stages.expand_to_pixels(self._sample_tint(clean.mean((2, 3)).square(), draws))
        # After tone curves and editing, the blend ranges from linear compositing to a plain sum.
        rainy = clean + coverage * tint.sqrt() * (1 - clean * draws.uniform(-1, 1, 1, 1, 1).relu())
        light = tint * draws.log_uniform(0.45, 1.4, 1, 1, 1)
        linear_rgb = composite(clean.square(), coverage, light).maximum(0.3 * clean.square())
        rainy = torch.where(
            draws.bernoulli(self._rain.summed_share, 1, 1, 1), rainy, linear_rgb.sqrt()
        )
        noise = _sample_noise(clean, draws)
        return Pairs((rainy + noise).clamp(0, 1), (clean + noise).clamp(0, 1))

    def _sample_pictures(self, draws: Draws) -> Pairs:
        clean = self.backgrounds.sample_pictures(self.size, draws)
        pairs = self.add_picture_rain(clean, self.coverage.sample_coverage(clean, draws), draws)

        def process_pictures(pictures: Tensor) -> Tensor:
            pictures = draws.apply_randomly(self._rain.finish_share, pictures, postprocess_pictures)
            return draws.apply_randomly(self._rain.enlarged_share, pictures, _enlarge_pictures)

        return transform_pairs(process_pictures, pairs, draws)

    def _sample_tint(self, scene: Tensor, draws: Draws) -> Tensor:
        """Return the ``(N, 3)`` colour of the drops: usually near white, sometimes saturated.

        A drop also refracts the surrounding scene, whose linear mean is `scene`.
        """
        tint_sigma = torch.where(draws.bernoulli(0.06, 1), 0.2, 0.03)
        temperature = draws.normal(1) * torch.linspace(1, -1, 3, device=draws.device)
        colour_cast = scene.clamp_min(0.01).log()
        colour_cast = (colour_cast - colour_cast.mean(1, keepdim=True)).clamp(
            -0.8, 0.5
        ) * draws.uniform(0, 1, 1)
        colour_cast *= draws.bernoulli(self._rain.scenery_share, 1)
        return torch.exp(tint_sigma * (temperature + 0.3 * draws.normal(3)) + colour_cast)


def _enlarge_pictures(pictures: Tensor, draws: Draws) -> Tensor:
    """Return `pictures` enlarged with their rain, as by digital zoom or in video, with noise."""
    enlarged_pictures = enlarge_crops(pictures, draws, (1.1, 3.6))
    return (enlarged_pictures + _sample_noise(pictures, draws)).clamp(0, 1)


def transform_pairs(transform: Callable[[Tensor], Tensor], pairs: Pairs, draws: Draws) -> Pairs:
    """Return `transform` applied to both sides of `pairs` from the same state of `draws`."""
    state, rainy = draws.generator.get_state(), transform(pairs.rainy)
    draws.generator.set_state(state)
    return Pairs(rainy, transform(pairs.clean))


def _sample_noise(pictures: Tensor, draws: Draws) -> Tensor:
    noise = draws.normal(1, *pictures.shape[2:])
    noise = noise + draws.normal(*pictures.shape[1:]) * draws.uniform(-0.7, 0.7, 1, 1, 1).relu()
    return noise * 0.018 * draws.uniform(0, 1, 1, 1, 1) ** 3

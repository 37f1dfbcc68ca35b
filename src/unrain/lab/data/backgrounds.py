"""Rain-free crops: pictures, and mosaics from camera files or unprocessed photos."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unrain.engine.inputs import MEAN_LEVEL
from unrain.lab.data.augmentation import BackgroundAugmenter, resize_squares
from unrain.lab.data.pool import ImagePool, Windows
from unrain.lab.draws import Draws
from unrain.lab.isp import stages
from unrain.lab.isp.pipeline import Cameras, unprocess

_MINING_CROPS_PER_PHOTO, _MAX_MINING_CROPS = 4, 10_000
_MINED_FRACTION, _MINING_BATCH_SIZE = 0.1, 16


class SensorPatch(NamedTuple):
    """An upright window of a camera file, with its capture settings."""

    sensor: NDArray[np.float16]
    """``(H, W, 1)`` RGGB mosaic, black 0 and white 1."""
    exposure: float
    white_balance: tuple[float, float, float]
    camera_to_srgb: NDArray[np.float64]


class Captures(NamedTuple):
    """A batch of clean RGGB mosaics, black 0 and white 1, with their capture settings."""

    sensor: Tensor
    cameras: Cameras
    gain: Tensor
    """``(N,)`` gain that scales the whole white-balanced frame of each crop to `MEAN_LEVEL`."""
    noise: Tensor
    """``(N, 2)`` shot and read variance still to be added; 0 for camera files."""


class Backgrounds(NamedTuple):
    """``(H, W, 3)`` 8-bit sRGB `photos`, whose last entries are the developed `patches`."""

    photos: Sequence[NDArray[np.uint8]]
    patches: Sequence[SensorPatch]


class BackgroundSampler:
    """Holds `backgrounds` on the device of `augmenter`, and samples crops of them."""

    def __init__(self, backgrounds: Backgrounds, augmenter: BackgroundAugmenter) -> None:
        (photos, patches), device = backgrounds, augmenter.device
        self._photos, self._picture_count = ImagePool(photos, device), len(photos) - len(patches)
        self._augmenter, self._recipe = augmenter, augmenter.recipe
        self._mined_windows: Windows | None = None
        linear_table = stages.expand_gamma(
            stages.invert_smoothstep(torch.arange(256) / 255)
        ).numpy()
        means = [max(float(linear_table[photo[::8, ::8]].mean()), 1e-3) for photo in photos]
        self._means = torch.tensor(means, device=device)
        self._patches = ImagePool([patch.sensor for patch in patches], device) if patches else None
        self._settings = [
            torch.tensor(np.array([getattr(patch, name) for patch in patches])).float().to(device)
            for name in ("exposure", "white_balance", "camera_to_srgb")
        ]

    def sample_pictures(self, size: int, draws: Draws) -> Tensor:
        """Return ``(N, 3, size, size)`` sRGB crops in 0..1."""
        return self._sample_crops(len(self._photos), size, draws, zoom_fraction=0.25)[0]

    def sample_captures(self, size: int, draws: Draws, scale: int) -> Iterator[Captures]:
        """Yield ``N`` mosaics: those of camera files, then of photos enlarged by `scale`."""
        raw_count = 0
        if self._patches:
            raw_count = int((draws.integers(len(self._photos)) < len(self._patches)).sum())
            if raw_count:
                yield self._sample_patches(self._patches, size, draws.with_count(raw_count))
        if photo_count := draws.count - raw_count:
            yield self._sample_unprocessed(size, draws.with_count(photo_count), scale)

    def _sample_patches(self, patches: ImagePool, size: int, draws: Draws) -> Captures:
        index = draws.integers(len(patches))
        exposure, balance, camera_to_srgb = (values[index] for values in self._settings)
        cameras = Cameras(0 * balance, torch.ones_like(balance), exposure, balance, camera_to_srgb)
        sensor = patches.gather_crops(patches.sample_windows(index, size, draws, bayer=True))
        return Captures(sensor, cameras, exposure, sensor.new_zeros(draws.count, 2))

    def _sample_unprocessed(self, size: int, draws: Draws, scale: int) -> Captures:
        zoom_fraction = 0.55 if scale == 1 else 0.2
        srgb, index = self._sample_crops(self._picture_count, size // scale, draws, zoom_fraction)
        srgb = srgb if scale == 1 else resize_squares(srgb, size).clamp(0, 1)
        # Unprocessing inverts a full tone curve, and many photos have a weaker one.
        srgb = torch.lerp(srgb, stages.smoothstep(srgb), draws.uniform(0, 1, 1, 1, 1))
        cameras = Cameras.draw(draws)
        gain = cameras.exposure * (MEAN_LEVEL / self._means[index]).clamp_max(4)
        shot_variance = draws.log_uniform(1e-5, 1.2e-3)
        read_variance = (shot_variance * draws.log_uniform(1, 8)).square()
        return Captures(
            unprocess(srgb, cameras), cameras, gain, torch.stack([shot_variance, read_variance], 1)
        )

    def mine_negatives(self, score_crops: Callable[[Tensor], Tensor], size: int, seed: int) -> None:
        """Store the crops that `score_crops` ranks highest, as hard negatives for `mined_share`."""
        index_limit = self._picture_count or len(self._photos)
        count = min(_MINING_CROPS_PER_PHOTO * index_limit, _MAX_MINING_CROPS)
        draws = Draws(count, torch.Generator(self._means.device).manual_seed(seed))
        windows = self._sample_windows(index_limit, size, draws)
        chunks = map(windows.select_rows, torch.split(torch.arange(count), _MINING_BATCH_SIZE))
        scores = torch.cat(
            [score_crops(self._photos.gather_crops(chunk) / 255) for chunk in chunks]
        )
        self._mined_windows = windows.select_rows(
            scores.topk(math.ceil(_MINED_FRACTION * count)).indices
        )

    def _sample_windows(self, index_limit: int, size: int, draws: Draws) -> Windows:
        windows = self._photos.sample_windows(draws.integers(index_limit), size, draws, bayer=False)
        transposed_windows = windows._replace(rows=windows.columns, columns=windows.rows)
        return transposed_windows.where(draws.bernoulli(0.25), windows)

    def _sample_crops(
        self, index_limit: int, size: int, draws: Draws, zoom_fraction: float
    ) -> tuple[Tensor, Tensor]:
        """Return augmented crops of the first `index_limit` photos, and each crop's photo index."""
        windows = self._sample_windows(index_limit, size, draws.with_count(2 * draws.count))
        # Of each pair, keep the one with the strongest vertical edges, which cause false positives.
        sparse_windows = windows._replace(
            rows=windows.rows[:, ::8], columns=windows.columns[:, ::2]
        )
        edges = self._photos.gather_crops(sparse_windows)[:, 1].diff().square().mean((1, 2))
        offsets = 2 * torch.arange(draws.count, device=draws.device)
        windows = windows.select_rows(offsets + edges.view(-1, 2).argmax(1))
        if self._mined_windows is not None:
            mined_windows = self._mined_windows.select_rows(
                draws.integers(len(self._mined_windows.images))
            )
            windows = mined_windows.where(draws.bernoulli(self._recipe.mined_share), windows)
        crops = self._photos.gather_crops(windows) / 255
        return self._augmenter(crops, draws, zoom_fraction), windows.images

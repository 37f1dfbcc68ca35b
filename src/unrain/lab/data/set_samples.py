"""Pairs of rainy and clean crops from a synthesised set."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from unrain.engine.inputs import Kind, MosaicFrame
from unrain.errors import CorruptError, InvalidValueError
from unrain.io.read import read
from unrain.lab.data.loading import select_windows
from unrain.lab.data.pool import ImagePool
from unrain.lab.data.samples import Pairs
from unrain.lab.data.sets import Sample
from unrain.lab.draws import Draws
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw

_PIXEL_BUDGET = 5 * 10**8  # at 10 bytes each; past it, samples give patches


class SetSampler:
    """Samples crops of a synthesised set, which it holds on one device.

    With `in_phase`, crops of pictures start at a red site as those of mosaics do, so a seed selects
    the same crops for every kind. A network then relies on that, and fails on other pictures.
    """

    def __init__(
        self, samples: Sequence[Sample], size: int, device: torch.device, *, in_phase: bool = False
    ) -> None:
        mosaics, pictures = [], []
        for sample in samples:
            mosaic, picture = _load_sample(sample)
            if min(mosaic.shape[:2]) >= size + 2:
                for window in select_windows(mosaic.shape, _PIXEL_BUDGET // len(samples), 2 * size):
                    mosaics.append(mosaic[window].copy())
                    pictures.append(picture[window].copy())
        if not mosaics:
            raise InvalidValueError(f"has no sample large enough for crops of {size} pixels")
        self._mosaics, self._pictures = ImagePool(mosaics, device), ImagePool(pictures, device)
        self._size, self._device, self._in_phase = size, device, in_phase

    def sample_batch(self, counts: dict[Kind, int], seed: int) -> dict[Kind, Pairs]:
        generator = torch.Generator(self._device).manual_seed(seed)
        return {kind: self._sample_pairs(kind, Draws(n, generator)) for kind, n in counts.items()}

    def _sample_pairs(self, kind: Kind, draws: Draws) -> Pairs:
        index, bayer = draws.integers(len(self._mosaics)), self._in_phase or kind != "picture"
        windows = self._mosaics.sample_windows(index, self._size, draws, bayer=bayer)
        mosaics = self._mosaics.gather_crops(windows).chunk(2, 1)
        pictures = (self._pictures.gather_crops(windows) / 255).chunk(2, 1)
        if kind == "reference":
            return Pairs(
                *(
                    torch.cat(crop_batches, 1)
                    for crop_batches in zip(mosaics, pictures, strict=True)
                )
            )
        return Pairs(*(mosaics if kind == "mosaic" else pictures))


def _load_sample(sample: Sample) -> tuple[NDArray[np.float16], NDArray[np.uint8]]:
    """Return ``(H, W, 2)`` normalised mosaics and ``(H, W, 6)`` RGB, each rainy then clean."""
    photos = [read(path) for path in sample[:4]]
    raws = [photo for photo in photos[:2] if isinstance(photo, Raw)]
    pictures = [photo.to_rgb8() for photo in photos[2:] if isinstance(photo, Picture)]
    shapes = [raw.visible.shape for raw in raws] + [picture.shape[:2] for picture in pictures]
    if len(shapes) != 4 or len(set(shapes)) != 1:
        raise CorruptError("its mosaics and renderings differ in type or size", sample.rainy)
    rainy, clean = map(MosaicFrame, raws)
    window = slice(0, rainy.shape[0] & ~1), slice(0, rainy.shape[1] & ~1)
    mosaics = [rainy.read_tile(window), clean.read_tile(window) * (rainy.exposure / clean.exposure)]
    margins = [(offset, 0) for offset in (*rainy.phase_offset, 0)]
    rgb = np.pad(np.dstack(pictures), margins, mode="reflect")[window]
    return np.dstack([mosaic[0] for mosaic in mosaics]).astype(np.float16), rgb

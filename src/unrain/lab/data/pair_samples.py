"""Crops of a user's rainy and clean pairs, mixed with crops under synthetic rain."""

import torch

from unrain.engine.inputs import Kind
from unrain.lab.data.backgrounds import Backgrounds
from unrain.lab.data.pair_loading import LoadedPairs
from unrain.lab.data.pool import ImagePool
from unrain.lab.data.samples import Pairs, Sampler
from unrain.lab.draws import Draws
from unrain.lab.recipe import RainRecipe


class PairSampler(Sampler):
    """Takes `pair_fraction` of each kind's crops from `pairs`, if they have that kind.

    The other crops are synthetic rain on `backgrounds` and on the clean halves of `pairs`.
    """

    def __init__(
        self,
        pairs: LoadedPairs,
        pair_fraction: float,
        backgrounds: Backgrounds,
        rain: RainRecipe,
        size: int,
        seed: int,
        device: torch.device,
    ) -> None:
        photos = [*pairs.backgrounds, *backgrounds.photos]
        super().__init__(backgrounds._replace(photos=photos), rain, size, seed, device)
        self._pools = {kind: ImagePool(images, device) for kind, images in pairs.images.items()}
        self._pair_fraction = pair_fraction

    def _sample_pairs(self, kind: Kind, draws: Draws) -> Pairs:
        pair_count = int(draws.bernoulli(self._pair_fraction).sum()) if kind in self._pools else 0
        batches = [self._crop_pairs(kind, draws.with_count(pair_count))] if pair_count else []
        if synthetic_count := draws.count - pair_count:
            batches.append(super()._sample_pairs(kind, draws.with_count(synthetic_count)))
        return Pairs(*map(torch.cat, zip(*batches, strict=True)))

    def _crop_pairs(self, kind: Kind, draws: Draws) -> Pairs:
        pool = self._pools[kind]
        windows = pool.sample_windows(draws.integers(len(pool)), self.size, draws, kind == "mosaic")
        rainy, clean = pool.gather_crops(windows).chunk(2, 1)
        return Pairs(clean.where(draws.bernoulli(self._rain.dry_share, 1, 1, 1), rainy), clean)

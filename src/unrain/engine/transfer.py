"""Pictures in linear light, or with another transfer curve that is far from sRGB's."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unrain.engine.inputs import PictureFrame, Tile
from unrain.photo.colour_space import apply_table, find_srgb_table
from unrain.photo.picture import Picture


class SrgbProxy:
    """A picture with the sRGB transfer curve. Only its corrections are converted back.

    `picture` is the source itself if its curve is close to sRGB's.
    """

    def __init__(self, source: Picture) -> None:
        self.picture = self._source = source
        self._table = find_srgb_table(source.icc_profile)
        if self._table is not None:
            self._levels = np.linspace(0, source.white, len(self._table))
            pixels = apply_table(self._table, source)
            self.picture = replace(source, pixels=pixels, icc_profile=None)

    def convert_tiles(self, tiles: Iterable[Tile]) -> Iterator[Tile]:
        """Yield the corrections `tiles` of `picture` as corrections of the source. 0 stays 0."""
        for window, correction in tiles:
            if self._table is not None:
                is_changed = correction != 0
                stored_values = self._source.pixels[window][..., : self._source.colour_count]
                source_correction = np.zeros_like(correction)
                source_correction[is_changed] = self._convert_corrections(
                    stored_values[is_changed], correction[is_changed], self._table
                )
                correction = source_correction
            yield window, correction

    def _convert_corrections(
        self,
        stored_values: NDArray[Any],
        corrections: NDArray[np.float32],
        table: NDArray[np.float64],
    ) -> NDArray[Any]:
        """Return what to subtract from `stored_values` so that its proxy falls by `corrections`."""
        srgb_values = np.interp(stored_values, self._levels, table) - corrections / 65535
        return np.asarray(stored_values - np.interp(srgb_values, table, self._levels))


class SrgbFrame(PictureFrame):
    """The frame of a picture's `SrgbProxy`, whose corrections are in the picture's own units."""

    def __init__(self, picture: Picture) -> None:
        self._proxy = SrgbProxy(picture)
        super().__init__(self._proxy.picture)

    def convert_tiles(self, tiles: Iterable[Tile]) -> Iterator[Tile]:
        return self._proxy.convert_tiles(super().convert_tiles(tiles))

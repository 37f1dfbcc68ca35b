"""The frame of a RAW photo that is not a Bayer mosaic of integer counts."""

from collections.abc import Iterable, Iterator

from unrain.engine.estimate import subtract_tiles
from unrain.engine.inputs import MosaicFrame, Tile
from unrain.photo.bayer import BayerProxy
from unrain.photo.raw import Raw


class ProxyFrame(MosaicFrame):
    """X-Trans, linear, monochrome or floating-point data, as a Bayer mosaic of the same size."""

    def __init__(self, raw: Raw) -> None:
        self._proxy = BayerProxy(raw)
        super().__init__(self._proxy.bayer)

    def convert_tiles(self, tiles: Iterable[Tile]) -> Iterator[Tile]:
        # A site's correction depends on its neighbours', so all tiles are collected first.
        corrected_bayer = subtract_tiles(self._proxy.bayer, super().convert_tiles(tiles), 1)
        for rows, difference in self._proxy.compute_differences(corrected_bayer):
            yield (rows, slice(0, difference.shape[1])), difference

"""A frame's correction at full size: the base stage's own, or the refiner's."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unrain.engine.analysis import RainAnalysis
from unrain.engine.backends import Tensors
from unrain.engine.borders import BorderLimiter
from unrain.engine.guide import resize_guide
from unrain.engine.inputs import Frame, Tile
from unrain.engine.runner import Runner
from unrain.engine.tiling import UNPADDED_TILES, Window, plan_tiles


class FrameCorrector:
    """Computes the correction of `frame` at full strength, in the units of its values."""

    def __init__(self, runner: Runner, frame: Frame, analysis: RainAnalysis) -> None:
        self._runner, self._frame, self._analysis = runner, frame, analysis

    def compute_window(self, window: Window) -> NDArray[np.float32]:
        """Return the ``(C, H, W)`` correction in `window`. The caller must not modify it."""
        if self._analysis.factor == 1:
            return self._analysis.base_output[:, *window]
        kind, shape = self._frame.kind, self._frame.shape
        outputs = self._runner.run_window("refiner", kind, self._read_inputs, shape, window)
        return outputs["correction"]

    def compute_tiles(self, max_side: int | None = None) -> Iterator[Tile]:
        """Yield the whole frame's correction, one tile at a time. `max_side` limits a tile."""
        if self._analysis.factor == 1:
            windows = plan_tiles(self._frame.shape, UNPADDED_TILES)
        else:
            geometry = self._runner.get_geometry("refiner")
            tile = min(geometry.tile, max_side or geometry.tile)
            windows = plan_tiles(self._frame.shape, replace(geometry, tile=tile))
        tiles: Iterator[Tile] = ((window, self.compute_window(window)) for window in windows)
        if self._runner.model.working_pixels:  # a single stage, such as the paper's, runs unaided
            tiles = map(BorderLimiter(self._frame, self._analysis.factor).limit_tile, tiles)
        yield from tiles
        self.release_memory()

    def release_memory(self) -> None:
        """Free the refiner's intermediate tensors."""
        if self._analysis.factor > 1:
            self._runner.get_session("refiner", self._frame.kind).graph.release_memory()

    def _read_inputs(self, window: Window) -> Tensors:
        guide = resize_guide(self._analysis.base_output, self._analysis.factor, window)
        return {"values": self._frame.read_tile(window), "guide": guide}

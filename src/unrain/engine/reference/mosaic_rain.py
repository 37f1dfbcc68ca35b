"""The mosaic's rain as the reference stage reads it: computed, or from an existing estimate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unrain.engine.analysis import analyse_frame
from unrain.engine.corrector import FrameCorrector
from unrain.engine.estimate import RainEstimate, apply_estimate, select_correction
from unrain.engine.reference.frame import ReferenceFrame
from unrain.engine.runner import Runner
from unrain.engine.tiling import Window
from unrain.photo.bayer import convert_to_bayer
from unrain.photo.raw import Raw


class BayerEstimate(NamedTuple):
    """A `RainEstimate` whose `correction` is of the active area of the Bayer mosaic `bayer`."""

    bayer: Raw
    correction: NDArray[np.float32]
    score: float
    weight: float


class MosaicRain(NamedTuple):
    score: float
    compute_window: Callable[[Window], NDArray[np.float32]]
    """As in `FrameCorrector`."""
    release_memory: Callable[[], None] = lambda: None


def convert_estimate(raw: Raw, bayer: Raw, estimate: RainEstimate) -> BayerEstimate | None:
    """Return the `estimate` of `raw` for `bayer`, its `convert_to_bayer`.

    Returns None for float samples, whose proxy has a scale that depends on their values.
    """
    correction = select_correction(raw, estimate)
    if raw.is_float:
        return None
    if not raw.is_bayer:
        derained_bayer = convert_to_bayer(apply_estimate(raw, estimate))
        correction = np.subtract(bayer.visible, derained_bayer.visible, dtype=np.float32)
    return BayerEstimate(bayer, correction, estimate.score, estimate.weight)


def find_mosaic_rain(
    runner: Runner, frame: ReferenceFrame, estimate: BayerEstimate | None
) -> MosaicRain:
    """Return the rain of the mosaic of `frame`, at full strength.

    It is read from `estimate`, unless the alignment has downscaled or rotated the mosaic, or
    `estimate` is empty and rain is assumed.
    """
    if estimate and estimate.bayer is frame.raw:
        _, correction, score, weight = estimate
        if weight or not runner.options.assume_rain:
            read_correction, divisor = frame.mosaic.read_correction, np.float32(weight or 1)
            return MosaicRain(score, lambda window: read_correction(correction, window) / divisor)
    analysis = analyse_frame(runner, frame.mosaic)
    corrector = FrameCorrector(runner, frame.mosaic, analysis)
    return MosaicRain(analysis.score, corrector.compute_window, corrector.release_memory)

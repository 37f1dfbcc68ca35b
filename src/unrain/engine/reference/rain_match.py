"""Testing whether a picture has the rain of its mosaic: another shot from a tripod aligns too."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.reference.align import extract_detail
from unrain.engine.reference.frame import ReferenceFrame
from unrain.engine.tiling import Window

_WINDOW_SIDE, _WINDOWS_PER_AXIS = 192, 3
_MIN_RAIN_DEVIATION = 0.005  # of the detail layer of a correction that is certainly rain
_MIN_CORRELATION = 0.5  # the same rain gives over 0.8, and other rain under 0.2

RainFinder = Callable[[Window, NDArray[np.float32]], NDArray[np.float32]]
"""From a window and its ``(H, W)`` mosaic, to the rain in ``render_mosaic`` of that mosaic."""


class RainMatch(NamedTuple):
    energy: float
    """The sum of squares of the mosaic's rain, over a few windows."""
    shared_energy: float
    """The same sum, with each window weighted by its correlation with the picture."""

    @property
    def is_same_rain(self) -> bool:
        return self.shared_energy >= _MIN_CORRELATION * self.energy


def render_mosaic(mosaic: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return an ``(H, W)`` linear `mosaic` as a gamma-encoded grey image."""
    return np.asarray(np.sqrt(cv2.GaussianBlur(mosaic, (3, 3), 0).clip(0, 1)))


def match_rain(frame: ReferenceFrame, find_rain: RainFinder, multiple: int) -> RainMatch:
    """Compare the mosaic's rain with the picture, in windows whose sides divide by `multiple`."""
    energy = shared_energy = 0.0
    for window in _plan_windows(frame.shape, multiple):
        values = frame.read_tile(window)
        picture, rain = (
            extract_detail(values[1:].mean(0)),
            extract_detail(find_rain(window, values[0])),
        )
        # A partial correlation: the background is projected out of both.
        background = extract_detail(render_mosaic(values[0])) - rain
        background /= np.linalg.norm(background) + 1e-9
        picture, rain = (x - np.vdot(x, background) * background for x in (picture, rain))
        if rain.std() > _MIN_RAIN_DEVIATION and picture.any():
            energy += float(np.vdot(rain, rain))
            scale = np.linalg.norm(rain) / np.linalg.norm(picture)
            shared_energy += float(np.vdot(picture, rain) * scale)
    return RainMatch(energy, shared_energy)


def _plan_windows(shape: tuple[int, int], multiple: int) -> list[Window]:
    def plan_axis(size: int) -> list[slice]:
        side = min(_WINDOW_SIDE, size) // multiple * multiple
        if not side:
            return []
        starts = np.linspace(0, size - side, min(size // side, _WINDOWS_PER_AXIS) + 2)[1:-1]
        return [slice(start, start + side) for start in (starts.astype(int) & ~1).tolist()]

    return list(product(plan_axis(shape[0]), plan_axis(shape[1])))

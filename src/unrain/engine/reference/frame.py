"""A mosaic and a picture of the same shot as one input, on the sensor's pixels."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.inputs import MosaicFrame, PictureFrame
from unrain.engine.reference.align import Alignment, find_covered_window
from unrain.engine.reference.warp import Points, resample_window
from unrain.engine.tiling import Window, shift_window
from unrain.photo.picture import Picture


class ReferenceFrame:
    """The part of the mosaic that the picture shows, with the picture resampled onto it."""

    def __init__(self, alignment: Alignment, picture: Picture) -> None:
        self.raw = alignment.raw
        self.mosaic, self.picture = MosaicFrame(alignment.raw), PictureFrame(picture)
        self._warp, offset = alignment.warp, np.array(self.mosaic.phase_offset)
        spans = find_covered_window(self._warp, self.picture.shape, self.mosaic.pixels.shape)
        self._start = (offset + [span.start for span in spans]) & ~1
        height, width = (offset + [span.stop for span in spans] - self._start).tolist()
        self.shape = (height, width)
        self._origin = (self._start - offset)[::-1]

    def to_mosaic_window(self, window: Window) -> Window:
        """Return `window` in the coordinates of `mosaic`."""
        return shift_window(window, *self._start.tolist())

    def read_tile(self, window: Window) -> NDArray[np.float32]:
        """Return the ``(4, H, W)`` values in `window`: the mosaic's, then the picture's."""
        picture = self.resample_from_picture(self.picture.pixels, window)
        values = np.empty((4, *picture.shape[1:]), np.float32)
        values[:1] = self.mosaic.read_tile(self.to_mosaic_window(window))
        np.divide(picture, self.picture.white, out=values[1:])
        values[1:].clip(0, 1, out=values[1:])
        return values

    def resample_from_picture(self, image: NDArray[Any], window: Window) -> NDArray[np.float32]:
        """Return ``(C, H, W)`` for this frame's `window`, from `picture`'s ``(H, W, C)`` image."""
        return resample_window(image, self._map_to_picture, *window).transpose(2, 0, 1)

    def resample_to_picture(self, image: NDArray[Any], window: Window) -> NDArray[np.float32]:
        """Invert `resample_from_picture`. The result is 0 where the picture has no mosaic."""
        tile = resample_window(image, self._map_from_picture, *window, cv2.BORDER_CONSTANT)
        return tile.transpose(2, 0, 1)

    def _map_to_picture(self, points: Points) -> Points:
        return self._warp(points + self._origin)

    def _map_from_picture(self, points: Points) -> Points:
        return np.asarray(self._warp.apply_inverse(points) - self._origin)

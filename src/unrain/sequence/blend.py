"""The full-size correction of a frame, from its neighbours and the fusion network's weights."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.inputs import Frame, Tile
from unrain.engine.tiling import UNPADDED_TILES, Window, divide_window, get_shape, plan_tiles
from unrain.photo.levels import FloatImage
from unrain.photo.threads import map_in_threads
from unrain.sequence.images import add_grid, choose_block_size, encode_values, warp_image
from unrain.sequence.neighbours import Neighbour, Neighbourhood

_CUBIC_RADIUS = 3
_PLANE_COLOURS = {"mosaic": [0, 1, 1, 2], "picture": [0, 1, 2]}


class FrameBlender:
    """Works on planes: a picture's channels, or the four sites of a mosaic at half its size."""

    def __init__(self, frame: Frame, neighbourhood: Neighbourhood, weights: NDArray[Any]) -> None:
        """`weights` is the fusion graph's output for `neighbourhood`, whose centre is `frame`."""
        centre, self._neighbours, _ = neighbourhood
        self._frame, self._derained_frame = frame, centre.derained_frame
        self._source_frames = {x.source.index: x.source.derained_frame for x in self._neighbours}
        self._stride = 2 if frame.kind == "mosaic" else 1
        self._scale = choose_block_size(frame) // self._stride
        """The side of a working pixel, in pixels of a plane."""
        self._weights = weights[: 2 + len(self._neighbours)].astype(np.float32, copy=False)

    def compute_tiles(self, factor: float) -> Iterator[Tile]:
        """Yield the whole frame's correction times `factor`, one tile at a time."""
        return map_in_threads(
            lambda window: (window, np.float32(factor) * self._compute_window(window)),
            plan_tiles(self._frame.shape, UNPADDED_TILES),
        )

    def _compute_window(self, window: Window) -> FloatImage:
        kind, plane_window = self._frame.kind, divide_window(window, self._stride)
        single_weight, offset, *weights = (
            _resize_window(plane, np.full(2, float(self._scale)), plane_window)
            for plane in self._weights
        )
        encoded, rain = (
            encode_values(kind, self._split_planes(frame.read_tile(window)))
            for frame in (self._frame, self._derained_frame)
        )
        np.subtract(encoded, rain, out=rain)
        rain *= single_weight
        rain += offset
        for neighbour, weight in zip(self._neighbours, weights, strict=True):
            if weight.any():
                planes = self._read_neighbour(neighbour, plane_window)
                gains = neighbour.registration.gains[_PLANE_COLOURS[kind]].tolist()
                for index, (plane, gain) in enumerate(zip(planes, gains, strict=True)):
                    difference = cv2.scaleAdd(plane, -gain, encoded[index])
                    cv2.accumulateProduct(difference, weight, rain[index])
        if kind == "picture":
            return rain
        np.minimum(rain, encoded, out=rain)
        cells: FloatImage = (rain * (2 * encoded - rain)).reshape(2, 2, *rain.shape[1:])
        return cells.transpose(2, 0, 3, 1).reshape(1, *get_shape(window))

    def _read_neighbour(self, neighbour: Neighbour, window: Window) -> Iterator[FloatImage]:
        """Yield the derained, encoded planes of `neighbour`, registered onto `window` of ours."""
        flow = neighbour.registration.flow
        scales = self._scale * np.divide(neighbour.source.image.luma.shape, flow.shape[1:])
        offsets = [_resize_window(flow[i], scales, window) * np.float32(scales[i]) for i in (0, 1)]
        positions, spans = add_grid(offsets, window), []
        for position, size in zip(positions, self._frame.shape, strict=True):
            span = _find_span(position, size // self._stride)
            np.subtract(position, span.start, out=position)
            spans.append(slice(span.start * self._stride, span.stop * self._stride))
        tile = self._source_frames[neighbour.source.index].read_tile((spans[0], spans[1]))
        for plane in self._split_planes(tile):
            yield encode_values(self._frame.kind, warp_image(plane, positions, cubic=True))

    def _split_planes(self, values: FloatImage) -> FloatImage:
        if self._stride == 1:
            return values
        return np.stack([values[0, y::2, x::2] for y in range(2) for x in range(2)])


def _resize_window(image: FloatImage, scales: NDArray[np.floating], window: Window) -> FloatImage:
    """Return `window` of `image`, whose height and width are enlarged bilinearly by `scales`."""
    if (scales == 1).all() and image[window].shape == get_shape(window):
        return image[window]
    steps, starts = 1 / scales[::-1], np.array([window[1].start, window[0].start])
    matrix = np.column_stack([np.diag(steps), (starts + 0.5) * steps - 0.5])
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, get_shape(window)[::-1]
    return np.asarray(cv2.warpAffine(image, matrix, size, None, flags, cv2.BORDER_REPLICATE))


def _find_span(positions: FloatImage, size: int) -> slice:
    """Return the indices, of `size`, that cubic interpolation at `positions` reads."""
    start = int(np.clip(positions.min() - _CUBIC_RADIUS, 0, max(size - 1, 0)))
    return slice(start, max(min(int(positions.max()) + _CUBIC_RADIUS, size), start + 1))

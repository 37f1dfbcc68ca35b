"""Frames at the working size, at which they are registered and the fusion network runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.analysis import RainAnalysis, choose_factor
from unrain.engine.inputs import GUIDE_SCALE, SQRT_OFFSET, Frame, Kind
from unrain.engine.model import WORKING_PIXELS
from unrain.engine.tiling import Window
from unrain.photo.levels import FloatImage

_FLOW_DIVISOR = 2  # a finer flow takes four times as long, and is hardly more accurate
_THUMBNAIL_SIDE, _DETAIL_SIDE = 64, 15
_MIN_FLOW_SIDE = 16  # DIS needs room for its patches
_FLOW_MEAN, _MIN_MEAN = 100, 0.02  # of an 8-bit image for optical flow; of a luma


@dataclass(frozen=True, eq=False)
class WorkingImage:
    """The ``(H, W)`` perceptual `luma` of a frame, and the `rain` that the base network finds."""

    luma: FloatImage
    rain: FloatImage
    colours: NDArray[np.uint8]
    """The derained RGB at the size of the optical flow."""

    @cached_property
    def flow_input(self) -> NDArray[np.uint8]:
        """The derained luma at the size of the flow, with the same mean at every exposure."""
        luma = resize_image(self.luma - self.rain, self.colours.shape)
        # Bright parts would saturate under the whole gain that a dark frame needs.
        scale = min(_FLOW_MEAN / max(luma.mean(), _MIN_MEAN), 255 / max(luma.max(), _MIN_MEAN))
        return np.asarray(cv2.convertScaleAbs(luma, alpha=float(scale)), np.uint8)

    @cached_property
    def detail(self) -> FloatImage:
        """`flow_input` without its low frequencies, which differ with exposure and haze."""
        return subtract_local_mean(self.flow_input, _DETAIL_SIDE)

    @cached_property
    def thumbnail(self) -> FloatImage:
        """`colours` in 0..1, as a small square."""
        return np.asarray(resize_image(self.colours, (_THUMBNAIL_SIDE,) * 2) / 255, np.float32)


def make_working_image(rgb: FloatImage, rain: FloatImage) -> WorkingImage:
    """Return the working image of the ``(H, W, 3)`` perceptual `rgb` and its `rain`."""
    flow_shape = tuple(max(size // _FLOW_DIVISOR, _MIN_FLOW_SIDE) for size in rgb.shape[:2])
    colours = cv2.convertScaleAbs(resize_image(rgb - rain, flow_shape), alpha=255)
    return WorkingImage(compute_luma(rgb), compute_luma(rain), np.asarray(colours, np.uint8))


def resize_image(image: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Return `image` at the height and width of `shape`: area means, or bilinear if it grows."""
    interpolation = cv2.INTER_AREA if shape[0] < len(image) else cv2.INTER_LINEAR
    return cv2.resize(image, (shape[1], shape[0]), interpolation=interpolation)


def add_grid(
    flow: Sequence[NDArray[Any]] | FloatImage, window: Window | None = None
) -> list[FloatImage]:
    """Return the y and x at which `flow` points, from the pixels of `window` or from the origin."""
    axes = np.ogrid[window or tuple(map(slice, flow[0].shape))]
    return [plane + axis.astype(np.float32) for plane, axis in zip(flow, axes, strict=True)]


def warp_image(
    image: NDArray[Any], positions: Sequence[FloatImage], cubic: bool = False
) -> NDArray[Any]:
    """Return `image` sampled at the y and x of `positions`, with its border repeated."""
    (y, x), interpolation = positions, cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR
    return cv2.remap(image, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)


def subtract_local_mean(image: NDArray[Any], side: int) -> NDArray[Any]:
    return np.subtract(image, cv2.boxFilter(image, cv2.CV_32F, (side, side)))  # type: ignore[no-any-return]


def compute_luma(rgb: FloatImage) -> FloatImage:
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.float32)


def encode_values(kind: Kind, values: FloatImage) -> FloatImage:
    """Return the `values` of a frame of `kind` on the networks' perceptual scale."""
    return np.sqrt(np.maximum(values + SQRT_OFFSET, 0)) if kind == "mosaic" else values


def choose_block_size(frame: Frame) -> int:
    """Return the side, in pixels of `frame`, of a pixel of its working image."""
    factor = choose_factor(frame.shape[0] * frame.shape[1], WORKING_PIXELS)
    return max(factor, 2) if frame.kind == "mosaic" else factor


def reduce_frame(frame: Frame, analysis: RainAnalysis) -> WorkingImage:
    """Return the working image of `frame`, with the rain of its `analysis`."""
    block_size = choose_block_size(frame)
    height, width = (-(-size // block_size) for size in frame.shape)
    window = slice(0, height), slice(0, width)
    planes = frame.read_tile(window) if block_size == 1 else frame.read_binned(block_size, window)
    values = np.asarray(cv2.merge(list(planes)), np.float32)
    rgb = encode_values(frame.kind, values)
    # The base network's output is padded, and a model may have another working size.
    rows, columns = (slice(-(-size // analysis.factor)) for size in frame.shape)
    output = cv2.merge(list(analysis.base_output[:3, rows, columns]))
    rain = np.atleast_3d(resize_image(output, values.shape))  # a mosaic's correction becomes grey
    if analysis.factor > 1:
        rain /= GUIDE_SCALE
    else:
        rain = rgb - encode_values(frame.kind, values - rain)
    return make_working_image(rgb, rain)

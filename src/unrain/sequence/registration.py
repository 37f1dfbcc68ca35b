"""Registering two frames: their flow, their exposures, and where they do not correspond."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.photo.levels import FloatImage
from unrain.sequence.flow import compute_flows
from unrain.sequence.images import (
    WorkingImage,
    add_grid,
    compute_luma,
    resize_image,
    subtract_local_mean,
    warp_image,
)

_ABSENT, _MAX_ERROR = 255, 235
_HALF_ERROR_DISTANCE = 1.5  # flow pixels of a round trip that give half of the largest error
_CHROMA_GAIN = 3  # error for each 8-bit step of colour difference
_SUBJECT_SIDE, _SUBJECT_DIFFERENCE = 9, 20  # in flow pixels, wider than rain; in 8-bit steps
_MIN_LEVEL, _MAX_LEVEL = 0.03, 0.95  # of the values that a gain is measured on
_CLIP_GAIN, _CLIP_FRACTION = 0.9, 0.95
_SHADOW_FRACTION = 0.25
_DETAIL_SIDE, _NOISE_VARIANCE = 7, 1.0  # in pixels; in 8-bit steps squared
_CORRELATION_SIDE = 240  # pixels; at this size, sensor noise hardly lowers the correlation


@dataclass(frozen=True, eq=False)
class Registration:
    """How the `source` image maps onto a target image of the same size."""

    source: WorkingImage
    flow: FloatImage
    """``(2, h, w)``: for each target pixel, the y and x offset of its source, in flow pixels."""
    error: NDArray[np.uint8]
    """``(h, w)``: 0 where flows and colours agree, and 255 where there is no counterpart."""
    gains: FloatImage
    """Red, green and blue factors that give the source the target's exposure and colour."""

    def compute_positions(self, shape: tuple[int, ...]) -> list[FloatImage]:
        """Return the source's y and x for each pixel of a target that is resized to `shape`."""
        return _compute_positions(self.flow, shape)


def register_pair(first: WorkingImage, second: WorkingImage) -> tuple[Registration, Registration]:
    """Return the registration of `second` onto `first`, and that of `first` onto `second`."""
    forward, backward = compute_flows(first, second)
    gains = _estimate_gains(first, second, forward)
    return (
        _make_registration(first, second, forward, backward, gains),
        _make_registration(second, first, backward, forward, np.reciprocal(gains)),
    )


def measure_correlation(target: WorkingImage, registration: Registration) -> float:
    """Return the correlation of the detail of `target` with that of its registered source."""
    scale = min(_CORRELATION_SIDE / max(target.flow_input.shape), 1)
    shape = tuple(max(round(n * scale), 1) for n in target.flow_input.shape)
    first, second = (resize_image(x.flow_input, shape) for x in (target, registration.source))
    positions = registration.compute_positions(shape)
    first, second = (
        subtract_local_mean(x, _DETAIL_SIDE) for x in (first, warp_image(second, positions))
    )
    overlap = _find_overlap(positions)
    covariance, *variances = (
        cv2.mean(a * b, overlap)[0] + _NOISE_VARIANCE
        for a, b in ((first, second), (first, first), (second, second))
    )
    return float(covariance / np.sqrt(np.prod(variances))) if overlap.any() else 0.0


def measure_shadow_offset(target: WorkingImage, registration: Registration) -> float:
    """Return the difference in 0..1 that the gains leave in the shadows of two registered frames.

    Lightning, a flare and a fade to white add light, which no gain describes.
    """
    positions = registration.compute_positions(target.thumbnail.shape)
    source = warp_image(registration.source.thumbnail, positions) * registration.gains
    overlap = _find_overlap(positions) > 0
    if not overlap.any():
        return 0.0
    first, second = (compute_luma(x)[overlap] for x in (target.thumbnail, source))
    levels = np.maximum(first, second)
    offset = np.median((first - second)[levels <= np.quantile(levels, _SHADOW_FRACTION)])
    return float(abs(offset) / min(registration.gains[1], 1))  # in the brighter frame's values


def _compute_positions(flow: FloatImage, shape: tuple[int, ...]) -> list[FloatImage]:
    scales = np.divide(shape[:2], flow.shape[1:], dtype=np.float32)
    return add_grid([resize_image(plane, shape) for plane in flow * scales[:, None, None]])


def _find_overlap(positions: list[FloatImage]) -> NDArray[np.uint8]:
    """Return 255 where `positions` lie inside an image of their own size, and elsewhere 0."""
    y, x = positions
    is_inside = (np.minimum(y, x) >= -0.5) & (y <= len(y) - 0.5) & (x <= x.shape[1] - 0.5)
    return np.asarray(is_inside * np.uint8(255))


def _make_registration(
    target: WorkingImage,
    source: WorkingImage,
    flow: FloatImage,
    reverse_flow: FloatImage,
    gains: FloatImage,
) -> Registration:
    positions = add_grid(flow)
    distances = cv2.magnitude(*flow + [warp_image(plane, positions) for plane in reverse_flow])
    colours = cv2.transform(warp_image(source.colours, positions), np.diag(gains))
    red, green, blue = cv2.split(cv2.subtract(target.colours, colours, dtype=cv2.CV_32F))
    error = _MAX_ERROR * distances / (distances + np.float32(_HALF_ERROR_DISTANCE))
    error += _CHROMA_GAIN * cv2.magnitude(red - green, blue - green)
    error = np.minimum(error, _MAX_ERROR).astype(np.uint8) | ~_find_overlap(positions)
    # No network decides on a subject that is wider than rain: it would leave a ghost if it erred.
    is_different = np.maximum(np.maximum(abs(red), abs(green)), abs(blue)) > _SUBJECT_DIFFERENCE
    subjects = cv2.medianBlur(is_different.view(np.uint8), 3)
    subjects = cv2.erode(subjects, np.ones((_SUBJECT_SIDE,) * 2, np.uint8), borderValue=[0])
    error[cv2.dilate(subjects, np.ones((2 * _SUBJECT_SIDE + 1,) * 2, np.uint8)) > 0] = _ABSENT
    if gains[1] < _CLIP_GAIN:  # the source's highlights may be clipped, and would look like rain
        is_clipped = source.flow_input >= _CLIP_FRACTION * source.flow_input.max()
        mask = cv2.dilate(is_clipped.view(np.uint8), np.ones((3, 3), np.uint8))
        error[warp_image(mask, positions) > 0] = _ABSENT
    return Registration(source, flow, error, gains)


def _estimate_gains(target: WorkingImage, source: WorkingImage, flow: FloatImage) -> FloatImage:
    """Return the median ratio of each colour of `target` to that of the registered `source`."""
    positions = _compute_positions(flow, target.thumbnail.shape)
    first, second = target.thumbnail, warp_image(source.thumbnail, positions)
    is_usable = _find_overlap(positions) > 0
    is_usable &= np.minimum(first, second).min(2) > _MIN_LEVEL
    is_usable &= np.maximum(first, second).min(2) < _MAX_LEVEL
    if not is_usable.any():
        return np.ones(3, np.float32)
    return np.asarray(np.median(first[is_usable] / second[is_usable], 0), np.float32)

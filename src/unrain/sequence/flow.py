"""Dense optical flow between two frames: the camera's motion, and DIS where that does not fit."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.tiling import Window
from unrain.photo.levels import FloatImage
from unrain.sequence.images import WorkingImage, add_grid, warp_image
from unrain.sequence.subjects import match_subjects

_PATCH_STRIDE, _DESCENT_ITERATIONS = 6, 8
_MIN_SHIFT, _MIN_RESPONSE = 0.04, 0.15  # of a frame's side; of the phase correlation
_CORNER_COUNT, _MIN_CORNER_COUNT, _INLIER_DISTANCE = 400, 12, 0.6
_COST_WINDOW, _MIN_COST = (7, 7), 0.5  # in flow pixels; in 8-bit steps
_COST_RATIOS = (1.1, 1.5)  # of a flow to a candidate, at which the candidate weighs 0 and 1
_MAX_BLEND_DISTANCE = 2
_MIN_DEPTH = 0.1  # keeps the flow of a degenerate homography finite


def compute_flows(first: WorkingImage, second: WorkingImage) -> tuple[FloatImage, FloatImage]:
    """Return the ``(2, h, w)`` y and x offsets from `first` to `second`, and those back."""
    shift, images = _estimate_shift(first, second), (first.flow_input, second.flow_input)
    forward, backward = _run_dis(*images, shift), _run_dis(*images[::-1], -shift)
    homography = _fit_homography(images[0], forward)
    if homography is None:
        return forward, backward
    return (
        _combine_flows(first, second, forward, homography),
        _combine_flows(second, first, backward, np.linalg.pinv(homography)),
    )


def _estimate_shift(target: WorkingImage, source: WorkingImage) -> FloatImage:
    """Return the x and y translation if it is too large for DIS to find, and otherwise 0."""
    first, second = (image.thumbnail[..., 1].copy() for image in (target, source))
    window = cv2.createHanningWindow(first.shape, cv2.CV_32F)
    shift, response = cv2.phaseCorrelate(first - first.mean(), second - second.mean(), window)
    fractions = np.divide(shift, len(first))
    is_used = response > _MIN_RESPONSE and np.abs(fractions).max() > _MIN_SHIFT
    return np.asarray(fractions * target.flow_input.shape[::-1] if is_used else (0, 0), np.float32)


def _run_dis(target: NDArray[np.uint8], source: NDArray[np.uint8], shift: FloatImage) -> FloatImage:
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    solver.setFinestScale(0)
    solver.setPatchStride(_PATCH_STRIDE)
    solver.setGradientDescentIterations(_DESCENT_ITERATIONS)
    initial_flow = np.tile(shift, (*target.shape, 1)) if shift.any() else None
    flow = solver.calc(target, source, initial_flow)  # type: ignore[arg-type]
    return np.array(cv2.split(flow)[::-1], np.float32)


def _fit_homography(target: NDArray[np.uint8], flow: FloatImage) -> NDArray[np.floating] | None:
    """Return the homography that fits `flow` at most corners of `target`; None if there is none."""
    corners = cv2.goodFeaturesToTrack(target, _CORNER_COUNT, 0.005, max(target.shape) / 50)
    if corners is None or len(corners) < _MIN_CORNER_COUNT:
        return None
    corners = corners.reshape(-1, 2)
    x, y = corners.astype(int).T
    matches = corners + flow[::-1, y, x].T
    return cv2.findHomography(corners, matches, cv2.RANSAC, _INLIER_DISTANCE, maxIters=200)[0]  # type: ignore[return-value]


def _combine_flows(
    target: WorkingImage,
    source: WorkingImage,
    dense_flow: FloatImage,
    homography: NDArray[np.floating],
) -> FloatImage:
    """Return the flow of `homography`, and `dense_flow` or a subject's where it matches better.

    In a flat area, the dense flow follows noise and the remains of the rain.
    """
    target_luma, source_luma = target.flow_input, source.flow_input
    y, x = (np.arange(size, dtype=np.float32) for size in target_luma.shape)
    u, v, w = (a * x + (b * y + c)[:, None] for a, b, c in (homography / homography[2, 2]).tolist())
    w = np.maximum(w, _MIN_DEPTH)
    camera_flow = np.array([v / w - y[:, None], u / w - x], np.float32)
    flow = _select_flow(target.detail, source.detail, None, camera_flow, dense_flow)
    warped_source = warp_image(source_luma, add_grid(camera_flow))
    for window, source_window in match_subjects(target_luma, source_luma, warped_source):
        crops = target_luma[window].copy(), source_luma[source_window].copy()
        offset = [[[b.start - a.start]] for a, b in zip(window, source_window, strict=True)]
        subject_flow = _run_dis(*crops, np.zeros(2, np.float32)) + np.array(offset, np.float32)
        flow[:, *window] = _select_flow(
            crops[0], source_luma, window, flow[:, *window], subject_flow
        )
    return flow


def _select_flow(
    target: NDArray[Any],
    source: NDArray[Any],
    window: Window | None,
    flow: NDArray[Any],
    candidate_flow: NDArray[Any],
) -> FloatImage:
    """Return `flow`, and `candidate_flow` where that matches clearly better.

    `target` is `window` of its image, or all of it.
    """
    cost, candidate_cost = (
        cv2.boxFilter(
            cv2.absdiff(target, warp_image(source, add_grid(x, window))), cv2.CV_32F, _COST_WINDOW
        )
        for x in (flow, candidate_flow)
    )
    low, high = _COST_RATIOS
    weight = ((cost / (candidate_cost + np.float32(_MIN_COST)) - low) / (high - low)).clip(0, 1)
    weight = cv2.dilate(weight, np.ones((3, 3), np.uint8))
    # Halfway between two distant positions there is no match at all.
    is_distant = cv2.magnitude(*(flow - candidate_flow)) > _MAX_BLEND_DISTANCE
    weight = np.where(is_distant, np.rint(weight), cv2.blur(weight, (3, 3)))
    return np.asarray(flow + weight * (candidate_flow - flow), np.float32)

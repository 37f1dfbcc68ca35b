"""Registering a picture with the mosaic that it was developed from.

Matched features give a coarse warp. Patches of fine detail then refine it to a fraction of a pixel,
and verify it: the detail of one shot correlates under any colour grading.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.reference.warp import Points, Warp, resample_window
from unrain.errors import AlignmentError
from unrain.photo.orientation import view_upright
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.photo.reshape import downscale_raw

_MIN_SCALE = 0.3
_COARSE_SIDE = 640
_MIN_FEATURES, _MIN_PATCHES = 8, 4
_PATCH_SIDE, _PATCHES_PER_AXIS = 48, 12
_SEARCH_RADIUS, _MAX_ITERATIONS = 10, 5  # the radius is in pixels
_CONVERGED_SHIFT = 0.25  # pixels
_MIN_CONTRAST = 0.4  # of a patch's detail in the picture, in 8-bit steps
_MIN_CORRELATION, _MIN_INLIER_FRACTION = 0.6, 0.7  # that fraction of the patches must reach it


class Alignment(NamedTuple):
    raw: Raw
    """The photo, downscaled if the picture's resolution is much lower."""
    warp: Warp


class _Match(NamedTuple):
    point: Points
    shift: Points
    weight: NDArray[np.float64]
    """``(2, 2)``: an edge constrains only the shift along its normal."""
    correlation: float
    """The correlation without any shift."""
    peak_correlation: float


def estimate_alignment(raw: Raw, picture: Picture) -> Alignment:
    """Return the warp from `raw` to `picture`. Raises `AlignmentError` if no `Warp` fits."""
    grey = cv2.cvtColor(picture.to_rgb8(), cv2.COLOR_RGB2GRAY)
    cause = "no part of it is found in the RAW file, or it has too little detail to tell"
    for photo, initial_warp in _propose_alignments(raw, grey):
        warp, matches = _refine_warp(initial_warp, _compute_luminance(photo), grey)
        if (
            matches
            and np.mean([match.correlation > _MIN_CORRELATION for match in matches])
            >= _MIN_INLIER_FRACTION
        ):
            return Alignment(photo, warp.snap_to_grid(np.array([match.point for match in matches])))
        if matches:
            cause = "only parts of it fit the RAW file, as with another shot or a local reshaping"
    raise AlignmentError(cause)


def extract_detail(image: NDArray[Any]) -> NDArray[np.float32]:
    """Return a band-pass of `image`, without its noise and its shading."""
    fine_blur, coarse_blur = (cv2.GaussianBlur(image, (0, 0), sigma) for sigma in (1, 3.5))
    return np.asarray(fine_blur - coarse_blur, np.float32)


def _compute_luminance(raw: Raw) -> NDArray[Any]:
    """Return upright linear luminance above black. The filter cancels the Bayer pattern."""
    low_pass = cv2.GaussianBlur(raw.visible, (3, 3), 0)
    return view_upright(cv2.subtract(low_pass, np.array([raw.cell_black.mean()])), raw.orientation)


def _propose_alignments(raw: Raw, grey: NDArray[Any]) -> Iterator[Alignment]:
    """Yield initial alignments: from features, from the crop of `raw`, then mirrored."""
    for mirrored in (False, True):
        if warp := _match_features(raw, grey, mirrored):
            scaled_raw = _match_resolution(raw, warp)
            if warp := warp if scaled_raw is raw else _match_features(scaled_raw, grey, mirrored):
                yield Alignment(scaled_raw, warp)
        if not mirrored:
            yield Alignment(raw, Warp.from_crop(raw, grey.shape))


def _match_resolution(raw: Raw, warp: Warp) -> Raw:
    """Return `raw`, downscaled if the scale of `warp` is under `_MIN_SCALE`."""
    factor = math.ceil(_MIN_SCALE / np.linalg.norm(warp.linear, 2))
    return downscale_raw(
        raw, int(np.clip(factor, 1, max(min(raw.visible.shape) // _PATCH_SIDE, 1)))
    )


def _match_features(raw: Raw, grey: NDArray[Any], mirrored: bool) -> Warp | None:
    downscaled, scale = _downscale_image(_compute_luminance(raw))
    points, descriptors = _detect_features(np.sqrt(downscaled, dtype=np.float32), scale)
    targets, target_descriptors = _detect_features(
        *_downscale_image(grey[:, ::-1] if mirrored else grey)
    )
    if min(len(points), len(targets)) < _MIN_FEATURES:
        return None
    knn_pairs = cv2.BFMatcher().knnMatch(descriptors, target_descriptors, 2)
    index_map = {a.trainIdx: a.queryIdx for a, b in knn_pairs if a.distance < 0.8 * b.distance}
    if len(index_map) < _MIN_FEATURES:
        return None
    points, targets = points[list(index_map.values())], targets[list(index_map)]
    if mirrored:
        targets[:, 0] = grey.shape[1] - 1 - targets[:, 0]
    threshold = 0.01 * np.hypot(*grey.shape)  # lens distortion is not modelled yet
    matrix, inliers = cv2.estimateAffine2D(points, targets, ransacReprojThreshold=threshold)
    if matrix is None or inliers.sum() < _MIN_FEATURES or not np.linalg.cond(matrix[:, :2]) < 4:
        return None
    warp, pixel_size = Warp.from_affine(raw, matrix), max(max(grey.shape) / _COARSE_SIDE, 1)
    for outlier_scale in (threshold / pixel_size, 3, 1):
        warp = warp.fit_points(
            points, targets, np.tile(np.eye(2) / pixel_size, (len(points), 1, 1)), outlier_scale
        )
    return warp


def _downscale_image(image: NDArray[Any]) -> tuple[NDArray[Any], Points]:
    """Return `image` with sides of at most `_COARSE_SIDE`, and the x and y scale factors."""
    size = np.array(image.shape[::-1])
    downscaled = np.ceil(size * min(_COARSE_SIDE / size.max(), 1)).astype(int)
    return cv2.resize(image, downscaled.tolist(), interpolation=cv2.INTER_AREA), size / downscaled


def _detect_features(image: NDArray[Any], scale: Points) -> tuple[Points, NDArray[Any]]:
    normalised_image = cv2.normalize(image, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    equalised_image = cv2.createCLAHE(3).apply(normalised_image)
    detected, descriptors = cv2.SIFT.create(1500, 3, 0.02).detectAndCompute(equalised_image, None)
    return (
        np.reshape([feature.pt for feature in detected], (-1, 2)) + 0.25
    ) * scale - 0.5, descriptors


def find_covered_window(
    warp: Warp, picture_shape: Sequence[int], mosaic_shape: Sequence[int]
) -> tuple[slice, slice]:
    """Return the window of a mosaic that `warp` maps to the whole picture."""
    ys, xs = (np.linspace(-2, size + 1, 33) for size in picture_shape[:2])
    points = warp.apply_inverse(np.dstack(np.meshgrid(xs, ys)))[..., ::-1].reshape(-1, 2)
    starts = np.clip(points.min(0) - 2, 0, np.subtract(mosaic_shape, 2)).astype(int)
    stops = np.clip(points.max(0) + 3, starts + 2, mosaic_shape).astype(int)
    rows, columns = map(slice, starts.tolist(), stops.tolist())
    return rows, columns


def _match_patches(luminance: NDArray[Any], grey: NDArray[Any], warp: Warp) -> Iterator[_Match]:
    """Yield a match for each patch of a regular grid in which `grey` has detail."""
    spans = find_covered_window(warp, grey.shape, luminance.shape)
    side = min(_PATCH_SIDE, *((span.stop - span.start) // 2 for span in spans))
    margin = side // 12  # where `extract_detail` reads outside the patch
    starts = (
        np.linspace(s.start, s.stop - side, min((s.stop - s.start) // side + 1, _PATCHES_PER_AXIS))
        for s in spans
    )
    for top, left in product(*(axis_starts.astype(int).tolist() for axis_starts in starts)):
        corners = np.add([left, top], (side - 1) * np.array([[0, 0], [0, 1], [1, 0], [1, 1]]))
        if not margin or np.any(np.abs(warp(corners) / grey.shape[::-1] - 0.5) > 0.51):
            continue
        rows, columns = (
            slice(start - _SEARCH_RADIUS, start + side + _SEARCH_RADIUS) for start in (top, left)
        )
        template = np.sqrt(luminance[top : top + side, left : left + side], dtype=np.float32)
        region = resample_window(grey[..., None], warp, rows, columns)[..., 0]
        template, region = (
            extract_detail(image)[margin:-margin, margin:-margin] for image in (template, region)
        )
        if (
            region[_SEARCH_RADIUS:-_SEARCH_RADIUS, _SEARCH_RADIUS:-_SEARCH_RADIUS].std()
            > _MIN_CONTRAST
        ):
            yield _locate_peak(
                corners.mean(0), cv2.matchTemplate(region, template, cv2.TM_CCORR_NORMED)
            )


def _locate_peak(point: Points, correlation: NDArray[Any]) -> _Match:
    """Return the subpixel maximum of `correlation`, from a quadratic fit."""
    centre = len(correlation) // 2
    y, x = np.add(
        np.unravel_index(correlation[1:-1, 1:-1].argmax(), (len(correlation) - 2,) * 2), 1
    )
    peak = correlation[y - 1 : y + 2, x - 1 : x + 2].astype(np.float64)
    gradient = np.array([peak[1, 2] - peak[1, 0], peak[2, 1] - peak[0, 1]]) / 2
    mixed_derivative = (peak[0, 2] + peak[2, 0] - peak[0, 0] - peak[2, 2]) / 4
    hessian = [
        [peak[1] @ [-1, 2, -1], mixed_derivative],
        [mixed_derivative, peak[:, 1] @ [-1, 2, -1]],
    ]
    curvatures, axes = np.linalg.eigh(hessian)
    curvatures = curvatures.clip(1e-3)
    step = (axes / curvatures @ axes.T @ gradient).clip(-1, 1)
    shift, weight = np.array([x, y]) - centre + step, (axes * np.sqrt(curvatures / 0.25)).T
    return _Match(point, shift, weight, correlation[centre, centre], peak[1, 1])


def _refine_warp(
    warp: Warp, luminance: NDArray[Any], grey: NDArray[Any]
) -> tuple[Warp, list[_Match]]:
    """Return the refined `warp` and the last iteration's matches; none if too few correlate."""
    for iteration in range(_MAX_ITERATIONS):
        matches = list(_match_patches(luminance, grey, warp))
        detected = [match for match in matches if match.peak_correlation > _MIN_CORRELATION]
        if len(detected) < max(_MIN_PATCHES, len(matches) / 4):
            return warp, []
        points, shifts, weights, *_ = (np.array(field) for field in zip(*detected, strict=True))
        previous_points, weights = warp(points), weights @ np.linalg.inv(warp.linear)
        warp = warp.fit_points(
            points, warp(points + shifts), weights, max(3 / (iteration + 1) ** 2, 0.3)
        )
        if iteration and np.abs(warp(points) - previous_points).max() < _CONVERGED_SHIFT:
            break
    return warp, matches

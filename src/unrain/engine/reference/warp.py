"""The coordinate transform from a mosaic to a picture of the same shot, and resampling by it.

Points are ``(..., 2)`` arrays of x and y, in pixels of the upright active area or picture.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.photo.raw import Raw
from unrain.photo.reshape import get_display_box

Points = NDArray[np.float64]

_AFFINE_SLICE, _PERSPECTIVE_SLICE, _RADIAL_SLICE, _OPTICAL_AXIS_SLICE = (
    slice(0, 6),
    slice(6, 8),
    slice(8, 12),
    slice(12, 14),
)
# The weights of a Gaussian prior: 0.2 pixels divided by each parameter's typical magnitude.
_PRIOR_WEIGHTS = 0.2 / np.array([*[np.inf] * 6, *[0.05] * 2, *[0.1] * 4, *[0.01] * 2])
_GRID_STEP = 8  # a warp is interpolated linearly over this many pixels
_SNAP_TOLERANCE = 0.2


@dataclass(frozen=True)
class Warp:
    """A radial lens correction, then a change of perspective, scale, angle and position."""

    centre: Points
    unit: Points
    """The sensor's half diagonal, in pixel widths and in pixel heights."""
    parameters: NDArray[np.float64]

    @classmethod
    def from_affine(cls, raw: Raw, matrix: NDArray[Any]) -> Self:
        """Return the warp of `raw` that applies the ``(2, 3)`` `matrix` to pixel coordinates."""
        axis_step = 1 if raw.orientation > 4 else -1
        size, stretch = np.array(raw.visible.shape[::axis_step]), np.array(raw.stretch[::axis_step])
        template = cls((size - 1) / 2, np.hypot(*size * stretch) / 2 / stretch, np.zeros(14))
        return template._replace_matrix(matrix)

    @classmethod
    def from_crop(cls, raw: Raw, shape: tuple[int, ...]) -> Self:
        """Return the warp to a picture of `shape` that shows exactly the crop of `raw`."""
        box = get_display_box(raw)
        scale = np.array([shape[1] / box.width, shape[0] / box.height])
        shift = (0.5 - np.array([box.left, box.top])) * scale - 0.5
        return cls.from_affine(raw, np.column_stack([np.diag(scale), shift]))

    @property
    def linear(self) -> NDArray[np.float64]:
        """The ``(2, 2)`` Jacobian at the centre."""
        return np.asarray(self.parameters[_AFFINE_SLICE].reshape(2, 3)[:, :2] / self.unit)

    def __call__(self, points: Points) -> Points:
        axis = self.parameters[_OPTICAL_AXIS_SLICE]
        offsets = (points - self.centre) / self.unit - axis
        return _apply_homography(
            self._homography, axis + offsets * self._compute_radial_scale(_compute_norms(offsets))
        )

    def apply_inverse(self, points: Points) -> Points:
        axis, radii = self.parameters[_OPTICAL_AXIS_SLICE], np.linspace(0, 1.5, 1000)
        offsets = _apply_homography(np.linalg.inv(self._homography), points) - axis
        scales = self._compute_radial_scale(radii)
        scale = np.interp(_compute_norms(offsets), np.maximum.accumulate(radii * scales), scales)
        return np.asarray((axis + offsets / scale) * self.unit + self.centre)

    def fit_points(
        self, points: Points, targets: Points, weights: NDArray[Any], outlier_scale: float
    ) -> Self:
        """Return the warp that best maps `points` to `targets`, by Gauss-Newton iteration.

        `weights`, ``(N, 2, 2)``, scale the errors. Errors over `outlier_scale` are down-weighted.
        """
        warp = self
        for _ in range(5):
            projection = warp(points)
            errors = weights @ (projection - targets)[..., None]
            trial_warps = (replace(warp, parameters=p) for p in warp.parameters + 1e-6 * np.eye(14))
            jacobian = weights @ np.stack(
                [(trial_warp(points) - projection) / 1e-6 for trial_warp in trial_warps], 2
            )
            robust_weights = 1 / (1 + np.square(errors / outlier_scale).sum(1, keepdims=True))
            system = np.vstack(
                [(robust_weights * jacobian).reshape(-1, 14), np.diag(_PRIOR_WEIGHTS)]
            )
            residuals = np.append(robust_weights * errors, _PRIOR_WEIGHTS * warp.parameters)
            step = np.linalg.lstsq(system.T @ system, system.T @ residuals)[0]
            warp = replace(warp, parameters=warp.parameters - step)
        return warp

    def snap_to_grid(self, points: Points) -> Self:
        """Return the nearest integer warp, which does not blur, if it agrees at `points`."""
        linear, mapped_points = np.rint(self.linear), self(points)
        shift = np.rint(np.median(mapped_points - points @ linear.T, 0))
        snapped_warp = self._replace_matrix(np.column_stack([linear, shift]))
        return (
            snapped_warp
            if np.median(_compute_norms(snapped_warp(points) - mapped_points)) < _SNAP_TOLERANCE
            else self
        )

    def _replace_matrix(self, matrix: NDArray[Any]) -> Self:
        from_affine = np.column_stack([matrix[:, :2] * self.unit, matrix @ [*self.centre, 1]])
        return replace(self, parameters=np.append(from_affine, np.zeros(8)))

    @property
    def _homography(self) -> NDArray[np.float64]:
        return np.array(
            [*self.parameters[_AFFINE_SLICE], *self.parameters[_PERSPECTIVE_SLICE], 1]
        ).reshape(3, 3)

    def _compute_radial_scale(self, radius: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(
            np.polynomial.polynomial.polyval(radius, [1, *self.parameters[_RADIAL_SLICE]])
        )


def _compute_norms(offsets: Points) -> NDArray[np.float64]:
    return np.hypot(offsets[..., :1], offsets[..., 1:])


def _apply_homography(homography: NDArray[Any], points: Points) -> Points:
    projection = points @ homography[:, :2].T + homography[:, 2]
    return np.asarray(projection[..., :2] / projection[..., 2:])


def resample_window(
    source: NDArray[Any],
    map_points: Callable[[Points], Points],
    rows: slice,
    columns: slice,
    border: int = cv2.BORDER_REFLECT_101,
) -> NDArray[np.float32]:
    """Return the ``(H, W, C)`` `source` sampled at `map_points` of each pixel of a window."""
    ys, xs = (
        np.arange(span.start - _GRID_STEP, span.stop + 2 * _GRID_STEP, _GRID_STEP)
        + (_GRID_STEP - 1) / 2
        for span in (rows, columns)
    )
    nodes = map_points(np.dstack(np.meshgrid(xs, ys)))
    max_index = np.array(source.shape[1::-1]) - 1
    left, top = np.clip(nodes.min((0, 1)) - 3, 0, max_index).astype(int).tolist()
    right, bottom = np.clip(nodes.max((0, 1)) + 4, 0, max_index).astype(int).tolist()
    region = np.ascontiguousarray(source[top : bottom + 1, left : right + 1], np.float32)
    nodes -= left, top
    coordinate_map = cv2.resize(nodes.astype(np.float32), None, fx=_GRID_STEP, fy=_GRID_STEP)
    coordinate_map = coordinate_map[_GRID_STEP:, _GRID_STEP:][
        : rows.stop - rows.start, : columns.stop - columns.start
    ]
    is_integral = cv2.norm(coordinate_map, np.rint(coordinate_map), cv2.NORM_INF) < 0.01
    method = cv2.INTER_NEAREST if is_integral else cv2.INTER_CUBIC
    return np.atleast_3d(cv2.remap(region, coordinate_map, None, method, borderMode=border))

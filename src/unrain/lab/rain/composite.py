"""Two methods of compositing a streak layer into a RAW frame."""

from torch import Tensor

from unrain.lab.isp.pipeline import Cameras, unprocess


def add_unprocessed(sensor: Tensor, streaks_srgb: Tensor, cameras: Cameras) -> Tensor:
    """Return `sensor` plus the unprocessed ``(N, 3, H, W)`` `streaks_srgb`, as in the paper.

    `sensor` is ``(N, 1, H, W)``, black 0 and white 1. The sum is not clipped.
    """
    return sensor + unprocess(streaks_srgb, cameras)


def composite(background: Tensor, coverage: Tensor, light: Tensor) -> Tensor:
    """Return `background` blended with the drop's `light` by the exposure fraction `coverage`.

    All three broadcast, and `background` and `light` are in the same linear units. A streak is
    darker than a `background` that exceeds `light`.
    """
    return background + coverage * (light - background)

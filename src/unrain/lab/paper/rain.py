"""The rain of the paper's data set.

The tables depend on it, so its ranges are independent of `Shower.draw`, and a test pins them.
"""

import math

import numpy as np

from unrain.lab.rain.streaks import DepthPlane, Shower

_MAX_ANGLE = math.radians(40)


def sample_shower(rng: np.random.Generator, index: int, count: int) -> Shower:
    """Return shower `index` of the `count` for one background. Each has its own angle interval."""
    width, elongation = rng.uniform(1.2, 3.0), rng.uniform(12, 30)
    opacity, density = rng.uniform(0.7, 1), rng.uniform(0.1, 0.3)
    sizes = (0.7 * width, width, 1.4 * width)
    return Shower(
        planes=tuple(DepthPlane(x, x * elongation, 0.25 * x, opacity, density / 3) for x in sizes),
        angle=_MAX_ANGLE * (2 * (index + rng.uniform(0.1, 0.9)) / count - 1),
        scatter=0.03,
        fan=0.0,
        bend=0.0,
        flicker=rng.uniform(0, 0.4),
        taper=0.5,
        gusts=0.0,
    )

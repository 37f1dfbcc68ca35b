"""Scoring the RGB rows in the Bayer phase that they were trained in."""

from dataclasses import replace

import numpy as np

from unrain.batch.derainer import Derainer
from unrain.batch.tasks import remove_from_rendering
from unrain.photo.orientation import view_upright
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.photo.reshape import find_phase_offset, get_display_box


def remove_in_phase(
    derainer: Derainer, rendering: Picture, raw: Raw, strength: float, aligned: bool
) -> Picture:
    """Return `rendering` without rain, padded during removal to start at a red site of `raw`."""
    if "reference" in derainer.model.kinds:
        return remove_from_rendering(derainer, rendering, raw, strength, aligned)
    top, left = find_phase_offset(raw, *get_display_box(raw)[:2])
    pixels = view_upright(rendering.pixels, rendering.orientation)
    padded_pixels = derainer.remove(
        np.pad(pixels, ((top, 0), (left, 0), (0, 0)), "reflect"), strength
    )
    return replace(rendering, pixels=padded_pixels[top:, left:], orientation=1)

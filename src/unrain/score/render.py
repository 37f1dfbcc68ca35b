"""Rendering photos to upright 8-bit RGB, before and after rain removal."""

from functools import partial

import numpy as np

from unrain.batch.derainer import Derainer
from unrain.batch.tasks import remove_from_rendering
from unrain.engine.estimate import apply_estimate
from unrain.engine.options import MAX_STRENGTH
from unrain.errors import InvalidValueError
from unrain.io.develop import develop_linear
from unrain.photo.colour_space import encode_srgb
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.score.metrics import Rgb


def render_removal(
    derainer: Derainer, rainy: Raw | Picture, clean: Raw | Picture, strength: float
) -> list[Rgb]:
    """Return renderings of `clean`, of `rainy`, and of `rainy` after rain removal."""
    if isinstance(rainy, Picture) or "mosaic" in derainer.model.kinds:
        return render_photos(clean, rainy, derainer.remove(rainy, strength))
    target, rainy_rgb = render_photos(clean, rainy)
    derained_picture = remove_from_rendering(derainer, Picture(rainy_rgb), rainy, strength, True)
    return [target, rainy_rgb, derained_picture.to_rgb8()]


def render_photos(*photos: Raw | Picture) -> list[Rgb]:
    """Return renderings of `photos`, of which the first sets the exposure of RAW photos."""
    raws = [photo for photo in photos if isinstance(photo, Raw)]
    if 0 < len(raws) < len(photos):
        raise InvalidValueError("it and its ground truth must both be RAW, or both pictures")
    return render_raws(*raws) if raws else [x.to_rgb8() for x in photos if isinstance(x, Picture)]


def render_strengths(derainer: Derainer, photo: Raw | Picture) -> list[Rgb]:
    """Return renderings of `photo` at strengths 0, 1 and `MAX_STRENGTH`; only the first if dry."""
    if isinstance(photo, Raw) and "mosaic" not in derainer.model.kinds:
        [rgb] = render_raws(photo)
        remove_rain = partial(remove_from_rendering, derainer, Picture(rgb), photo, aligned=True)
        renderings = [rgb, *(remove_rain(strength).to_rgb8() for strength in (1, MAX_STRENGTH))]
        return renderings[:1] if np.array_equal(rgb, renderings[1]) else renderings
    estimate = derainer.estimate(photo)
    strengths = (1, MAX_STRENGTH) if estimate.correction.any() else ()
    if isinstance(photo, Raw):
        raws = [apply_estimate(photo, estimate, strength) for strength in strengths]
        del estimate
        return render_raws(photo, *raws)
    return [photo.to_rgb8(), *(apply_estimate(photo, estimate, s).to_rgb8() for s in strengths)]


def render_raws(reference: Raw, *raws: Raw) -> list[Rgb]:
    """Return each as 8-bit sRGB, with the gain (1 to 8) that gives `reference` a mean of 0.15."""
    linear = develop_linear(reference)
    gain = np.clip(0.15 * 65535 / max(float(linear.mean()), 1), 1, 8)
    curve = np.rint(255 * encode_srgb(gain * np.linspace(0, 1, 65536))).astype(np.uint8)
    reference_rgb = curve[linear]
    del linear
    return [
        reference_rgb,
        *(reference_rgb if raw is reference else curve[develop_linear(raw)] for raw in raws),
    ]

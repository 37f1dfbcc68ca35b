"""Analyse, estimate and apply as separate calls."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scenes import SENSOR_PATTERNS, add_rain, make_scene, to_pixels, to_raw

import unrain
from unrain.engine.model import Model
from unrain.engine.photos import get_samples

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
LINEAR = add_rain(make_scene(67, 91))
LINEAR[10:40, 20:50] = 3
PIXELS = to_pixels(LINEAR)
PHOTOS = {
    **{pattern[:6]: to_raw(LINEAR, pattern, orientation=6) for pattern in SENSOR_PATTERNS},
    "margins": to_raw(LINEAR, "GRBG", orientation=3, active=unrain.Box(4, 6, 51, 70)),
    "float RAW": replace(to_raw(LINEAR), mosaic=to_raw(LINEAR).mosaic.astype(np.float16)),
    "RGBA": unrain.Picture(np.dstack([PIXELS, PIXELS[..., 0]]), orientation=7),
    "grey array": PIXELS[..., 1],
    "float array": LINEAR.clip(0, 1),
}


@pytest.fixture(scope="module", params=[10_000, 1_000], ids=["one stage", "two stages"])
def derainer(request):
    model = replace(Model.load(STORED_DIRECTORY / "model-2.unrain"), working_pixels=request.param)
    return unrain.Derainer(model, tile=48, assume_rain=True)


@pytest.mark.parametrize("photo", PHOTOS.values(), ids=PHOTOS)
def test_analyse_estimate_apply_equals_remove(derainer, photo):
    input_samples = get_samples(photo).copy()
    estimate = derainer.estimate(photo, derainer.analyse(photo))
    assert (estimate.correction.shape, estimate.correction.dtype) == (
        input_samples.shape,
        np.float32,
    )
    assert np.array_equal(estimate.correction, derainer.estimate(photo).correction)
    for strength in (0, 0.4, 1):
        result = unrain.apply_estimate(photo, estimate, strength)
        assert type(result) is type(photo)
        assert np.array_equal(get_samples(result), get_samples(derainer.remove(photo, strength)))
        assert (get_samples(result).tobytes() == input_samples.tobytes()) == (strength == 0)
    assert np.array_equal(get_samples(photo), input_samples)


def test_correction_is_0_in_margins_alpha_and_wide_clipped_areas(derainer):
    raw_correction = derainer.estimate(PHOTOS["margins"]).correction
    assert np.count_nonzero(raw_correction) == np.count_nonzero(raw_correction[4:55, 6:76]) > 0
    correction = derainer.estimate(PHOTOS["RGBA"]).correction
    assert correction.any()
    assert not correction[..., 3].any()
    assert not correction[10:40, 20:50].any()


def test_apply_estimate_scales_rounds_and_clips(derainer):
    raw = unrain.Raw(np.array([[100, 100, 100], [990, 1200, 1200]], np.uint16), "mono", 0, 1000)
    correction = np.array([[2.6, 0, 900], [-80, -80, 80]], np.float32)
    estimate = replace(derainer.estimate(raw), correction=correction)
    result = unrain.apply_estimate(raw, estimate, 0.5)
    assert result.mosaic.tolist() == [[99, 100, 0], [1000, 1200, 1160]]


@pytest.mark.parametrize(
    "other",
    [PIXELS[::-1], PIXELS[1:], unrain.Picture(PIXELS, orientation=3), to_raw(LINEAR)],
    ids=["same size", "other size", "other orientation", "other type"],
)
def test_values_from_another_photo_are_rejected(derainer, other):
    with pytest.raises(unrain.InvalidValueError, match="analysis is of another photo"):
        derainer.estimate(other, derainer.analyse(PIXELS))
    with pytest.raises(unrain.InvalidValueError, match="estimate is of another photo"):
        unrain.apply_estimate(other, derainer.estimate(PIXELS))


def test_invalid_values_are_rejected(derainer):
    analysis, estimate = derainer.analyse(PIXELS), derainer.estimate(PIXELS)
    cropped_estimate = replace(estimate, correction=estimate.correction[1:])
    calls = {
        "another model": lambda: unrain.Derainer(STORED_DIRECTORY / "model-1.unrain").estimate(
            PIXELS, analysis
        ),
        "must be a RainAnalysis": lambda: derainer.estimate(PIXELS, estimate),
        "must be a RainEstimate": lambda: unrain.apply_estimate(PIXELS, analysis),
        "the photo's shape": lambda: unrain.apply_estimate(PIXELS, cropped_estimate),
        "must be finite": lambda: replace(estimate, correction=np.full(PIXELS.shape, np.nan)),
        "score must be": lambda: replace(analysis, score=2),
        "`strength` must be": lambda: unrain.apply_estimate(PIXELS, estimate, -1),
        "tile must be": lambda: unrain.Derainer(tile=0),
    }
    for message, call in calls.items():
        with pytest.raises(unrain.InvalidValueError, match=message):
            call()

from functools import partial

import numpy as np
import pytest
from scenes import SENSOR_PATTERNS, add_rain, make_scene, to_raw

from unrain.photo.bayer import convert_to_bayer
from unrain.photo.levels import iterate_row_bands
from unrain.photo.patterns import X_TRANS


@pytest.mark.parametrize("pattern", SENSOR_PATTERNS[1:])
def test_proxy_result_is_independent_of_band_size(derainer, monkeypatch, pattern):
    raw = to_raw(add_rain(make_scene(200, 96)), pattern)
    expected_mosaic = derainer.remove(raw).mosaic
    iterate_small_bands = partial(iterate_row_bands, band_pixel_count=1)
    monkeypatch.setattr("unrain.photo.bayer.iterate_row_bands", iterate_small_bands)
    assert np.abs(derainer.remove(raw).mosaic.astype(int) - expected_mosaic).max() <= 1


@pytest.mark.parametrize("pattern", [X_TRANS, "linear"])
def test_proxy_samples_scene_colour_at_bayer_sites(pattern):
    bayer = convert_to_bayer(to_raw(np.full((24, 24, 3), (0.4, 0.3, 0.15)), pattern))
    expected = np.tile([[0.2, 0.3], [0.3, 0.1]], (12, 12))  # divided by the gains 2, 1 and 1.5
    assert np.allclose(
        (bayer.mosaic - bayer.black) / (bayer.white - bayer.black), expected, atol=1e-3
    )

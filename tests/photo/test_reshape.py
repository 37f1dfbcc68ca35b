import numpy as np
import pytest

import unrain
from unrain.photo.reshape import crop_upright, downscale_raw, find_phase_offset

MOSAIC = np.arange(12, dtype=np.uint16).reshape(3, 4)


def test_crop_and_rotation_update_pattern_and_black():
    crop = unrain.Box(0, 1, 2, 2)
    result = crop_upright(unrain.Raw(MOSAIC, "RGGB", (0, 1, 2, 3), 99, orientation=6, crop=crop))
    assert result.mosaic.tolist() == [[5, 1], [6, 2]]
    assert (result.pattern, result.black, result.orientation) == ("BGGR", (3, 1, 2, 0), 1)


@pytest.mark.parametrize(("orientation", "expected"), [(1, (0, 0)), (2, (0, 1)), (8, (1, 0))])
def test_find_phase_offset_locates_red_site(orientation, expected):
    raw = unrain.Raw(MOSAIC, "RGGB", 0, 99, orientation=orientation)
    assert find_phase_offset(raw) == expected


def test_downscale_keeps_planes_separate():
    cell = np.array([[100, 200], [300, 400]], np.uint16)
    result = downscale_raw(unrain.Raw(np.tile(cell, (6, 9)), "GRBG", 0, 999), 3)
    assert np.array_equal(result.mosaic, np.tile(cell, (2, 3)))

from dataclasses import replace

import numpy as np
import pytest
from scenes import make_scene, to_raw

import unrain


@pytest.mark.parametrize(
    "fields",
    [
        {"mosaic": np.zeros((4, 4))},
        {"mosaic": np.zeros((4, 4, 3), np.uint16)},
        {"mosaic": np.full((4, 4), np.nan, np.float32)},
        {"pattern": "RGBG"},
        {"pattern": "linear"},
        {"pattern": "RGB" * 12},
        {"black": (1, 2, 3)},
        {"black": 5000},
        {"white_balance": (1, 0, 1)},
        {"xyz_to_camera": np.zeros((3, 3))},
        {"orientation": 9},
        {"active": unrain.Box(1, 0, 96, 128)},
        {"crop": unrain.Box(0, 0, 0, 4)},
    ],
)
def test_raw_rejects_invalid_field(fields):
    with pytest.raises(unrain.InvalidValueError):
        replace(to_raw(make_scene()), **fields)


def test_normalise_rows_uses_black_level_of_each_site():
    mosaic = np.full((5, 3), 500, np.uint16)
    raw = unrain.Raw(mosaic, "RGGB", (0, 500, 200, 750), 1000, active=unrain.Box(1, 1, 4, 2))
    assert raw.normalise_rows(slice(1, 3)).tolist() == [[0.375, -1], [0.5, 0]]


def test_grey_world_gains_equalise_channel_means():
    raw = unrain.Raw(np.array([[500, 200], [150, 500]], np.uint16), "GRBG", 100, 1000)
    assert raw.compute_grey_world_gains() == pytest.approx((4, 1, 8))


def test_uint8_mosaic_is_converted_to_uint16():
    raw = unrain.Raw(np.full((24, 24), 90, np.uint8), "RGGB", 16, 255)
    assert raw.is_bayer
    assert (raw.mosaic == 90).all()

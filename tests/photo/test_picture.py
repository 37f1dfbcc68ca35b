import numpy as np
import pytest

import unrain


def test_rgb8_rounds_expands_grey_and_omits_alpha():
    pixels = np.array([[[128, 9], [129, 9], [65535, 9]]], np.uint16)
    assert unrain.Picture(pixels, orientation=2).to_rgb8().tolist() == [
        [[255] * 3, [1] * 3, [0] * 3]
    ]


@pytest.mark.parametrize(
    "pixels", [np.zeros((4, 4), np.uint8), np.zeros((4, 4, 3), np.int32), np.full((4, 4, 3), 1.5)]
)
def test_picture_rejects_invalid_pixels(pixels):
    with pytest.raises(unrain.InvalidValueError, match="pixels must"):
        unrain.Picture(pixels)

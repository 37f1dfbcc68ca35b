import numpy as np
import pytest

from unrain.photo.levels import iterate_row_bands, normalise_levels


@pytest.mark.parametrize(
    ("arguments", "boundaries"),
    [
        ((10, 4, 16, 1), [0, 4, 8, 10]),
        ((10, 4, 1, 1), list(range(11))),
        ((10, 4, 1, 6), [0, 6, 10]),
        ((10, 4, 20, 1, 2), [0, 4, 8, 10]),
        ((4, 4, 1, 1, 2), [0, 2, 4]),
        ((1100, 1024), [0, 512, 1024, 1100]),
    ],
)
def test_iterate_row_bands_covers_height(arguments, boundaries):
    assert list(iterate_row_bands(*arguments)) == list(map(slice, boundaries, boundaries[1:]))


def test_normalise_levels_is_unclipped_float32():
    counts = np.array([[0, 100, 300, 500], [200, 350, 500, 800]], np.uint16)
    result = normalise_levels(counts, np.array([[100], [200]], np.float32), 500)
    assert result.dtype == np.float32
    assert result.tolist() == [[-0.25, 0, 0.5, 1], [0, 0.5, 1, 2]]

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scenes import patterns

from unrain.photo.patterns import PATTERN_CELLS, tile_cell


@given(patterns, st.integers(0, 20), st.integers(1, 20), st.integers(1, 20))
def test_tiled_cell_matches_concatenation(pattern, top, height, width):
    cell = PATTERN_CELLS[pattern]
    expected = np.concatenate([np.concatenate([cell] * 40, 1)] * 40)
    assert np.array_equal(
        tile_cell(cell, slice(top, top + height), width), expected[top : top + height, :width]
    )

import numpy as np
import pytest
from dngs import build_dng
from scenes import make_textured_scene, to_raw

from unrain.io.raw.decode import decode_with_libraw, detect_clip_level
from unrain.photo.patterns import PATTERN_CELLS, X_TRANS, format_pattern

CLEAN_SCENE = make_textured_scene(132, 160)


def test_detect_clip_level_requires_histogram_peak():
    ramp = np.random.default_rng(0).integers(0, 15000, (600, 600)).astype(np.uint16)
    assert detect_clip_level(ramp, 16383) == 16383
    ramp[:100], ramp[0, 0] = 15500, 16383
    assert detect_clip_level(ramp, 16383) == 15500


@pytest.mark.parametrize(
    "pattern", [X_TRANS, format_pattern(np.roll(PATTERN_CELLS[X_TRANS], (1, 2), (0, 1))), "mono"]
)
@pytest.mark.parametrize("margin", [0, 6, 18])
def test_decode_with_libraw_reads_pattern_and_levels(pattern, margin):
    """A DNG substitutes for a RAF. With wide margins, rawpy's own `raw_pattern` is wrong."""
    raw = to_raw(CLEAN_SCENE, pattern)
    area = (50829, "I", 4, (margin, margin, margin + 132, margin + 160))
    decoded_raw = decode_with_libraw(
        build_dng(np.pad(raw.mosaic, (margin, 0)), pattern, 256, 4095, [area]), {}
    )
    assert (decoded_raw.pattern, decoded_raw.white, set(decoded_raw.black)) == (
        pattern,
        4095,
        {256},
    )
    assert np.array_equal(decoded_raw.visible, raw.mosaic)

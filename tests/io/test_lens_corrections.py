"""The warp and vignetting opcodes in a developed picture, against the DNG specification."""

import struct

import numpy as np
import pytest
from dngs import build_dng, build_opcode_tag
from scenes import to_raw

import unrain
from unrain.io.develop import develop_linear
from unrain.photo.tiff import Tag

HEIGHT, WIDTH, CENTRE = 96, 128, (0.45, 0.55)
UNIT_RADIUS = np.hypot(0.55 * WIDTH, 0.55 * HEIGHT)
X, Y = np.meshgrid(
    (np.arange(WIDTH) + 0.5 - CENTRE[0] * WIDTH) / UNIT_RADIUS,
    (np.arange(HEIGHT) + 0.5 - CENTRE[1] * HEIGHT) / UNIT_RADIUS,
)
RADII = np.hypot(X, Y)


def render_scene(x, y):
    return 0.3 + 0.1 * np.sin(5 * x) + 0.1 * np.cos(4 * y + 1)


def build_warp(opcode_id, *planes):
    values = [*np.ravel(planes), *CENTRE]
    return opcode_id, struct.pack(f">I{len(values)}d", len(planes), *values)


@pytest.fixture
def read_scene(tmp_path):
    def read_dng(planes, *opcodes, pattern="linear"):
        mosaic = to_raw(np.dstack(planes), pattern, 0, 65535).mosaic
        tags = [build_opcode_tag(*opcodes, code=51022)]
        (tmp_path / "a.dng").write_bytes(build_dng(mosaic, pattern, 0, 65535, tags))
        return unrain.read(tmp_path / "a.dng")

    return read_dng


def check_development(raw, expected_planes):
    errors = develop_linear(raw, correct_lens=True) / 65535 - np.dstack(expected_planes)
    assert np.abs(errors[6:-6, 6:-6]).max() < 0.002


@pytest.mark.parametrize("pattern", ["RGGB", "linear", "mono"])
def test_develop_applies_vignetting_then_rectilinear_warp(read_scene, pattern):
    vignette = 3, struct.pack(">7d", 0.5, 0.2, 0, 0, 0, *CENTRE)
    warp = build_warp(1, [0.98, -0.1, 0.02, 0.01, 0.01, -0.02])
    plane = render_scene(X, Y) / (1 + 0.5 * RADII**2 + 0.2 * RADII**4)
    raw = read_scene([plane] * 3, vignette, warp, pattern=pattern)
    ratios = 0.98 - 0.1 * RADII**2 + 0.02 * RADII**4 + 0.01 * RADII**6
    x = X * ratios + 0.01 * 2 * X * Y - 0.02 * (RADII**2 + 2 * X**2)
    y = Y * ratios - 0.02 * 2 * X * Y + 0.01 * (RADII**2 + 2 * Y**2)
    check_development(raw, [render_scene(x, y)] * 3)
    pictures = (unrain.develop(raw), unrain.develop(raw, correct_lens=False))
    assert pictures[0].pixels.mean() > 1.02 * pictures[1].pixels.mean()


def test_develop_warps_each_plane(read_scene):
    scales = (0.9, 0.95, 1)
    warp = build_warp(1, *([scale, 0, 0, 0, 0, 0] for scale in scales))
    raw = read_scene([render_scene(X / scale, Y / scale) for scale in scales], warp)
    check_development(raw, [render_scene(X, Y)] * 3)


def test_develop_applies_fisheye_warp(read_scene):
    raw = read_scene([render_scene(X, Y)] * 3, build_warp(2, [1, 0.1, 0, 0]))
    ratios = (np.arctan(RADII) + 0.1 * np.arctan(RADII) ** 3) / RADII
    check_development(raw, [render_scene(X * ratios, Y * ratios)] * 3)


def test_identity_warp_preserves_colours():
    scene = np.random.default_rng(0).uniform(0.1, 0.4, (HEIGHT, WIDTH, 3))
    code, data_type, _, data = build_opcode_tag(build_warp(1, [1, 0, 0, 0, 0, 0]), code=51022)
    matrix = np.array([[0.7, -0.1, -0.1], [-0.4, 1.2, 0.2], [-0.1, 0.2, 0.6]])
    calibration = {code: Tag(data_type, data)}
    raw = to_raw(scene, xyz_to_camera=matrix, calibration=calibration)
    assert np.allclose(develop_linear(raw, correct_lens=True), develop_linear(raw), 0, 2)


@pytest.mark.parametrize("opcode", [(1, bytes(8)), (3, bytes(8)), build_warp(1, [np.nan] * 6)])
def test_develop_rejects_corrupt_opcode(read_scene, opcode):
    with pytest.raises(unrain.CorruptError, match="opcodes"):
        unrain.develop(read_scene([render_scene(X, Y)] * 3, opcode))

import json

import pytest
from scenes import add_rain, compute_rmse, make_textured_scene, run_command, to_raw

import unrain

CLEAN_SCENE = make_textured_scene(132, 160)

RAINY_SCENE = add_rain(CLEAN_SCENE)

DUMP_FLAGS = ["--size", "160x132", "--pattern", "grbg", "--levels", "256", "4095"]


def test_command_reads_dump_from_flags(tmp_path):
    rainy, clean = to_raw(RAINY_SCENE, "GRBG"), to_raw(CLEAN_SCENE, "GRBG")
    rainy.mosaic.astype("<u2").tofile(tmp_path / "frame.raw")
    unrain.write(rainy, tmp_path / "other.dng")
    process = run_command("remove", ".", *DUMP_FLAGS, "--white-balance", 2, 1, 1.5, cwd=tmp_path)
    assert process.stdout.split() == ["frame-unrain.dng", "other-unrain.dng"]
    result = unrain.read(tmp_path / "frame-unrain.dng")
    assert (result.pattern, result.white_balance) == ("GRBG", (2, 1, 1.5))
    assert compute_rmse(result.mosaic, clean.mosaic) < 0.3 * compute_rmse(
        rainy.mosaic, clean.mosaic
    )
    (description,) = json.loads(
        run_command("info", tmp_path / "frame.raw", *DUMP_FLAGS, "--json").stdout
    )["files"]
    assert description["white_balance"] == pytest.approx([2, 1, 1.5], rel=0.15)


@pytest.mark.parametrize(
    ("dtype", "options", "code", "cause"),
    [
        ("<u2", [], 1, "no RAW header"),
        ("<u2", DUMP_FLAGS[:4], 2, "needs all of"),
        ("<u2", [*DUMP_FLAGS, "--size", "160"], 2, "like 1920x1080"),
        ("<u2", [*DUMP_FLAGS, "--size", "99999x99999"], 2, "400 MP"),
        ("<u2", [*DUMP_FLAGS, "--pattern", "RGBG"], 2, "pattern must be"),
        ("<u2", [*DUMP_FLAGS, "--size", "160x130"], 1, "has 42240 bytes"),
        (">u2", DUMP_FLAGS, 1, "big-endian"),
        ("u1", DUMP_FLAGS, 1, "8-bit samples"),
    ],
)
def test_command_rejects_mismatched_dump(tmp_path, dtype, options, code, cause):
    to_raw(RAINY_SCENE, "GRBG").mosaic.astype(dtype).tofile(tmp_path / "frame.raw")
    process = run_command("remove", "frame.raw", *options, cwd=tmp_path)
    assert (process.returncode, len(list(tmp_path.iterdir()))) == (code, 1)
    assert cause in process.stderr

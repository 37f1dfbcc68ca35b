import numpy as np
import pytest
from scenes import read_directory, run_command

import unrain
from unrain.engine.model import ASSETS_DIRECTORY


def test_demo_replaces_only_its_own_files(tmp_path):
    for _ in range(2):
        assert run_command("demo", cwd=tmp_path).returncode == 0
    rainy_raw, derained_raw = (
        unrain.read(tmp_path / f"unrain-demo/rocket{s}.dng") for s in ("", "-unrain")
    )
    sky_region = np.s_[20:120:2, 380:420:2]
    assert (
        np.diff(derained_raw.mosaic[sky_region].astype(int)).std()
        < np.diff(rainy_raw.mosaic[sky_region].astype(int)).std() / 3
    )
    (tmp_path / "rocket.dng").write_bytes(b"user data")
    assert run_command("demo", "-o", tmp_path).returncode == 1
    assert (tmp_path / "rocket.dng").read_bytes() == b"user data"


@pytest.mark.parametrize("name", ["rocket-unrain.dng", "rocket-before-after.png"])
def test_demo_keeps_other_file_beside_its_own(tmp_path, name):
    (tmp_path / "rocket.dng").write_bytes((ASSETS_DIRECTORY / "demo.dng").read_bytes())
    (tmp_path / name).write_bytes(b"user data")
    initial_files = read_directory(tmp_path)
    with pytest.raises(unrain.OutputError, match="`overwrite`"):
        unrain.run_demo(tmp_path)
    assert read_directory(tmp_path) == initial_files

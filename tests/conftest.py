import os
from pathlib import Path

import pytest
from hypothesis import settings
from scenes import add_rain, make_scene, to_pixels, to_raw

import unrain

# The tests run side by side, and PyTorch's threads would spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("unrain", deadline=None, derandomize=True, database=None, max_examples=40)
settings.load_profile("unrain")


def pytest_collection_modifyitems(items):
    """Start the longest test first, so that no worker runs alone at the end."""
    items.sort(key=lambda item: "smoke_preset" not in item.name)


@pytest.fixture(scope="session")
def derainer():
    return unrain.Derainer("fast")


@pytest.fixture(scope="session")
def default_derainer():
    """For tests of the default model's quality."""
    return unrain.Derainer()


@pytest.fixture
def unlimited_borders(monkeypatch):
    """For comparisons with the networks alone."""
    monkeypatch.setattr("unrain.engine.borders.BorderLimiter.limit_tile", lambda self, tile: tile)


@pytest.fixture
def in_process_decoder(monkeypatch):
    """For tests that would start many decoder processes, and do not test their isolation."""
    monkeypatch.setattr("unrain.batch.decoder.is_descriptor", lambda path: True)


@pytest.fixture
def input_directory(tmp_path):
    (tmp_path / "card/day").mkdir(parents=True)
    unrain.write(to_raw(add_rain(make_scene())), tmp_path / "card/a.DNG")
    unrain.write(unrain.Picture(to_pixels(add_rain(make_scene()))), tmp_path / "card/day/b.jpg")
    return tmp_path / "card"


@pytest.fixture(scope="session")
def data():
    if "UNRAIN_DATA" not in os.environ:
        pytest.skip("UNRAIN_DATA does not name the folder of camera files and test sets")
    return Path(os.environ["UNRAIN_DATA"])

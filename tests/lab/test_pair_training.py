"""Training on rainy and clean pairs."""

import numpy as np
import pytest
from lab.helpers import CPU, RECIPE_PATH, REPOSITORY_ROOT, invoke_command, make_recipe
from scenes import make_scene, to_pixels, to_raw

import unrain
from unrain.engine.inputs import MosaicFrame, PictureFrame
from unrain.lab.data.pair_loading import load_pairs
from unrain.lab.recipe import RainRecipe
from unrain.lab.train.process_group import ProcessGroup
from unrain.lab.train.recipe import read_recipe
from unrain.lab.train.sources import find_backgrounds, open_sources
from unrain.lab.weights import load_network
from unrain.score.layout import Pair

OFFSET = 40


@pytest.fixture
def pair_directory(tmp_path):
    """Each rainy picture is its clean one plus `OFFSET`, which no synthetic rain is."""
    for seed in range(3):
        pixels = to_pixels(make_scene(seed=seed))
        unrain.write(unrain.Picture(pixels + OFFSET), tmp_path / f"set/Input/{seed}.png")
        unrain.write(unrain.Picture(pixels), tmp_path / f"set/gt/{seed}.png")
    return tmp_path / "set"


def open_test_sources(directory, **settings):
    recipe = make_recipe(validation_samples=2, **settings)
    return open_sources(recipe, directory, None, ProcessGroup(CPU), print)


@pytest.mark.parametrize(("pair_share", "dry_share"), [(None, 0), (0.3, 0), (1, 0.5)])
def test_sampler_mixes_pairs_at_ratio(pair_directory, pair_share, dry_share):
    rain = RainRecipe(layers=4, dry_share=dry_share)
    sampler = open_test_sources(pair_directory, pair_share=pair_share, rain=rain).training
    batch = sampler.sample_batch({"picture": 200, "mosaic": 32}, 0)
    differences = 255 * (batch["picture"].rainy - batch["picture"].clean)
    fraction = ((differences - OFFSET).abs() < 0.3).flatten(1).all(1).float().mean()
    assert fraction == pytest.approx((pair_share or 1) * (1 - dry_share), abs=0.08)
    assert not batch["mosaic"].rainy.equal(batch["mosaic"].clean)  # the pairs lack this kind


@pytest.mark.parametrize(
    ("is_raw", "working_pixels", "factors"),
    [
        (True, None, {"mosaic": 1, "binned": 2}),
        (True, 1000, {"binned": 4}),
        (False, 1000, {"picture": 4}),
    ],
)
def test_loaded_pairs_match_engine_inputs(tmp_path, is_raw, working_pixels, factors):
    pair = Pair(*(tmp_path / f"{name}.{'dng' if is_raw else 'png'}" for name in "ab"))
    rainy = make_scene()
    rainy[40:56] += 0.4  # raises the mean, which sets the exposure
    for path, linear in zip(pair, (rainy, make_scene()), strict=True):
        raw = to_raw(linear, "GBRG", orientation=3)
        unrain.write(raw if is_raw else unrain.Picture(to_pixels(linear)), path)
    images = load_pairs([pair], ["mosaic", "binned", "picture"], 16, working_pixels, print).images
    assert images.keys() == factors.keys()
    frame = (MosaicFrame if is_raw else PictureFrame)(unrain.read(pair.rainy))
    window = slice(0, 8), slice(0, 20)
    for kind, factor in factors.items():
        expected = frame.read_tile(window) if factor == 1 else frame.read_binned(factor, window)
        for side in np.split(images[kind][0][window].transpose(2, 0, 1), 2):
            assert np.allclose(side, expected, atol=1e-3)


def test_train_command_names_unusable_files(pair_directory, photo_directory, tmp_path):
    for name, height in {"Input/extra": 96, "Input/size": 96, "gt/size": 64}.items():
        unrain.write(unrain.Picture(to_pixels(make_scene(height))), pair_directory / f"{name}.png")
    options = ["--backgrounds", photo_directory, "--minutes", 0, "-o", tmp_path / "run"]
    stdout = invoke_command("train", RECIPE_PATH, pair_directory, *options).stdout
    assert "extra.png: has no counterpart" in stdout
    assert "size.png: differs from its ground truth" in stdout
    assert "2 pairs (100% of the crops of picture) and 6 photos" in stdout


def test_pairs_are_never_backgrounds(pair_directory, tmp_path):
    with pytest.raises(unrain.InvalidValueError, match="holds pairs"):
        open_test_sources(tmp_path)
    with pytest.raises(unrain.InvalidValueError, match="rainy side"):
        open_test_sources(pair_directory / "Input")
    with pytest.raises(unrain.InvalidValueError, match="needs pairs"):
        open_test_sources(pair_directory / "gt", pair_share=0.5)
    assert "holds pairs" in invoke_command("synth", pair_directory, "-o", tmp_path / "out").stderr
    (tmp_path / "dry.jpg").touch()
    assert find_backgrounds(tmp_path) == [tmp_path / "dry.jpg"]


def test_fine_tune_recipe_matches_shipped_network():
    recipe = read_recipe(REPOSITORY_ROOT / "recipes/fine-tune.toml")
    assert recipe.network == load_network("default")[0].shape

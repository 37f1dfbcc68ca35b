import numpy as np
import pytest
import torch
from lab.helpers import (
    CPU,
    make_draws,
)
from scenes import to_raw
from torch.testing import assert_close

import unrain
from unrain.lab.data.augmentation import BackgroundAugmenter
from unrain.lab.data.backgrounds import Backgrounds
from unrain.lab.data.layers import LayerBank
from unrain.lab.data.loading import load_backgrounds
from unrain.lab.data.pool import ImagePool
from unrain.lab.data.samples import Sampler
from unrain.lab.recipe import RainRecipe


def test_mirrored_crops_preserve_bayer_phase():
    sites = np.tile(np.array([[0, 1], [2, 3]], np.uint8), (6, 6))[..., None]
    pool = ImagePool([sites[:11, :9], sites], CPU)
    draws = make_draws(64)
    crops = pool.gather_crops(pool.sample_windows(draws.integers(2), 6, draws, bayer=True))
    assert (crops.numpy() == sites[:6, :6, 0]).all()


@pytest.mark.parametrize("shape", [(6, 8), (7, 5), (30, 6)])
def test_oversized_crop_reflects_in_phase(shape):
    coordinates = np.indices(shape, np.uint8).transpose(1, 2, 0)
    draws = make_draws(64)
    pool = ImagePool([coordinates], CPU)
    crops = pool.gather_crops(pool.sample_windows(draws.integers(1), 20, draws, bayer=True)).numpy()
    assert (crops % 2 == np.indices((20, 20)) % 2).all()
    assert (np.abs(np.diff(crops[:, 0], axis=1)) == 1).all()
    assert (np.abs(np.diff(crops[:, 1], axis=2)) == 1).all()


def test_layer_bank_advances_through_seeded_sequence():
    def make_bank():
        return LayerBank(lambda side, rng: np.full((side, side), rng.integers(2000)), 4, 3, 7, CPU)

    sequence = [np.random.default_rng([7, index]).integers(2000) for index in range(13)]
    bank = make_bank()
    for start in (0, 0, 2, 5, 10):
        layers = bank.advance_window(start)
        assert sorted(layers[:, 0, 0].tolist()) == sorted(sequence[start : start + 3])
        assert layers.equal(make_bank().advance_window(start))


def test_sample_crops_applies_zoom_and_mirroring():
    ramps = np.add.outer(2 * np.arange(64), np.arange(64)).astype(np.float32)
    draws = make_draws(200)
    zoom = torch.tensor([2.0, 4.0]).expand(200, 2)
    crops = LayerBank(lambda side, rng: ramps, 9, 1, 0, CPU).sample_crops(9, zoom, draws)[:, 0]
    step_x, step_y = crops[:, 0, 8] - crops[:, 0, 0], crops[:, 8, 0] - crops[:, 0, 0]
    assert_close(step_x.abs(), torch.full((200,), 8 / 2), atol=1e-3, rtol=0)
    assert_close(step_y, torch.full((200,), 2 * 8 / 4), atol=1e-3, rtol=0)
    assert (step_x < 0).float().mean() == pytest.approx(0.5, abs=0.1)


def test_raw_backgrounds_match_engine_normalisation(tmp_path):
    colour = np.array([0.05, 0.1, 0.15])
    unrain.write(to_raw(np.tile(colour, (70, 90, 1)), "GRBG", orientation=8), tmp_path / "a.dng")
    backgrounds = load_backgrounds([tmp_path / "a.dng"], 32, pytest.fail)
    sampler = Sampler(backgrounds, RainRecipe(layers=4, dry_share=1), 32, 0, CPU)
    rainy, clean = sampler.sample_batch({"mosaic": 400}, 0)["mosaic"]
    assert torch.allclose(rainy, clean)
    cell = clean[:, 0, :2, :2].flatten(1).median(0).values
    assert np.allclose(cell, [0.075, 0.15, 0.15, 0.225], rtol=0.06)


@pytest.mark.parametrize(
    "setting", ["scenery_share", "clutter_share", "finish_share", "warp_share", "enlarged_share"]
)
def test_augmentation_applies_to_input_and_target(photo_directory, setting):
    backgrounds = load_backgrounds(sorted(photo_directory.glob("*.jpg")), 32, print)
    baseline_batch, augmented_batch = (
        Sampler(
            backgrounds, RainRecipe(layers=9, dry_share=1, **settings), 32, 0, CPU
        ).sample_batch({"picture": 30, "mosaic": 8, "binned": 4, "reference": 8}, 0)
        for settings in ({}, {setting: 1})
    )
    assert all(
        torch.allclose(pairs.rainy, pairs.clean, atol=1e-3) for pairs in augmented_batch.values()
    )
    assert (baseline_batch["picture"].clean - augmented_batch["picture"].clean).abs().mean() > 0.01


def test_clutter_share_adds_bright_strips_at_both_sides(monkeypatch):
    monkeypatch.setattr(BackgroundAugmenter, "_add_clutter", lambda self, crops, draws: crops)
    augmenter = BackgroundAugmenter(RainRecipe(clutter_share=1), 80, 0, CPU)
    crops = augmenter(torch.zeros(400, 3, 80, 80), make_draws(400), 0)
    assert crops.equal(crops[:, :, :1].expand_as(crops))
    profiles = crops[:, :, 0].mean(1)
    profiles = profiles[profiles.any(1)]
    assert len(profiles) == pytest.approx(200, abs=30)
    assert profiles.amax(1).min() > 0.3
    assert profiles.count_nonzero(1).max() <= 10
    assert not profiles[:, 34:-34].any()
    assert profiles[:, :34].any(1).float().mean() == pytest.approx(0.5, abs=0.1)
    assert profiles[:, [0, -1]].any(1).float().mean() == pytest.approx(21 / 44, abs=0.1)


def test_mining_oversamples_high_scoring_crops():
    photo_directory = [np.full((40, 40, 3), level, np.uint8) for level in range(0, 200, 10)]
    rain = RainRecipe(layers=2, dry_share=1, mined_share=0.5)
    sampler = Sampler(Backgrounds(photo_directory, []), rain, 32, 0, CPU)

    def measure_bright_fraction():
        crops = sampler.sample_batch({"picture": 400}, 0)["picture"].clean
        return (crops.mean((1, 2, 3)) > 0.6).float().mean()

    assert measure_bright_fraction() == pytest.approx(0.2, abs=0.07)
    sampler.backgrounds.mine_negatives(lambda pictures: pictures.mean((1, 2, 3)), 32, 0)
    assert measure_bright_fraction() == pytest.approx(0.6, abs=0.07)

import json

import numpy as np
import pytest
from scenes import add_rain, make_scene, run_command, to_pixels, to_raw
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import unrain
from unrain.score.evaluate import Scores, compute_scores


@pytest.fixture
def paired_set(tmp_path):
    for subdirectory, linear in {"rainy": add_rain(make_scene()), "clean": make_scene()}.items():
        unrain.write(to_raw(linear), tmp_path / subdirectory / "a.dng")
        suffix = "png" if subdirectory == "rainy" else "tif"
        unrain.write(unrain.Picture(to_pixels(linear)), tmp_path / subdirectory / f"b.{suffix}")
    return tmp_path


def test_scores_match_scikit_image():
    a, b = to_pixels(add_rain(make_scene())), to_pixels(make_scene())
    luma_a, luma_b = (rgb2ycbcr(x)[..., 0].round() for x in (a, b))
    window_options = {"gaussian_weights": True, "use_sample_covariance": False}
    scores = compute_scores(a, b)
    assert scores.psnr == pytest.approx(peak_signal_noise_ratio(luma_b, luma_a, data_range=255))
    assert scores.ssim == pytest.approx(
        structural_similarity(luma_a, luma_b, data_range=255, **window_options)
    )
    assert scores.rgb_psnr == pytest.approx(peak_signal_noise_ratio(b, a))
    assert compute_scores(a, a) == Scores(60, 1, 60)


def test_evaluate_pairs_by_stem_and_reports_gain(paired_set):
    report = json.loads(run_command("evaluate", paired_set, "--json").stdout)
    assert [photo["name"] for photo in report["photos"]] == ["a", "b"]
    assert all(p["output"]["psnr"] > p["input"]["psnr"] + 8 for p in report["photos"])


def test_dry_evaluation_reports_worst_photo_and_failures(paired_set):
    (paired_set / "clean/broken.jpg").write_bytes(b"")
    (paired_set / "rainy/b.png").rename(paired_set / "clean/rainy.png")
    result = run_command("evaluate", "--dry", paired_set / "clean")
    assert result.returncode == 1
    assert result.stdout.splitlines()[-1].endswith("rainy.png")
    assert "broken.jpg: the file is empty" in result.stderr


def test_evaluate_rejects_set_without_pairs(paired_set, derainer):
    for name in ("clean/a.dng", "clean/b.tif", "rainy/b.png"):
        (paired_set / name).unlink()
    with pytest.raises(unrain.InvalidValueError, match=r"a\.dng: has no counterpart"):
        unrain.evaluate(paired_set, derainer)


def test_size_mismatch_fails_only_its_pair(paired_set, derainer):
    small_picture = unrain.Picture(np.zeros((20, 30, 3), np.uint8))
    unrain.write(small_picture, paired_set / "clean/b.tif", overwrite=True)
    (failure,) = unrain.evaluate(paired_set, derainer).failures
    assert "(30, 20)" in failure.cause


def test_failure_names_unreadable_ground_truth(paired_set, derainer):
    (paired_set / "clean/a.dng").write_bytes(b"")
    result = unrain.evaluate(paired_set, derainer)
    assert [photo.name for photo in result.photos] == ["b"]
    assert [failure.path for failure in result.failures] == [paired_set / "clean/a.dng"]

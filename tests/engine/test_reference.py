import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import rawpy
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import (
    add_rain,
    compute_rmse,
    make_scene,
    make_textured_scene,
    run_command,
    run_python,
    to_pixels,
    to_raw,
)

import unrain
from unrain.engine.reference.align import estimate_alignment
from unrain.engine.reference.warp import Warp
from unrain.lab.nets.shapes import Levels, ReferenceShape
from unrain.lab.train.run import CHECKPOINT_NAME, train
from unrain.lab.weights import load_network
from unrain.photo.orientation import view_upright
from unrain.photo.reshape import crop_upright, downscale_raw, get_display_box

REPOSITORY_ROOT = Path(__file__).parents[2]
CLEAN_SCENE = make_textured_scene(320, 400)
RAINY_SCENE = add_rain(CLEAN_SCENE)
RAW = to_raw(RAINY_SCENE, "GBRG")


def apply_grade(linear):
    """Return `linear` under a tone curve that no training ISP has."""
    return to_pixels(np.tanh(linear * [2.6, 2.0, 1.5]) ** 1.2)


def correct_distortion(x, k=-0.07):
    y, c = np.mgrid[: x.shape[0], : x.shape[1]].astype(np.float32)
    y, c, centre = y - y.mean(), c - c.mean(), (c.mean(), y.mean())
    scale = 1 + k * (y**2 + c**2) / (y**2 + c**2).max()
    return cv2.remap(x, centre[0] + c * scale, centre[1] + y * scale, cv2.INTER_LANCZOS4)


def scale_image(x, factor):
    method = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    return cv2.resize(x, None, fx=factor, fy=factor, interpolation=method)


def rotate_image(x):
    return cv2.warpAffine(x, cv2.getRotationMatrix2D((200, 160), 5, 0.9), (400, 320), flags=2)


EDITS = {
    "none": lambda x: x,
    "cropped": lambda x: x[33:250, 70:351],
    "rotated": np.rot90,
    "mirrored": np.fliplr,
    "smaller": lambda x: scale_image(x, 0.6),
    "larger": lambda x: scale_image(x, 1.4),
    "lens": correct_distortion,
    "all": lambda x: rotate_image(correct_distortion(x))[50:270, 60:340],
    "grey": lambda x: x[..., 1],
    "16 bits": lambda x: x.astype(np.uint16) * 257,
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_remove_from_derains_edited_reference(derainer, edit):
    rainy, clean = edit(apply_grade(RAINY_SCENE)), edit(apply_grade(CLEAN_SCENE))
    result = derainer.remove_from(rainy, RAW)
    assert (result.shape, result.dtype) == (rainy.shape, rainy.dtype)
    assert compute_rmse(result, clean) < 0.5 * compute_rmse(rainy, clean)


def test_alignment_has_subpixel_accuracy():
    warp = estimate_alignment(RAW, unrain.Picture(EDITS["all"](apply_grade(RAINY_SCENE)))).warp
    expected_points = EDITS["all"](np.dstack(np.meshgrid(np.arange(400.0), np.arange(320.0))))
    pixels = np.dstack(np.meshgrid(np.arange(280.0), np.arange(220.0)))
    assert np.percentile(np.abs(warp.apply_inverse(pixels) - expected_points), 99) < 0.4
    assert np.abs(warp(warp.apply_inverse(pixels)) - pixels).max() < 0.01


def test_integer_crop_is_not_resampled():
    warp = estimate_alignment(RAW, unrain.Picture(EDITS["cropped"](apply_grade(RAINY_SCENE)))).warp
    assert np.allclose(warp(np.array([[70.0, 33], [350, 249]])), [[0, 0], [280, 216]], atol=1e-6)


def test_small_reference_downscales_mosaic():
    large_scene = make_textured_scene(900, 1200)
    assert estimate_alignment(
        to_raw(large_scene), unrain.Picture(scale_image(apply_grade(large_scene), 0.2))
    ).raw.mosaic.shape == (
        450,
        600,
    )


@pytest.mark.parametrize("orientation", [1, 6])
def test_reference_orientation_is_inferred_from_rain(derainer, orientation):
    """The camera's tag is right, or is missing though the editor turned the picture."""
    raw = to_raw(np.rot90(RAINY_SCENE), orientation=orientation)
    assert compute_rmse(
        derainer.remove_from(apply_grade(RAINY_SCENE), raw), apply_grade(CLEAN_SCENE)
    ) < 0.5 * compute_rmse(apply_grade(RAINY_SCENE), apply_grade(CLEAN_SCENE))


def test_tiled_equals_untiled_and_strength_0_is_exact(derainer):
    rainy = EDITS["all"](apply_grade(RAINY_SCENE))
    tiled_result = unrain.Derainer("fast", tile=128).remove_from(rainy, RAW)
    assert (
        np.abs(tiled_result.astype(int) - derainer.remove_from(rainy, RAW))[8:-8, 8:-8].max() <= 1
    )
    assert np.array_equal(derainer.remove_from(rainy, RAW, 0), rainy)


def test_rain_free_reference_is_preserved(derainer):
    assert (
        compute_rmse(
            derainer.remove_from(apply_grade(CLEAN_SCENE), to_raw(CLEAN_SCENE)),
            apply_grade(CLEAN_SCENE),
        )
        < 1
    )


@pytest.mark.parametrize(
    "mismatched_scene",
    [
        add_rain(make_textured_scene(320, 400, seed=1), seed=2),
        add_rain(CLEAN_SCENE, seed=2),
        CLEAN_SCENE,
        np.full_like(CLEAN_SCENE, 0.2),
        CLEAN_SCENE[:5, :5],
    ],
    ids=["another scene", "other rain", "no rain", "flat", "tiny"],
)
def test_mismatched_reference_is_rejected(derainer, mismatched_scene):
    with pytest.raises(unrain.AlignmentError):
        derainer.remove_from(apply_grade(mismatched_scene), RAW)


def test_aligned_scene_with_other_rain_is_rejected(derainer):
    textured_scene = make_textured_scene(320, 400, contrast=1.0)
    raw, mismatched_scene = (
        to_raw(add_rain(textured_scene)),
        apply_grade(add_rain(textured_scene, seed=2)),
    )
    with pytest.raises(unrain.AlignmentError, match="lacks the RAW file's rain"):
        derainer.remove_from(mismatched_scene, raw)


@pytest.fixture
def input_directory_with_reference(tmp_path):
    unrain.write(RAW, tmp_path / "a.dng")
    unrain.write(
        unrain.Picture(np.rot90(apply_grade(RAINY_SCENE)), orientation=6), tmp_path / "a.jpg"
    )
    return tmp_path


def test_command_writes_derained_reference(input_directory_with_reference):
    process = run_command(
        "remove", "a.dng", "--reference", "a.jpg", cwd=input_directory_with_reference
    )
    assert (process.returncode, process.stdout) == (0, "a-unrain.jpg\n")
    result = unrain.read(input_directory_with_reference / "a-unrain.jpg")
    assert result.orientation == 6
    assert compute_rmse(result.to_rgb8(), apply_grade(CLEAN_SCENE)) < 0.5 * compute_rmse(
        apply_grade(RAINY_SCENE), apply_grade(CLEAN_SCENE)
    )


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("a.dng --reference other.png", 1, "run `unrain remove` on the picture itself"),
        ("a.dng --reference a.jpg -o a.jpg --overwrite", 1, "never overwritten"),
        ("a.dng --reference a.jpg --format dng", 1, "never a DNG"),
        ("a.dng --reference a.dng", 1, "is a RAW file"),
        ("a.dng --reference missing.jpg", 1, "missing.jpg"),
        ("a.jpg --reference a.jpg", 1, "needs a camera RAW"),
        ("a.jpg --model reference", 1, "not trained for pictures"),
        (". --reference a.jpg", 2, "one RAW file"),
    ],
)
def test_invalid_reference_modifies_no_file(input_directory_with_reference, arguments, code, cause):
    unrain.write(
        unrain.Picture(apply_grade(make_textured_scene(320, 400, seed=1))),
        input_directory_with_reference / "other.png",
    )
    initial_contents = {
        path: path.read_bytes() for path in input_directory_with_reference.iterdir()
    }
    process = run_command("remove", *arguments.split(), cwd=input_directory_with_reference)
    assert (process.returncode, process.stderr.count("\n")) == (code, 1)
    assert cause in process.stderr
    assert initial_contents == {
        path: path.read_bytes() for path in input_directory_with_reference.iterdir()
    }


def test_missing_reference_is_rendered_by_libraw(tmp_path):
    fields = {"crop": unrain.Box(5, 8, 300, 377), "orientation": 3}
    unrain.write(to_raw(RAINY_SCENE[::-1, ::-1], **fields), tmp_path / "a.dng")
    output = unrain.Derainer("reference").remove_file(tmp_path / "a.dng")
    rainy, clean = (
        unrain.develop(to_raw(x[::-1, ::-1], **fields)).pixels for x in (RAINY_SCENE, CLEAN_SCENE)
    )
    assert output.name == "a-unrain.tiff"
    assert compute_rmse(unrain.read(output).pixels, clean) < 0.5 * compute_rmse(rainy, clean)


@given(st.integers(1, 8), st.sampled_from(["RGGB", "GRBG", "BGGR"]), *[st.integers(0, 3)] * 4)
def test_crop_upright_preserves_pixel_colour_and_level(orientation, pattern, a, b, c, d):
    black, crop = (100, 200, 300, 400), unrain.Box(a, b, 8 + c, 9 + d)
    flat_scene = np.tile([0.2, 0.4, 0.9], (15 + a, 16 + d, 1))
    raw = to_raw(flat_scene, pattern, black, orientation=orientation, crop=crop)
    upright_raw = crop_upright(raw)
    assert np.array_equal(upright_raw.mosaic, view_upright(raw.mosaic[crop.slices], orientation))
    expected_raw = to_raw(
        np.tile(flat_scene[0, 0], (*upright_raw.mosaic.shape, 1)),
        upright_raw.pattern,
        upright_raw.black,
    )
    assert np.array_equal(expected_raw.mosaic, upright_raw.mosaic)
    box = get_display_box(raw)
    assert np.allclose(Warp.from_crop(raw, box[2:])(np.array([box.left, box.top])), 0)


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_downscale_raw_preserves_colour_alignment(factor):
    y, x = np.mgrid[:48, :72]
    downscaled_raw = downscale_raw(
        unrain.Raw((1000 + 300 * y + 200 * x).astype(np.uint16), "GRBG", 0, 65535), factor
    )
    y, x = (np.mgrid[: 48 // factor, : 72 // factor] + 0.5) * factor - 0.5
    assert downscaled_raw.pattern == "GRBG"
    assert np.abs(downscaled_raw.mosaic - (1000 + 300 * y + 200 * x))[2:-2, 2:-2].max() < (
        1 if factor % 2 == 0 else 170
    )


def test_unguided_reference_network_trains_with_its_rain_branch_frozen(tmp_path):
    stored_directory = REPOSITORY_ROOT / "tests/stored"
    base, progress = load_network(stored_directory / "model-1.unrain")
    for seed in range(2):
        unrain.write(unrain.Picture(to_pixels(make_scene(seed=seed))), tmp_path / f"{seed}.jpg")
    levels = Levels(**base.shape.model_dump(include=set(Levels.model_fields)))
    settings = {"steps": 2, "batch": {"reference": 2}, "network": ReferenceShape(rain=levels)}
    recipe = progress.recipe.model_copy(update=settings)
    with pytest.raises(unrain.RecipeError, match="start_from"):
        train(recipe, tmp_path, tmp_path / ".none")
    start_path, heads = stored_directory / "model-1.unrain", []
    for name in (".from-base", ".from-reference"):
        train(recipe, tmp_path, tmp_path / name, start_from=start_path)
        trained_network = load_network(start_path := tmp_path / name / CHECKPOINT_NAME)[0]
        assert all(
            x.equal(base.state_dict()[k]) for k, x in trained_network.finder.state_dict().items()
        )
        heads.append(trained_network.colour.head.weight)
    assert not torch.equal(*heads)


def test_embedded_jpeg_aligns(data):
    path = data / "cameras/panasonic-lx7.rw2"
    jpeg = np.frombuffer(rawpy.imread(str(path)).extract_thumb().data, np.uint8)
    raw, picture = unrain.read(path), unrain.Picture(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))
    scale = len(picture.pixels) / len(raw.visible)
    assert np.allclose(estimate_alignment(raw, picture).warp.linear, scale * np.eye(2), atol=0.05)
    with pytest.raises(unrain.AlignmentError):
        estimate_alignment(unrain.read(data / "cameras/canon-s40.crw"), picture)


@pytest.mark.skipif(not shutil.which("darktable-cli"), reason="darktable is not installed")
def test_external_references_gain_7_db_and_exceed_picture_only_psnr(
    data, tmp_path, default_derainer
):
    """On every sixth pair; `docs/model-card.md` has all 16."""
    for subdirectory in ("rainy", "clean"):
        (tmp_path / subdirectory).mkdir()
        for path in sorted((data / "raw-rain" / subdirectory).iterdir())[::6]:
            shutil.copyfile(path, tmp_path / subdirectory / path.name)
    run_python((REPOSITORY_ROOT / "tools/render_references.py").read_text(), tmp_path, tmp_path)
    for program in ("libraw", "darktable"):
        evaluation = unrain.evaluate(tmp_path / program, unrain.Derainer("reference"))
        assert not evaluation.failures
        assert evaluation.output.psnr > evaluation.input.psnr + 7
        assert (
            evaluation.output.psnr
            > unrain.evaluate(tmp_path / program / "rendered", default_derainer).output.psnr
        )

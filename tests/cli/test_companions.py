"""Masks, rain layers and RAW+JPEG pairs in `remove`, the totals, and the rain score in `info`."""

import json
import re
import subprocess
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from scenes import (
    add_rain,
    compute_rmse,
    make_scene,
    make_textured_scene,
    read_directory,
    reorient_raw,
    requires_program,
    to_pixels,
    to_raw,
)
from typer.testing import CliRunner
from videos import decode_video, run_ffmpeg

import unrain
from unrain.batch.tasks import load_mask
from unrain.cli import app
from unrain.engine.photos import get_samples
from unrain.engine.runtime import Session
from unrain.photo.patterns import X_TRANS

CLEAN_SCENE = make_textured_scene(240, 320)
RAINY_SCENE = add_rain(CLEAN_SCENE)
RIGHT_HALF = np.uint8([[0, 0, 255, 255]] * 3)


@pytest.fixture
def invoke_command(input_directory, derainer, monkeypatch):
    """Run a command in `input_directory`, without a child process or a new model."""
    monkeypatch.chdir(input_directory)
    monkeypatch.setattr("unrain.Derainer", lambda *arguments, **options: derainer)
    monkeypatch.setattr("unrain.cli.console.suppress_native_stderr", nullcontext)
    monkeypatch.setattr("unrain.batch.decoder.is_descriptor", lambda path: True)
    return lambda command: CliRunner().invoke(app, command, catch_exceptions=False)


@pytest.fixture
def run_json(invoke_command):
    return lambda command: json.loads(invoke_command(f"{command} --json").stdout)["files"]


def write_mask(path, mask=RIGHT_HALF):
    Image.fromarray(mask).save(path)


def write_pair(stem, picture_scene=RAINY_SCENE, suffix="JPG"):
    unrain.write(to_raw(RAINY_SCENE), f"{stem}.dng")
    unrain.write(unrain.Picture(to_pixels(picture_scene)), f"{stem}.{suffix}")


def get_changed_halves(source, output):
    is_changed = get_samples(unrain.read(source)) != get_samples(unrain.read(output))
    return [half.any() for half in np.hsplit(is_changed, 2)]


def test_sidecar_mask_is_used_reported_and_not_a_source(invoke_command, run_json):
    write_mask("a-mask.png")
    unrain.write(unrain.Picture(to_pixels(make_scene())), "carnival-mask.png")
    result = invoke_command("remove a-mask.png a.DNG --strength 2")
    assert (result.stdout, result.exit_code) == ("a-unrain.dng\n", 0)
    assert "a.DNG: used the mask a-mask.png" in result.stderr
    assert get_changed_halves("a.DNG", "a-unrain.dng") == [False, True]
    expected_names = ["a.DNG", "carnival-mask.png", "day/b.jpg"]
    assert [str(job.source) for job in unrain.plan(".")] == expected_names
    assert [record["file"] for record in run_json("info .")] == expected_names
    assert [job.source.name for job in unrain.plan(Path().glob("*.png"))] == ["carnival-mask.png"]
    assert [record["mask"] for record in run_json("info a-mask.png a.DNG")] == ["a-mask.png"]
    assert "is a mask, not a photo" in invoke_command("remove a-mask.png").stderr
    assert "never overwritten" in invoke_command("remove a.DNG -o a-mask.png --overwrite").stderr


def test_changed_mask_invalidates_output(invoke_command, run_json):
    invoke_command("remove a.DNG")
    write_mask("a-mask.png")
    assert "kept; it was made without the mask" in invoke_command("remove a.DNG").stderr
    [record] = run_json("remove a.DNG")
    assert (record["status"], record["output"]) == ("skipped", "a-unrain-2.dng")
    write_mask("a-mask.png", ~RIGHT_HALF)
    [record] = run_json("remove a.DNG --overwrite")
    assert (record["output"], record["mask"]) == ("a-unrain.dng", "a-mask.png")
    assert get_changed_halves("a.DNG", "a-unrain.dng") == [True, False]


def test_mask_option_overrides_sidecar_and_is_not_a_source(run_json):
    write_mask("a-mask.png")
    write_mask("left.png", ~RIGHT_HALF)
    assert [x["input"] for x in run_json("remove . --mask left.png")] == ["a.DNG", "day/b.jpg"]
    assert get_changed_halves("a.DNG", "a-unrain.dng") == [True, False]


def test_mask_of_other_aspect_ratio_fails_with_both_sizes(invoke_command):
    write_mask("a-mask.png", np.zeros((50, 50), np.uint8))
    result = invoke_command("remove a.DNG")
    assert (result.exit_code, result.stdout) == (1, "")
    assert re.search(r"a-mask.png: .*50 x 50.*128 x 96", result.stderr)


def test_remove_file_applies_mask_of_reference(invoke_command, derainer):
    write_pair("c", suffix="png")
    write_mask("c-mask.png")
    output = derainer.remove_file("c.dng", reference="c.png", rain_layer=True)
    assert get_changed_halves("c.png", output) == [False, True]
    expected = (unrain.read("c.png").pixels.astype(int) - unrain.read(output).pixels).clip(0) * 257
    assert np.array_equal(tifffile.imread("c-rain.tiff"), expected)


def test_burst_applies_mask_and_writes_layer_of_each_frame(run_json):
    for index in range(3):
        unrain.write(to_raw(add_rain(CLEAN_SCENE, index)), f"burst/{index}.dng")
    write_mask("burst/0-mask.png", RIGHT_HALF[:1])
    write_mask("burst/1-mask.png")
    records = run_json("remove burst --burst --rain-layer")
    assert [record["status"] for record in records] == ["failed", "done", "done"]
    assert get_changed_halves("burst/1.dng", "burst/1-unrain.dng") == [False, True]
    assert get_changed_halves("burst/2.dng", "burst/2-unrain.dng") == [True, True]
    expected = unrain.compute_rain_layer(*map(unrain.read, ("burst/1.dng", "burst/1-unrain.dng")))
    assert np.array_equal(tifffile.imread("burst/1-rain.tiff"), expected.pixels)


@requires_program("ffmpeg")
@pytest.mark.parametrize("video_filter", ["null", "setfield=tff", "setsar=2"])
def test_video_applies_mask(run_json, video_filter):
    for index in range(2):
        Image.fromarray(to_pixels(add_rain(make_scene(), index))).save(f"{index}.png")
    run_ffmpeg(f"-i %d.png -vf {video_filter} -c:v ffv1 -pix_fmt yuv444p c.mkv")
    write_mask("c-mask.png", np.zeros((96, 96), np.uint8))
    assert "96 x 96" in run_json("remove c.mkv")[0]["error"]
    write_mask("c-mask.png", RIGHT_HALF.repeat(2 if video_filter == "setsar=2" else 1, 1))
    [record] = run_json("remove c.mkv")
    before, after = (decode_video(x, "yuv444p", (96, 128)) for x in ("c.mkv", record["output"]))
    assert [half.any() for half in np.dsplit(before != after, 2)] == [False, True]


def test_rain_layer_is_written_when_missing_and_is_not_a_source(invoke_command, run_json):
    invoke_command("remove a.DNG")
    output_time = Path("a-unrain.dng").stat().st_mtime_ns
    assert "a-rain.tiff" in invoke_command("remove a.DNG --rain-layer").stdout
    assert Path("a-unrain.dng").stat().st_mtime_ns == output_time
    layer = tifffile.imread("a-rain.tiff")
    assert (layer.dtype, layer.shape, layer.any()) == (np.uint16, (96, 128, 3), True)
    [record] = run_json("remove a.DNG --rain-layer")
    assert (record["status"], record["rain_layer"]) == ("skipped", "a-rain.tiff")
    tifffile.imwrite("heavy-rain.tiff", layer)
    names = ["a.DNG", "a-rain.tiff", "heavy-rain.tiff"]
    assert [job.source.name for job in unrain.plan(names)] == names[::2]
    assert [job.source.name for job in unrain.plan(".")] == ["a.DNG", "b.jpg", "heavy-rain.tiff"]


def test_rain_layer_never_replaces_foreign_file(run_json):
    Path("a-rain.tiff").write_bytes(b"foreign")
    for strength in (1, 0.5):
        [record] = run_json(f"remove a.DNG --rain-layer --overwrite --strength {strength}")
        assert (record["status"], record["rain_layer"]) == ("done", "a-rain-2.tiff")
    assert Path("a-rain.tiff").read_bytes() == b"foreign"


def test_pair_runs_mosaic_networks_once(run_json, derainer, monkeypatch):
    write_pair("c")
    channel_counts, run_session = [], Session.run

    def record_run(session, inputs):
        channel_counts.append(len(inputs["values"]))
        return run_session(session, inputs)

    monkeypatch.setattr(Session, "run", record_run)
    raw, picture = run_json("remove c.dng --pairs --rain-layer --strength 0.8")
    assert sorted(channel_counts) == [1, 3, 4]
    assert (picture["raw"], picture["fallback"]) == ("c.dng", None)
    assert (raw["rain_layer"], picture["rain_layer"]) == ("c-rain.tiff", "c.JPG-rain.tiff")
    assert picture["strength"] == pytest.approx(0.8 * picture["score"]) == raw["strength"]
    expected_raw = derainer.remove(unrain.read("c.dng"), 0.8)
    assert np.array_equal(unrain.read(raw["output"]).mosaic, expected_raw.mosaic)
    [reference] = run_json("remove c.dng --reference c.JPG -o d.jpg --strength 0.8")
    assert (reference["score"], reference["strength"]) == (raw["score"], raw["strength"])
    assert compute_rmse(unrain.read("d.jpg").pixels, unrain.read(picture["output"]).pixels) < 0.7
    Path(raw["output"]).unlink()
    records = run_json("remove c.JPG --pairs --strength 0.8")
    assert [record["status"] for record in records] == ["done", "skipped"]
    assert run_json("remove c.JPG --overwrite")[0]["output"] == "c-unrain.JPG"


def test_pair_falls_back_to_picture_alone(invoke_command, derainer):
    write_pair("other", add_rain(make_textured_scene(240, 320, seed=5), seed=5))
    write_pair("bad_raw")
    write_pair("bad_picture")
    for name in ("bad_raw.dng", "bad_picture.JPG"):
        Path(name).write_bytes(b"")
    result = invoke_command("remove other.dng bad_raw.dng bad_picture.dng --pairs -o out")
    assert "other.JPG: processed without other.dng: cannot be aligned" in result.stderr
    assert "bad_raw.JPG: processed without bad_raw.dng: the file is empty" in result.stderr
    assert "unrain: bad_picture.JPG: the file is empty" in result.stderr
    assert "4 done, 0 dry, 0 skipped, 2 failed" in result.stderr
    expected = unrain.read(derainer.remove_file("other.JPG")).pixels
    assert np.array_equal(unrain.read("out/other-unrain.JPG").pixels, expected)


def write_cropped_pair(stem, picture_scene=RAINY_SCENE):
    """Write a 4:3 RAW file, stored rotated, and a 16:9 JPEG of its rows 40 to 220."""
    unrain.write(reorient_raw(to_raw(RAINY_SCENE, black=(256,) * 4), 6), f"{stem}.dng")
    unrain.write(unrain.Picture(to_pixels(picture_scene[40:220])), f"{stem}.jpg")


@pytest.mark.parametrize(("options", "mask_rows"), [("--pairs", slice(240)), ("", slice(40, 220))])
def test_mask_of_either_file_applies_to_both_crops(run_json, options, mask_rows):
    write_cropped_pair("c")
    mask = np.full((240, 320), 255, np.uint8)
    mask[:100, 80:] = 0
    write_mask("c-mask.png", mask[mask_rows][::2, ::2])
    records = run_json(f"remove c.dng c.jpg {options} --rain-layer")
    assert [(x["status"], x["fallback"]) for x in records] == [("done", None)] * 2
    for record, top in zip(records, (0, 40), strict=True):
        layer = tifffile.imread(record["rain_layer"])
        assert not layer[: 95 - top, 85:].any()
        assert layer[102 - top : 110 - top, 85:].any() and layer[: 95 - top, 65:78].any()


@pytest.mark.parametrize(("kind", "edge_columns"), [("mosaic", (80, 40)), ("picture", (120, 80))])
def test_painted_mask_follows_crop_of_equal_aspect_ratio(
    in_process_decoder, tmp_path, kind, edge_columns
):
    raw, picture = to_raw(RAINY_SCENE), unrain.Picture(to_pixels(RAINY_SCENE[30:210, 40:280]))
    unrain.write(raw, tmp_path / "c.dng")
    unrain.write(picture, tmp_path / "c.jpg")
    mask = np.full((raw.mosaic if kind == "mosaic" else picture.pixels).shape[:2], 255, np.uint8)
    mask[:, :80] = 0
    metadata = PngInfo()
    metadata.add_text("unrain:SourceKind", kind)
    Image.fromarray(mask).save(tmp_path / "c-mask.png", pnginfo=metadata)
    for photo, name, column in zip((raw, picture), ("c.jpg", "c.dng"), edge_columns, strict=True):
        result = load_mask(tmp_path / "c-mask.png", photo, tmp_path / name)
        assert (result[:, : column - 1] == 0).all() and (result[:, column + 1 :] == 255).all()


def test_mask_of_raw_applies_to_reference_and_page(run_json, derainer):
    write_cropped_pair("c")
    write_mask("c-mask.png")
    [record] = run_json("remove c.dng --reference c.jpg -o d.png --rain-layer")
    layer = tifffile.imread(record["rain_layer"])
    assert (layer[:, :120].any(), layer[:, 200:].any()) == (False, True)
    assert unrain.compare(["c.jpg"], "c.html", derainer) == []


def test_mask_of_unaligned_partner_fails_with_both_sizes(run_json):
    write_cropped_pair("c", add_rain(make_textured_scene(240, 320, seed=5), seed=5))
    write_mask("c-mask.png", np.zeros((120, 160), np.uint8))
    raw, picture = run_json("remove c.dng --pairs")
    assert raw["status"] == "done"
    assert re.search(r"160 x 120.*320 x 180", picture["error"])


@requires_program("heif-enc")
def test_raw_guides_heif_of_its_pair(run_json):
    write_pair("c", suffix="png")
    subprocess.run(
        ["heif-enc", "-q", "90", "c.png", "-o", "c.HIF"], check=True, capture_output=True
    )
    _, record = run_json("remove c.dng --pairs")
    assert (record["output"], record["raw"], record["fallback"]) == ("c-unrain.HIF", "c.dng", None)
    subprocess.run(["heif-convert", record["output"], "d.png"], check=True, capture_output=True)
    before, after = (np.array(Image.open(name)) for name in ("c.png", "d.png"))
    clean = to_pixels(CLEAN_SCENE)
    assert compute_rmse(after, clean) < 0.6 * compute_rmse(before, clean)


@pytest.mark.parametrize("pattern", ["GBRG", X_TRANS])
def test_remove_from_with_estimate_matches_result_without(derainer, pattern):
    raw, pixels = to_raw(RAINY_SCENE, pattern), to_pixels(RAINY_SCENE)
    if pattern != X_TRANS:
        raw = reorient_raw(replace(raw, black=(256,) * 4), 6)
    expected, estimate = derainer.remove_from(pixels, raw), derainer.estimate(raw)
    result = derainer.remove_from(pixels, raw, estimate=estimate)
    assert compute_rmse(result, expected) < 0.15 * compute_rmse(pixels, expected)
    with pytest.raises(unrain.InvalidValueError, match="another photo"):
        derainer.remove_from(pixels, to_raw(CLEAN_SCENE), estimate=estimate)


@pytest.mark.parametrize(
    "arguments", ["c.dng --pairs --burst", "c.dng --pairs -o d.dng", "c.mp4 --rain-layer"]
)
def test_conflicting_options_write_nothing(invoke_command, arguments):
    write_pair("c")
    initial_contents = read_directory(Path())
    assert invoke_command(f"remove {arguments}").exit_code == 2
    assert read_directory(Path()) == initial_contents


def test_batch_ends_with_totals(invoke_command):
    invoke_command("remove a.DNG")
    unrain.write(to_raw(make_scene()), "dry.dng")
    Path("empty.nef").touch()
    last_line = invoke_command("remove .").stderr.splitlines()[-1]
    assert re.match(r"unrain: 1 done, 1 dry, 1 skipped, 1 failed in \d", last_line)


def test_info_reports_rain_score(invoke_command, run_json, derainer, monkeypatch):
    unrain.write(to_raw(make_scene()), "dry.dng")
    scores = {record["file"]: record["rain_score"] for record in run_json("info .")}
    expected = {name: derainer.analyse(unrain.read(name)).score for name in scores}
    assert (len(scores), scores) == (3, pytest.approx(expected, abs=1e-4))
    assert f"rain score     {scores['dry.dng']}\n" in invoke_command("info dry.dng").stdout

    def raise_model_error(*arguments):
        raise unrain.ModelError("no such graph")

    monkeypatch.setattr(Session, "run", raise_model_error)
    [record] = run_json("info a.DNG")
    assert (record["width"], record["rain_score"]) == (128, None)
    assert record["score_error"] == "no such graph"


def test_outcome_is_dry_only_if_no_rain_was_found(invoke_command, derainer):
    unrain.write(to_raw(make_scene()), "dry.dng")
    write_mask("a-mask.png", 0 * RIGHT_HALF)
    for strength, expected in ((1, [False, True]), (0, [False, False])):
        outcomes = unrain.run_jobs(derainer, unrain.plan(["a.DNG", "dry.dng"]), strength=strength)
        assert [(x.changed, x.is_dry) for x in outcomes] == [(False, dry) for dry in expected]

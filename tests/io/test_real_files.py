"""Real camera files and the test sets. These are skipped unless UNRAIN_DATA is set."""

import json
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import rawpy
from editors import RENDERERS
from scenes import compute_rmse, requires_program, run_command

import unrain

BAYER_FILES = [
    "nikon-d1.nef",
    "nikon-d2h.nef",
    "panasonic-lx7.rw2",
    "canon-s40.crw",
    "gopro-hero6.dng",
]


@pytest.fixture(scope="module", params=BAYER_FILES)
def source_and_output(request, data, derainer, tmp_path_factory):
    source = data / "cameras" / request.param
    return source, derainer.remove_file(
        source, tmp_path_factory.mktemp("dng") / "a.dng", strength=0
    )


def develop_half_size(path):
    with rawpy.imread(str(path)) as raw:
        return raw.postprocess(use_camera_wb=True, half_size=True, adjust_maximum_thr=0)


def write_large_streak_pair(data, directory):
    """Write a 12 MP pair with Rain100L's streaks, upscaled by 5, composited in linear light."""
    clean = unrain.read(data / "cameras/gopro-hero6.dng")
    layers = []
    for path in sorted((data / "rain100l/rainy").iterdir()):
        rainy, clean_pixels = (
            unrain.read(p).to_rgb8() / 255 for p in (path, data / "rain100l/clean" / path.name)
        )
        layers += [(rainy - clean_pixels).mean(2).clip(0)] if len(clean_pixels) == 321 else []
    layer = cv2.resize(np.block([layers[:2], layers[2:4]]), None, None, 5, 5, cv2.INTER_CUBIC)
    rainy, (height, width) = replace(clean, mosaic=clean.mosaic.copy()), clean.size
    intensity = np.tile(
        1 / np.array(clean.white_balance)[clean.cell_colours], (height // 2, width // 2)
    )
    intensity *= 6 * clean.compute_site_means().max() * (clean.white - clean.cell_black.mean())
    coverage = layer[:height, :width].clip(0, 1)
    blended_counts = rainy.visible + coverage * (
        clean.cell_black.mean() + intensity - rainy.visible
    )
    rainy.visible[:] = np.rint(blended_counts).clip(0, clean.white)
    unrain.write(rainy, directory / "rainy/a.dng")
    unrain.write(clean, directory / "clean/a.dng")
    return directory


def test_zero_strength_output_matches_source_in_libraw(source_and_output):
    source, output = (rawpy.imread(str(path)) for path in source_and_output)
    assert np.array_equal(source.raw_image, output.raw_image)
    assert source.sizes == output.sizes
    a, b = (raw.postprocess(use_camera_wb=True, half_size=True) for raw in (source, output))
    assert np.abs(a.astype(int) - b).max() <= 1


def test_kdc_output_develops_like_source(data, tmp_path):
    """The file has no white balance, and a matrix that rawpy does not expose."""
    source = data / "cameras/kodak-dc120.kdc"
    unrain.write(unrain.read(source), tmp_path / "a.dng")
    assert compute_rmse(*map(develop_half_size, (source, tmp_path / "a.dng"))) < 0.6


@pytest.mark.parametrize(
    "name", ["kodak-dc120.kdc", "canon-s40.crw", "nikon-d2h.nef", "canon-6d-lossy-linear.dng"]
)
def test_read_rejects_erased_compressed_data(data, tmp_path, name):
    content = bytearray((data / "cameras" / name).read_bytes())
    content[len(content) * 3 // 4 : len(content) * 3 // 4 + 2048] = bytes(2048)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(unrain.CorruptError, match="damaged"):
        unrain.read(tmp_path / name)


def test_crw_with_auto_white_balance_develops_like_source(data, tmp_path):
    """Without the S40's record 0x102C of gains, LibRaw reports "auto", as for a D30."""
    content = (data / "cameras/canon-s40.crw").read_bytes()
    content = content.replace(*(struct.pack("<HI", code, 256) for code in (0x102C, 0x10FF)))
    (source := tmp_path / "a.crw").write_bytes(content)
    assert rawpy.imread(str(source)).camera_whitebalance[0] == -1
    unrain.write(unrain.read(source), tmp_path / "a.dng")
    assert compute_rmse(*map(develop_half_size, (source, tmp_path / "a.dng"))) < 0.6


@requires_program("darktable-cli")
def test_darktable_colours_match_libraw(source_and_output, tmp_path):
    source_path, output = source_and_output
    command = ["darktable-cli", output, tmp_path / "a.png", "--width", "300", "--height", "300"]
    options = ["--core", "--configdir", tmp_path, "--cachedir", tmp_path, "--library", ":memory:"]
    subprocess.run(command + options, check=True, capture_output=True)
    rendered_pixels = unrain.read(tmp_path / "a.png").to_rgb8()
    with rawpy.imread(str(source_path)) as source:
        expected = source.postprocess(use_camera_wb=True, half_size=True, gamma=(2.4, 12.92))
    a, b = (x.mean((0, 1)) / x.mean() for x in (rendered_pixels, expected))
    assert np.allclose(a, b, atol=0.05)


@pytest.mark.parametrize("render_file", RENDERERS)
@pytest.mark.parametrize("name", ["gopro-hero6.dng", "canon-6d-lossy-linear.dng"])
def test_zero_strength_camera_dng_renders_like_source(data, derainer, tmp_path, name, render_file):
    source = data / "cameras" / name
    output = derainer.remove_file(source, tmp_path / "a.dng", strength=0)
    assert compute_rmse(render_file(output), render_file(source)) < 1


def test_camera_files_convert_or_fail_with_advice(data, tmp_path):
    dump = ["--size", "768x512", "--pattern", "RGGB", "--levels", 0, 16383]
    options = ["--model", "fast", "--format", "jpg", "--json"]
    process = run_command("remove", data / "cameras", "-o", tmp_path, *dump, *options)
    errors = {Path(f["input"]).name: f["error"] for f in json.loads(process.stdout)["files"]}
    assert "give unrain the TIFF" in errors.pop("canon-g1-cmyg.crw")
    assert "convert it to DNG" in errors.pop("gopro-hero6-vc5.gpr")
    assert list(errors.values()) == [None] * 8
    for path in tmp_path.iterdir():
        colour = unrain.read(path).pixels.mean((0, 1))
        assert colour.min() > max(0.5 * colour.max(), 20), path.name


@requires_program("exiftool")
def test_output_passes_exiftool_validation(source_and_output):
    tags = ["-Model", "-ISO", "-DateTimeOriginal", "-Validate"]
    source, output = json.loads(
        subprocess.check_output(["exiftool", "-json", *tags, *source_and_output])
    )
    assert output["Validate"] == "OK"
    assert output["Model"] in source["Model"]
    assert output["DateTimeOriginal"] == source["DateTimeOriginal"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("canon-g1-cmyg.crw", "four-colour"),
        ("gopro-hero6-vc5.gpr", "VC-5"),
        ("headerless-768x512-rggb.raw", "no RAW header"),
    ],
)
def test_read_rejects_unsupported_camera_file(data, name, cause):
    with pytest.raises(unrain.UnsupportedError, match=cause):
        unrain.read(data / "cameras" / name)


@pytest.mark.parametrize("name", [*BAYER_FILES, "kodak-dc120.kdc", "canon-6d-lossy-linear.dng"])
def test_truncated_camera_file_prints_one_error_line(data, tmp_path, name):
    source_bytes = (data / "cameras" / name).read_bytes()
    truncated_paths = [tmp_path / f"{percentage}-{name}" for percentage in (1, 30, 50, 80, 97)]
    for path in truncated_paths:
        path.write_bytes(source_bytes[: len(source_bytes) * int(path.name.split("-")[0]) // 100])
    result = run_command("remove", *truncated_paths)
    assert (result.returncode, set(tmp_path.iterdir())) == (1, set(truncated_paths))
    for path, line in zip(truncated_paths, result.stderr.splitlines()[:-1], strict=True):
        assert line.startswith(f"unrain: {path}: truncated")


@pytest.mark.parametrize(
    ("name", "input_psnr", "min_psnr"),
    [("raw-rain", 26.85, 35.5), ("rain100l", 26.90, 34.5), ("spa", 22.62, 30)],
)
def test_default_model_reaches_min_psnr(data, default_derainer, name, input_psnr, min_psnr):
    result = unrain.evaluate(data / name, default_derainer)
    assert not result.failures
    assert result.input.psnr == pytest.approx(input_psnr, abs=0.005)
    assert result.output.psnr >= min_psnr


@pytest.mark.parametrize("name", BAYER_FILES)
def test_rain_free_camera_file_is_unchanged(data, default_derainer, name):
    raw = unrain.read(data / "cameras" / name)
    assert np.array_equal(default_derainer.remove(raw).mosaic, raw.mosaic)


def test_read_detects_raw_with_tif_extension(data, tmp_path):
    (tmp_path / "a.TIF").write_bytes((data / "cameras/nikon-d2h.nef").read_bytes())
    assert unrain.read(tmp_path / "a.TIF").size == (1648, 2482)


def test_remove_handles_upscaled_streaks(data, default_derainer, tmp_path):
    result = unrain.evaluate(write_large_streak_pair(data, tmp_path), default_derainer)
    assert result.output.psnr >= result.input.psnr + 6

"""The layouts of sets, stored predictions, and the tables of `evaluate`."""

import csv
import json

import numpy as np
import pytest
from scenes import add_rain, make_scene, to_pixels, to_raw
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio
from typer.testing import CliRunner

import unrain
from unrain.cli import app
from unrain.score.layout import find_pairs

pytestmark = pytest.mark.usefixtures("in_process_decoder")
NAMES = ("1", "2", "10")
CLEAN = {name: to_pixels(make_scene(32, 48, int(name))) for name in NAMES}
RAINY = {name: to_pixels(add_rain(make_scene(32, 48, int(name)), int(name))) for name in NAMES}


def write_pictures(directory, template, pictures):
    for name, pixels in pictures.items():
        unrain.write(unrain.Picture(pixels), directory / template.format(name))


def write_set(directory, rainy_template="rainy/{}.png", clean_template="clean/{}.png"):
    write_pictures(directory, rainy_template, RAINY)
    write_pictures(directory, clean_template, CLEAN)
    return directory


def compute_expected_psnr(pictures):
    lumas = ([rgb2ycbcr(x[name])[..., 0].round() for x in (CLEAN, pictures)] for name in NAMES)
    return np.mean([min(peak_signal_noise_ratio(*x, data_range=255), 60) for x in lumas])


def invoke_evaluate(*arguments):
    return CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("rainy", "clean"),
    [
        ("rainy/{}.png", "clean/{}.png"),
        ("input/{}.png", "target/{}.tif"),
        ("Input/a{}.PNG", "GT/A{}.png"),
        ("input/{}.png", "groundtruth/{}.png"),
        ("rain/{}.png", "norain/{}.png"),
        ("rain/rain-00{}.png", "norain/norain-00{}.png"),
        ("rain/{}.png", "gt/{}gt.png"),
        ("rainy/scene/{}.png", "gt/scene/{}_gt.png"),
        ("rain/X2/norain-{}x2.png", "norain/norain-{}.png"),
        ("input/{}.png", "target/{}x2.png"),
        ("Rain-00{}.png", "NoRain-00{}.png"),
        ("rainy/rain-00{}.png", "norain-00{}.png"),
        ("{}.png", "{}GT.png"),
        ("{}x2.png", "{}.png"),
        ("{}_rain.png", "{}_clean.png"),
    ],
)
def test_layout_scores_match_scikit_image(tmp_path, derainer, rainy, clean):
    directory = write_set(tmp_path / "set", rainy, clean)
    outputs = {name: derainer.remove(pixels) for name, pixels in RAINY.items()}
    write_pictures(tmp_path / "by-rainy", rainy.split("/", 1)[-1], outputs)
    write_pictures(tmp_path / "by-clean", clean.split("/", 1)[-1], outputs)
    results = [unrain.evaluate(directory, predictions=x) for x in tmp_path.glob("by-*")]
    for result in (*results, unrain.evaluate(directory, derainer)):
        assert (len(result.photos), result.failures) == (3, [])
        assert result.input.psnr == pytest.approx(compute_expected_psnr(RAINY), abs=0.01)
        assert result.output.psnr == pytest.approx(compute_expected_psnr(outputs), abs=0.01)


def test_find_pairs_names_unpaired_and_ambiguous_files(tmp_path):
    unpaired_names = {"rain-2.png", "norain-3.png", "rain-4.png", "rain-4.jpg", "norain-4.png"}
    for name in (*unpaired_names, "rain-1.png", "norain-1.png", "rainstreak-1.png"):
        (tmp_path / name).touch()
    pairs, failures = find_pairs(tmp_path)
    assert pairs == {"rain-1": (tmp_path / "rain-1.png", tmp_path / "norain-1.png")}
    assert sorted(x.path.name for x in failures) == sorted(unpaired_names)
    assert "has the same name as rain-4.jpg" in [x.cause for x in failures]


def test_command_names_unpaired_files_and_counts_worse_photos(tmp_path):
    directory = write_set(tmp_path / "set")
    write_pictures(directory, "rainy/{}.png", {"extra": RAINY["1"]})
    outputs = {"1": CLEAN["1"], "2": 255 - CLEAN["2"], "7": CLEAN["1"]}
    write_pictures(tmp_path / "outputs", "{}-unrain.png", outputs)
    result = invoke_evaluate(directory, "--predictions", tmp_path / "outputs")
    assert result.exit_code == 1
    assert result.stdout.splitlines()[0].endswith("1 got worse")
    for message in ("extra.png: has no counterpart", "10.png: has no prediction", "7-unrain.png"):
        assert message in result.stderr


def test_raw_predictions_match_model_scores(tmp_path, derainer):
    rainy = to_raw(add_rain(make_scene()))
    raws = {"set/rainy": rainy, "set/clean": to_raw(make_scene()), "out": derainer.remove(rainy)}
    for name, raw in raws.items():
        unrain.write(raw, tmp_path / name / "a.dng")
    actual = unrain.evaluate(tmp_path / "set", predictions=tmp_path / "out")
    assert actual == unrain.evaluate(tmp_path / "set", derainer)


def test_several_sets_give_one_table_and_csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_set(tmp_path / "a", "rainy/00{}.png", "clean/00{}.png")
    write_set(tmp_path / "b", "input/=1+{},é.png", "gt/=1+{},é.png")
    write_pictures(tmp_path, "out/a/00{}.png", CLEAN)
    write_pictures(tmp_path, "out/b/=1+{},é.png", RAINY)
    arguments = ["a", "b", "--predictions", "out"]
    result = invoke_evaluate(*arguments, "--csv", "rows.csv")
    input_psnr = f"{compute_expected_psnr(RAINY):.2f}"
    table = [line.split() for line in result.stdout.splitlines()[-2:]]
    assert [(*row[:3], row[4]) for row in table] == [
        ("a", "3", input_psnr, "60.00"),
        ("b", "3", input_psnr, input_psnr),
    ]
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8").splitlines()))
    assert [(x["set"], x["name"]) for x in rows[::3]] == [("a", "001.png"), ("b", "'=1+1,é.png")]
    assert float(rows[0]["output_psnr"]) == 60
    sets = json.loads(invoke_evaluate(*arguments, "--json").stdout)["sets"]
    assert [(x["directory"], x["worse_count"]) for x in sets] == [("a", 0), ("b", 0)]
    assert "already exists" in invoke_evaluate(*arguments, "--csv", "rows.csv").stderr
    result = invoke_evaluate(*arguments, "--csv", "a/clean/001.png", "--overwrite")
    assert "is an input" in result.stderr
    assert invoke_evaluate(*arguments, "--burst").exit_code == 2

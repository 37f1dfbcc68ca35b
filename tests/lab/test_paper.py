import json
import shutil

import numpy as np
import pytest
import torch
from lab.helpers import (
    CPU,
    REPOSITORY_ROOT,
    STORED_DIRECTORY,
    invoke_command,
)
from scenes import compute_rmse, make_scene, read_directory, run_command, to_pixels, to_raw

import unrain
from unrain.engine.reference.align import Alignment
from unrain.engine.reference.frame import ReferenceFrame
from unrain.engine.reference.warp import Warp
from unrain.engine.runtime import Session
from unrain.lab.checkpoint import Checkpoint
from unrain.lab.data.set_samples import SetSampler, _load_sample
from unrain.lab.data.sets import Manifest, Settings
from unrain.lab.nets import backbones
from unrain.lab.nets.shapes import COLOUR_LEVELS, Levels
from unrain.lab.paper import isps
from unrain.lab.paper.phase import remove_in_phase
from unrain.lab.paper.presets import PRESETS
from unrain.lab.paper.reproduce import reproduce
from unrain.lab.paper.results import Plan, Result
from unrain.lab.paper.synth import synthesise
from unrain.lab.paper.tables import render_tables
from unrain.lab.train.recipe import read_recipe
from unrain.lab.train.run import CHECKPOINT_NAME, train
from unrain.lab.weights import load_network


@pytest.fixture(scope="module")
def photo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    for seed in range(3):
        unrain.write(unrain.Picture(to_pixels(make_scene(seed=seed))), directory / f"{seed}.png")
    unrain.write(to_raw(make_scene(97, 131), "GRBG", orientation=6), directory / "nested" / "é.dng")
    unrain.write(unrain.Picture(to_pixels(make_scene())), directory / "nested" / "é.jpg")
    return directory


@pytest.fixture(scope="module")
def set_directory(photo_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("set")
    assert synthesise([photo_directory], directory) == []
    return directory


def test_set_has_four_angles_and_one_split_per_stem(set_directory):
    manifest = Manifest.load(set_directory)
    assert manifest.sources["nested/é.dng"] == manifest.sources["nested/é.jpg"]
    assert set(manifest.sources.values()) == {"train", "val", "test"}
    samples = manifest.list_samples(set_directory, "nested/é.dng")
    angles = [json.loads(sample.parameters.read_text())["angle_degrees"] for sample in samples]
    assert np.array_equal(np.digitize(angles, [-40, -20, 0, 20, 40]), [1, 2, 3, 4])
    for sample in samples:
        rainy, clean, rainy_picture, clean_picture, streaks = map(unrain.read, sample[:5])
        assert np.array_equal(
            clean.mosaic, np.rot90(to_raw(make_scene(97, 131), "GRBG").mosaic, -1)
        )
        added_counts, layer = rainy.mosaic.astype(int) - clean.mosaic, streaks.pixels[..., 0]
        assert not added_counts[layer == 0].any()
        assert added_counts[layer > 50].min() > 0
        assert rainy_picture.pixels.mean() > clean_picture.pixels.mean()


def test_synthesise_is_deterministic_and_resumable(photo_directory, set_directory, tmp_path):
    result = run_command("synth", photo_directory, "-o", tmp_path / "a")
    assert (result.returncode, result.stderr) == (0, "")
    assert read_directory(tmp_path / "a") == read_directory(set_directory)
    deleted_samples, intact_samples = (
        Manifest.load(set_directory).list_samples(tmp_path / "a", f"{n}.png") for n in (0, 1)
    )
    deleted_samples[2].clean_rendered.unlink()
    inode = intact_samples[0].rainy.stat().st_ino
    synthesise([photo_directory], tmp_path / "a")
    assert read_directory(tmp_path / "a") == read_directory(set_directory)
    assert intact_samples[0].rainy.stat().st_ino == inode
    with pytest.raises(unrain.OutputError, match="another seed"):
        synthesise([photo_directory], tmp_path / "a", Settings(seed=1))
    with pytest.raises(unrain.OutputError, match="another list of photos"):
        synthesise([photo_directory / "0.png"], tmp_path / "a")


@pytest.mark.parametrize("isp", ["demosaic", "exposure", "tone"])
def test_isp_setting_changes_only_renderings(photo_directory, set_directory, tmp_path, isp):
    synthesise([photo_directory], tmp_path, Settings(isp=isp), split="val")
    actual, baseline = (
        Manifest.load(directory).list_complete_samples(directory, "val")[0]
        for directory in (tmp_path, set_directory)
    )
    is_equal = [a.read_bytes() == b.read_bytes() for a, b in zip(actual, baseline, strict=True)]
    assert is_equal == [True, True, False, False, True, False]
    assert not (tmp_path / "train").exists()


def test_synth_skips_unreadable_files_and_applies_shrink(photo_directory, tmp_path):
    (tmp_path / "bad.nef").write_bytes(b"")
    files = (tmp_path / "bad.nef", photo_directory / "0.png")
    result = invoke_command(
        "synth", *files, "-o", tmp_path / "set", "--shrink", 4, "--split", 0, 0, 1
    )
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "bad.nef: the file is empty" in result.stderr
    assert unrain.read(tmp_path / "set/test/rainy/0.png-3.dng").mosaic.shape == (24, 32)


def test_synthesise_rejects_directory_without_manifest(photo_directory, tmp_path):
    (tmp_path / "train").mkdir()
    with pytest.raises(unrain.OutputError, match="use a new directory"):
        synthesise([photo_directory], tmp_path)


def test_synthesise_reproduces_stored_set(tmp_path):
    """A change to the renderer or the ISP that fails this test also changes the paper's tables."""
    stored_set = STORED_DIRECTORY / "set-1"
    manifest = Manifest.load(stored_set)
    synthesise([STORED_DIRECTORY / "set-1-photo.png"], tmp_path, manifest.settings)
    stored_samples, new_samples = (
        manifest.list_complete_samples(directory, "test") for directory in (stored_set, tmp_path)
    )
    assert len(stored_samples) == len(new_samples) == 1
    for stored_array, new_array in zip(
        _load_sample(stored_samples[0]), _load_sample(new_samples[0]), strict=True
    ):
        assert np.abs(stored_array.astype(float) - new_array).max() <= (
            1 if stored_array.dtype == np.uint8 else 0.003
        )
    assert unrain.evaluate(stored_set / "test").input.psnr < 35


def test_set_samples_match_engine_inputs(set_directory):
    for sample in Manifest.load(set_directory).list_complete_samples(set_directory, "train")[::4]:
        raw, picture = unrain.read(sample.rainy), unrain.read(sample.rainy_rendered)
        frame = ReferenceFrame(Alignment(raw, Warp.from_crop(raw, picture.pixels.shape)), picture)
        mosaics, pictures = _load_sample(sample)
        values = frame.read_tile(tuple(slice(0, size) for size in mosaics.shape[:2]))
        assert np.allclose(mosaics[..., 0], values[0], rtol=1e-3, atol=1e-4)
        assert np.allclose(pictures[..., :3] / 255, values[1:].transpose(1, 2, 0))


def test_in_phase_crops_match_across_kinds(set_directory):
    sampler = SetSampler(
        Manifest.load(set_directory).list_complete_samples(set_directory, "train"),
        32,
        CPU,
        in_phase=True,
    )
    reference, mosaic, picture = (
        sampler.sample_batch({kind: 5}, 3)[kind] for kind in ("reference", "mosaic", "picture")
    )
    assert torch.equal(reference.rainy, torch.cat([mosaic.rainy, picture.rainy], 1))
    assert torch.equal(reference.clean[:, 1:], picture.clean)


def test_picture_crops_cover_all_bayer_phases(set_directory):
    samples = Manifest.load(set_directory).list_complete_samples(set_directory, "train")[:1]
    picture = torch.from_numpy(_load_sample(samples[0])[1][..., :3]).permute(2, 0, 1) / 255
    windows = picture.unfold(1, 32, 1).unfold(2, 32, 1)
    crops = SetSampler(samples, 32, CPU).sample_batch({"picture": 40}, 0)["picture"].rainy
    phases = ((windows == crop[:, None, None]).all((0, 3, 4)).nonzero() % 2 for crop in crops)
    assert len({tuple(phase[0].tolist()) for phase in phases if len(phase)}) == 4


def test_remove_in_phase_matches_training_phase(set_directory, monkeypatch):
    derainer, recorded_inputs = unrain.Derainer(STORED_DIRECTORY / "model-1.unrain"), []
    run_graph = Session.run
    monkeypatch.setattr(
        Session, "run", lambda self, x: recorded_inputs.append(x["values"]) or run_graph(self, x)
    )
    for sample in Manifest.load(set_directory).list_complete_samples(set_directory, "train")[::4]:
        raw, picture = unrain.read(sample.rainy), unrain.read(sample.rainy_rendered)
        remove_in_phase(derainer, picture, raw, 1, True)
        training_input = _load_sample(sample)[1][:64, :64, :3] / 255
        assert np.allclose(recorded_inputs[-1][:, :64, :64].transpose(1, 2, 0), training_input)


def test_train_and_evaluate_accept_set(set_directory, tmp_path):
    recipe = read_recipe(STORED_DIRECTORY / "recipe-1.toml")
    assert train(recipe, set_directory, tmp_path).fraction_done == 1
    with pytest.raises(unrain.InvalidValueError, match="part of a synthesised set"):
        train(recipe, set_directory / "train", tmp_path / "other")
    for model in ("default", "reference"):
        evaluation = unrain.evaluate(set_directory / "val", unrain.Derainer(model))
        assert evaluation.output.psnr > evaluation.input.psnr + 3


# Computed by hand from Eq. 3, 5 and 7 to 9, for a linear value of 0.25.
@pytest.mark.parametrize(
    ("tone", "expected"),
    [("smoothstep", 0.5914), ("reinhard", 0.5114), ("cryengine", 0.5333), ("aces", 0.6639)],
)
def test_develop_maps_grey_through_tone_curve(tone, expected):
    raw = to_raw(np.full((20, 30, 3), 0.1), orientation=8)
    picture = isps.develop(raw, isps.Isp(tone=tone, luminance=0.25))
    assert picture.pixels.shape == (30, 20, 3)
    assert np.allclose(picture.pixels / 65535, expected, atol=0.003)


@pytest.mark.parametrize(
    ("name", "field"),
    [("demosaic", "demosaic"), ("exposure", "luminance"), ("tone", "tone"), ("aces", "tone")],
)
def test_isp_differs_from_simple_in_one_field(name, field):
    baseline, isp = (vars(isps.Isp.draw(x, np.random.default_rng(0))) for x in ("simple", name))
    assert [key for key in baseline if isp[key] != baseline[key]] == [field]


@pytest.mark.parametrize("name", ["simple", "aces"])
@pytest.mark.parametrize("luminance", [0.05, 0.7])
def test_clipped_highlights_stay_neutral(name, luminance):
    linear = np.full((32, 32, 3), 0.2)
    linear[:, :16] = 5
    isp = isps.Isp(tone=isps.Isp.draw(name, np.random.default_rng(0)).tone, luminance=luminance)
    assert np.ptp(isps.develop(to_raw(linear), isp).pixels[8, 8]) < 50


def test_develop_command_matches_library(photo_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(photo_directory / "nested/é.dng", tmp_path / "a.dng")
    options = ["--isp", "aces", "--luminance", 0.2]
    assert invoke_command("develop", "a.dng", *options).exit_code == 0
    expected = isps.develop(unrain.read(tmp_path / "a.dng"), isps.Isp(tone="aces", luminance=0.2))
    assert compute_rmse(unrain.read(tmp_path / "a-aces.png").pixels, expected.pixels) < 1
    with pytest.raises(unrain.UnsupportedError, match="a picture already"):
        isps.develop_file(photo_directory / "0.png", tmp_path / "b.png", isps.Isp())
    with pytest.raises(unrain.OutputError, match="never overwritten"):
        isps.develop_file(tmp_path / "a.dng", tmp_path / "a.dng", isps.Isp(), overwrite=True)


@pytest.fixture
def shallow_networks(monkeypatch):
    """Each type of block once, since the time of tracing grows with the layer count."""
    depths = {"resn": (1,), "rdn": (2, 1), "rcan": (1, 1), "imdn": (1,)}
    for name, (_, sizes) in backbones._BACKBONES.items():
        monkeypatch.setitem(sizes, "small", (16, *depths[name]))
    widths = COLOUR_LEVELS["small"].widths[:2]
    levels = Levels(widths=widths, encoder_blocks=(0, 1), decoder_blocks=(0,))
    monkeypatch.setitem(COLOUR_LEVELS, "small", levels)


@pytest.mark.usefixtures("shallow_networks", "in_process_decoder")
def test_smoke_preset_resumes_and_scores_selected_rows(photo_directory, tmp_path):
    unrain.write(to_raw(make_scene(seed=9)), tmp_path / "cameras" / "a.dng")
    test_sets, directory, smoke_preset = (
        {"cam": tmp_path / "cameras"},
        tmp_path / "out",
        PRESETS["smoke"],
    )
    assert (
        len(reproduce(smoke_preset, photo_directory, test_sets, directory, only=["jorder-*"])) == 16
    )
    assert "not run" in (directory / "tables.md").read_text()
    inode = (directory / "rows/jorder-0.json").stat().st_ino

    # Each variant and each backbone once: tracing a row takes seconds.
    patterns = ("resn-no-*", "resn-dc-pack-0", "rdn-only-rgb-0", "rcan-pack-dc-0", "imdn-full-0")
    options = ("--test", f"cam={test_sets['cam']}", *(f"--only={x}" for x in patterns))
    result = invoke_command("reproduce", "smoke", photo_directory, *options, "-o", directory)
    pending_names = result.stdout.split("rows still to run:")[1].split()
    assert pending_names == [
        *("resn-only-rgb-0", "resn-pack-dc-0", "resn-full-0", "rdn-pack-dc-0", "rdn-full-0"),
        *("rcan-only-rgb-0", "rcan-full-0", "imdn-only-rgb-0", "imdn-pack-dc-0"),
    ]
    assert (directory / "rows/jorder-0.json").stat().st_ino == inode
    assert (directory / "gains.png").stat().st_size > 1000

    for row in (row for row in smoke_preset.list_rows() if row.name not in pending_names):
        model = directory / "work/runs" / row.name / "model.unrain"
        output = unrain.Derainer(model).remove_file(tmp_path / "cameras/a.dng", overwrite=True)
        assert unrain.read(output).pixels.shape == (96, 128, 3)
        weights = load_network(model)[0].state_dict()
        saved_checkpoint = Checkpoint.load(model.parent / CHECKPOINT_NAME)
        assert all(
            torch.equal(tensor, saved_checkpoint.average[n])
            for n, tensor in weights.items()
            if tensor.ndim
        )

    with pytest.raises(unrain.OutputError, match="another preset"):
        reproduce(
            smoke_preset.model_copy(update={"steps": 3}), photo_directory, test_sets, directory
        )
    with pytest.raises(unrain.InvalidValueError, match="shares photos"):
        reproduce(smoke_preset, photo_directory, {"same": photo_directory}, tmp_path / "leak")


def test_committed_tables_match_committed_rows():
    directory = REPOSITORY_ROOT / "results/small"
    plan = Plan.read_json(directory / "plan.json")
    assert plan.preset == PRESETS["small"]
    results = {path.stem: Result.read_json(path) for path in (directory / "rows").iterdir()}
    tables = render_tables(plan, results)["tables.md"].decode()
    assert (directory / "tables.md").read_text().startswith(tables)
    assert tables in (REPOSITORY_ROOT / "docs/paper.md").read_text("utf-8")

import itertools
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from lab.helpers import (
    CPU,
    MODEL_PATH,
    RECIPE_PATH,
    REPOSITORY_ROOT,
    STORED_DIRECTORY,
    assert_equal_weights,
    invoke_command,
    make_recipe,
)
from scenes import (
    run_python,
)

import unrain
from unrain.lab.checkpoint import Checkpoint
from unrain.lab.data.inputs import Batch
from unrain.lab.data.samples import Pairs
from unrain.lab.nets.shapes import RefinerShape
from unrain.lab.recipe import RainRecipe
from unrain.lab.train.batches import BatchSource
from unrain.lab.train.muon import Muon
from unrain.lab.train.process_group import ProcessGroup
from unrain.lab.train.recipe import read_recipe
from unrain.lab.train.run import CHECKPOINT_NAME, train
from unrain.lab.train.soap import Soap
from unrain.lab.train.trainer import Trainer
from unrain.lab.weights import load_network


@pytest.mark.parametrize(
    ("optimiser", "precision"), [("soap", "float32"), ("soap", "bfloat16"), ("muon", "float32")]
)
def test_training_improves_psnr(photo_directory, tmp_path, optimiser, precision):
    settings = {"optimiser": optimiser, "precision": precision}
    progress = train(make_recipe(steps=150, report_steps=15, **settings), photo_directory, tmp_path)
    first_psnr, last_psnr = progress.reports[0].psnr, progress.reports[-1].psnr
    assert last_psnr["mosaic"] > first_psnr["mosaic"] + 1
    assert last_psnr["picture"] > first_psnr["picture"] + 1


@pytest.mark.parametrize("is_buffered", [False, True], ids=["soap", "buffered muon"])
def test_resumed_run_matches_continuous_run(photo_directory, tmp_path, monkeypatch, is_buffered):
    """It resumes inside the first buffer, and inside the third with other rain layers."""
    monkeypatch.setattr("unrain.lab.train.batches._PART_PIXELS", 4 * 32**2)
    rain = RainRecipe(layers=5, new_layers=1, dry_share=0)
    buffer_options = {"optimiser": "muon", "buffer_steps": 2, "sample_reuse": 2, "rain": rain}
    settings = make_recipe(steps=14, report_steps=9, **(buffer_options if is_buffered else {}))

    def interrupt_training(progress):
        if progress.step == 10:
            raise KeyboardInterrupt

    train(settings, photo_directory, tmp_path / "continuous")
    assert train(settings, photo_directory, tmp_path / "resumed", minutes=0).step == 1
    with pytest.raises(KeyboardInterrupt):
        train(settings, photo_directory, tmp_path / "resumed", on_step=interrupt_training)
    train(settings, photo_directory, tmp_path / "resumed")
    continuous_checkpoint, resumed_checkpoint = (
        Checkpoint.load(tmp_path / name / CHECKPOINT_NAME) for name in ("continuous", "resumed")
    )
    assert_equal_weights(continuous_checkpoint.network, resumed_checkpoint.network)
    assert_equal_weights(continuous_checkpoint.average, resumed_checkpoint.average)


def test_recipe_minutes_limit_run(photo_directory, tmp_path):
    progress = train(make_recipe(steps=10**6, minutes=1e-9), photo_directory, tmp_path)
    assert (progress.step, progress.fraction_done) == (1, 1)


def test_resume_rejects_changed_recipe(photo_directory, tmp_path):
    train(make_recipe(), photo_directory, tmp_path, minutes=0)
    with pytest.raises(unrain.RecipeError, match="another seed"):
        train(make_recipe(seed=5), photo_directory, tmp_path)


@pytest.mark.parametrize("stage", ["base", "refiner", "reference", "fusion"])
def test_shipped_stage_matches_recipe_file(stage):
    path = REPOSITORY_ROOT / "recipes" / f"{'binned' if stage == 'base' else stage}.toml"
    assert load_network("default", stage)[1].recipe == read_recipe(path)


@pytest.mark.parametrize("detector", [True, False])
def test_start_from_copies_model_weights(photo_directory, tmp_path, detector):
    stored_network = load_network(MODEL_PATH)[0]
    shape = stored_network.shape.model_copy(
        update={"detector": detector, "kinds": ("mosaic", "picture")}
    )
    mining_recipe = RainRecipe(layers=4, mined_share=0.5)
    settings = make_recipe(network=shape, steps=1, learning_rate=1e-6, rain=mining_recipe)
    train(settings, photo_directory, tmp_path, start_from=MODEL_PATH)
    expected = {
        name: tensor
        for name, tensor in stored_network.state_dict().items()
        if "binned" not in name and (detector or "detector" not in name)
    }
    torch.testing.assert_close(load_network(tmp_path / CHECKPOINT_NAME)[0].state_dict(), expected)


@pytest.mark.parametrize(
    ("stage", "settings"),
    [
        ("refiner", 'batch = { mosaic = 2, picture = 2 }\nnetwork.type = "refiner"'),
        ("reference", 'batch = { reference = 2 }\nnetwork = { type = "reference", guided = true }'),
    ],
    ids=["refiner", "reference"],
)
def test_train_command_trains_guided_network(photo_directory, tmp_path, stage, settings):
    common_toml = 'version = 1\noptimiser = "muon"\nsteps = 3\ncrop = 32\nvalidation_samples = 2'
    (path := tmp_path / "r.toml").write_text(f"{common_toml}\nrain.layers = 4\n{settings}")
    result = invoke_command(
        "train", path, photo_directory, "--base", MODEL_PATH, "-o", tmp_path / "run"
    )
    assert "step 3, finished" in result.stdout, result.stderr
    assert load_network(tmp_path / "run" / CHECKPOINT_NAME)[0].shape.stage == stage


@pytest.mark.parametrize(
    ("base", "cause"),
    [
        ("model-1.unrain", "must be a unet with a detector"),
        ("model-1-detector.unrain", "kinds binned and picture"),
        ("recipe-1.toml", "not an unrain checkpoint"),
        ("missing.unrain", "missing.unrain"),
    ],
)
def test_train_rejects_invalid_base(photo_directory, tmp_path, base, cause):
    with pytest.raises(unrain.UnrainError, match=cause) as exc_info:
        train(
            make_recipe(network=RefinerShape()),
            photo_directory,
            tmp_path,
            base=STORED_DIRECTORY / base,
        )
    assert base in str(exc_info.value)
    assert not list(tmp_path.iterdir())


def test_resume_rejects_other_base(photo_directory, tmp_path):
    shape = RefinerShape(widths=(8, 8), encoder_blocks=(1, 1), decoder_blocks=(0,))
    recipe = make_recipe(network=shape, rain=RainRecipe(layers=2), validation_samples=1)
    train(recipe, photo_directory, tmp_path, base=MODEL_PATH, minutes=0)
    with pytest.raises(unrain.RecipeError, match="default: is not the `base`"):
        train(recipe, photo_directory, tmp_path)
    assert train(recipe, photo_directory, tmp_path, base=MODEL_PATH, minutes=0).step == 2


def test_buffer_repeats_crops_sample_reuse_times(monkeypatch):
    monkeypatch.setattr("unrain.lab.train.batches._PART_PIXELS", 5 * 32**2)
    indices = itertools.count()

    def sample_numbered_batch(counts, seed):
        [(kind, count)] = counts.items()
        crops = torch.tensor([next(indices) for _ in range(count)]).view(-1, 1, 1, 1)
        return {kind: Pairs(crops, -crops)}

    settings = make_recipe(batch={"mosaic": 3, "picture": 2}, buffer_steps=4, sample_reuse=3)
    source = BatchSource(SimpleNamespace(sample_batch=sample_numbered_batch), settings)
    batches = [source.get_batch(step) for step in range(24)]
    for kind, count in settings.batch.items():
        rows = [tuple(batch.rainy[kind].flatten().tolist()) for batch in batches]
        assert list(Counter(itertools.chain(*rows)).values()) == [3] * (2 * 4 * count)
        assert len(set(rows)) == 24
        assert all(batch.rainy[kind].equal(-batch.clean[kind]) for batch in batches)


def test_jpeg_training_runs_without_raw_libraries(photo_directory, tmp_path):
    for name in ("0.jpg", "1.jpg"):
        (tmp_path / name).write_bytes((photo_directory / name).read_bytes())
    program = """
import sys
sys.modules.update(rawpy=None, imagecodecs=None, openvino=None)
import unrain.cli
unrain.cli.main()
"""
    assert "finished" in run_python(program, "train", RECIPE_PATH, tmp_path, "-o", tmp_path / "run")


def test_soap_converges_on_ill_conditioned_problem():
    torch.manual_seed(0)
    inputs = torch.logspace(0, -2, 8)[:, None] * torch.linalg.qr(torch.randn(8, 8)).Q
    weight, target = torch.zeros(8, 8, requires_grad=True), 0.3 * torch.randn(8, 8)
    optimiser = Soap([("weight", weight)], 0)
    for step in range(1, 401):
        weight.grad = None
        ((weight - target) @ inputs.T).square().sum().backward()
        optimiser.step(torch.tensor(float(step)), torch.tensor(0.05 * (1 - step / 401)))
    assert torch.allclose(weight, target, atol=0.02)


def test_muon_applies_orthogonal_and_adam_updates():
    torch.manual_seed(0)
    kernel, bias = torch.zeros(4, 3, 3, 3), torch.zeros(4)
    kernel.grad = torch.randn(4, 3, 3, 3) * torch.logspace(0, -1.5, 4).view(4, 1, 1, 1)
    bias.grad = torch.tensor([3, -0.01, 0.5, -2])
    optimiser = Muon([("encoders.0.weight", kernel), ("encoders.0.bias", bias)], 0)
    optimiser.step(torch.tensor(1.0), torch.tensor(0.1))
    left_vectors, _, right_vectors = torch.linalg.svd(kernel.grad.flatten(1), full_matrices=False)
    gains = left_vectors.T @ kernel.flatten(1) @ right_vectors.T / -0.1
    assert torch.allclose(gains, gains.diag().diag(), atol=1e-3)
    assert torch.allclose(gains.diag(), torch.ones(4), atol=0.35)
    assert torch.allclose(bias, -0.015 * bias.grad.sign())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version = 1\nstep = 5", "step: Extra"),
        ("version = 1\n[rain]\ndry_share = 2", "rain.dry_share"),
        ("version = 1\ncrop = 100", "multiple of 16"),
        ("version = 1\n[network]\nwidths = [8]", "encoder_blocks"),
        ("version = 1\n[rain]\nwidths = [3, 1]", "widths must be in ascending order"),
        ("version = 1\nbatch = { mosaic = 1 }", "batch needs"),
        ("version = 1\nsample_reuse = 2", "buffer_steps above 1"),
        ("version = 1\n[rain]\nzooms = [3, 2]", "zooms must be in ascending order"),
        ("version = 2", "version"),
        ("version = true", "version"),
        ("version = 1\nsteps = true", "steps: must be a number, not a boolean"),
        ('version = 1\nsteps = "5"', "steps: must be a number, not a string"),
        ("version = 1\nsteps = 2.5", "steps"),
        ("version = 1\nfreeze_trunk = 1", "freeze_trunk: must be a boolean, not a number"),
        ("version = 1\nbatch = { mosaic = true, picture = 1 }", "batch.mosaic: must be a number"),
        ('version = 1\nrain.widths = [1, "2"]', "rain.widths.1: must be a number"),
        ('version = 1\nnetwork.detector = "yes"', "network.detector: must be a boolean"),
        ("version = 1\nnetwork = 5", "network"),
        ("version = 1\nnetwork.type = []", "network"),
        ("version = 1\nminutes = 00:25:00", "minutes"),
        ("version =", "TOML"),
    ],
)
def test_read_recipe_rejects_invalid_setting(tmp_path, text, cause):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(unrain.RecipeError) as exc_info:
        read_recipe(tmp_path / "r.toml")
    assert cause in exc_info.value.cause


def test_read_recipe_accepts_both_number_notations(tmp_path):
    (tmp_path / "r.toml").write_text("version = 1\nsteps = 4e4\nminutes = 3")
    recipe = read_recipe(tmp_path / "r.toml")
    assert (recipe.steps, recipe.minutes) == (40_000, 3.0)


def test_freeze_trunk_updates_only_stem_and_head(photo_directory, tmp_path):
    train(
        make_recipe(freeze_trunk=True, batch={"mosaic": 2}),
        photo_directory,
        tmp_path,
        start_from=MODEL_PATH,
    )
    initial_weights, trained_weights = (
        load_network(path)[0].state_dict() for path in (MODEL_PATH, tmp_path / CHECKPOINT_NAME)
    )
    changed_modules = {
        name.rsplit(".", 1)[0]
        for name in trained_weights
        if not initial_weights[name].equal(trained_weights[name])
    }
    assert changed_modules == {"stems.mosaic", "heads.mosaic"}


def test_first_step_applies_warmup_rate_and_updates_average():
    recipe = make_recipe(optimiser="muon", learning_rate=0.2, warmup_steps=10)
    trainer = Trainer(recipe, ProcessGroup(CPU))
    biases = [network.heads.mosaic.bias for network in (trainer.network, trainer.average)]
    initial_bias = biases[0].detach().clone()
    rainy = {"mosaic": torch.rand(2, 1, 32, 32), "picture": torch.rand(2, 3, 32, 32)}
    trainer.step(Batch(rainy, {kind: x / 2 for kind, x in rainy.items()}, {}))
    # Adam's first step is its rate: 0.15 of 0.2 / 10. The average moves by 1 / 1.1 of that.
    changes = [(bias - initial_bias).abs().max().item() for bias in biases]
    assert changes == pytest.approx([0.003, 0.002727], rel=1e-3)

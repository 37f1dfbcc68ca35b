"""Constants and functions that the lab's tests share."""

from pathlib import Path

import torch
from typer.testing import CliRunner

from unrain.cli import app
from unrain.lab.draws import Draws
from unrain.lab.train.recipe import read_recipe

REPOSITORY_ROOT = Path(__file__).parents[2]
STORED_DIRECTORY = REPOSITORY_ROOT / "tests/stored"
RECIPE_PATH, MODEL_PATH = STORED_DIRECTORY / "recipe-1.toml", STORED_DIRECTORY / "model-2.unrain"
CPU = torch.device("cpu")


def make_recipe(**overrides):
    return read_recipe(RECIPE_PATH).model_copy(update=overrides)


def invoke_command(*arguments):
    """Run the command in this process, which has already paid for importing PyTorch."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def make_draws(count, seed=0):
    return Draws(count, torch.Generator().manual_seed(seed))


def assert_equal_weights(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)

"""The translation of library parameter names into command-line flags."""

import json

import pytest
from scenes import run_command, run_python

import unrain

RAISING_PROGRAM = """
import sys, unrain, unrain.cli, unrain.batch.groups
def raise_error(*arguments):
    raise unrain.OutputError("give `dump`, `assume_rain` or `start_from`")
unrain.batch.groups.compute_output = raise_error
try:
    unrain.cli.main()
except SystemExit:
    pass
"""


def test_remove_json_names_only_its_own_flags(input_directory):
    stdout = run_python(RAISING_PROGRAM, "remove", input_directory / "a.DNG", "--json")
    [record] = json.loads(stdout)["files"]
    assert record["error"] == "give --size, --assume-rain or `start_from`"


def test_library_names_parameter_and_command_names_flag(input_directory, derainer):
    directory = input_directory.rename(input_directory.with_name("`dry`"))
    with pytest.raises(unrain.InvalidValueError, match=r"\(`dry` scores"):
        unrain.evaluate(directory, derainer)
    result = run_command("evaluate", directory, "--model", "fast")
    assert result.returncode == 1
    assert result.stderr.startswith(f"unrain: {directory}: ")
    assert "(--dry scores" in result.stderr


def test_usage_error_names_flag(input_directory):
    result = run_command("remove", "a.DNG", "-o", "b.png", "--format", "jpg", cwd=input_directory)
    assert result.returncode == 2
    assert "contradicts --format jpg" in result.stderr

"""The stored results of a reproduction: its plan, and one file for each finished row."""

from pathlib import Path
from typing import Literal

from unrain.lab.paper.presets import Preset
from unrain.lab.schema import Schema
from unrain.lab.train.outputs import write_once
from unrain.score.evaluate import Scores


class _VersionedFile(Schema):
    version: Literal[1] = 1

    def save(self, path: Path) -> None:
        write_once(path, f"{self.model_dump_json(indent=1)}\n".encode())


class Plan(_VersionedFile):
    """The settings and inputs that all rows in one directory share."""

    preset: Preset
    training: str
    """A digest of the training photos' names and sizes."""
    tests: dict[str, str]
    """The same for each test set, in the order of the tables' columns."""


class SetScores(Schema):
    samples: int
    input: Scores
    output: Scores


class Result(_VersionedFile):
    weights: int
    minutes: float
    """The training time."""
    figures: dict[str, dict[str, SetScores]]
    """By test set, then by ISP."""

"""Training and scoring the rows of the paper's four tables. The job can be resumed."""

import hashlib
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import torch

from unrain.batch.derainer import Derainer
from unrain.errors import InvalidValueError, OutputError, translate_read_errors
from unrain.lab.data.sets import Settings, Split
from unrain.lab.export import export
from unrain.lab.nets.build import build_network
from unrain.lab.paper.phase import remove_in_phase
from unrain.lab.paper.presets import Preset, Row
from unrain.lab.paper.results import Plan, Result, SetScores
from unrain.lab.paper.synth import synthesise
from unrain.lab.paper.tables import render_tables
from unrain.lab.train.outputs import write_report
from unrain.lab.train.process_group import ProcessGroup
from unrain.lab.train.run import CHECKPOINT_NAME, choose_device, run_training
from unrain.lab.train.sources import DataSources, find_backgrounds, open_set_sources
from unrain.lab.weights import load_network
from unrain.photo.formats import RAW_SUFFIXES
from unrain.score.evaluate import evaluate

_HELD_OUT_SET_NAME = "held out"


def reproduce(
    preset: Preset,
    photos: Path,
    tests: dict[str, Path],
    folder: Path,
    *,
    only: Sequence[str] = (),
    minutes: float | None = None,
    device: str = "auto",
    log: Callable[[str], None] = lambda line: None,
) -> list[str]:
    """Run the rows missing from `folder`, write its tables, and return the unfinished rows.

    `only` holds patterns of row names. After `minutes`, the row in training is saved and the call
    returns. Processes may share `folder` if each has its own rows.
    """
    deadline = time.monotonic() + 60 * (math.inf if minutes is None else minutes)
    rows = preset.list_rows()
    paths = {row.name: folder / "rows" / f"{row.name}.json" for row in rows}
    for pattern in only:
        if not any(fnmatchcase(name, pattern) for name in paths):
            raise InvalidValueError(f"`only` {pattern} matches none of {' '.join(paths)}")
    sets = ({_HELD_OUT_SET_NAME: photos} if preset.split[2] else {}) | tests
    if _HELD_OUT_SET_NAME in tests or not sets:
        raise InvalidValueError(f"needs a test set with a name other than {_HELD_OUT_SET_NAME!r}")
    workspace = _Workspace(preset, photos, sets, folder / "work", choose_device(device), log)
    plan = _check_plan(workspace.make_plan(), folder / "plan.json")

    def update_tables() -> list[str]:
        results = {name: Result.read_json(path) for name, path in paths.items() if path.exists()}
        for name, content in render_tables(plan, results).items():
            write_report(folder / name, content, log)
        return [name for name in paths if name not in results]

    update_tables()  # rejects a damaged row early, and adds the digest to tables that lack it
    for row in rows:
        if paths[row.name].exists() or not any(fnmatchcase(row.name, x) for x in only or ["*"]):
            continue
        minutes_left = (deadline - time.monotonic()) / 60
        if minutes_left > 0 and (result := workspace.run_row(row, minutes_left)):
            result.save(paths[row.name])
            update_tables()
    return update_tables()


def _check_plan(plan: Plan, path: Path) -> Plan:
    """Return the plan at `path`, saving `plan` if there is none. Raises if they differ."""
    if not path.exists():
        plan.save(path)
    stored_plan = Plan.read_json(path)
    if changed_fields := ", ".join(plan.find_changed_fields(stored_plan)):
        raise OutputError(f"its rows had another {changed_fields}; use a new directory", path)
    return stored_plan


@dataclass
class _Workspace:
    """The sets, runs and models of the rows. Each is created on first use."""

    preset: Preset
    photos: Path
    tests: dict[str, Path]
    directory: Path
    device: torch.device
    log: Callable[[str], None]

    def make_plan(self) -> Plan:
        training = {path.resolve() for path in self._select_photos(self.photos)}
        for name, test in self.tests.items():
            paths = {path.resolve() for path in self._select_photos(test)}
            if name != _HELD_OUT_SET_NAME and training & paths:
                raise InvalidValueError("is a test set, but shares photos with training", test)
        tests = {name: self._hash_photos(test) for name, test in self.tests.items()}
        return Plan(preset=self.preset, training=self._hash_photos(self.photos), tests=tests)

    def run_row(self, row: Row, minutes: float) -> Result | None:
        """Train `row` for at most `minutes`; return its result, or None if it is unfinished."""
        output = self.directory / "runs" / row.name

        def log_row_message(line: str) -> None:
            self.log(f"{row.name}: {line}")

        recipe, group = self.preset.make_recipe(row), ProcessGroup(self.device)
        progress = run_training(
            recipe, lambda: self._sources, output, group, minutes=minutes, log=log_row_message
        )
        if progress.fraction_done < 1:
            return None
        model = output / "model.unrain"
        if not os.path.lexists(model):
            export(output / CHECKPOINT_NAME, model)
        elif load_network(model)[1] != progress:
            raise OutputError("is not the model of this run; move it away", model)
        derainer = Derainer(model)
        scores_by_test_set = {
            name: {isp: self._score_model(derainer, name, isp) for isp in row.isps}
            for name in self.tests
        }
        scores = (
            f"{name} {scores_by_isp['simple'].output.psnr:.2f}"
            for name, scores_by_isp in scores_by_test_set.items()
        )
        log_row_message(f"finished; dB: {', '.join(scores)}")
        weight_count = sum(x.numel() for x in build_network(row.shape).parameters())
        return Result(
            weights=weight_count, minutes=round(progress.minutes, 1), figures=scores_by_test_set
        )

    @cached_property
    def _sources(self) -> DataSources:
        directory = self._synthesise_set("training", self.photos, Settings(split=self.preset.split))
        return open_set_sources(directory, self.preset.crop, self.device, in_phase=True)

    def _score_model(self, derainer: Derainer, name: str, isp: str) -> SetScores:
        split = self.preset.split if name == _HELD_OUT_SET_NAME else (0, 0, 1)
        settings = Settings(isp=isp, angles=self.preset.test_angles, split=split)
        set_name = f"test-{_hash_text(name)}-{isp}"
        directory = self._synthesise_set(set_name, self.tests[name], settings, "test")
        scores = evaluate(directory / "test", derainer, remove=remove_in_phase)
        if scores.failures:
            raise scores.failures[0]
        return SetScores(samples=len(scores.photos), input=scores.input, output=scores.output)

    def _synthesise_set(
        self, name: str, source: Path, settings: Settings, split: Split | None = None
    ) -> Path:
        paths, directory = self._select_photos(source), self.directory / "sets" / name
        if any(path.suffix.lower() in RAW_SUFFIXES for path in paths):
            settings = settings.model_copy(update={"shrink": self.preset.shrink})
        for error in synthesise(paths, directory, settings, root=source, split=split):
            self.log(f"skipped {error}")
        return directory

    def _select_photos(self, source: Path) -> list[Path]:
        if not (paths := find_backgrounds(source)):
            raise InvalidValueError("contains no photos", source)
        count = min(len(paths), self.preset.most_photos)
        return [paths[index * len(paths) // count] for index in range(count)]

    def _hash_photos(self, source: Path) -> str:
        paths = self._select_photos(source)
        with translate_read_errors(source):
            sizes = [(path.relative_to(source).as_posix(), path.stat().st_size) for path in paths]
        return _hash_text(repr(sizes))


def _hash_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]

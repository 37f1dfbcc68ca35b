"""Evaluations as text tables and as CSV files."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import astuple, fields
from pathlib import Path

from unrain.batch.outputs import ProtectedFiles
from unrain.errors import escape_control_characters
from unrain.io.files import check_not_exists, find_photos, write_atomically
from unrain.score.evaluate import Evaluation, Scores
from unrain.score.metrics import SCORING_PROTOCOL

_SCORE_HEADER = f"{'PSNR':>7}{'SSIM':>8}{'RGB PSNR':>10}"
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def format_set(directory: Path, result: Evaluation, method: str, dry: bool) -> Iterator[str]:
    """Yield the lines of the table for one set. `method` names what was scored."""
    yield f"{directory}: {len(result.photos)} photos, {method}, {result.worse_count} got worse"
    yield SCORING_PROTOCOL
    yield f"{'':<8}{_SCORE_HEADER}"
    rows = {"mean": result.output} if dry else {"input": result.input, "output": result.output}
    yield from (f"{name:<8}{_format_scores(scores)}" for name, scores in rows.items())
    yield f"{'worst':<8}{_format_scores(result.worst.output)}  {result.worst.name}"


def format_sets(results: dict[Path, Evaluation], method: str) -> Iterator[str]:
    """Yield the lines of one table, with a row for each of `results`."""
    names = [escape_control_characters(str(directory)) for directory in results]
    width = max(map(len, ["set", *names]))
    yield method
    yield SCORING_PROTOCOL
    yield f"{'set':<{width}}  photos  input PSNR  input SSIM{_SCORE_HEADER}  worst  got worse"
    for name, result in zip(names, results.values(), strict=True):
        yield (
            f"{name:<{width}}{len(result.photos):8}{result.input.psnr:12.2f}"
            f"{result.input.ssim:12.4f}{_format_scores(result.output)}"
            f"{result.worst.output.psnr:7.2f}{result.worse_count:11}"
        )


def _format_scores(scores: Scores) -> str:
    return f"{scores.psnr:7.2f}{scores.ssim:8.4f}{scores.rgb_psnr:10.2f}"


def check_csv_path(path: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Raise `OutputError` if `path` exists without `overwrite`, or is a file of `inputs`."""
    if not overwrite:
        check_not_exists(path)
    files = (file for x in inputs for file in (find_photos(x) if x.is_dir() else [x]))
    ProtectedFiles(files).check_output(path)


def write_csv(path: Path, results: dict[Path, Evaluation], overwrite: bool) -> None:
    """Write a row for each photo of `results` to `path`, in UTF-8."""
    writer = csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    columns = (f"{side}_{field.name}" for side in ("input", "output") for field in fields(Scores))
    writer.writerow(["set", "name", *columns])
    for directory, result in results.items():
        for photo in result.photos:
            # With its extension, a name such as 001 is not parsed as a number.
            names = map(_escape_cell, (str(directory), photo.file))
            writer.writerow([*names, *astuple(photo.input), *astuple(photo.output)])
    write_atomically(path, buffer.getvalue().encode(), overwrite=overwrite)


def _escape_cell(text: str) -> str:
    """Return `text` in a form that a spreadsheet does not evaluate as a formula."""
    text = escape_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text

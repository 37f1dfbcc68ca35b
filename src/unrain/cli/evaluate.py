"""The `unrain evaluate` command."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import unrain
from unrain.cli import console, options
from unrain.errors import InvalidValueError, UnrainError

if TYPE_CHECKING:
    from unrain.score.evaluate import Evaluation


def run_command(
    directories: Annotated[
        list[Path],
        typer.Argument(metavar="DIRECTORY...", help="Sets of pairs, such as rainy/ and clean/."),
    ],
    dry: Annotated[bool, typer.Option("--dry", help="Score dry files against themselves.")] = False,
    predictions: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIRECTORY", help="Score another method's outputs; one for each set."),
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each photo's row.")
    ] = None,
    overwrite: options.Overwrite = False,
    burst: options.Burst = False,
    strength: options.Strength = 1.0,
    assume_rain: options.AssumeRain = False,
    model: options.Model = "default",
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Measure PSNR and SSIM, through the code that `remove` runs."""
    from unrain.engine.model import resolve_model_path
    from unrain.score import summary
    from unrain.score.evaluate import evaluate
    from unrain.score.metrics import SCORING_PROTOCOL

    with console.report_usage_errors():
        if predictions and (burst or assume_rain or strength != 1 or model != "default"):
            raise InvalidValueError(
                "`predictions` excludes `model`, `burst`, `strength` and `assume_rain`"
            )
        prediction_directories = _assign_predictions(directories, predictions or [])
    if csv:
        inputs = [*directories, *(predictions or []), resolve_model_path(model)]
        summary.check_csv_path(csv, inputs, overwrite)
    derainer = (
        None if predictions else unrain.Derainer(model, device=device, assume_rain=assume_rain)
    )
    results: dict[Path, Evaluation] = {}
    set_errors = []
    for directory, outputs in zip(directories, prediction_directories, strict=True):
        try:
            with console.suppress_native_stderr(), console.show_progress("Scoring") as on_progress:
                results[directory] = evaluate(
                    directory,
                    derainer,
                    dry=dry,
                    burst=burst,
                    strength=strength,
                    predictions=outputs,
                    on_progress=on_progress,
                )
            console.print_errors(*results[directory].failures)
        except UnrainError as error:
            console.print_errors(error)
            set_errors.append(console.format_error(error))
    if not results:
        raise typer.Exit(1)

    method = f"predictions {', '.join(map(str, predictions))}" if predictions else f"model {model}"
    if as_json:
        sets = [_describe_set(directory, result) for directory, result in results.items()]
        body = sets[0] if len(directories) == 1 else {"sets": sets, "failures": set_errors}
        header = {"protocol": SCORING_PROTOCOL, "model": None if predictions else model}
        console.print_json(header | body)
    elif len(directories) == 1:
        console.print_lines(
            *summary.format_set(directories[0], results[directories[0]], method, dry)
        )
    else:
        console.print_lines(*summary.format_sets(results, method))
    if csv:
        summary.write_csv(csv, results, overwrite)
    raise typer.Exit(1 if set_errors or any(x.failures for x in results.values()) else 0)


def _assign_predictions(directories: list[Path], predictions: list[Path]) -> list[Path | None]:
    """Return the directory of predictions for each of `directories`; None without `predictions`."""
    if not predictions:
        return [None] * len(directories)
    if len(predictions) == len(directories):
        return list(predictions)
    names = [Path(os.path.abspath(directory)).name for directory in directories]
    if len(predictions) > 1 or len(set(names)) < len(names):
        raise InvalidValueError(
            "give `predictions` once for each set, or once with a subdirectory for each set's name"
        )
    return [predictions[0] / name for name in names]


def _describe_set(directory: Path, result: "Evaluation") -> dict[str, object]:
    names = ("input", "output", "worst", "worse_count", "photos")
    return {
        "directory": str(directory),
        **{name: getattr(result, name) for name in names},
        "failures": [console.format_error(failure) for failure in result.failures],
    }

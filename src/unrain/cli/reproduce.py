"""The `unrain reproduce` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from unrain.cli import console, options


def run_command(
    preset: Annotated[Literal["paper", "small", "smoke"], typer.Argument(help="The job's size.")],
    photos: Annotated[Path, typer.Argument(help="Rain-free RAW files or pictures to train on.")],
    output: options.OutputDirectory,
    test: Annotated[
        list[str] | None, typer.Option(metavar="NAME=DIRECTORY", help="A test set: one column.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Rows to run, such as 'rdn-*'.")
    ] = None,
    minutes: options.Minutes = None,
    device: options.Device = "auto",
) -> None:
    """Train and score the paper's Tables 1 to 4. An existing run resumes."""
    with console.require_lab_extra():
        from unrain.lab.paper.presets import PRESETS
        from unrain.lab.paper.reproduce import reproduce

    pairs = [argument.partition("=") for argument in test or ()]
    test_sets = {name: Path(directory) for name, _, directory in pairs if name and directory}
    if len(test_sets) < len(pairs):
        raise typer.BadParameter("must be NAME=DIRECTORY, each name once", param_hint="--test")
    with console.suppress_native_stderr():
        pending_rows = reproduce(
            PRESETS[preset],
            photos,
            test_sets,
            output,
            only=only or (),
            minutes=minutes,
            device=device,
            log=console.print_lines,
        )
    status = f"rows still to run: {' '.join(pending_rows)}"
    console.print_lines(f"{output}: {status if pending_rows else 'every row is finished'}")

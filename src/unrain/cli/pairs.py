"""The `unrain pairs` command."""

from typing import Annotated

import typer

import unrain
from unrain.cli import console, options


def run_command(
    inputs: options.Inputs,
    output: options.OutputDirectory,
    step: Annotated[
        int | None, typer.Option(min=1, help="Frames for each pair. Default: 5, or 1 for photos.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn rainy videos or bursts from a steady camera into rainy/ and clean/ pairs."""
    with console.suppress_native_stderr(), console.show_progress("Making pairs"):
        names, failures = unrain.write_pairs(inputs, output, step=step, overwrite=overwrite)
    console.print_errors(*failures)
    console.print_lines(f"{output}: {len(names)} pairs")
    raise typer.Exit(1 if failures else 0)

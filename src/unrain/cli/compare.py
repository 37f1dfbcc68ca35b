"""The `unrain compare` command."""

from pathlib import Path
from typing import Annotated

import typer

import unrain
from unrain.cli import console, options


def run_command(
    inputs: options.Inputs,
    output: Annotated[Path, options.create_output_option(metavar="FILE")] = Path("compare.html"),
    strength: options.Strength = 1.0,
    assume_rain: options.AssumeRain = False,
    model: options.Model = "default",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    size: options.Size = None,
    pattern: options.Pattern = None,
    levels: options.Levels = None,
    white_balance: options.WhiteBalance = None,
    packing: options.Packing = None,
    stride: options.Stride = None,
    frame: options.Frame = None,
) -> None:
    """Write one offline page to check what `remove` does, paint masks and choose strengths."""
    derainer = unrain.Derainer(model, device=device, assume_rain=assume_rain)
    with (
        console.report_usage_errors(),
        console.suppress_native_stderr(),
        console.show_progress("Comparing") as on_progress,
    ):
        dump = options.parse_dump(size, pattern, levels, white_balance, packing, stride, frame)
        failures = unrain.compare(
            inputs,
            output,
            derainer,
            strength=strength,
            dump=dump,
            overwrite=overwrite,
            on_progress=on_progress,
        )
    console.print_errors(*failures)
    console.print_lines(output)
    raise typer.Exit(1 if failures else 0)

"""The `unrain train` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from unrain.cli import console, options


def run_command(
    recipe: Annotated[Path, typer.Argument(help="A TOML recipe, such as recipes/default.toml.")],
    photos: Annotated[Path, typer.Argument(help="Dry photos, pairs, or a set from synth.")],
    output: options.OutputDirectory,
    validation: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="Default: one in 20 of the photos.")
    ] = None,
    backgrounds: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="More dry photos, beside pairs.")
    ] = None,
    start_from: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="Initial model or checkpoint.")
    ] = None,
    base: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="The frozen base network under a guided one.")
    ] = "default",
    minutes: options.Minutes = None,
    device: options.Device = "auto",
) -> None:
    """Train a network on synthetic rain or on pairs. An existing run resumes."""
    with console.require_lab_extra():
        from unrain.lab.train import run
        from unrain.lab.train.recipe import read_recipe

    with console.show_progress("Training") as on_progress:
        progress = run.train(
            read_recipe(recipe),
            photos,
            output,
            validation=validation,
            backgrounds=backgrounds,
            start_from=start_from,
            base=base,
            minutes=minutes,
            device=device,
            on_step=lambda progress: on_progress(progress.fraction_done, 1),
            log=console.print_lines,
        )
    if os.environ.get("RANK", "0") == "0":  # under torchrun, only the main rank reports
        fraction = progress.fraction_done
        status = "finished" if fraction == 1 else f"{fraction:.0%} done; run it again to go on"
        console.print_lines(f"{output / run.CHECKPOINT_NAME}: step {progress.step}, {status}")

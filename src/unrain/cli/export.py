"""The `unrain export` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from unrain.cli import console, options


def run_command(
    runs: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN...", help="Runs, checkpoints or models. Later stages replace earlier ones."
        ),
    ],
    output: Annotated[
        Path,
        options.create_output_option(
            metavar="FILE", help="The model file, or a plain .onnx graph."
        ),
    ],
    kind: Annotated[
        Literal["picture", "mosaic", "reference"] | None,
        typer.Option(help="The input of an .onnx graph. Default: picture."),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model file for `remove --model` or an ONNX graph, and check it against PyTorch."""
    with console.require_lab_extra():
        from unrain.lab.export import export
        from unrain.lab.train.run import CHECKPOINT_NAME

    weights = [run / CHECKPOINT_NAME if run.is_dir() else run for run in runs]
    difference = export(weights, output, kind=kind, overwrite=overwrite)
    console.print_lines(f"{output}: differs from PyTorch by at most {difference:.1e}")

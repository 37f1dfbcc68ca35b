"""The `unrain develop` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from unrain.cli import console, options
from unrain.photo.formats import get_output_format


def run_command(
    source: Annotated[Path, typer.Argument(help="A camera RAW file.", readable=False)],
    output: Annotated[
        Path | None, options.create_output_option(metavar="FILE", help="Default: <stem>-<isp>.png")
    ] = None,
    isp: options.Isp = "simple",
    seed: options.Seed = 0,
    luminance: Annotated[
        float | None, typer.Option(help="Target mean, up to 1. Default: random, as in the paper.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Develop a RAW file with the paper's ISP."""
    with console.require_lab_extra():
        import numpy as np

        from unrain.lab.paper import isps

    pipeline = isps.Isp.draw(isp, np.random.default_rng(seed))
    output = output or source.parent / f"{source.stem}-{isp}.png"
    with console.report_usage_errors():
        pipeline = pipeline if luminance is None else replace(pipeline, luminance=luminance)
        get_output_format(output)
    with console.suppress_native_stderr():
        isps.develop_file(source, output, pipeline, overwrite=overwrite)
    luminance_text = f"mean luminance {pipeline.luminance:.3f}"
    console.print_lines(f"{output}: {pipeline.demosaic}, {pipeline.tone}, {luminance_text}")

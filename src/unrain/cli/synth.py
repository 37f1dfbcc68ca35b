"""The `unrain synth` command."""

from typing import Annotated

import typer

from unrain.cli import console, options


def run_command(
    inputs: options.Inputs,
    output: options.OutputDirectory,
    seed: options.Seed = 0,
    isp: options.Isp = "simple",
    angles: Annotated[int, typer.Option(min=1, help="Samples for each background.")] = 4,
    shrink: Annotated[int, typer.Option(min=1, help="Divide each side; 4 is a quarter.")] = 1,
    split: Annotated[
        tuple[int, int, int], typer.Option(min=0, metavar="TRAIN VAL TEST", help="Ratio of photos.")
    ] = (90, 5, 5),
) -> None:
    """Build the paper's data set from rain-free RAW files or pictures. An existing run resumes."""
    with console.require_lab_extra():
        from unrain.lab.data.sets import SPLITS, Manifest, Settings
        from unrain.lab.paper.synth import synthesise

    if not any(split):
        raise typer.BadParameter("needs a value over 0", param_hint="--split")
    settings = Settings(seed=seed, isp=isp, angles=angles, shrink=shrink, split=split)
    with console.suppress_native_stderr(), console.show_progress("Synthesising") as on_progress:
        failures = synthesise(inputs, output, settings, on_photo=on_progress)
    for error in failures:
        console.print_message(f"skipped {console.format_error(error)}")
    manifest = Manifest.load(output)
    counts = (f"{len(manifest.list_complete_samples(output, name))} {name}" for name in SPLITS)
    console.print_lines(f"{output}: {', '.join(counts)} samples")
    raise typer.Exit(1 if failures else 0)

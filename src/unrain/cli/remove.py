"""The `unrain remove` command."""

import time
from pathlib import Path
from typing import Annotated

import typer

import unrain
from unrain.cli import console, options
from unrain.cli.outcomes import OutcomePrinter
from unrain.photo.formats import Format


def run_command(
    inputs: options.Inputs,
    output: Annotated[
        Path | None,
        options.create_output_option(metavar="FILE|DIRECTORY", help="Default: beside each input."),
    ] = None,
    format: Annotated[
        Format | None, typer.Option(case_sensitive=False, help="Default: DNG, or a picture's own.")
    ] = None,
    strength: options.Strength = 1.0,
    mask: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            readable=False,
            help="White removes rain, black keeps. Default: a photo's STEM-mask.png.",
        ),
    ] = None,
    rain_layer: Annotated[
        bool, typer.Option("--rain-layer", help="Also write what was removed, as STEM-rain.tiff.")
    ] = False,
    pairs: Annotated[
        bool, typer.Option("--pairs", help="Each RAW file guides the JPEG or HEIF of its name.")
    ] = False,
    assume_rain: options.AssumeRain = False,
    burst: options.Burst = False,
    videos: Annotated[
        bool, typer.Option("--videos", help="In directories, also process videos.")
    ] = False,
    reference: Annotated[
        Path | None, typer.Option(metavar="PICTURE", readable=False, help="A rendering to derain.")
    ] = None,
    model: options.Model = "default",
    device: options.Device = "auto",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    size: options.Size = None,
    pattern: options.Pattern = None,
    levels: options.Levels = None,
    white_balance: options.WhiteBalance = None,
    packing: options.Packing = None,
    stride: options.Stride = None,
    frame: options.Frame = None,
) -> None:
    """Remove the rain from photos, videos or directories: photo.nef gives photo-unrain.dng."""
    start_time = time.monotonic()
    from unrain.batch.companions import find_masks
    from unrain.batch.outputs import choose_raw_format
    from unrain.batch.removal import check_options

    derainer = unrain.Derainer(model, device=device, assume_rain=assume_rain)
    raw_format = choose_raw_format(derainer.model, reference)
    with console.report_usage_errors():
        dump = options.parse_dump(size, pattern, levels, white_balance, packing, stride, frame)
        jobs = unrain.plan(
            inputs, output, format, raw_format=raw_format, videos=videos, mask=mask, pairs=pairs
        )
        check_options(
            jobs, reference=reference, scheduler=scheduler, burst=burst, rain_layer=rain_layer
        )
        if reference and [job.source for job in jobs] != inputs[:1]:
            raise unrain.InvalidValueError("--reference shows one shot, so it takes one RAW file")
    if not jobs:
        if inputs[0] == mask or find_masks(inputs[:1]):
            raise unrain.UnreadableError("is a mask, not a photo", inputs[0])
        subject = "photos or videos" if videos else "photos"
        hint = (
            "; --videos includes its videos" if unrain.plan(inputs, videos=True, mask=mask) else ""
        )
        cause = f"holds no {subject}, other than unrain's own outputs{hint}"
        raise unrain.UnreadableError(cause, inputs[0])
    printer = OutcomePrinter(jobs, as_json, assume_rain, device)
    printer.print_ignored_inputs()
    with console.suppress_native_stderr(), console.show_progress("Removing rain") as on_progress:

        def show_frame_progress(completed_count: int, frame_count: int) -> None:
            on_progress(len(printer.outcomes) + completed_count / frame_count, len(jobs))

        for outcome in unrain.run_jobs(
            derainer,
            jobs,
            reference=reference,
            strength=strength,
            rain_layer=rain_layer,
            overwrite=overwrite,
            dump=dump,
            scheduler=scheduler,
            burst=burst,
            on_frame=show_frame_progress,
        ):
            printer.add_outcome(outcome)
            on_progress(len(printer.outcomes), len(jobs))
    printer.print_summary(time.monotonic() - start_time, is_batch=jobs[0].source != inputs[0])
    raise typer.Exit(1 if any(outcome.error for outcome in printer.outcomes) else 0)

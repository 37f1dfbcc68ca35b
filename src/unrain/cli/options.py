"""The arguments and options that several commands share."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

import unrain
from unrain.engine.options import MAX_STRENGTH


def _reject_nan(value: float) -> float:
    if math.isnan(value):
        raise BadParameter("must be a number")
    return value


create_output_option = partial(Option, "--output", "-o")
_create_dump_option = partial(Option, rich_help_panel="Sensor dumps without a header")

Inputs = Annotated[list[Path], Argument(metavar="INPUT...", readable=False)]
AssumeRain = Annotated[bool, Option("--assume-rain", help="Also process photos that look dry.")]
Burst = Annotated[
    bool, Option("--burst", help="The photos are frames of one scene: use neighbours.")
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where the network runs.")]
Isp = Annotated[
    Literal["simple", "demosaic", "exposure", "tone", "reinhard", "cryengine", "aces"],
    Option(help="The paper's ISP, or one of its test ISPs; tone samples a random curve."),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Minutes = Annotated[float | None, Option(min=0, help="Save and stop after this time.")]
Model = Annotated[str, Option(metavar="NAME|FILE", help="A shipped model, or a file.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing outputs.")]
OutputDirectory = Annotated[Path, create_output_option(metavar="DIRECTORY")]
Seed = Annotated[int, Option(min=0, help="The random seed.")]
Strength = Annotated[
    float, Option(min=0, max=MAX_STRENGTH, callback=_reject_nan, help="Correction scale.")
]
Size = Annotated[str | None, _create_dump_option(metavar="WxH", help="In pixels, without padding.")]
Pattern = Annotated[
    str | None, _create_dump_option(metavar="RGGB", help="The top-left cell, row by row; or mono.")
]
Levels = Annotated[
    tuple[float, int] | None, _create_dump_option(metavar="BLACK WHITE", help="In counts.")
]
WhiteBalance = Annotated[
    tuple[float, float, float] | None,
    _create_dump_option(metavar="R G B", help="Gains. Default: grey on average."),
]
Packing = Annotated[
    Literal["u8", "u16", "mipi10", "mipi12"] | None,
    _create_dump_option(help="Default: u16 (little-endian), or u8 if only that fits."),
]
Stride = Annotated[
    int | None, _create_dump_option(metavar="BYTES", help="Of a row, with its padding.")
]
Frame = Annotated[
    int | None, _create_dump_option(metavar="INDEX", help="Read only this frame, from 0.")
]


def parse_dump(
    size: Size,
    pattern: Pattern,
    levels: Levels,
    gains: WhiteBalance,
    packing: Packing,
    stride: Stride,
    frame: Frame,
) -> "unrain.Dump | None":
    """Return the `Dump` that the options specify, or None if all are absent."""
    if all(value is None for value in (size, pattern, levels, gains, packing, stride, frame)):
        return None
    if not (size and pattern and levels):
        raise unrain.InvalidValueError("a dump needs all of --size, --pattern and --levels")
    if not (match := re.fullmatch(r"(\d{1,9})[xX](\d{1,9})", size)):
        raise unrain.InvalidValueError(f"--size must be like 1920x1080, not {size}")
    pattern = pattern.lower() if pattern.lower() in ("mono", "linear") else pattern.upper()
    return unrain.Dump(
        int(match[1]),
        int(match[2]),
        pattern,
        *levels,
        gains,
        packing=packing,
        stride=stride,
        frame=frame,
    )

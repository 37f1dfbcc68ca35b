"""The `unrain demo` command."""

from pathlib import Path

from unrain.cli import console, options


def run_command(
    output: options.OutputDirectory = Path("unrain-demo"),
    overwrite: options.Overwrite = False,
) -> None:
    """Derain a bundled RAW photo, and write the DNG and a before/after picture."""
    from unrain.score.demo import PHOTO_CREDIT, run_demo

    files = run_demo(output, overwrite=overwrite)
    console.print_lines(f"rainy RAW:        {files.rainy}")
    console.print_lines(f"without the rain: {files.derained}")
    console.print_lines(f"before and after: {files.comparison}")
    console.print_lines(PHOTO_CREDIT)

"""The `unrain install-plugin` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from unrain.cli import console


def run_command(
    editor: Annotated[Literal["darktable"], typer.Argument(metavar="darktable")],
    config_directory: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="Default: the editor's own.")
    ] = None,
) -> None:
    """Add "remove rain" to darktable, for the selected images."""
    from unrain.batch.darktable.install import install_darktable_plugin

    console.print_lines(install_darktable_plugin(config_directory))
    console.print_message(f'restart {editor}; "remove rain" is in the "selected images" module')

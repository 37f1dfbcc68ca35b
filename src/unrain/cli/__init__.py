"""The `unrain` command. It parses arguments, calls the library, and prints."""

import io
import logging
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

import unrain
from unrain.cli.console import Command, print_lines

_PHOTO_COMMANDS = ("remove", "compare", "demo", "info", "evaluate", "pairs", "install-plugin")
_LAB_COMMANDS = ("synth", "develop", "train", "export", "reproduce")

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for name in (*_PHOTO_COMMANDS, *_LAB_COMMANDS):  # each is `run_command` in the module of that name
    panel = "Research (needs the lab extra)" if name in _LAB_COMMANDS else None
    command = import_module(f"unrain.cli.{name.replace('-', '_')}").run_command
    app.command(name, cls=Command, rich_help_panel=panel)(command)


@app.callback(invoke_without_command=True)
def _handle_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Remove rain streaks from camera RAW photos."""
    if version:
        print_lines(f"unrain {unrain.__version__}")
        raise typer.Exit


def main() -> None:
    """Exit with 0 on success, 1 on any failure, or 2 on a usage error."""
    logging.getLogger().addHandler(logging.NullHandler())  # decoder logs repeat the error messages
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names in another encoding
    # The default action would leave the temporary file of an unfinished output.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app(prog_name="unrain")

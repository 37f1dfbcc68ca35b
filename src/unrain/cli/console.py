"""Printing, error reporting and progress bars."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from contextvars import ContextVar
from dataclasses import asdict
from functools import partial
from typing import Any

import typer
from typer.core import TyperCommand

from unrain.errors import InvalidValueError, UnrainError, escape_control_characters

_flags_by_parameter: ContextVar[dict[str, str]] = ContextVar("flags_by_parameter")


class Command(TyperCommand):
    """Maps library parameters to this command's flags, and exits with 1 on `UnrainError`."""

    def invoke(self, ctx: Any) -> Any:
        flags = (flag for option in self.params for flag in option.opts if flag.startswith("--"))
        aliases = {flag[2:].replace("-", "_"): flag for flag in flags}
        _flags_by_parameter.set(aliases | ({"dump": "--size"} if "size" in aliases else {}))
        with exit_on_error(UnrainError, 1):
            return super().invoke(ctx)


def format_cause(error: UnrainError) -> str:
    """Return the cause of `error`, with the running command's flags for parameter names."""
    return error.format_cause(_flags_by_parameter.get())


def format_error(error: UnrainError) -> str:
    return str(UnrainError(format_cause(error), error.path))


def print_lines(*lines: object) -> None:
    """Print each of `lines` on standard output, with its control characters escaped."""
    print(*(escape_control_characters(str(line)) for line in lines), sep="\n", flush=True)


def print_json(document: object) -> None:
    """Print `document` as JSON in ASCII, which has its own escapes for control characters."""
    print(json.dumps(document, indent=2, default=asdict))


def print_message(message: str) -> None:
    print(f"unrain: {escape_control_characters(message)}", file=sys.stderr)


def print_errors(*errors: UnrainError) -> None:
    for error in errors:
        print_message(format_error(error))


@contextmanager
def exit_on_error(error_type: type[UnrainError], exit_code: int) -> Iterator[None]:
    try:
        yield
    except error_type as error:
        print_errors(error)
        raise typer.Exit(exit_code) from error


report_usage_errors = partial(exit_on_error, InvalidValueError, 2)


@contextmanager
def require_lab_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        hint = 'in a clone of unrain, run: pip install ".[lab]"'
        raise UnrainError(f"this needs the lab extra ({error.name} is missing); {hint}") from error


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard what C libraries print about damaged files, and keep `sys.stderr` working."""
    sys.stderr.flush()
    with (
        open(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace") as original_stderr,
        open(os.devnull, "wb") as null_device,
        redirect_stderr(original_stderr),
    ):
        os.dup2(null_device.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original_stderr.fileno(), 2)


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[float, float], None]]:
    """Yield a callback of (completed, total) that updates a progress bar, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda completed, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(file=sys.stderr, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(title, total=None)
        yield lambda completed, total: bar.update(task, completed=completed, total=total)

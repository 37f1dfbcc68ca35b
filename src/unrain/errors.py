"""The exception hierarchy, and the translation of other exceptions into it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

# C0 and C1 controls, line separators, bidirectional overrides, and a file name's undecodable bytes
_CONTROL_CHARACTER = re.compile(r"[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Return `text` with a backslash escape for each character that a terminal would interpret."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


class UnrainError(Exception):
    """An error with a one-line `cause`, in which parameter names are in backticks."""

    def __init__(self, cause: str, path: Path | None = None) -> None:
        super().__init__(cause)
        self.cause, self.path = " ".join(cause.split()), path

    def __str__(self) -> str:
        return escape_control_characters(f"{self.path}: {self.cause}" if self.path else self.cause)

    def format_cause(self, aliases: Mapping[str, str]) -> str:
        """Return `cause` with each parameter name that is a key of `aliases` replaced."""
        return re.sub(r"`(\w+)`", lambda match: aliases.get(match[1], match[0]), self.cause)


class UnreadableError(UnrainError):
    """An input does not exist, or the operating system cannot read it."""


class CorruptError(UnrainError):
    """An input is empty, truncated or damaged."""


class UnsupportedError(UnrainError):
    """An input has an unsupported format or layout."""


class InvalidValueError(UnrainError, ValueError):
    """An argument or an array violates its documented contract."""


class AlignmentError(UnrainError):
    """A reference picture is not a rendering of its RAW photo."""


class OutputError(UnrainError):
    """An output cannot be written, or would replace a protected file."""


class OutputExistsError(OutputError):
    """An output's path is taken by a file that must be kept."""


class ModelError(UnrainError):
    """A model file or a checkpoint cannot be used."""


class RecipeError(UnrainError):
    """A training recipe is invalid, or does not match its run."""


def convert_error(error: Exception, path: Path) -> UnrainError:
    """Return `error` as a new `UnrainError` whose path defaults to `path`.

    The result has no traceback, which would keep decoded photos in memory.
    """
    if isinstance(error, UnrainError):
        return type(error)(error.cause, error.path or path)
    if isinstance(error, MemoryError):
        return UnrainError("not enough memory", path)
    return UnrainError(f"unexpected {type(error).__name__} (damaged file?): {error}", path)


@contextmanager
def error_context(path: Path | None) -> Iterator[None]:
    """Set `path` on any `UnrainError` that is raised without one."""
    try:
        yield
    except UnrainError as error:
        error.path = error.path or path
        raise


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """As `error_context`, and raise any `OSError` as `UnreadableError`."""
    with error_context(path):
        try:
            yield
        except OSError as error:
            raise UnreadableError(error.strerror or str(error)) from error


@contextmanager
def translate_decode_errors(format: str) -> Iterator[None]:
    """Raise a decoder's exceptions, which have any type on damaged data, as `CorruptError`."""
    try:
        yield
    except (UnrainError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise CorruptError(f"truncated or damaged {format} ({error})") from error

"""Photo discovery in directories, reads that cannot block, and atomic file writes."""

import os
import re
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, NamedTuple

from unrain.errors import OutputError, OutputExistsError, UnreadableError, translate_read_errors
from unrain.photo.formats import PICTURE_SUFFIXES, RAW_SUFFIXES

_DESCRIPTOR_PATH = r"/dev/stdin|/(dev|proc/[^/]+)/fd/\d+"


def find_photos(
    directory: Path, *, include_unreadable: bool = False, extra_suffixes: Collection[str] = ()
) -> list[Path]:
    """Return the sorted paths of the RAW files and pictures under `directory`, except hidden ones.

    `include_unreadable` adds unreadable directories.
    `extra_suffixes` adds the files with those lower-case extensions.
    """
    suffixes = RAW_SUFFIXES.union(PICTURE_SUFFIXES, extra_suffixes)
    paths: list[Path] = []

    def handle_error(error: OSError) -> None:
        if not include_unreadable:
            raise UnreadableError(error.strerror or str(error), Path(error.filename)) from error
        paths.append(Path(error.filename))

    for parent, subdirectories, names in os.walk(directory, onerror=handle_error):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        files = (Path(parent, name) for name in names if not name.startswith("."))
        paths += [path for path in files if path.suffix.lower() in suffixes]
    return sorted(paths)


@contextmanager
def open_regular_file(path: Path, *, allow_pipe: bool = False) -> Iterator[BufferedReader]:
    """Yield `path`, open for reading. A special file could block, so it raises `UnreadableError`.

    `allow_pipe` accepts a pipe that the process has inherited, such as ``/dev/stdin``.
    """
    with translate_read_errors(path):
        mode = path.stat().st_mode
        is_inherited = stat.S_ISFIFO(mode) and re.fullmatch(_DESCRIPTOR_PATH, os.path.abspath(path))
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or (allow_pipe and is_inherited)):
            raise UnreadableError("is a FIFO, a socket or a device, not a regular file")
        with path.open("rb") as file:  # this rejects a directory
            yield file


def check_not_exists(path: Path) -> None:
    """Raise `OutputExistsError` if `path` exists, even as a dangling link."""
    if os.path.lexists(path):
        raise OutputExistsError("already exists (`overwrite` replaces it)", path)


def write_atomically(
    path: Path, content: bytes, *, overwrite: bool = True, sources: Sequence[Path] = ()
) -> None:
    """Write `content` to `path` through a temporary file, creating parent directories.

    The file grants no permission that one of `sources` lacks. Without `overwrite`, a file that
    another process creates at `path` during the write is kept too.
    """
    if not overwrite:
        check_not_exists(path)
    with stage_file(path, sources) as staged_file:
        staged_file.file.write(content)
        staged_file.publish(path, overwrite=overwrite)


class StagedFile(NamedTuple):
    """A hidden temporary file. `file` is open for reading and writing until it is published."""

    path: Path
    file: BinaryIO

    def publish(self, target: Path, *, overwrite: bool) -> None:
        """Give the file the name `target`, in its directory, atomically and after syncing it."""
        if not self.file.closed:
            self.file.flush()
            os.fsync(self.file.fileno())
            self.file.close()
        if overwrite:
            self.path.replace(target)
        else:
            _rename_exclusively(self.path, target)


@contextmanager
def stage_file(path: Path, sources: Sequence[Path]) -> Iterator[StagedFile]:
    """Yield a new file beside `path`, with the permissions of `write_atomically`.

    It is deleted unless the block publishes it. An `OSError` is raised as `OutputError` for `path`.
    """
    temporary_path = path.parent / f".unrain-{os.urandom(8).hex()}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with _create_file(temporary_path, sources) as file:
                yield StagedFile(temporary_path, file)
        finally:
            temporary_path.unlink(missing_ok=True)
    except FileExistsError as error:
        raise OutputError(f"cannot be written: {error.filename} is a file", path) from error
    except OSError as error:
        raise OutputError(f"cannot be written: {error.strerror}", path) from error


def _create_file(path: Path, sources: Sequence[Path]) -> BinaryIO:
    """Return the new file `path`, with the permissions that the umask and all `sources` allow."""
    statuses = [source.stat() for source in sources] if os.name == "posix" else []
    directory_status = path.parent.stat()
    mode = 0o666
    for status in statuses:
        mode &= status.st_mode
        # The new file has the group of its directory or of this process, depending on the system.
        if not status.st_gid == directory_status.st_gid == os.getegid():
            common_bits = status.st_mode >> 3 & status.st_mode & 0o7
            mode &= 0o700 | common_bits << 3 | common_bits
    return open(path, "x+b", opener=lambda name, flags: os.open(name, flags, mode))


def _rename_exclusively(source: Path, target: Path) -> None:
    """Give the file `source` the name `target`. Raises `OutputExistsError` if that exists."""
    try:
        try:
            os.link(source, target)
        except OSError:  # FAT has no hard links; reserving the name also detects an existing file
            target.touch(exist_ok=False)
            source.replace(target)
    except FileExistsError:
        check_not_exists(target)
        raise

"""Reading and writing the frames of a sensor dump's file, one at a time."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from unrain.errors import CorruptError, InvalidValueError, UnsupportedError, translate_read_errors
from unrain.io.dump import Dump
from unrain.io.files import open_regular_file
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw


class DumpReader:
    """The frames of `file`, which is open at `path`, that `dump` selects."""

    def __init__(self, path: Path, file: BinaryIO, dump: Dump) -> None:
        self._path, self._file = path, file if file.seekable() else io.BytesIO(file.read())
        file_size = self._file.seek(0, os.SEEK_END)
        self.layout = dump.resolve_layout(file_size)
        self.indices = range(frame_count := file_size // self.layout.frame_size)
        if dump.frame is not None:
            if dump.frame >= frame_count:
                raise UnsupportedError(
                    f"has frames 0 to {frame_count - 1}; `frame` is {dump.frame}"
                )
            self.indices = range(dump.frame, dump.frame + 1)

    def read_bytes(self, index: int) -> bytes:
        """Return the bytes of the frame `index`, with its padding."""
        with translate_read_errors(self._path):
            self._file.seek(index * self.layout.frame_size)
            if len(data := self._file.read(self.layout.frame_size)) < self.layout.frame_size:
                raise CorruptError("was truncated while it was read")
        return data

    def read_frame(self, index: int) -> Raw:
        with translate_read_errors(self._path):
            return self.layout.decode(self.read_bytes(index))

    def read_only_frame(self) -> Raw:
        """Return the frame. Raises `UnsupportedError` if there are several."""
        raw = self.read_frame(self.indices[0])  # a wrong layout is the likelier cause
        if len(self.indices) > 1:
            raise UnsupportedError(f"holds {len(self.indices)} frames; select one with `frame`")
        return raw

    def encode_frames(self, frames: Iterable[Raw | Picture]) -> Iterator[bytes]:
        """Yield each of `frames` in this layout, with the padding of the frame in its position."""
        for position, frame in enumerate(frames):
            if position >= len(self.indices):
                cause = f"has only {len(self.indices)} frames to take padding from"
                raise InvalidValueError(cause, self._path)
            yield self.layout.encode(frame, self.read_bytes(self.indices[position]))


@contextmanager
def open_dump(path: Path, dump: Dump) -> Iterator[DumpReader]:
    """Yield the reader of `path`. The block's own exceptions pass unchanged."""
    with open_regular_file(path, allow_pipe=True) as file:
        duplicate = open(os.dup(file.fileno()), "rb")  # noqa: SIM115
    with duplicate:
        with translate_read_errors(path):
            reader = DumpReader(path, duplicate, dump)
        yield reader


def read_frames(path: str | PathLike[str], dump: Dump) -> Iterator[Raw]:
    """Lazily yield each frame of the sensor dump at `path`. Raises as `read`."""
    with open_dump(Path(path), dump) as reader:
        yield from map(reader.read_frame, reader.indices)


def encode_frames(
    frames: Iterable[Raw | Picture], dump: Dump, template: Path | None
) -> Iterator[bytes]:
    """Yield each of `frames` as `dump`, with the padding of the file `template`, or else zeros."""
    if template:
        with open_dump(template, dump) as reader:
            yield from reader.encode_frames(frames)
    else:
        yield from map(dump.encode, frames)

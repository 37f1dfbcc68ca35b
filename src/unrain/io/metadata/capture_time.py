"""Reading a photo's capture time without decoding its pixels."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path

from unrain.errors import UnreadableError
from unrain.io.files import open_regular_file
from unrain.io.metadata import exif
from unrain.photo import tiff

_HEADER_SIZE = 2**20
_MAX_FILE_SIZE = 2**28
_MAX_BLOCK_COUNT = 8
_TIFF_HEADER = re.compile(rb"II\*\0|MM\0\*")  # starts the EXIF block of every container


def read_capture_time(path: Path) -> datetime | None:
    """Return the EXIF DateTimeOriginal of `path` with its sub-seconds, or None if it has none."""
    with suppress(UnreadableError), open_regular_file(path) as file:
        for size in (_HEADER_SIZE, _MAX_FILE_SIZE):  # some formats store EXIF after the pixels
            file.seek(0)
            for directory in _iterate_directories(file.read(size)):
                if time := _parse_time(tiff.get_exif(directory) or directory):
                    return time
    return None


def _iterate_directories(data: bytes) -> Iterator[tiff.Directory]:
    if data.startswith((b"II", b"MM")):
        yield exif.parse_exif(data)
    for match in islice(_TIFF_HEADER.finditer(data), _MAX_BLOCK_COUNT):
        yield exif.parse_exif(data[match.start() : match.start() + _HEADER_SIZE])


def _parse_time(tags: tiff.Directory) -> datetime | None:
    digits = re.match(r"[0-9]*", tiff.get_text(tags, "SubsecTimeOriginal"))
    with suppress(ValueError, OverflowError):
        time = datetime.strptime(tiff.get_text(tags, "DateTimeOriginal"), "%Y:%m:%d %H:%M:%S")
        return time + timedelta(seconds=float(f"0.{digits[0] if digits else ''}"))
    return None

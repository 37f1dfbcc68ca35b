"""Writing into a job's directory without replacing a file that the job did not make.

A report (a plot, a sample sheet or a table) is rewritten as its job advances. It ends with a digest
of its own content, which tells it from another file of that name, and from an edited copy.
"""

import hashlib
import os
import struct
import zlib
from collections.abc import Callable
from itertools import count
from pathlib import Path

from unrain.errors import OutputError
from unrain.io.files import write_atomically

_PNG_END_SIZE = 12  # the IEND chunk
_DIGEST_KEY = b"unrain-sha256"


def write_report(path: Path, content: bytes, log: Callable[[str], None]) -> None:
    """Write the PNG or Markdown `content` to `path`, if that is free or an unedited report.

    Otherwise it goes to ``<stem>-2`` and so on, and `log` receives that name.
    """
    target, suffix_numbers = path, count(2)
    while os.path.lexists(target) and not is_report(target) and _read_file(target) != content:
        target = path.with_stem(f"{path.stem}-{next(suffix_numbers)}")
    body = content[:-_PNG_END_SIZE] if path.suffix == ".png" else content
    write_atomically(target, body + _make_trailer(body, path.suffix))
    if target != path:
        log(f"kept {path}, which is edited or has another origin; wrote {target.name}")


def is_report(path: Path) -> bool:
    """Return whether `path` holds exactly what `write_report` wrote."""
    trailer_size = len(_make_trailer(b"", path.suffix))
    if _DIGEST_KEY not in (trailer := _read_file(path, trailer_size)):  # a photo is not read whole
        return False
    return trailer == _make_trailer(_read_file(path)[:-trailer_size], path.suffix)


def write_once(path: Path, content: bytes) -> None:
    """Write `content` to `path` unless it is there. Raises `OutputError` if another file is."""
    if not os.path.lexists(path):
        write_atomically(path, content)
    elif _read_file(path) != content:
        raise OutputError("differs from the file that this job would write; move it away", path)


def _make_trailer(body: bytes, suffix: str) -> bytes:
    """Return the end of a report: the digest of `body` as a comment, or as the last PNG chunks."""
    digest = hashlib.sha256(body).hexdigest().encode()
    if suffix != ".png":
        return b"\n<!-- %s %s -->\n" % (_DIGEST_KEY, digest)
    chunks = b"tEXt%s\0%s" % (_DIGEST_KEY, digest), b"IEND"
    return b"".join(struct.pack(f">I{len(x)}sI", len(x) - 4, x, zlib.crc32(x)) for x in chunks)


def _read_file(path: Path, tail_size: int | None = None) -> bytes:
    """Return all of `path`, or its last `tail_size` bytes; none unless it is a readable file."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            if tail_size:
                file.seek(-tail_size, os.SEEK_END)
            return file.read()
    except OSError:
        return b""

"""Decoding in a child process, so that a decoder's crash or hang fails only one file."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unrain.errors import CorruptError, UnrainError, convert_error
from unrain.io.dump import Dump
from unrain.io.files import open_regular_file
from unrain.io.read import read
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.photo.threads import get_thread_limit, limit_threads

_DESCRIPTOR_DIRECTORIES = (Path("/dev/fd"), Path("/proc/self/fd"))
_MIN_TIMEOUT_SECONDS = 600
_TIMEOUT_BYTES_PER_SECOND = 10**6  # extends the timeout of a large file, for slow storage


def is_descriptor(path: Path) -> bool:
    """Return whether `path` names an open file of this process, as ``/dev/stdin`` does."""
    return path == Path("/dev/stdin") or path.parent in _DESCRIPTOR_DIRECTORIES


class Decoder:
    """A child process that starts at the first request, and restarts after a crash."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._pending_path: Path | None = None

    def read(self, path: Path, dump: Dump | None) -> Raw | Picture:
        """Return `unrain.read(path, dump)`, computed in the child if it can open `path`."""
        if is_descriptor(path):
            return read(path, dump)
        with open_regular_file(path) as file:
            byte_count = file.seek(0, os.SEEK_END)
        timeout_seconds = _MIN_TIMEOUT_SECONDS + byte_count // _TIMEOUT_BYTES_PER_SECOND
        process, timed_out = self._send_request(path, dump), threading.Event()
        assert process.stdout
        try:
            with _kill_on_timeout(process, timeout_seconds, timed_out):
                response: Raw | Picture | UnrainError = pickle.load(process.stdout)
        except BaseException as error:
            self.close()  # the rest of this response would be parsed as the next one
            if timed_out.is_set():
                cause = f"the decoder timed out after {timeout_seconds} s: the file may be damaged"
                raise CorruptError(cause, path) from error
            if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                cause = "the decoder crashed on it: the file is damaged, or memory ran out"
                raise CorruptError(cause, path) from error
            raise
        self._pending_path = None
        if timed_out.is_set():  # killed just after its response
            self.close()
        if isinstance(response, UnrainError):
            raise type(response)(response.cause, path)
        return response

    def prefetch(self, path: Path, dump: Dump | None) -> None:
        """Start to decode `path`, if it is a regular file that the child can open."""
        if os.path.isfile(path) and not is_descriptor(path):
            self._send_request(path, dump)

    def _send_request(self, path: Path, dump: Dump | None) -> "subprocess.Popen[bytes]":
        """Return the process that is now decoding `path`."""
        if self._process and self._pending_path == path:
            return self._process
        if self._pending_path:
            self.close()
        # Not multiprocessing, which would run the caller's main module again, or fork its threads.
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # C libraries print warnings about damaged files
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        assert self._process.stdin
        with suppress(OSError):  # `read` detects a dead process by the missing response
            pickle.dump((path.absolute(), dump, get_thread_limit()), self._process.stdin)
            self._process.stdin.flush()
        self._pending_path = path
        return self._process

    def close(self) -> None:
        process, self._process, self._pending_path = self._process, None, None
        if process:
            with suppress(OSError), process:
                process.kill()


@contextmanager
def _kill_on_timeout(
    process: "subprocess.Popen[bytes]", timeout_seconds: int, timed_out: threading.Event
) -> Iterator[None]:
    """Set `timed_out` and kill `process` if the block runs for over `timeout_seconds`."""
    finished_event = threading.Event()

    def watch_process() -> None:
        # One wait for each second, so that the time during which the run is suspended is ignored.
        if not any(finished_event.wait(1) for _ in range(timeout_seconds)):
            timed_out.set()
            process.kill()

    watchdog = threading.Thread(target=watch_process, daemon=True)
    watchdog.start()
    try:
        yield
    finally:
        finished_event.set()
        watchdog.join()


def _serve_requests() -> None:
    """Respond to each request on standard input, until end of file."""
    with open(os.dup(1), "wb") as responses, suppress(EOFError):
        os.dup2(2, 1)  # keeps library output out of the response stream
        while True:
            path, dump, thread_limit = pickle.load(sys.stdin.buffer)
            try:
                with limit_threads(thread_limit):
                    pickle.dump(read(path, dump), responses, protocol=5)
            except Exception as error:
                pickle.dump(convert_error(error, path), responses)
            responses.flush()


if __name__ == "__main__":
    _serve_requests()

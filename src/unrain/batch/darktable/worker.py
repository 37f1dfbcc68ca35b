"""The process that the Lua script starts, with the paths of a request file and a response file.

Both hold fields that end with NUL, which no path contains. A request is the strength in percent,
``true`` or ``false`` for `assume_rain`, and the sources. The response has three fields for each
source: its index, its status, and its output's path or the cause of its failure. Deleting the
request cancels the remaining sources.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from unrain.batch.derainer import Derainer
from unrain.batch.jobs import run_jobs
from unrain.batch.outputs import plan
from unrain.errors import UnrainError


def process_request(request_path: Path, response_path: Path) -> None:
    """Derain the sources in `request_path`, and write a record for each to `response_path`."""
    try:
        percent, assume_rain, *names = request_path.read_bytes().split(b"\0")[:-1]
    except FileNotFoundError:  # cancelled during the imports
        return
    sources = [Path(os.fsdecode(name)) for name in names]
    indices = {source: index for index, source in enumerate(sources)}
    derainer = Derainer(assume_rain=assume_rain == b"true")
    with response_path.open("r+b", buffering=0) as response:
        for source, status, text in _iterate_records(derainer, sources, int(percent) / 100):
            response.write(b"%d\0%b\0%b\0" % (indices[source], status.encode(), text))
            if not request_path.exists():
                return


def _iterate_records(
    derainer: Derainer, sources: list[Path], strength: float
) -> Iterator[tuple[Path, str, bytes]]:
    jobs = plan(sources)
    for source in set(sources).difference(job.source for job in jobs):
        yield source, "ignored", b""
    for outcome in run_jobs(derainer, jobs, strength=strength):
        if outcome.error:
            print(outcome.error, file=sys.stderr)
            yield outcome.source, "failed", str(UnrainError(outcome.error.cause)).encode()
        else:
            status = "dry" if outcome.is_dry else outcome.status
            yield outcome.source, status, os.fsencode(outcome.output)


if __name__ == "__main__":
    process_request(*map(Path, sys.argv[1:]))

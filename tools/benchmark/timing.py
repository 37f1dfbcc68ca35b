"""Timing of interleaved cases, so that a change in the machine's speed affects all equally."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

type Command = tuple[str | Path, ...]
UNRAIN_COMMAND: Command = (sys.executable, "-m", "unrain")
ROUND_COUNT = 3


def measure_medians(
    cases: Mapping[str, Callable[[], object]], round_count: int = ROUND_COUNT
) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(round_count):
        for name, case in cases.items():
            start_time = time.perf_counter()
            case()
            seconds[name].append(time.perf_counter() - start_time)
    return {name: statistics.median(times) for name, times in seconds.items()}


def run_command(command: Command) -> None:
    subprocess.run(command, check=True, capture_output=True)


def measure_peak_megabytes(command: Command) -> float:
    """Return the peak resident memory of `command` with its children, by polling."""
    peak_bytes, process = (
        0,
        psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak_bytes = max(
                peak_bytes, sum(p.memory_info().rss for p in (process, *process.children()))
            )
        time.sleep(0.003)
    return peak_bytes / 1e6


def print_table_header(*headings: str) -> None:
    print()
    print_row(*headings)
    print("|---" * len(headings) + "|")


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)

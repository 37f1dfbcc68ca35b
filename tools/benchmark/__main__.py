"""Time unrain beside its baselines, and print Markdown tables.

Usage: python tools/benchmark PHOTO.RAW [PART ...]
The photo's mosaic gets rain, and is repeated to each size.
The parts are those of `BENCHMARKS`; the default is all.
"""

import sys
import tempfile
from pathlib import Path

import commands
import networks
import sequences
from frames import add_rain

import unrain

BENCHMARKS = {
    "photos": commands.benchmark_photos,
    "batch": commands.benchmark_batch,
    "sequences": sequences.benchmark_sequences,
    "tools": commands.benchmark_tools,
    "network": networks.benchmark_network,
    "library": networks.benchmark_library,
    "training": networks.benchmark_training,
}


def main(source: str, *parts: str) -> None:
    raw = unrain.read(source)
    assert isinstance(raw, unrain.Raw)
    rainy_raw = add_rain(raw)
    for part in parts or BENCHMARKS:
        with tempfile.TemporaryDirectory() as directory:
            BENCHMARKS[part](raw if part == "sequences" else rainy_raw, Path(directory))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Splitting the files of a burst into sequences, each in capture order."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from unrain.io.metadata.capture_time import read_capture_time
from unrain.photo.formats import RAW_SUFFIXES

_COUNTER = re.compile(r"(?<![0-9])[0-9]{4}\Z")  # the DCF file number, which follows 9999 with 0001
_COUNTER_PERIOD = 10000


def split_sequences(paths: Sequence[Path]) -> list[list[int]]:
    """Return the indices of `paths` for each sequence, in capture order.

    RAW files and pictures are separate sequences. So are the extensions of either kind if one shot
    is there in several, such as ``a.nef`` and ``a.dng``.
    """
    kinds = [path.suffix.lower() in RAW_SUFFIXES for path in paths]
    suffixes_by_shot = defaultdict(set)
    for path, is_raw in zip(paths, kinds, strict=True):
        suffixes_by_shot[is_raw, path.parent, path.stem].add(path.suffix.lower())
    split_kinds = {shot[0] for shot, suffixes in suffixes_by_shot.items() if len(suffixes) > 1}
    groups = defaultdict(list)
    for index, (path, is_raw) in enumerate(zip(paths, kinds, strict=True)):
        groups[not is_raw, path.suffix.lower() if is_raw in split_kinds else ""].append(index)
    return [_sort_frames(paths, groups[key]) for key in sorted(groups)]


def _sort_frames(paths: Sequence[Path], indices: list[int]) -> list[int]:
    """Return `indices` ordered by capture time, then by name.

    A file without a time takes that of the file before it by name, or else of the first with one.
    """
    indices = sorted(indices, key=lambda index: _build_natural_key(paths[index]))
    times = [read_capture_time(paths[index]) for index in indices]
    if not (last_time := next(filter(None, times), None)):
        return indices
    indices_by_time: dict[datetime, list[int]] = defaultdict(list)
    for index, time in zip(indices, times, strict=True):
        last_time = time or last_time
        indices_by_time[last_time].append(index)
    return [
        index
        for time in sorted(indices_by_time)
        for index in _unwrap_counter(paths, indices_by_time[time])
    ]


def _unwrap_counter(paths: Sequence[Path], indices: list[int]) -> list[int]:
    """Return `indices`, which are in name order, rotated if their counter wrapped around."""
    matches = [_COUNTER.search(paths[index].stem) for index in indices]
    for position, (previous, current) in enumerate(pairwise(matches), 1):
        if previous and current and int(current[0]) - int(previous[0]) > _COUNTER_PERIOD // 2:
            return indices[position:] + indices[:position]
    return indices


def _build_natural_key(path: Path) -> list[str | int]:
    """Return a sort key for `path` that ignores case, and compares runs of digits as numbers."""
    parts = re.split(r"([0-9]+)", os.path.splitext(os.path.abspath(path))[0].casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]

"""Generating the paper's data set in a directory. The job can be resumed."""

import hashlib
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import numpy as np
import torch

from unrain.errors import InvalidValueError, OutputError, UnrainError, error_context
from unrain.io.read import read
from unrain.lab.data.sets import MANIFEST_NAME, SPLITS, Manifest, Settings, Split
from unrain.lab.paper.isps import Isp
from unrain.lab.paper.samples import make_samples
from unrain.lab.train.outputs import write_once
from unrain.lab.train.sources import find_backgrounds

_MAX_WORKERS = 8  # each holds about 150 bytes for a pixel of its photo


def synthesise(
    inputs: Iterable[Path],
    folder: Path,
    settings: Settings = Settings(),  # noqa: B008 (it is frozen)
    *,
    root: Path | None = None,
    split: Split | None = None,
    on_photo: Callable[[int, int], None] = lambda completed_count, total: None,
) -> list[UnrainError]:
    """Write the samples missing from `folder`, for the rain-free files and directories `inputs`.

    Files are named by their path within `root`, if given. `split` selects one split.
    Returns the error of each skipped photo, and raises the first if every photo is skipped.
    """
    Isp.draw(settings.isp, np.random.default_rng())  # validates the name
    sources = _collect_sources(inputs, root, folder)
    manifest = Manifest(settings=settings, sources=_assign_splits(sources, settings))
    is_new = _check_directory(folder, manifest)
    if is_new:
        write_once(folder / MANIFEST_NAME, manifest.model_dump_json(indent=1).encode())

    names = [name for name, assigned in manifest.sources.items() if split in (None, assigned)]

    def write_samples(name: str) -> UnrainError | None:
        source, samples = sources[name], manifest.list_samples(folder, name)
        if all(path.exists() for sample in samples for path in sample):
            return None
        try:
            with error_context(source):
                sample_contents = make_samples(read(source), settings, _derive_seed(settings, name))
                for sample, contents in zip(samples, sample_contents, strict=True):
                    if not all(path.exists() for path in sample):
                        for path, content in zip(sample, contents, strict=True):
                            write_once(path, content)
        except OutputError:
            raise
        except UnrainError as error:
            return type(error)(error.cause, error.path)  # without the photo in its traceback
        return None

    photo_errors = []
    # A multithreaded sum's last bit depends on the thread count, and would change the files.
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(min(thread_count, _MAX_WORKERS))
    try:
        for completed_count, error in enumerate(pool.map(write_samples, names), 1):
            photo_errors += [error] if error else []
            on_photo(completed_count, len(names))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)
    if photo_errors and len(photo_errors) == len(names):
        if is_new:
            (folder / MANIFEST_NAME).unlink()
        raise photo_errors[0]
    return photo_errors


def _collect_sources(inputs: Iterable[Path], root: Path | None, directory: Path) -> dict[str, Path]:
    """Return the photos by their path relative to `root` or their input directory, or by name."""
    sources: dict[str, Path] = {}
    for entry in inputs:
        is_directory = os.path.isdir(entry)
        for path in find_backgrounds(entry) if is_directory else [entry]:
            if directory.resolve() in path.resolve().parents:
                continue
            name = path.relative_to(root or (entry if is_directory else entry.parent)).as_posix()
            name = os.fsencode(name).decode(errors="replace")  # JSON holds only Unicode
            if sources.setdefault(name, path).resolve() != path.resolve():
                raise InvalidValueError(f"has the same name as {sources[name]}", path)
    if not sources:
        raise InvalidValueError("there are no input photos outside the set's directory")
    return dict(sorted(sources.items()))


def _derive_seed(settings: Settings, name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{settings.seed} {name}".encode()).digest()[:8])


def _assign_splits(names: Iterable[str], settings: Settings) -> dict[str, Split]:
    """Return the split of each of `names`. Files with the same stem get the same split."""
    stems = {name: str(PurePosixPath(name).with_suffix("")) for name in names}
    shuffled_stems = sorted(set(stems.values()), key=lambda stem: _derive_seed(settings, stem))
    weights = settings.split
    min_count = int(len(shuffled_stems) >= np.count_nonzero(weights))
    counts = [max(len(shuffled_stems) * x // sum(weights), min_count) if x else 0 for x in weights]
    counts[np.argmax(weights)] += len(shuffled_stems) - sum(counts)
    splits = (split for split, count in zip(SPLITS, counts, strict=True) for _ in range(count))
    split_by_stem = dict(zip(shuffled_stems, splits, strict=True))
    return {name: split_by_stem[stem] for name, stem in stems.items()}


def _check_directory(directory: Path, manifest: Manifest) -> bool:
    """Return whether `directory` has no set. Raises if it has one other than `manifest`."""
    if (directory / MANIFEST_NAME).exists():
        if (stored_manifest := Manifest.load(directory)) != manifest:
            changed_fields = ", ".join(
                manifest.settings.find_changed_fields(stored_manifest.settings)
            )
            cause = f"has a set with another {changed_fields or 'list of photos'}"
            raise OutputError(f"{cause}; use a new directory", directory)
        return False
    if any((directory / split).exists() for split in SPLITS):
        raise OutputError(f"has a split but no {MANIFEST_NAME}; use a new directory", directory)
    return True

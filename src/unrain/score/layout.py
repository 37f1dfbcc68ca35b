"""The layouts of sets of rainy and clean pairs, for evaluation and training."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from unrain.batch.companions import exclude_companions
from unrain.errors import InvalidValueError, UnrainError, translate_read_errors
from unrain.io.files import find_photos

RENDERED_DIRECTORY_NAME = "rendered"
"""Contains a rendering of each RAW file."""
PARAMETERS_DIRECTORY_NAME = "parameters"
"""Marks a synthesised set, whose renderings are pixel-aligned with their mosaics."""

LAYOUTS = (
    ("rainy/", "clean/"),
    ("input/", "target/"),
    ("input/", "gt/"),
    ("input/", "groundtruth/"),
    ("rain/", "norain/"),
    ("rain/", "gt/"),
    ("rainy/", "gt/"),
    ("rain-*", "norain-*"),
    ("*x2", "*"),
    ("*", "*gt"),
    ("*", "*_gt"),
    ("*_rain", "*_clean"),
)
"""The rainy and the clean side, in any letter case: two directories, or two patterns of stems."""

_DIRECTORY_LAYOUTS = [(a[:-1], b[:-1]) for a, b in LAYOUTS if a.endswith("/")]
_STEM_LAYOUTS = [layout for layout in LAYOUTS if "*" in layout[0]]
_STEM_PATTERNS = sorted({pattern for layout in _STEM_LAYOUTS for pattern in layout})
# Where directories determine the sides, a pattern may be on either side.
_STEM_RULES = [("*", "*"), *_STEM_LAYOUTS, *(layout[::-1] for layout in _STEM_LAYOUTS)]
_ANNOTATION_PREFIXES = ("rainstreak-", "rainregion-")  # Rain100's streak layers and masks
_IGNORED_DIRECTORY_NAME = "x2"  # Rain200 has rain/X2/norain-1x2.png for norain/norain-1.png

type _Stems = dict[Path, Path]
"""For each file, its path relative to its side's directory, without the extension."""


class Pair(NamedTuple):
    rainy: Path
    clean: Path


class PairedSet(NamedTuple):
    pairs: dict[str, Pair]
    """By the rainy file's relative path, without the extension."""
    failures: list[UnrainError]
    """An error for each file that is in no pair."""

    def list_files(self) -> set[Path]:
        """Return the files of the set, paired or not."""
        return {error.path for error in self.failures if error.path}.union(*self.pairs.values())


def find_pairs(root: Path) -> PairedSet | None:
    """Return the pairs in `root`, or None if it has none of the `LAYOUTS`."""
    with translate_read_errors(root):
        directories = {x.name.casefold(): x for x in sorted(root.iterdir()) if x.is_dir()}
    for names in _DIRECTORY_LAYOUTS:
        if set(names) <= directories.keys():
            rainy, clean = (_list_stems(directories[name]) for name in names)
            return _pair_stems(rainy, clean, _STEM_RULES, *(directories[name] for name in names))
    clean = {path: stem for path, stem in _list_stems(root).items() if path.parent == root}
    rainy = dict(clean)
    # Rain100L is also distributed as norain-001.png beside rainy/rain-001.png.
    for name in sorted({name for name, _ in _DIRECTORY_LAYOUTS} & directories.keys()):
        rainy |= _list_stems(directories[name])
    paired_set = _pair_stems(rainy, clean, _STEM_LAYOUTS, root, root)
    return paired_set if paired_set.pairs else None


def find_nested_sets(root: Path) -> dict[Path, PairedSet]:
    """Return the sets of pairs in `root` and in the directories under it, by directory."""
    directories = {root / x for path in find_photos(root) for x in path.relative_to(root).parents}
    return {x: paired_set for x in sorted(directories) if (paired_set := find_pairs(x))}


def is_rainy_side(directory: Path) -> bool:
    """Return whether `directory` holds the rainy files of a set in its parent."""
    directory = Path(os.path.abspath(directory))
    if all(directory.name.casefold() != name for name, _ in _DIRECTORY_LAYOUTS):
        return False
    pairs = paired_set.pairs if (paired_set := find_pairs(directory.parent)) else {}
    return any(directory in pair.rainy.parents for pair in pairs.values())


def find_predictions(
    pairs: dict[str, Pair], directory: Path
) -> tuple[dict[str, Path], list[UnrainError]]:
    """Return the file in `directory` for each name in `pairs`, and an error for each mismatch.

    A prediction has the stem of its rainy or clean file, or the name that `remove` gives it.
    """
    stems, predictions = {x.rainy: Path(name) for name, x in pairs.items()}, _list_stems(directory)
    rules = [*_STEM_RULES, ("*", "*-unrain"), *product(_STEM_PATTERNS, _STEM_PATTERNS)]
    matches = _match_stems(stems, predictions, rules)
    matched_paths = {*matches, *matches.values()}
    return (
        {name: matches[pair.rainy] for name, pair in pairs.items() if pair.rainy in matches},
        _list_unmatched(stems, matched_paths, f"has no prediction in {directory}")
        + _list_unmatched(predictions, matched_paths, "is the prediction of no pair"),
    )


def _list_stems(directory: Path) -> _Stems:
    return {
        path: path.relative_to(directory).with_suffix("")
        for path in exclude_companions(find_photos(directory))
        if not path.name.casefold().startswith(_ANNOTATION_PREFIXES)
    }


def _pair_stems(
    rainy: _Stems,
    clean: _Stems,
    rules: Sequence[tuple[str, str]],
    rainy_directory: Path,
    clean_directory: Path,
) -> PairedSet:
    matches = _match_stems(rainy, clean, rules)
    matched_paths = {*matches, *matches.values()}
    failures = _list_unmatched(rainy, matched_paths, f"has no counterpart in {clean_directory}")
    failures += _list_unmatched(
        clean, matched_paths | rainy.keys(), f"has no counterpart in {rainy_directory}"
    )
    return PairedSet({rainy[x].as_posix(): Pair(x, matches[x]) for x in sorted(matches)}, failures)


def _match_stems(
    sources: _Stems, targets: _Stems, rules: Iterable[tuple[str, str]]
) -> dict[Path, Path]:
    """Return the target of each source that has exactly one under a rule. Earlier rules win."""
    matches: dict[Path, Path] = {}
    for patterns, ignore_case in product(rules, (False, True)):
        matched_paths = {*matches, *matches.values()}
        source_groups, target_groups = (
            _group_stems({x: stems[x] for x in stems.keys() - matched_paths}, pattern, ignore_case)
            for stems, pattern in zip((sources, targets), patterns, strict=True)
        )
        for key in sorted(source_groups.keys() & target_groups.keys()):
            paths = source_groups[key] + target_groups[key]
            if len(paths) == 2 and matched_paths.isdisjoint(paths):
                matches[paths[0]] = paths[1]
                matched_paths.update(paths)
    return matches


def _group_stems(stems: _Stems, pattern: str, ignore_case: bool) -> dict[str, list[Path]]:
    """Return the files whose stem matches `pattern`, by their directory and the match of ``*``."""
    groups, expression = defaultdict(list), re.compile(pattern.replace("*", "(.+)"), re.I | re.S)
    for path, stem in stems.items():
        if match := expression.fullmatch(stem.name):
            parents = (x for x in stem.parts[:-1] if x.casefold() != _IGNORED_DIRECTORY_NAME)
            key = "/".join([*parents, match[1]])
            groups[key.casefold() if ignore_case else key].append(path)
    return groups


def _list_unmatched(stems: _Stems, matched_paths: set[Path], cause: str) -> list[UnrainError]:
    """Return an error for each file outside `matched_paths`: `cause`, or its duplicate stem."""
    errors: list[UnrainError] = []
    unmatched_stems = {path: stem for path, stem in stems.items() if path not in matched_paths}
    for paths in _group_stems(unmatched_stems, "*", ignore_case=True).values():
        for path in paths:
            duplicates = ", ".join(other.name for other in paths if other != path)
            message = f"has the same name as {duplicates}" if duplicates else cause
            errors.append(InvalidValueError(message, path))
    return errors

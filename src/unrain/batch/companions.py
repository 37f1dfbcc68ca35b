"""The files that belong to a photo: its mask, its rain layer, and the other half of its pair."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from unrain.batch.headers import read_header
from unrain.io.mask import MASK_SUFFIX, get_mask_path
from unrain.io.provenance import Provenance
from unrain.io.video.formats import VIDEO_SUFFIXES
from unrain.photo.formats import PICTURE_SUFFIXES, RAW_SUFFIXES, Format

LAYER_SUFFIX = "-rain.tiff"
LAYER_OPTION = " rain_layer=True"
"""The part of `Provenance.options` that marks a rain layer."""

_LAYER_NAME = re.compile(r"-rain(-[1-9][0-9]?)?\.tiff\Z")
_SOURCE_SUFFIXES = {*RAW_SUFFIXES, *PICTURE_SUFFIXES, *VIDEO_SUFFIXES}
_CAMERA_FORMATS = (Format.JPG, Format.HEIC)


def find_mask(source: Path) -> Path | None:
    """Return ``<stem>-mask.png`` beside `source`, if it exists."""
    path = get_mask_path(source) if source.name else None
    return path if path and os.path.lexists(path) else None


def find_masks(paths: Collection[Path]) -> set[Path]:
    """Return those of `paths` that are the mask of another, or of a photo or video beside them."""
    candidates = {path for path in paths if path.name.endswith(MASK_SUFFIX)}
    sources = [*paths, *_list_siblings(candidates)] if candidates else []
    return candidates & {get_mask_path(source) for source in sources if source.name}


def is_rain_layer(path: Path) -> bool:
    """Return whether `path` has the name and the provenance of a rain layer."""
    if not _LAYER_NAME.search(path.name):
        return False
    provenance = Provenance.parse_packet(read_header(path).packet)
    return bool(provenance and LAYER_OPTION in provenance.options)


def exclude_companions(paths: Collection[Path]) -> list[Path]:
    """Return `paths` without masks and rain layers."""
    masks = find_masks(paths)
    return [path for path in paths if path not in masks and not is_rain_layer(path)]


def find_pairs(sources: Collection[Path]) -> dict[Path, list[Path]]:
    """Return RAW files, mapped to the JPEG and HEIF files of the same directory and stem.

    Each pair has a file in `sources`. Of several RAW files, one in `sources` is preferred, and then
    one that is not a DNG.
    """
    shots: dict[tuple[Path, str], list[Path]] = {(path.parent, path.stem): [] for path in sources}
    for path in _list_siblings(sources):
        shots.get((path.parent, path.stem), []).append(path)
    pairs = {}
    for paths in shots.values():
        raws = [p for p in paths if p.suffix.lower() in RAW_SUFFIXES and os.access(p, os.R_OK)]
        raws.sort(key=lambda path: (path not in sources, path.suffix.lower() == ".dng"))
        pictures = [p for p in paths if PICTURE_SUFFIXES.get(p.suffix.lower()) in _CAMERA_FORMATS]
        if raws and pictures and any(path in sources for path in (raws[0], *pictures)):
            pairs[raws[0]] = pictures
    return pairs


def find_partners(sources: Collection[Path]) -> dict[Path, Path]:
    """Return each file of the pairs of `sources`, mapped to its RAW file or its first picture.

    A file is omitted if that partner cannot be read.
    """
    partners: dict[Path, Path] = {}
    for raw, pictures in find_pairs(sources).items():
        partners |= {raw: pictures[0], **dict.fromkeys(pictures, raw)}
    return {path: x for path, x in partners.items() if os.path.isfile(x) and os.access(x, os.R_OK)}


def _list_siblings(paths: Iterable[Path]) -> list[Path]:
    """Return the sorted photos and videos in the directories of `paths`."""
    siblings: list[Path] = []
    for directory in {path.parent for path in paths}:
        with suppress(OSError):
            siblings += directory.iterdir()
    return sorted(path for path in siblings if path.suffix.lower() in _SOURCE_SUFFIXES)

"""XMP sidecars, in which editors store a photo's ratings, keywords and edits."""

import os
from contextlib import suppress
from functools import reduce
from pathlib import Path

from unrain.errors import OutputExistsError
from unrain.io.files import open_regular_file, write_atomically
from unrain.io.metadata import xmp
from unrain.io.metadata.previews import remove_xmp_previews


def list_sidecars(photo: Path) -> list[Path]:
    """Return the sidecars of `photo` that exist: darktable's ``a.nef.xmp``, then ``a.xmp``."""
    stems = dict.fromkeys((photo.name, photo.stem))
    return [sidecar for stem in stems if (sidecar := _find_sidecar(photo.parent, stem))]


def copy_sidecars(source: Path, output: Path, *, developed: bool) -> None:
    """Copy the sidecars of `source` to `output`, without thumbnails. An existing one is kept.

    If `output` is `developed` from a RAW file, it gets only ``<name>.xmp``, without the development
    settings, which do not apply to it. ``<stem>.xmp`` is left to a DNG of the same stem.
    """
    sidecars_by_stem: dict[str, list[Path]] = {}
    for sidecar in list_sidecars(source):
        stem = output.stem if sidecar.stem == source.stem and not developed else output.name
        sidecars_by_stem.setdefault(stem, []).append(sidecar)
    for stem, sidecars in sidecars_by_stem.items():
        if _find_sidecar(output.parent, stem):
            continue
        packets = [_read_sidecar(sidecar) for sidecar in sidecars]
        content = reduce(xmp.merge_packets, list(filter(xmp.is_xml, packets)) or packets)
        content = remove_xmp_previews(content)
        content = xmp.remove_properties(content, xmp.RAW_EDIT_PREFIXES) if developed else content
        target = output.parent / f"{stem}{sidecars[0].suffix}"
        with suppress(OutputExistsError):
            write_atomically(target, content, overwrite=False, sources=[source, *sidecars])


def _find_sidecar(directory: Path, stem: str) -> Path | None:
    paths = (directory / f"{stem}{suffix}" for suffix in (".xmp", ".XMP", ".Xmp"))
    return next(filter(os.path.isfile, paths), None)


def _read_sidecar(path: Path) -> bytes:
    with open_regular_file(path) as file:
        return file.read()

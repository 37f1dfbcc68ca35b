"""The demo, which derains a bundled RAW file and writes a before/after picture."""

from dataclasses import replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unrain.batch.derainer import Derainer
from unrain.batch.destination import Destination
from unrain.batch.outputs import Job, ProtectedFiles
from unrain.batch.removal import describe_settings
from unrain.engine.model import ASSETS_DIRECTORY
from unrain.io.files import write_atomically
from unrain.io.read import read
from unrain.io.write import encode_photo
from unrain.photo.formats import Format
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.score.render import render_raws

PHOTO_CREDIT = "Photo: SpaceX, public domain. The RAW file and its rain are synthetic."
_BUNDLED_PATH = ASSETS_DIRECTORY / "demo.dng"


class DemoFiles(NamedTuple):
    rainy: Path
    derained: Path
    comparison: Path


def run_demo(folder: str | PathLike[str] = "unrain-demo", *, overwrite: bool = False) -> DemoFiles:
    """Write three files into `folder` and return their paths.

    Those of an earlier run are kept as they are. Any other file is replaced only with `overwrite`.
    """
    names = ("rocket.dng", "rocket-unrain.dng", "rocket-before-after.png")
    files, derainer = DemoFiles(*(Path(folder, name) for name in names)), Derainer()
    settings = describe_settings(derainer.model_digest, derainer.options, 1.0, None)
    protected_files = ProtectedFiles([_BUNDLED_PATH, derainer.model_path])
    destinations = [
        Destination(Job(_BUNDLED_PATH, path), [_BUNDLED_PATH], settings, protected_files, overwrite)
        for path in files
    ]
    bundled_content = _BUNDLED_PATH.read_bytes()
    # Every path is checked before the first is written.
    write_flags = list(map(Destination.choose_path, destinations, (bundled_content, None, None)))
    rainy = read(_BUNDLED_PATH)
    assert isinstance(rainy, Raw)
    derained = derainer.remove(rainy)
    rainy_rgb, derained_rgb = render_raws(rainy, derained)
    comparison = Picture(
        np.hstack([rainy_rgb, np.full((len(rainy_rgb), 8, 3), 255, np.uint8), derained_rgb])
    )
    provenance = replace(destinations[0].build_provenance(), source_kind="mosaic")
    contents = (
        bundled_content,
        encode_photo(provenance.embed_packet(derained), Format.DNG),
        encode_photo(provenance.embed_packet(comparison), Format.PNG),
    )
    for path, content in compress(zip(files, contents, strict=True), write_flags):
        write_atomically(path, content, overwrite=overwrite)
    return files

"""Make sets on which `unrain evaluate --model reference` scores other programs' renderings.

Usage: python tools/render_references.py PAIRS OUTPUT
PAIRS holds rainy/ and clean/ RAW files. OUTPUT gets a set for LibRaw and one for darktable, each
with that program's default rendering.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import rawpy

import unrain
from unrain.io.files import find_photos
from unrain.score.layout import RENDERED_DIRECTORY_NAME


def render_with_libraw(source: Path, clean: Path, output: Path) -> None:
    """Render `source` with LibRaw, at the automatic brightness of `clean`, so that a pair match."""

    def render_picture(path: Path, **settings: Any) -> unrain.Picture:
        with rawpy.imread(str(path)) as raw:
            return unrain.Picture(
                raw.postprocess(
                    use_camera_wb=True, no_auto_bright=True, adjust_maximum_thr=0, **settings
                )
            )

    linear = render_picture(clean, gamma=(1, 1), output_bps=16).pixels
    unrain.write(render_picture(source, bright=65535 / np.percentile(linear, 99)), output)


def render_with_darktable(source: Path, clean: Path, output: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        options = ["--core", "--configdir", directory, "--cachedir", directory]
        subprocess.run(["darktable-cli", source, output, *options], check=True, capture_output=True)


def main(pairs_directory: Path, output: Path) -> None:
    for name, render_file in {
        "libraw": render_with_libraw,
        "darktable": render_with_darktable,
    }.items():
        for subdirectory in ("rainy", "clean"):
            directory = output / name
            shutil.copytree(
                pairs_directory / subdirectory,
                directory / subdirectory,
                copy_function=shutil.copyfile,
            )
            (directory / RENDERED_DIRECTORY_NAME / subdirectory).mkdir(parents=True)
            for source in find_photos(pairs_directory / subdirectory):
                picture = directory / RENDERED_DIRECTORY_NAME / subdirectory / f"{source.stem}.png"
                render_file(source, pairs_directory / "clean" / source.name, picture)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

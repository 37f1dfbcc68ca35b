"""Renderings of a RAW file by independent programs, as 8-bit RGB."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
import rawpy
from scenes import requires_program

import unrain


def render_with_libraw(path):
    with rawpy.imread(str(path)) as raw:
        return raw.postprocess(use_camera_wb=True, no_auto_bright=True, adjust_maximum_thr=0)


def _run_renderer(build_command):
    with tempfile.TemporaryDirectory() as home:
        output = Path(home, "out.tif")
        subprocess.run(
            build_command(output), check=True, capture_output=True, env={**os.environ, "HOME": home}
        )
        return unrain.read(output).to_rgb8()


def render_with_darktable(path):
    return _run_renderer(
        lambda output: ["darktable-cli", path, output, "--width", "800", "--height", "800"]
    )


def render_with_rawtherapee(path):
    return _run_renderer(lambda output: ["rawtherapee-cli", "-o", output, "-t", "-q", "-c", path])


RENDERERS = [
    render_with_libraw,
    pytest.param(render_with_darktable, marks=requires_program("darktable-cli")),
    pytest.param(render_with_rawtherapee, marks=requires_program("rawtherapee-cli")),
]

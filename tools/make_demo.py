"""Make the demo's rainy RAW from scikit-image's public-domain rocket photo, and the README picture.

Run it from the repository's root, with the dev extra: python tools/make_demo.py
"""

import tempfile
from dataclasses import replace
from importlib.resources import files

import numpy as np
import torch
from tifffile import TIFF

import unrain
from unrain.engine.model import ASSETS_DIRECTORY
from unrain.io.metadata import exif
from unrain.lab.isp import stages
from unrain.lab.isp.pipeline import Cameras, unprocess
from unrain.lab.rain.composite import composite
from unrain.lab.rain.streaks import DepthPlane, Shower, render
from unrain.photo.raw import XYZ_TO_SRGB
from unrain.photo.tiff import Tag

BLACK, WHITE = 256, 4095
WHITE_BALANCE = (2.0, 1.0, 1.6)
SRGB_TO_CAMERA = np.array([[0.68, 0.26, 0.06], [0.09, 0.76, 0.15], [0.04, 0.24, 0.72]])
SHOWER = Shower(
    planes=(DepthPlane(1.3, 26, 0.3, 0.2, 0.08), DepthPlane(2.4, 55, 0.6, 0.3, 0.05)),
    angle=0.25,
    scatter=0.03,
    fan=0.05,
    bend=0.02,
    flicker=0.35,
    taper=0.7,
    gusts=0.2,
)


def make_rainy_raw() -> unrain.Raw:
    photo = unrain.read(str(files("skimage") / "data" / "rocket.jpg"))
    assert isinstance(photo, unrain.Picture)
    srgb = torch.from_numpy(photo.to_rgb8()[:424] / np.float32(255)).permute(2, 0, 1)[None]
    balance = torch.tensor([WHITE_BALANCE])
    camera_to_srgb = torch.from_numpy(np.linalg.inv(SRGB_TO_CAMERA)).float()[None]
    cameras = Cameras(0 * balance, torch.ones(1, 3), torch.ones(1), balance, camera_to_srgb)
    clean = unprocess(srgb, cameras)

    rng = np.random.default_rng(0)
    coverage = torch.from_numpy(render(SHOWER, (clean.shape[2], clean.shape[3]), rng))
    rainy = composite(clean, coverage, stages.tile_colours(0.7 / balance, clean, cameras.pattern))
    rainy += torch.from_numpy(rng.normal(size=rainy.shape)) * (3e-5 * rainy.clamp_min(0)).sqrt()
    counts = stages.restore_levels(rainy, torch.tensor([BLACK]), torch.tensor([WHITE]))
    return unrain.Raw(
        counts[0, 0].round().clamp(0, WHITE).numpy().astype(np.uint16),
        cameras.pattern,
        BLACK,
        WHITE,
        WHITE_BALANCE,
        (SRGB_TO_CAMERA / np.array(WHITE_BALANCE)[:, None]) @ XYZ_TO_SRGB,
        tags={
            exif.MAKE: Tag.from_text("unrain"),
            exif.MODEL: Tag.from_text("synthetic camera"),
            TIFF.TAGS["Artist"]: Tag.from_text("SpaceX"),
            TIFF.TAGS["Copyright"]: Tag.from_text("Public domain"),
        },
    )


def main() -> None:
    unrain.write(make_rainy_raw(), ASSETS_DIRECTORY / "demo.dng", overwrite=True)
    with tempfile.TemporaryDirectory() as directory:
        picture = unrain.read(unrain.run_demo(directory).comparison)
    assert isinstance(picture, unrain.Picture)
    unrain.write(replace(picture, jpeg_quality=90), "docs/before-after.jpg", overwrite=True)


if __name__ == "__main__":
    main()

"""Inputs of any size from one camera file."""

from dataclasses import replace

import cv2
import numpy as np
import torch

import unrain
from unrain.lab.paper.rain import sample_shower
from unrain.lab.rain.composite import composite
from unrain.lab.rain.streaks import render
from unrain.photo.patterns import PATTERN_CELLS, X_TRANS, tile_cell


def add_rain(raw: unrain.Raw, seed: int = 0) -> unrain.Raw:
    """Return `raw` with synthetic rain, since a dry photo skips the refiner."""
    rng, rainy = np.random.default_rng(seed), replace(raw, mosaic=raw.mosaic.copy())
    coverage = render(sample_shower(rng, 0, 1), raw.size, rng)
    black = raw.cell_black.mean()
    balance = tile_cell(
        np.array(raw.white_balance)[raw.cell_colours], slice(0, raw.size[0]), raw.size[1]
    )
    drop_level = black + 0.6 * (raw.white - black) * min(raw.white_balance) / balance
    layers = (torch.from_numpy(x.astype(float)) for x in (raw.visible, coverage, drop_level))
    rainy.visible[:] = composite(*layers).round().numpy()
    return rainy


def tile_mosaic(raw: unrain.Raw, megapixels: float) -> unrain.Raw:
    height = round((megapixels * 1e6 / 1.5) ** 0.5)
    cells = raw.visible[: len(raw.visible) & ~1, : raw.visible.shape[1] & ~1]
    mosaic = cells[
        np.ix_(np.arange(height) % len(cells), np.arange(height * 3 // 2) % len(cells.T))
    ]
    return replace(raw, mosaic=mosaic, active=None, crop=None, calibration={})


def convert_to_x_trans(raw: unrain.Raw) -> unrain.Raw:
    """Return the Bayer mosaic `raw` resampled to an X-Trans pattern."""
    colours, mosaic = (
        tile_cell(PATTERN_CELLS[X_TRANS], slice(0, raw.size[0]), raw.size[1]),
        raw.mosaic.copy(),
    )
    for (y, x), colour in np.ndenumerate(raw.cell_colours):
        plane = cv2.resize(raw.mosaic[y::2, x::2], raw.size[::-1])
        np.copyto(mosaic, plane, where=colours == colour)
    return replace(raw, mosaic=mosaic, pattern=X_TRANS, black=float(raw.cell_black.mean()))

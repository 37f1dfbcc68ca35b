"""Set a model file's dry thresholds from rain-free photos, and count both errors.

Usage: python tools/calibrate_dry.py MODEL VALIDATION_SETS DRY_PHOTOS...
VALIDATION_SETS is the output of make_validation.py, and DRY_PHOTOS are directories of training or
validation pictures. Each is analysed as a picture and as a mosaic, and some also at camera size.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from make_validation import make_mosaic
from numpy.typing import NDArray

import unrain
from unrain.engine.rain_score import DryThresholds, compute_rain_score, summarise_logits
from unrain.io.files import find_photos, write_atomically

MAX_PHOTOS, ENLARGED_STRIDE, ENLARGEMENT_FACTOR = 75, 5, 4
DRY_QUANTILE = 0.98
MEAN_RAMP, PARTIAL_RAMP = 0.8, 1.5
WINDOW_PIXELS = 160


def compute_logits(derainer: unrain.Derainer, directory: Path) -> Iterator[NDArray[np.float32]]:
    """Yield the detector's logits for each form of up to `MAX_PHOTOS` pictures in `directory`."""
    paths, rng = find_photos(directory), np.random.default_rng(0)
    for index, path in enumerate(paths[:: -(-len(paths) // MAX_PHOTOS)]):
        photo = unrain.read(path)
        assert isinstance(photo, unrain.Picture)
        for zoom in (1,) if index % ENLARGED_STRIDE else (1, ENLARGEMENT_FACTOR):
            pixels = cv2.resize(photo.to_rgb8(), None, None, zoom, zoom, cv2.INTER_CUBIC)
            for input_variant in (
                pixels,
                make_mosaic(pixels / 255, rng.normal(size=pixels.shape[:2])),
            ):
                logits = derainer.analyse(input_variant).logits
                assert logits is not None
                yield logits


def main(model_path: Path, validation_sets: Path, *dry_directories: Path) -> None:
    derainer = unrain.Derainer(model_path)
    dry_logits = [x for directory in dry_directories for x in compute_logits(derainer, directory)]
    window_cells = WINDOW_PIXELS // derainer.model.stages["base"].geometry.multiple
    thresholds = DryThresholds(window_cells=window_cells)
    summaries = [summarise_logits(logits, thresholds) for logits in dry_logits]
    mean_threshold, partial_threshold = np.quantile(summaries, DRY_QUANTILE, 0).round(2).tolist()
    thresholds = replace(
        thresholds,
        mean_range=(mean_threshold, round(mean_threshold + MEAN_RAMP, 2)),
        partial_range=(partial_threshold, round(partial_threshold + PARTIAL_RAMP, 2)),
    )
    write_atomically(model_path, replace(derainer.model, dry_thresholds=thresholds).to_bytes())
    print(thresholds)
    rainy_logits = compute_logits(derainer, validation_sets / "pictures/rainy")
    for name, frames in {"dry": dry_logits, "rainy": rainy_logits}.items():
        scores = [compute_rain_score(logits, thresholds) for logits in frames]
        print(f"{len(scores)} {name}: {scores.count(0)} score 0, {scores.count(1)} score 1")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

"""The input of the fusion network, for training and inference alike."""

from collections.abc import Iterable, Sequence

import numpy as np

from unrain.engine.inputs import CHANNEL_COUNTS
from unrain.photo.levels import FloatImage
from unrain.sequence.images import WorkingImage, compute_luma, resize_image, warp_image
from unrain.sequence.registration import Registration


def sort_by_distance(indices: Iterable[int], centre: int) -> list[int]:
    """Return `indices` without `centre`, in the order that neighbours take: the nearest first."""
    return sorted(set(indices) - {centre}, key=lambda index: (abs(index - centre), index))


def build_features(
    target: WorkingImage, neighbours: Sequence[Registration], padded_shape: tuple[int, ...]
) -> FloatImage:
    """Return the ``(C, H, W)`` values of the kind ``burst`` for `target`, in `padded_shape`.

    They are its luma and rain, then the luma, the rain and the flow error of each of the
    registered `neighbours`, grouped by quantity. An absent neighbour has an error of 1.
    """
    shape = target.luma.shape
    padded_features = np.empty((CHANNEL_COUNTS["burst"], *padded_shape), np.float32)
    features = padded_features[:, : shape[0], : shape[1]]
    features[0], features[1] = target.luma, target.rain
    lumas, rains, errors = np.split(features[2:], 3)
    absent = slice(len(neighbours), None)
    lumas[absent], rains[absent], errors[absent] = target.luma, target.rain, 1
    for index, neighbour in enumerate(neighbours):
        positions, source = neighbour.compute_positions(shape), neighbour.source
        gain = compute_luma(neighbour.gains[None, None])
        np.multiply(warp_image(source.luma, positions, cubic=True), gain, out=lumas[index])
        np.multiply(warp_image(source.rain, positions), gain, out=rains[index])
        np.multiply(resize_image(neighbour.error, shape), np.float32(1 / 255), errors[index])
    padded_features[:, shape[0] :] = padded_features[:, shape[0] - 1, None]
    padded_features[..., shape[1] :] = padded_features[..., shape[1] - 1, None]
    return padded_features

"""A sliding window over a sequence, which pairs each frame with its registered neighbours."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

import cv2
import numpy as np

from unrain.engine.inputs import NEIGHBOUR_COUNT
from unrain.photo.threads import map_in_threads
from unrain.sequence.features import sort_by_distance
from unrain.sequence.frames import SequenceFrame
from unrain.sequence.images import resize_image
from unrain.sequence.registration import (
    Registration,
    measure_correlation,
    measure_shadow_offset,
    register_pair,
)

_MIN_CORRELATION, _MAX_SHADOW_OFFSET = 0.5, 10 / 255
_MAX_DUPLICATE_DIFFERENCE = 2 / 255
_COARSE_SHAPE, _MAX_COARSE_DIFFERENCE = (8, 8), 0.03  # the mean, for two frames of one scene


class Rejection(StrEnum):
    """Why two frames cannot be neighbours. The value is the cause that a fallback reports."""

    NO_FRAME = "there is no other frame"
    LAYOUT = "its neighbours have another size or type"
    CUT = "no neighbour could be registered to it"
    DETAIL = "it has too little sharp detail to be registered"
    LIGHTING = "its lighting differs from that of its neighbours"
    DUPLICATE = "its neighbours are duplicates of it"


class Neighbour(NamedTuple):
    source: SequenceFrame
    registration: Registration


class Neighbourhood(NamedTuple):
    centre: SequenceFrame
    neighbours: list[Neighbour]
    """The usable ones, the nearest first."""
    rejections: dict[int, Rejection]
    """The cause for the index of each of the others, the nearest first."""

    @property
    def fallback(self) -> Rejection | None:
        """If there is no usable neighbour, the cause."""
        return None if self.neighbours else next(iter(self.rejections.values()), Rejection.NO_FRAME)

    @property
    def scene_indices(self) -> set[int]:
        """The indices of the other frames that show the same scene, usable or not."""
        excluded = (Rejection.LAYOUT, Rejection.CUT)
        indices = {index for index, cause in self.rejections.items() if cause not in excluded}
        return indices | {neighbour.source.index for neighbour in self.neighbours}


def iterate_neighbourhoods(frames: Iterable[SequenceFrame]) -> Iterator[Neighbourhood]:
    """Yield each of `frames` with those of its `NEIGHBOUR_COUNT` nearest that can be used."""
    window: dict[int, SequenceFrame] = {}
    results: dict[tuple[int, int], Registration | Rejection] = {}

    def register_neighbours(index: int) -> Neighbourhood:
        indices, centre = sort_by_distance(window, index), window[index]
        new_indices = [other for other in indices if (index, other) not in results]
        # Each thread has its own heap, and memory limits a burst of camera-size frames.
        map_pairs = map if centre.is_binned else map_in_threads
        pairs = map_pairs(lambda other: _register_frames(centre, window[other]), new_indices)
        for other, pair in zip(new_indices, pairs, strict=True):
            results[index, other], results[other, index] = pair
        neighbours, rejections = [], {}
        for other in indices:
            if isinstance(result := results.pop((index, other)), Rejection):
                rejections[other] = result
            else:
                neighbours.append(Neighbour(window[other], result))
        return Neighbourhood(centre, neighbours, rejections)

    next_index = 0
    for frame in frames:
        window[frame.index] = frame
        window.pop(oldest_index := frame.index - NEIGHBOUR_COUNT - 1, None)
        for key in [key for key in results if oldest_index in key]:
            del results[key]
        while len(window) > NEIGHBOUR_COUNT and next_index <= frame.index - NEIGHBOUR_COUNT // 2:
            yield register_neighbours(next_index)
            next_index += 1
    yield from (register_neighbours(index) for index in window if index >= next_index)


def _register_frames(
    first: SequenceFrame, second: SequenceFrame
) -> tuple[Registration, Registration] | tuple[Rejection, Rejection]:
    """Return the result of `register_pair`, or twice the cause why the frames are no pair."""
    if first.layout != second.layout:
        cause = Rejection.LAYOUT
    elif cv2.norm(first.image.luma, second.image.luma, cv2.NORM_INF) <= _MAX_DUPLICATE_DIFFERENCE:
        cause = Rejection.DUPLICATE
    else:
        registrations = register_pair(first.image, second.image)
        if measure_correlation(first.image, registrations[0]) < _MIN_CORRELATION:
            cause = Rejection.DETAIL if _is_same_scene(first, second) else Rejection.CUT
        elif measure_shadow_offset(first.image, registrations[0]) > _MAX_SHADOW_OFFSET:
            cause = Rejection.LIGHTING
        else:
            return registrations
    return cause, cause


def _is_same_scene(first: SequenceFrame, second: SequenceFrame) -> bool:
    """Return whether the frames agree at a size at which noise and blur do not matter."""
    difference = resize_image(first.image.thumbnail - second.image.thumbnail, _COARSE_SHAPE)
    return bool(np.abs(difference).mean() <= _MAX_COARSE_DIFFERENCE)

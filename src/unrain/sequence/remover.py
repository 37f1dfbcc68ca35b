"""Removing rain from consecutive frames of one scene."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, islice, repeat
from typing import Any, NamedTuple

import numpy as np

from unrain.engine.analysis import analyse_frame
from unrain.engine.estimate import apply_tiles, check_strength
from unrain.engine.inputs import Frame, Tile
from unrain.engine.mask import Mask, check_mask
from unrain.engine.photos import Photo, copy_photo, match_type, wrap_array
from unrain.engine.remover import RainRemover, RemovalResult
from unrain.errors import InvalidValueError
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.photo.threads import iterate_with_limit
from unrain.sequence.blend import FrameBlender
from unrain.sequence.decision import LOOKAHEAD_COUNT, ScoreSmoother
from unrain.sequence.frames import SequenceFrame
from unrain.sequence.fusion import FrameFuser, FusedFrame
from unrain.sequence.neighbours import iterate_neighbourhoods

type Masks = Iterable[Mask | None]

_MAX_CHANNEL_COUNT = 4


@dataclass(frozen=True, eq=False)
class FrameResult[PhotoType: Photo](RemovalResult[PhotoType]):
    """`score` is the frame's own, and `strength` follows the scores of a window of frames."""

    fallback: str | None = None
    """If no neighbour could be used, the cause. `photo` has the single-frame correction."""


class _Input(NamedTuple):
    photo: Photo
    mask: Mask | None
    frame: Frame


class SequenceRemover(RainRemover):
    """The part of `Derainer` that takes bursts and video frames."""

    def remove_sequence[PhotoType: Photo](
        self, frames: Iterable[PhotoType], strength: float = 1.0, *, masks: Masks = ()
    ) -> Iterator[PhotoType]:
        """Yield what `remove` does for each of `frames`, with the help of its neighbours.

        A result follows its frame by at most four frames. Each frame is copied when it is read,
        and the next of `masks`, if any is left, is read after it.
        """
        return (result.photo for result in self.process_sequence(frames, strength, masks=masks))

    def process_sequence[PhotoType: Photo](
        self, frames: Iterable[PhotoType], strength: float = 1.0, *, masks: Masks = ()
    ) -> Iterator[FrameResult[PhotoType]]:
        """Yield what `remove_sequence` does, with each frame's score and applied strength."""
        check_strength(strength)
        _check_frames(frames)
        masks = chain(masks, repeat(None))
        if not strength:
            photos = map(lambda frame, mask: self.remove(frame, 0, mask=mask), frames, masks)
            return (FrameResult(photo, None, 0.0) for photo in photos)
        return iterate_with_limit(self._iterate_results(frames, masks, strength), self.threads)

    @cached_property
    def _fuser(self) -> FrameFuser:
        return FrameFuser(self._runner)

    def _read_frames(
        self, photos: Iterable[Photo], masks: Masks, inputs: deque[_Input]
    ) -> Iterator[SequenceFrame]:
        """Return the analysed frames. Reading one appends what its result needs to `inputs`."""

        def read_frame(index: int, photo: Photo, mask: Mask | None) -> SequenceFrame:
            copy = copy_photo(wrap_array(photo))  # a capture loop may reuse its buffer
            check_mask(copy, mask)
            inputs.append(_Input(match_type(copy, photo), mask, self._open_frame(copy)))
            return SequenceFrame(index, inputs[-1].frame, self._runner)

        return map(read_frame, count(), photos, masks)

    def _iterate_results(
        self, photos: Iterable[Photo], masks: Masks, strength: float
    ) -> Iterator[FrameResult[Any]]:
        inputs, smoother = deque[_Input](), ScoreSmoother()
        neighbourhoods = iterate_neighbourhoods(self._read_frames(photos, masks, inputs))
        fused_frames = map(self._fuser.fuse_frame, neighbourhoods)
        queue = deque(islice(fused_frames, LOOKAHEAD_COUNT))
        while queue:
            queue.extend(islice(fused_frames, 1))
            weight = self.options.choose_weight(_smooth_score(smoother, queue))
            yield self._create_result(inputs.popleft(), queue.popleft(), weight, strength)

    def _create_result(
        self, source: _Input, fused_frame: FusedFrame, weight: float, strength: float
    ) -> FrameResult[Any]:
        tiles = self._compute_tiles(source.frame, fused_frame, weight) if weight else ()
        result = apply_tiles(wrap_array(source.photo), tiles, strength, source.mask)
        fallback = fused_frame.neighbourhood.fallback
        return FrameResult(
            match_type(result, source.photo),
            fused_frame.score,
            strength * weight,
            fallback.value if fallback else None,
        )

    def _compute_tiles(
        self, frame: Frame, fused_frame: FusedFrame, weight: float
    ) -> Iterator[Tile]:
        """Return the correction of `frame` times `weight`, in stored values."""
        if fused_frame.weights is None:
            analysis = replace(analyse_frame(self._runner, frame), score=weight)
            return self._estimate_tiles(frame, analysis)
        blender = FrameBlender(frame, fused_frame.neighbourhood, fused_frame.weights)
        return frame.convert_tiles(blender.compute_tiles(weight))


def _check_frames(frames: object) -> None:
    """Raise `InvalidValueError` if `frames` is one photo. The rows of an array are iterable too."""
    is_picture = isinstance(frames, np.ndarray) and (
        frames.ndim < 3 or (frames.ndim == 3 and frames.shape[2] <= _MAX_CHANNEL_COUNT)
    )
    if is_picture or isinstance(frames, Raw | Picture):
        raise InvalidValueError("`frames` must be an iterable of photos, not one photo")


def _smooth_score(smoother: ScoreSmoother, queue: deque[FusedFrame]) -> float:
    """Return the score of the scene around the first frame of `queue`."""
    neighbourhood, score, _ = queue[0]
    if not (indices := neighbourhood.scene_indices):
        return score
    if min(indices) > neighbourhood.centre.index:  # the first frame after a cut
        smoother.reset_history()
    later_scores = [
        x.score for x in queue if x.neighbourhood.centre.index in indices and not x.is_duplicate
    ]
    return smoother.compute_weight(score, later_scores, is_duplicate=queue[0].is_duplicate)

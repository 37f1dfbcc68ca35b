"""Passing the frames of a video through `process_sequence`, and summarising the results."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, cycle, repeat
from math import ceil
from pathlib import Path

from unrain.batch.pipeline import ProgressCallback
from unrain.batch.tasks import RainSummary, has_changed
from unrain.batch.video_masks import load_field_masks
from unrain.io.video.frames import Edit
from unrain.io.video.read import Track, iterate_pictures
from unrain.io.video.write import Edits
from unrain.photo.picture import Picture
from unrain.sequence.remover import FrameResult, SequenceRemover


class VideoEditor:
    """Computes the edits of `tracks`. It holds only the frames that `derainer` has read ahead."""

    def __init__(
        self,
        derainer: SequenceRemover,
        tracks: Sequence[Track],
        strength: float,
        mask: Path | None,
        on_frame: ProgressCallback | None,
    ) -> None:
        self._derainer, self._strength, self._on_frame = derainer, strength, on_frame
        self._masks = {track: load_field_masks(mask, track) if mask else [] for track in tracks}
        self._expected_frame_count = sum(track.frame_count for track in tracks)
        # A field counts as half a frame.
        self._frame_count = self._fallback_count = self._score_sum = self._strength_sum = 0.0
        self._first_fallback: str | None = None
        self._is_changed = False
        self._exit_stack = ExitStack()

    def find_edits(self, track: Track) -> Edits | None:
        """Return the edits of `track`, computed up to its first change; None if it has none."""
        edits = self._exit_stack.enter_context(closing(self._compute_edits(track)))
        for unchanged_count, edit in enumerate(edits):
            if edit:
                self._is_changed = True
                return chain(repeat(None, unchanged_count), [edit], edits)
        return None

    def build_summary(self) -> RainSummary:
        """Return the summary of the edits that were computed."""
        return RainSummary(
            self._is_changed,
            self._score_sum / self._frame_count if self._strength else None,
            self._strength_sum / self._frame_count,
            self._first_fallback,
            ceil(self._frame_count),
            ceil(self._fallback_count),
        )

    def close(self) -> None:
        self._exit_stack.close()

    def _compute_edits(self, track: Track) -> Generator[Edit | None]:
        pending_pictures = deque[Picture]()

        def record_pictures(pictures: Iterator[Picture]) -> Iterator[Picture]:
            for picture in pictures:
                pending_pictures.append(picture)
                yield picture

        with closing(iterate_pictures(track)) as pictures:
            for result in self._derainer.process_sequence(
                record_pictures(pictures), self._strength, masks=cycle(self._masks[track])
            ):
                self._add_result(result, 1 / len(track.converter.field_rows))
                picture = pending_pictures.popleft()
                yield Edit(picture, result.photo) if has_changed(picture, result.photo) else None

    def _add_result(self, result: FrameResult[Picture], frame_fraction: float) -> None:
        self._frame_count += frame_fraction
        self._score_sum += frame_fraction * (result.score or 0)
        self._strength_sum += frame_fraction * result.strength
        self._fallback_count += frame_fraction * bool(result.fallback)
        self._first_fallback = self._first_fallback or result.fallback
        if self._on_frame:
            completed_count = ceil(self._frame_count)
            self._on_frame(completed_count, max(completed_count, self._expected_frame_count))

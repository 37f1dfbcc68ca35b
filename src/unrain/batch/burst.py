"""`remove` on the files of a burst, which are streamed through `process_sequence`."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import count, pairwise
from typing import NamedTuple

from unrain.batch.capture_order import split_sequences
from unrain.batch.decoder import Decoder
from unrain.batch.pipeline import Report
from unrain.batch.removal import RemoveTask
from unrain.batch.tasks import (
    EncodedOutput,
    RainSummary,
    check_raw_output,
    encode_output,
    encode_rain_layer,
    load_mask,
)
from unrain.engine.mask import Mask
from unrain.engine.photos import compute_checksum
from unrain.errors import convert_error
from unrain.io.develop import develop
from unrain.io.dump import Dump
from unrain.io.provenance import SequenceFingerprint
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.sequence.remover import FrameResult, SequenceRemover

PRECEDING_COUNT, FOLLOWING_COUNT = 16, 8
"""The number of frames before and after a frame that its result can depend on."""

type BurstReport = Report[RemoveTask, EncodedOutput]


class _PendingFrame(NamedTuple):
    """A frame that `process_sequence` has read, and for which it has not yielded a result."""

    position: int
    checksum: int
    """It detects a change without a reference to the frame, which would keep it in memory."""
    is_raw: bool
    mask: Mask | None


def run_burst(
    derainer: SequenceRemover, tasks: Sequence[RemoveTask], dump: Dump | None
) -> Iterator[BurstReport]:
    """Yield a report for each of `tasks`, sequence by sequence, in capture order."""
    for indices in split_sequences([task.inputs[0] for task in tasks]):
        with closing(Decoder()) as decoder:
            yield from _SequenceRun(
                derainer, [tasks[i] for i in indices], decoder, dump
            ).run_tasks()


class _SequenceRun:
    """Processes `tasks`, the frames of one sequence. A position is an index into `tasks`."""

    def __init__(
        self,
        derainer: SequenceRemover,
        tasks: list[RemoveTask],
        decoder: Decoder,
        dump: Dump | None,
    ) -> None:
        self._derainer, self._tasks, self._decoder, self._dump = derainer, tasks, decoder, dump
        self._reports: dict[int, BurstReport] = {}
        """The reports that are not yielded yet."""
        self._next_position = 0
        """Of the next report to yield."""
        self._readable_positions: list[int] = []
        self._unfinished_positions = set(range(len(tasks)))

    def run_tasks(self) -> Iterator[BurstReport]:
        self._prepare_tasks()
        yield from self._pop_reports()
        while self._unfinished_positions:
            yield from self._process_frames(self._select_frames())

    def _prepare_tasks(self) -> None:
        """Give each task its neighbours, and report those that are finished or cannot start."""
        fingerprints = {}
        for position, task in enumerate(self._tasks):
            try:
                fingerprints[position] = task.destination.fingerprints[0]
            except Exception as error:
                self._finish_task(position, error=error)
        self._readable_positions, members = list(fingerprints), list(fingerprints.values())
        for index, position in enumerate(fingerprints):
            task = self._tasks[position]
            window = members[max(index - PRECEDING_COUNT, 0) : index + FOLLOWING_COUNT + 1]
            task.destination.neighbours = SequenceFingerprint(window)
            try:
                if not task.prepare_inputs():
                    self._finish_task(position)
            except Exception as error:
                self._finish_task(position, error=error)

    def _select_frames(self) -> list[int]:
        """Return the first run of readable positions that unfinished frames depend on."""
        positions = self._readable_positions
        indices = [
            i for i, position in enumerate(positions) if position in self._unfinished_positions
        ]
        last_index = next(
            (a for a, b in pairwise(indices) if b - a > PRECEDING_COUNT + FOLLOWING_COUNT),
            indices[-1],
        )
        return positions[max(indices[0] - PRECEDING_COUNT, 0) : last_index + FOLLOWING_COUNT + 1]

    def _process_frames(self, positions: list[int]) -> Iterator[BurstReport]:
        """Write the unfinished outputs among `positions`, and yield the reports that are due."""
        pending_frames, remaining_positions = deque[_PendingFrame](), deque(positions)
        # Unlike a generator, this iterator keeps no reference to the last frame.
        frames = iter(lambda: self._read_next_frame(remaining_positions, pending_frames), None)
        masks, strength = (pending_frames[-1].mask for _ in count()), self._tasks[0].strength
        try:
            for result in self._derainer.process_sequence(frames, strength, masks=masks):
                self._write_result(pending_frames.popleft(), result)
                del result
                yield from self._pop_reports()
                if self._unfinished_positions.isdisjoint(positions):
                    break
        except Exception as error:  # the caller starts again without the frame that was read last
            if pending_frames:
                self._reject_frame(pending_frames[-1].position, error)
            elif self._unfinished_positions:
                self._reject_frame(min(self._unfinished_positions), error)
        yield from self._pop_reports()

    def _read_next_frame(
        self, positions: deque[int], pending_frames: deque[_PendingFrame]
    ) -> Raw | Picture | None:
        """Return the first readable frame that is popped from `positions`, or None at their end."""
        while positions:
            position = positions.popleft()
            try:
                photo, is_raw = self._read_frame(position)
            except Exception as error:
                self._reject_frame(position, error)
                continue
            if not positions:
                self._decoder.close()  # frees its memory
            mask = self._load_mask(position, photo)
            pending_frames.append(_PendingFrame(position, compute_checksum(photo), is_raw, mask))
            return photo
        return None

    def _read_frame(self, position: int) -> tuple[Raw | Picture, bool]:
        """Return the frame at `position` as the model takes it, and whether its file is RAW."""
        photo = self._decoder.read(self._tasks[position].inputs[0], self._dump)
        if isinstance(photo, Raw) and "mosaic" not in self._derainer.model.kinds:
            check_raw_output(self._derainer, self._tasks[position].job.output, None)
            return develop(photo), True
        return photo, isinstance(photo, Raw)

    def _load_mask(self, position: int, photo: Raw | Picture) -> Mask | None:
        """Return the mask of `photo`. An invalid one fails its task, which remains a neighbour."""
        if position in self._unfinished_positions:
            try:
                job = self._tasks[position].job
                return load_mask(job.mask, photo, job.mask_partner, self._dump)
            except Exception as error:
                self._finish_task(position, error=error)
        return None

    def _write_result(self, frame: _PendingFrame, result: FrameResult[Raw | Picture]) -> None:
        if frame.position not in self._unfinished_positions:
            return  # it was read only as a neighbour
        task = self._tasks[frame.position]
        is_changed = compute_checksum(result.photo) != frame.checksum
        summary = RainSummary(is_changed, result.score, result.strength, result.fallback)
        try:
            device = self._derainer.device
            output = encode_output(task.request, result.photo, summary, frame.is_raw, device)
            if task.request.layer_provenance:  # decoding again keeps the source out of memory
                original, _ = self._read_frame(frame.position)
                layer = encode_rain_layer(task.request, original, result.photo)
                output = output._replace(rain_layer=layer)
            self._finish_task(frame.position, output if task.write_result(output) else None)
        except Exception as error:
            self._finish_task(frame.position, error=error)

    def _reject_frame(self, position: int, error: Exception) -> None:
        """Exclude `position` as a neighbour, and fail its task with `error` if it is unfinished."""
        self._readable_positions.remove(position)
        if position in self._unfinished_positions:
            self._finish_task(position, error=error)

    def _finish_task(
        self, position: int, output: EncodedOutput | None = None, error: Exception | None = None
    ) -> None:
        task = self._tasks[position]
        self._unfinished_positions.remove(position)
        self._reports[position] = Report(
            task, output, convert_error(error, task.inputs[0]) if error else None
        )

    def _pop_reports(self) -> Iterator[BurstReport]:
        while self._next_position in self._reports:
            yield self._reports.pop(self._next_position)
            self._next_position += 1

"""`remove` on a sensor dump of several frames, which are streamed."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from pathlib import Path

from unrain.batch.pipeline import ProgressCallback
from unrain.batch.removal import RemoveTask
from unrain.batch.sidecars import copy_sidecars
from unrain.batch.streams import StreamTask
from unrain.batch.tasks import RainSummary, check_raw_output, encode_output, load_mask
from unrain.engine.photos import compute_checksum
from unrain.errors import InvalidValueError, UnrainError
from unrain.io.dump import Dump
from unrain.io.dump_file import DumpReader, open_dump
from unrain.io.files import stage_file
from unrain.io.read import count_dump_frames
from unrain.photo.formats import Format, get_output_format
from unrain.photo.raw import Raw
from unrain.sequence.remover import FrameResult, SequenceRemover


def has_several_frames(path: Path, dump: Dump) -> bool:
    """Return whether `dump` selects several frames of `path`. Reading reports an invalid file."""
    with suppress(UnrainError):
        return count_dump_frames(path, dump) > 1
    return False


class DumpTask(StreamTask):
    """Its output is one dump; or in another format, a directory with a file for each frame."""

    is_burst = False

    def write_output(
        self, derainer: SequenceRemover, on_frame: ProgressCallback | None = None
    ) -> RainSummary | None:
        assert self.dump
        if len(self.inputs) > 1 or self.job.rain_layer:
            name = "rain_layer" if self.job.rain_layer else "reference"
            raise InvalidValueError(f"holds several frames; `{name}` needs `frame` to select one")
        check_raw_output(derainer, self.job.output, None)
        with open_dump(self.source, self.dump) as reader:
            processor = _FrameProcessor(self, derainer, reader, on_frame)
            if get_output_format(self.job.output) is Format.RAW:
                is_written = self._write_dump(processor, reader)
            else:
                is_written = self._write_files(processor, reader.indices, derainer)
        return processor.build_summary() if is_written else None

    def _write_dump(self, processor: "_FrameProcessor", reader: DumpReader) -> bool:
        if not self.prepare_inputs():
            return False
        with stage_file(self.destination.path, self.inputs) as staged_file:
            frames = processor.process_frames(reader.indices)
            staged_file.file.writelines(reader.encode_frames(frames))
            self.check_inputs_unchanged()
            is_written = self.destination.publish_file(staged_file, is_copy=True)
        copy_sidecars(self.source, self.destination.path, developed=False)
        return is_written

    def _write_files(
        self, processor: "_FrameProcessor", indices: Sequence[int], derainer: SequenceRemover
    ) -> bool:
        if not self.job.is_default_name:
            hint = "set `output` to a directory or a .raw file, or select a `frame`"
            raise InvalidValueError(f"holds {len(indices)} frames, one for each output; {hint}")
        self.destination.path = directory = self.job.output.with_suffix("")
        pending_indices = [i for i in indices if self._create_task(directory, i).prepare_inputs()]
        if not pending_indices:
            return False
        indices = indices if self.is_burst else pending_indices  # finished frames are neighbours
        for index, frame in zip(indices, processor.process_frames(indices), strict=True):
            if (task := self._create_task(directory, index)).prepare_inputs():
                summary = RainSummary(changed=True)
                task.write_result(
                    encode_output(task.request, frame, summary, True, derainer.device)
                )
        return True

    def _create_task(self, directory: Path, index: int) -> RemoveTask:
        """Return the task that writes the frame `index` into `directory`."""
        job = self.job._replace(output=directory / f"{index:06d}-unrain{self.job.output.suffix}")
        settings = replace(self.settings, options=f"{self.settings.options} index={index}")
        task = RemoveTask(
            job, self.inputs, self.strength, settings, self.protected_files, self.overwrite
        )
        task.destination.fingerprints = self.destination.fingerprints  # hashes the source once
        task.destination.mask_fingerprint = self.destination.mask_fingerprint
        return task


class _FrameProcessor:
    """Derains the frames of `reader` with the options of `task`, and keeps their totals."""

    def __init__(
        self,
        task: DumpTask,
        derainer: SequenceRemover,
        reader: DumpReader,
        on_frame: ProgressCallback | None,
    ) -> None:
        self._task, self._derainer, self._reader, self._on_frame = task, derainer, reader, on_frame
        self._frame_count = self._fallback_count = 0
        self._score_sum = self._strength_sum = 0.0
        self._is_changed = False
        self._first_fallback: str | None = None
        self._checksums = deque[int]()
        """Of the frames that were read and have no result yet."""

    def process_frames(self, indices: Sequence[int]) -> Iterator[Raw]:
        """Lazily yield the derained frame of each of the non-empty `indices`."""
        for result in self._iterate_results(indices):
            self._is_changed |= compute_checksum(result.photo) != self._checksums.popleft()
            self._score_sum += result.score or 0
            self._strength_sum += result.strength
            self._frame_count += 1
            self._fallback_count += bool(result.fallback)
            self._first_fallback = self._first_fallback or result.fallback
            if self._on_frame:
                self._on_frame(self._frame_count, len(indices))
            yield result.photo

    def build_summary(self) -> RainSummary:
        return RainSummary(
            self._is_changed,
            self._score_sum / self._frame_count if self._task.strength else None,
            self._strength_sum / self._frame_count,
            self._first_fallback,
            self._frame_count,
            self._fallback_count,
        )

    def _iterate_results(self, indices: Sequence[int]) -> Iterator[FrameResult[Raw]]:
        task, frames = self._task, map(self._read_frame, indices)
        mask = load_mask(task.job.mask, self._reader.read_frame(indices[0]))
        if task.is_burst:
            return self._derainer.process_sequence(frames, task.strength, masks=repeat(mask))
        results = (self._derainer.process(frame, task.strength, mask=mask) for frame in frames)
        return (FrameResult(result.photo, result.score, result.strength) for result in results)

    def _read_frame(self, index: int) -> Raw:
        frame = self._reader.read_frame(index)
        self._checksums.append(compute_checksum(frame))
        return frame


class BurstDumpTask(DumpTask):
    """A `DumpTask` whose frames are derained with their neighbours."""

    is_burst = True

"""The library's entry point: removing rain from photos in memory and on disk."""

import hashlib
from contextlib import ExitStack
from functools import cached_property
from os import PathLike
from pathlib import Path

from unrain.batch.outputs import Job, add_companions, choose_raw_format, get_default_output
from unrain.batch.removal import (
    RemoveTask,
    check_options,
    describe_settings,
    find_protected_files,
    spool_input,
)
from unrain.batch.tasks import compute_output
from unrain.batch.video import VideoTask
from unrain.io.files import check_not_exists
from unrain.io.read import read
from unrain.photo.formats import get_output_format
from unrain.photo.threads import limit_threads
from unrain.sequence.remover import SequenceRemover


class Derainer(SequenceRemover):
    """A loaded model. It is reusable and thread-safe."""

    @property
    def model_path(self) -> Path | None:
        """The file that the model was loaded from, if any."""
        return self._runner.path

    @cached_property
    def model_digest(self) -> str:
        """The SHA-256 of the serialised model."""
        return hashlib.sha256(self.model.to_bytes()).hexdigest()

    def remove_file(
        self,
        source: str | PathLike[str],
        output: str | PathLike[str] | None = None,
        *,
        reference: str | PathLike[str] | None = None,
        strength: float = 1.0,
        mask: str | PathLike[str] | None = None,
        rain_layer: bool = False,
        overwrite: bool = False,
    ) -> Path:
        """Derain `source` into `output`, whose extension sets the format, and return that path.

        The default is ``<stem>-unrain.<ext>`` beside `source`, which itself is never replaced.
        With `reference`, a rendering of a RAW `source`, the output is that picture without rain.
        A video gives a video. XMP sidecars are copied beside it. With `overwrite`, the default name
        gets a number if it belongs to the output of another photo.
        `mask` is a file; the default is the ``<stem>-mask.png`` of `reference`, or else of
        `source`. With `rain_layer`, ``<stem>-rain.tiff`` is written beside the output.
        """
        source, reference = Path(source), None if reference is None else Path(reference)
        if output is None:
            raw_format = choose_raw_format(self.model, reference)
            job = Job(source, get_default_output(source, None, raw_format), overwrite)
        else:
            job = Job(source, Path(output))
        check_options([job], reference=reference, rain_layer=rain_layer)
        [job] = add_companions([job], reference, None if mask is None else Path(mask), rain_layer)
        if not job.is_video:
            get_output_format(job.output)
        protected_files = find_protected_files([job], reference, self.model_path)
        if not overwrite:
            protected_files.check_output(job.output)
            check_not_exists(job.output)
        settings = describe_settings(self.model_digest, self.options, strength, None)
        with limit_threads(self.threads), ExitStack() as stack:
            inputs = [stack.enter_context(spool_input(p)) for p in (source, reference) if p]
            task_type = VideoTask if job.is_video else RemoveTask
            task = task_type(job, inputs, strength, settings, protected_files, overwrite)
            if isinstance(task, VideoTask):
                task.write_output(self)
            elif task.prepare_inputs():
                task.write_result(compute_output(self, task.request, list(map(read, inputs))))
        return task.destination.path

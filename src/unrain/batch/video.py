"""`remove` on a video file. PyAV is imported when the first one is processed."""

import shutil
from contextlib import closing
from dataclasses import replace

from unrain.batch.outputs import get_muxer
from unrain.batch.pipeline import ProgressCallback
from unrain.batch.sidecars import copy_sidecars
from unrain.batch.streams import StreamTask
from unrain.batch.tasks import RainSummary
from unrain.errors import error_context
from unrain.io.files import open_regular_file, stage_file
from unrain.io.video.containers import check_container
from unrain.io.video.formats import MUXERS
from unrain.sequence.remover import SequenceRemover


class VideoTask(StreamTask):
    """A job whose only input is a video."""

    def check_output_format(self) -> None:
        get_muxer(self.job)

    def write_output(
        self, derainer: SequenceRemover, on_frame: ProgressCallback | None = None
    ) -> RainSummary | None:
        source, muxer = self.inputs[0], get_muxer(self.job)
        with error_context(source):
            from unrain.batch.video_edits import VideoEditor
            from unrain.io.video import read, write

        with read.open_video(source):  # refuses a video over the limits before it is hashed
            if not self.prepare_inputs():
                return None
        tracks = read.scan_tracks(source)
        editor = VideoEditor(derainer, tracks, self.strength, self.job.mask, on_frame)
        omitted_streams: dict[int, str] = {}
        with closing(editor), stage_file(self.destination.path, self.inputs) as staged_file:
            if not (is_same_container := self._has_container(muxer)):
                write.list_omitted_streams(source, muxer, tracks)  # raises before the networks run
            edits = {track: editor.find_edits(track) for track in tracks}
            if is_copy := is_same_container and not any(edits.values()):
                with source.open("rb") as file:
                    shutil.copyfileobj(file, staged_file.file)
            else:
                provenance = replace(self.request.provenance, source_kind="video")
                with error_context(self.destination.path):
                    omitted_streams = write.write_video(
                        source, staged_file.file, muxer, edits, provenance
                    )
            self.check_inputs_unchanged()
            is_written = self.destination.publish_file(staged_file, is_copy)
        copy_sidecars(source, self.destination.path, developed=False)
        summary = editor.build_summary()._replace(omitted_streams=tuple(omitted_streams.values()))
        return summary if is_written else None

    def _has_container(self, muxer: str) -> bool:
        """Return whether the source has the container `muxer`, by its extension or its content."""
        with open_regular_file(self.inputs[0]) as file:
            return muxer in (MUXERS.get(self.inputs[0].suffix.lower()), check_container(file))

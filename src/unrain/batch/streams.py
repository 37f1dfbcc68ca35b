"""Running the jobs that stream frames from one file: videos, and dumps of several frames."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from unrain.batch.outcome import Outcome, create_outcome
from unrain.batch.pipeline import ProgressCallback
from unrain.batch.removal import RemoveTask
from unrain.batch.tasks import RainSummary
from unrain.errors import convert_error
from unrain.sequence.remover import SequenceRemover


class StreamTask(RemoveTask, ABC):
    """It writes its output while it computes, so it does not use `write_result`."""

    @abstractmethod
    def write_output(
        self, derainer: SequenceRemover, on_frame: ProgressCallback | None = None
    ) -> RainSummary | None:
        """Write the output and return its summary, or return None if it is finished already."""


def run_streams(
    derainer: SequenceRemover, tasks: Iterable[StreamTask], on_frame: ProgressCallback | None
) -> Iterator[Outcome]:
    """Yield the outcome of each of `tasks`, in order. An exception fails only its own task."""
    for task in tasks:
        try:
            outcome = create_outcome(task, task.write_output(derainer, on_frame), derainer.device)
        except Exception as error:
            outcome = create_outcome(task, error=convert_error(error, task.inputs[0]))
        yield outcome

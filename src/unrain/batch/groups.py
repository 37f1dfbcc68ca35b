"""Jobs that are computed together: a RAW file with the pictures of its pair, or one job alone."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby

from unrain.batch.pipeline import DecodedFiles, Paths, Report, Task, get_photos
from unrain.batch.removal import RemoveTask
from unrain.batch.tasks import EncodedOutput, RemoveRequest, compute_output
from unrain.engine.remover import RainRemover
from unrain.errors import UnrainError, convert_error
from unrain.photo.raw import Raw

type GroupResult = list[EncodedOutput | UnrainError]
"""The output or the error of each request."""
type TaskReport = Report[RemoveTask, EncodedOutput]


class TaskGroup(Task):
    """`tasks` have the same first input. Each is skipped or fails independently."""

    def __init__(self, tasks: Sequence[RemoveTask]) -> None:
        super().__init__(tasks[0].inputs)
        self.requests: list[RemoveRequest] = []
        self._tasks = tasks
        self._reports: list[TaskReport | None] = []
        """For each of `tasks`; None while its request is pending."""

    def prepare_inputs(self) -> bool:
        for task in self._tasks:
            try:
                if is_pending := task.prepare_inputs():
                    self.requests.append(task.request)
                self._reports.append(None if is_pending else Report(task))
            except Exception as error:
                self._reports.append(Report(task, None, convert_error(error, task.source)))
        self.inputs = list_inputs(self.requests)
        return bool(self.requests)

    def write_result(self, result: GroupResult) -> bool:
        outputs = iter(result)
        self._reports = [
            report or _write_output(task, next(outputs))
            for task, report in zip(self._tasks, self._reports, strict=True)
        ]
        return True

    def pop_reports(self, error: UnrainError | None) -> list[TaskReport]:
        """Return the report of each task, and free their outputs. Pending ones get `error`."""
        reports, self._reports = self._reports, []
        return [
            report or Report(task, None, error)
            for task, report in zip(self._tasks, reports, strict=True)
        ]


def group_tasks(tasks: Sequence[RemoveTask]) -> Iterator[TaskGroup]:
    """Yield a group for each run of consecutive `tasks` that have the same first input."""
    return (TaskGroup(list(group)) for _, group in groupby(tasks, lambda task: task.inputs[0]))


def list_inputs(requests: Sequence[RemoveRequest]) -> Paths:
    """Return the distinct inputs of `requests`, in order."""
    return tuple(dict.fromkeys(path for request in requests for path in request.inputs))


def compute_outputs(
    derainer: RainRemover, requests: Sequence[RemoveRequest], files: DecodedFiles
) -> GroupResult:
    """Return the result of each of the `requests` of a group. Empties `files`, their inputs."""
    has_pair = any(request.is_paired for request in requests)
    needs_estimate = has_pair and requests[0].strength and "mosaic" in derainer.model.kinds
    estimate_rain = cache(derainer.estimate)

    def compute_single(request: RemoveRequest) -> EncodedOutput:
        photos = get_photos(files, request.inputs)
        if request is requests[-1] and not request.is_paired:
            files.clear()  # so that `compute_output` can free the inputs
        estimate = (
            estimate_rain(photos[0]) if needs_estimate and isinstance(photos[0], Raw) else None
        )
        return compute_output(derainer, request, photos, estimate)

    compute_paired = partial(_compute_paired, derainer, files, compute_single)
    results: GroupResult = []
    for request in requests:
        try:
            results.append((compute_paired if request.is_paired else compute_single)(request))
        except Exception as error:
            results.append(convert_error(error, request.source))
    files.clear()
    return results


def _compute_paired(
    derainer: RainRemover,
    files: DecodedFiles,
    compute: Callable[[RemoveRequest], EncodedOutput],
    request: RemoveRequest,
) -> EncodedOutput:
    """Return `compute` of `request`, or else the output of its picture alone, with the cause."""
    try:
        return compute(request)
    except UnrainError as error:  # an error that is not the RAW file's is raised again below
        cause = error.cause
    output = compute_output(derainer, request, get_photos(files, request.inputs[1:]))
    return output._replace(developed=True, summary=output.summary._replace(fallback=cause))


def _write_output(task: RemoveTask, output: EncodedOutput | UnrainError) -> TaskReport:
    if isinstance(output, UnrainError):
        return Report(task, None, output)
    try:
        return Report(task, output if task.write_result(output) else None)
    except Exception as error:
        return Report(task, None, convert_error(error, task.source))

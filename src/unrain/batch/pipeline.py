"""The per-file pipeline: prepare, decode in a child process, compute, write, report.

An operation supplies a `Task` and a `compute` function, which must write nothing: an executor may
run it on another host, or more than once. An exception fails only its own task.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from unrain.batch.decoder import Decoder
from unrain.errors import UnrainError, convert_error
from unrain.io.dump import Dump
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw

type Paths = tuple[Path, ...]
type Photos = list[Raw | Picture]
type DecodedFiles = dict[Path, Raw | Picture | UnrainError]
type ProgressCallback = Callable[[int, int], None]


@dataclass
class Task:
    """Files that are decoded together, in order."""

    inputs: Paths

    def prepare_inputs(self) -> bool:
        """Return whether the result must be computed. If not, the task is skipped."""
        return True

    def write_result(self, result: Any) -> bool:
        """Write `result` atomically. Return False if it exists already, so the task is skipped."""
        return True


class Report[TaskType: Task, Result](NamedTuple):
    """`result` and `error` are both None if `task` was skipped."""

    task: TaskType
    result: Result | None = None
    error: UnrainError | None = None


class Executor[TaskType: Task, Result](Protocol):
    def get_prefetch_count(self) -> int:
        """Return the number of tasks to submit beyond the one that is awaited."""

    def submit(self, task: TaskType) -> Callable[[], Result]:
        """Return a function that waits for the result. These are called in submission order."""

    def close(self) -> None: ...


def decode_files(decoder: Decoder, paths: Paths, dump: Dump | None) -> DecodedFiles:
    """Return the photo or the error of each of `paths`."""
    files: DecodedFiles = {}
    for path in paths:
        try:
            files[path] = decoder.read(path, dump)
        except Exception as error:
            files[path] = convert_error(error, path)
    return files


def get_photos(files: DecodedFiles, paths: Paths) -> Photos:
    """Return the photos of `paths` in `files`, or raise the first of their errors."""
    photos = []
    for path in paths:
        if isinstance(photo := files[path], UnrainError):
            raise convert_error(photo, path)
        photos.append(photo)
    return photos


class LocalExecutor[TaskType: Task, Result]:
    """Calls `compute` in this process, while the decoder process reads the next task's input."""

    def __init__(
        self,
        compute: Callable[[TaskType, DecodedFiles], Result],
        dump: Dump | None,
        warm_up: Callable[[TaskType], None] = lambda task: None,
    ) -> None:
        """`warm_up` runs while a task's first input is being decoded."""
        self._compute, self._warm_up, self._decoder = compute, warm_up, Decoder()
        self._dump, self._queue = dump, deque[TaskType]()

    def get_prefetch_count(self) -> int:
        return 1

    def submit(self, task: TaskType) -> Callable[[], Result]:
        self._queue.append(task)
        self._decoder.prefetch(self._queue[0].inputs[0], self._dump)
        return self._run_next_task

    def _run_next_task(self) -> Result:
        task = self._queue.popleft()
        self._warm_up(task)
        files = decode_files(self._decoder, task.inputs, self._dump)
        if self._queue:
            self._decoder.prefetch(self._queue[0].inputs[0], self._dump)
        else:
            self.close()  # frees the decoder's memory before the networks run
        return self._compute(task, files)

    def close(self) -> None:
        self._decoder.close()


def run_tasks[TaskType: Task, Result](
    tasks: Sequence[TaskType], executor: Executor[TaskType, Result]
) -> Iterator[Report[TaskType, Result]]:
    """Yield a report for each of `tasks`, in order, and close `executor`."""

    def start_task(task: TaskType) -> Callable[[], Report[TaskType, Result]]:
        try:
            if not task.prepare_inputs():
                return partial(Report, task)
            return partial(finish_task, task, executor.submit(task))
        except Exception as error:
            return partial(Report, task, None, convert_error(error, task.inputs[0]))

    def finish_task(task: TaskType, get_result: Callable[[], Result]) -> Report[TaskType, Result]:
        try:
            result = get_result()
            return Report(task, result) if task.write_result(result) else Report(task)
        except Exception as error:
            return Report(task, None, convert_error(error, task.inputs[0]))

    pending_reports: deque[Callable[[], Report[TaskType, Result]]] = deque()
    with closing(executor):
        for task in tasks:
            pending_reports.append(start_task(task))
            while len(pending_reports) > executor.get_prefetch_count():
                yield pending_reports.popleft()()
        while pending_reports:
            yield pending_reports.popleft()()


def collect_results[Result](
    input_groups: Sequence[Paths],
    compute: Callable[[Paths, Photos], Result],
    dump: Dump | None = None,
    on_progress: ProgressCallback | None = None,
) -> tuple[list[Result], list[UnrainError]]:
    """Return the result of `compute` for each of `input_groups` that succeeds, and the errors."""
    executor = LocalExecutor[Task, Result](
        lambda task, files: compute(task.inputs, get_photos(files, task.inputs)), dump
    )
    results, errors = [], []
    for completed_count, report in enumerate(run_tasks(list(map(Task, input_groups)), executor), 1):
        if report.error:
            errors.append(report.error)
        elif report.result is not None:
            results.append(report.result)
        if on_progress:
            on_progress(completed_count, len(input_groups))
    return results, errors

"""Running `remove` on many files, locally or on a cluster."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from unrain.batch.burst import run_burst
from unrain.batch.derainer import Derainer
from unrain.batch.dumps import BurstDumpTask, DumpTask, has_several_frames
from unrain.batch.groups import GroupResult, TaskGroup, TaskReport, compute_outputs, group_tasks
from unrain.batch.outcome import Outcome, create_outcome
from unrain.batch.outputs import Job, add_companions
from unrain.batch.pipeline import Executor, LocalExecutor, ProgressCallback, run_tasks
from unrain.batch.removal import (
    RemoveTask,
    check_options,
    describe_settings,
    find_protected_files,
    spool_input,
)
from unrain.batch.streams import StreamTask, run_streams
from unrain.batch.video import VideoTask
from unrain.engine.inputs import Kind
from unrain.io.dump import Dump
from unrain.io.provenance import Provenance
from unrain.photo.formats import PICTURE_SUFFIXES
from unrain.photo.threads import iterate_with_limit

_PIXELS_PER_BYTE = {"mosaic": 0.8, "picture": 2.0}  # typical of compressed camera files


def run_jobs(
    derainer: Derainer,
    jobs: Iterable[Job],
    *,
    reference: str | os.PathLike[str] | None = None,
    strength: float = 1.0,
    mask: str | os.PathLike[str] | None = None,
    rain_layer: bool = False,
    overwrite: bool = False,
    dump: Dump | None = None,
    scheduler: str | None = None,
    burst: bool = False,
    on_frame: ProgressCallback | None = None,
) -> Iterator[Outcome]:
    """Lazily write the output of each of `jobs`, and yield its outcome. No input is replaced.

    `mask` is for the jobs that have none; the default is each source's ``<stem>-mask.png``.
    With `rain_layer`, ``<stem>-rain.tiff`` is written beside the output of each photo.
    With `scheduler`, a Dask cluster's address, its workers decode, compute and encode.
    With `burst`, the photos are frames of one scene. Their outcomes are then in capture order, and
    precede those of videos and of dumps with several frames, each of which is its own sequence.
    `on_frame` receives the completed and total frame counts of such a file.
    """
    jobs, reference = [_convert_job(job) for job in jobs], Path(reference) if reference else None
    check_options(
        jobs, reference=reference, scheduler=scheduler, burst=burst, rain_layer=rain_layer
    )
    jobs = add_companions(jobs, reference, Path(mask) if mask else None, rain_layer)
    describe = partial(describe_settings, derainer.model_digest, derainer.options, strength)
    protected_files = find_protected_files(jobs, reference, derainer.model_path)
    with ExitStack() as stack:
        spool_input_once = cache(lambda path: stack.enter_context(spool_input(path)))

        def create_tasks[T: RemoveTask](
            task_type: type[T], jobs: Iterable[Job], settings: Provenance
        ) -> list[T]:
            tasks = []
            for job in jobs:
                paths = (job.raw, job.source, reference)
                inputs = [spool_input_once(path) for path in paths if path]
                tasks.append(
                    task_type(job, inputs, strength, settings, protected_files, overwrite, dump)
                )
            return tasks

        def choose_stream_type(job: Job) -> type[StreamTask] | None:
            if job.is_video:
                return VideoTask
            if dump and has_several_frames(spool_input_once(job.source), dump):
                return BurstDumpTask if burst else DumpTask
            return None

        jobs = sorted(jobs, key=lambda job: bool(choose_stream_type(job))) if burst else jobs
        for stream_type, group in groupby(jobs, choose_stream_type):
            settings = describe(None) if stream_type is VideoTask else describe(dump, burst)
            if stream_type:
                outcomes = run_streams(
                    derainer, create_tasks(stream_type, group, settings), on_frame
                )
                yield from iterate_with_limit(outcomes, derainer.threads)
                continue
            tasks = create_tasks(RemoveTask, group, settings)
            if burst:
                reports = run_burst(derainer, tasks, dump)
            else:
                reports = _run_groups(tasks, _create_executor(derainer, dump, scheduler))
            yield from map(_create_outcome, iterate_with_limit(reports, derainer.threads))


def _convert_job(job: Job) -> Job:
    """Return `job`, which may be a plain pair of strings, as a `Job` of paths."""
    return Job(Path(job[0]), Path(job[1]), *job[2:])


def _run_groups(
    tasks: list[RemoveTask], executor: Executor[TaskGroup, GroupResult]
) -> Iterator[TaskReport]:
    """Yield a report for each of `tasks`, in order."""
    for group, _, error in run_tasks(list(group_tasks(tasks)), executor):
        yield from group.pop_reports(error)


def _create_executor(
    derainer: Derainer, dump: Dump | None, scheduler: str | None
) -> Executor[TaskGroup, GroupResult]:
    if scheduler:
        from unrain.batch.cluster import ClusterExecutor

        return ClusterExecutor(scheduler, derainer, dump)
    return LocalExecutor[TaskGroup, GroupResult](
        lambda group, files: compute_outputs(derainer, group.requests, files),
        dump,
        partial(_compile_graphs, derainer),
    )


def _compile_graphs(derainer: Derainer, task: TaskGroup) -> None:
    """Compile the graphs that the extension and the size of the source of `task` predict."""
    source = task.inputs[0]
    kind: Kind = "picture" if source.suffix.lower() in PICTURE_SUFFIXES else "mosaic"
    byte_count = os.path.getsize(source) if os.path.isfile(source) else 0
    derainer.compile_graphs(kind, round(byte_count * _PIXELS_PER_BYTE[kind]))


def _create_outcome(report: TaskReport) -> Outcome:
    task, result, error = report
    if result:
        return create_outcome(task, result.summary, result.device)
    return create_outcome(task, error=error)

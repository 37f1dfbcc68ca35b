"""A Dask executor. Files are sent as bytes, so the workers need no shared file system.

No task, result or error holds a `Path`, which cannot be unpickled on another operating system.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from unrain.batch.decoder import Decoder
from unrain.batch.derainer import Derainer
from unrain.batch.groups import GroupResult, TaskGroup, compute_outputs, list_inputs
from unrain.batch.pipeline import decode_files
from unrain.batch.tasks import EncodedOutput, RemoveRequest
from unrain.engine.model import Model
from unrain.engine.options import Options
from unrain.errors import UnrainError, convert_error
from unrain.io.dump import Dump
from unrain.io.files import open_regular_file

try:
    import dask
    import distributed
except ModuleNotFoundError as error:
    raise UnrainError(
        'a scheduler needs the cluster extra; in a clone of unrain, run: pip install ".[cluster]"'
    ) from error

_TIMEOUT_SECONDS = 20  # for the scheduler, and again for the first worker
_thread_state = threading.local()


class _Failure(NamedTuple):
    error_type: type[UnrainError]
    cause: str
    file_name: str
    """The name that the error's path has on the worker."""


type _WorkerResult = list[EncodedOutput | _Failure]


class ClusterExecutor:
    """The Dask client. Workers write no output, so retrying a lost worker's task is safe."""

    def __init__(self, address: str, derainer: Derainer, dump: Dump | None) -> None:
        self._run_task = partial(_run_task, derainer.model.to_bytes(), derainer.options, dump)
        logger = logging.getLogger("distributed")
        with ExitStack() as stack:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)  # each failure is reported once, by its task
            try:
                client = distributed.Client(address, timeout=_TIMEOUT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise UnrainError(f"no Dask scheduler answers at {address}: {error}") from error
            stack.callback(client.close)
            try:
                client.wait_for_workers(1, timeout=_TIMEOUT_SECONDS)
            except TimeoutError as error:
                cause = f"the scheduler has no worker; run: dask worker {address}"
                raise UnrainError(cause) from error
            self._client, self._exit_stack = client, stack.pop_all()

    def get_prefetch_count(self) -> int:
        try:
            return 2 * max(int(sum(self._client.nthreads().values())), 1)
        except Exception:  # the scheduler is unreachable, which each task then reports
            return 0

    def submit(self, task: TaskGroup) -> Callable[[], GroupResult]:
        mask_inputs = [path for x in task.requests for path in (x.mask, x.mask_partner) if path]
        paths = [*task.inputs, *mask_inputs, *(request.output for request in task.requests)]
        names = {path: f"{index}{path.suffix}" for index, path in enumerate(paths)}
        files = {}
        for path in {*task.inputs, *mask_inputs}:
            with open_regular_file(path) as file:
                files[names[path]] = file.read()
        requests = [_convert_paths(request, names.__getitem__) for request in task.requests]
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            future = self._client.submit(partial(self._run_task, files, requests), pure=False)
        return partial(_get_result, future, {name: path for path, name in names.items()})

    def close(self) -> None:
        self._exit_stack.close()


def _convert_paths(request: RemoveRequest, convert: Callable[[Any], Any]) -> RemoveRequest:
    """Return `request` with `convert` applied to each path. In transit, paths are file names."""
    return request._replace(
        inputs=tuple(map(convert, request.inputs)),
        output=convert(request.output),
        mask=request.mask and convert(request.mask),
        mask_partner=request.mask_partner and convert(request.mask_partner),
    )


def _get_result(future: "distributed.Future[_WorkerResult]", paths: dict[str, Path]) -> GroupResult:
    """Return the result of `future`. `paths` maps the worker's file names to local paths."""
    try:
        results = future.result()
    except distributed.KilledWorker as error:
        raise UnrainError("every worker that ran it died; memory may have run out") from error
    except distributed.CancelledError as error:
        raise UnrainError("the scheduler was lost; run the command again to resume") from error
    return [
        x.error_type(x.cause, paths[x.file_name]) if isinstance(x, _Failure) else x for x in results
    ]


@lru_cache(maxsize=2)
def _load_derainer(model: bytes, options: Options) -> Derainer:
    return Derainer(Model.from_bytes(model), **asdict(options))


def _run_task(
    model: bytes,
    options: Options,
    dump: Dump | None,
    files: dict[str, bytes],
    requests: Sequence[RemoveRequest],
) -> _WorkerResult:
    """Return the result of each of `requests`, whose paths are keys of `files`, on a worker.

    An error is returned, because Dask would send a raised one with its paths and its causes.
    """
    decoder = vars(_thread_state).setdefault("decoder", Decoder())
    with TemporaryDirectory() as directory:
        requests = [_convert_paths(request, partial(Path, directory)) for request in requests]
        try:
            for name, content in files.items():
                Path(directory, name).write_bytes(content)
            derainer = _load_derainer(model, options)
            decoded_files = decode_files(decoder, list_inputs(requests), dump)
            results = compute_outputs(derainer, requests, decoded_files)
        except Exception as error:
            results = [convert_error(error, request.source) for request in requests]
    return [
        _convert_error(result, request) if isinstance(result, UnrainError) else result
        for request, result in zip(requests, results, strict=True)
    ]


def _convert_error(error: UnrainError, request: RemoveRequest) -> _Failure:
    is_known = error.path in (*request.inputs, request.mask, request.output)
    path = error.path if error.path and is_known else request.source
    return _Failure(type(error), error.cause, path.name)

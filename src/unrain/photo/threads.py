"""A limit on the threads that the libraries use for the duration of a call."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from threading import Lock

import cv2

_MAX_THREAD_COUNT = 8  # each holds a tile, and Python code runs on one at a time
_thread_limit = ContextVar[int | None]("thread_limit", default=None)
_active_limits: list[int] = []
_saved_settings, _settings_lock = ExitStack(), Lock()


def get_thread_limit() -> int | None:
    """Return the `count` of the calling thread's `limit_threads` block, or None."""
    return _thread_limit.get()


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Limit OpenCV, BLAS and the users of `get_thread_limit` to `count` threads, unless None.

    OpenCV and BLAS each have one setting for the process. While blocks overlap it is the lowest
    `count`, and the last block to end restores it.
    """
    if count is None:
        yield
        return
    token = _thread_limit.set(count)
    try:
        with _settings_lock:
            _active_limits.append(count)
            _apply_limits()
        yield
    finally:
        with _settings_lock:
            _active_limits.remove(count)
            _apply_limits()
        _thread_limit.reset(token)


def iterate_with_limit[Item](items: Iterator[Item], count: int | None) -> Iterator[Item]:
    """Yield `items`, each computed under `limit_threads`, which ends before it is yielded."""
    return iter(limit_threads(count)(lambda: next(items, None)), None)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function` of each of `items`, in order. Only a few are computed ahead."""
    count = get_thread_limit() or min(os.cpu_count() or 1, _MAX_THREAD_COUNT)
    if count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(function, items, buffersize=count)


def _apply_limits() -> None:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    _saved_settings.close()
    if _active_limits:
        count, opencv_count = min(_active_limits), cv2.getNumThreads()
        _saved_settings.callback(cv2.setNumThreads, opencv_count)
        cv2.setNumThreads(min(count, opencv_count))
        for library in ThreadpoolController().select(user_api="blas").lib_controllers:
            _saved_settings.callback(library.set_num_threads, library.num_threads)
            library.set_num_threads(min(count, library.num_threads))

"""Unpacking and processing a RAW file's pixels with LibRaw."""

import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import rawpy
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from unrain.errors import CorruptError, UnsupportedError
from unrain.photo.limit import check_size
from unrain.photo.threads import get_thread_limit

TRUNCATED_MESSAGE = "truncated or damaged: its sensor data is incomplete"
TIFF_ADVICE = "develop it, and give unrain the TIFF"
SEVERAL_FRAMES_MESSAGE = (
    "holds several frames (pixel shift, dual pixel or a burst), and the output could keep only "
    f"one; extract one frame, or {TIFF_ADVICE}"
)


def call_in_thread[T](method: Callable[..., T], **options: Any) -> T:
    """Return `method(**options)`, computed in a new thread. Use it for LibRaw's pixel operations.

    OpenMP keeps a worker pool until the calling thread ends. A forked child would inherit the
    pool without its workers, and wait for them forever.
    """
    thread_limit = get_thread_limit()

    def call_method() -> T:
        if thread_limit is None:
            return method(**options)
        with threadpool_limits(thread_limit, "openmp"):  # OpenMP has a setting for each thread
            return method(**options)

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call_method).result()


@contextmanager
def unpack_raw(data: bytes) -> Iterator[rawpy.RawPy]:
    """Yield the first frame of the file `data`, unpacked."""
    with rawpy.RawPy() as source:
        try:
            source.open_buffer(io.BytesIO(data))
            check_size(source.sizes.raw_height, source.sizes.raw_width)
            call_in_thread(source.unpack)
            yield source
        except (rawpy.LibRawFileUnsupportedError, rawpy.NotSupportedError) as error:
            raise UnsupportedError(
                "truncated, or from a camera or a compression (Nikon's High Efficiency, for one) "
                "that LibRaw does not know; if it is complete, convert it to DNG"
            ) from error
        except rawpy.LibRawTooBigError as error:
            raise UnsupportedError("larger than LibRaw can decode") from error
        except rawpy.LibRawDataError as error:
            raise CorruptError("truncated or damaged: its sensor data is invalid") from error
        except rawpy.LibRawError as error:
            raise CorruptError(TRUNCATED_MESSAGE) from error


def has_second_frame(data: bytes) -> bool:
    """Return whether LibRaw can unpack a second frame from the file `data`."""
    with rawpy.RawPy() as source:
        source.set_unpack_params(shot_select=1)
        try:
            source.open_buffer(io.BytesIO(data))
            check_size(source.sizes.raw_height, source.sizes.raw_width)
            call_in_thread(source.unpack)
        except (rawpy.LibRawError, rawpy.NotSupportedError):
            return False
    return True


def copy_pixels(source: rawpy.RawPy, data: bytes, declared_size: int) -> NDArray[np.uint16]:
    """Return a copy of the pixels that `source` unpacked. Raises if `data` is truncated.

    Some decoders read past the end without error, and some complete files overstate
    `declared_size`. A file is complete if appended padding does not change its pixels.
    """
    image = source.raw_image
    if (missing_size := declared_size - len(data)) > 0:
        with unpack_raw(data + b"\x5a" * min(missing_size, image.nbytes + 2**24)) as padded_source:
            if not np.array_equal(image, padded_source.raw_image):
                raise CorruptError(TRUNCATED_MESSAGE)
    return np.array(image if image.ndim == 2 else image[..., :3], np.uint16, order="C")

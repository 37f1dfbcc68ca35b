"""The import of PyAV, which is optional."""

from unrain.errors import UnsupportedError

try:
    import av
    from av.filter import Graph
except ModuleNotFoundError as error:
    raise UnsupportedError(
        'a video needs the video extra; in a clone of unrain, run: pip install ".[video]"'
    ) from error

__all__ = ["Graph", "av"]

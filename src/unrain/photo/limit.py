"""The limit on the pixel count of an input."""

from unrain.errors import UnsupportedError

MAX_MEGAPIXELS = 400


def check_size(height: int, width: int) -> None:
    """Raise `UnsupportedError` if `height` x `width` exceeds the limit. Call before allocating."""
    if height * width > MAX_MEGAPIXELS * 10**6:
        raise UnsupportedError(f"{width} x {height} is over the limit of {MAX_MEGAPIXELS} MP")

"""A mask of the upright, displayed photo, as weights of the photo's stored samples."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.engine.photos import view_stored
from unrain.engine.tiling import Window
from unrain.errors import InvalidValueError
from unrain.photo.picture import Picture
from unrain.photo.raw import Box, Raw

Mask = NDArray[Any]
"""``(H, W)`` bool, uint8, uint16, or float in 0..1: the upright photo as displayed, at any size."""

_ASPECT_TOLERANCE = 0.005  # editors trim a few border pixels of a RAW photo differently


class MaskSampler:
    """Reads `mask` at the indices of `photo`'s stored pixels, without masked margins.

    A pixel takes the value under its centre, so black and white stay exact at every scale.
    Outside a RAW photo's crop, the border of `mask` continues.
    """

    def __init__(self, photo: Raw | Picture, mask: Mask) -> None:
        check_mask(photo, mask)
        shape = photo.size if isinstance(photo, Raw) else photo.pixels.shape[:2]
        box = _get_box(photo)
        mask = mask[..., 0] if mask.ndim == 3 else mask
        mask = view_stored(mask, photo.orientation)
        if mask.shape[0] > box.height or mask.shape[1] > box.width:
            mask = _downscale_mask(mask, min(len(mask), box.height), min(mask.shape[1], box.width))
        self._mask = mask
        self._white = np.float32(np.iinfo(mask.dtype).max if mask.dtype.kind == "u" else 1)
        self._rows, self._columns = (
            ((2 * (np.arange(size) - start) + 1) * count // (2 * length)).clip(0, count - 1)
            for size, start, length, count in zip(shape, box[:2], box[2:], mask.shape, strict=True)
        )

    def read_points(self, y: NDArray[np.intp], x: NDArray[np.intp]) -> NDArray[np.float32]:
        """Return the weights, from 0 to 1, at the rows `y` and the columns `x`."""
        return self._normalise_values(self._mask[self._rows[y], self._columns[x]])

    def read_window(self, window: Window) -> NDArray[np.float32]:
        """Return the ``(H, W)`` weights, from 0 to 1, in `window`."""
        rows, columns = self._rows[window[0]], self._columns[window[1]]
        return self._normalise_values(self._mask[np.ix_(rows, columns)])

    def _normalise_values(self, values: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(values.astype(np.float32) / self._white)


def check_mask(photo: Raw | Picture, mask: Mask | None) -> None:
    """Raise `InvalidValueError` unless `mask` is None or a valid `Mask` of `photo`."""
    if mask is None:
        return
    if not isinstance(mask, np.ndarray):
        type_name = type(mask).__name__
        raise InvalidValueError(f"`mask` must be an array, as from read_mask, not {type_name}")
    if mask.ndim < 2 or mask.shape[2:] not in ((), (1,)) or not mask.size:
        raise InvalidValueError(f"`mask` must be a grey (H, W) array, not {mask.shape}")
    if mask.dtype.kind == "f":
        if not 0 <= mask.min() <= mask.max() <= 1:
            raise InvalidValueError("a float `mask` must lie in 0..1, and no value may be NaN")
    elif mask.dtype not in (np.bool_, np.uint8, np.uint16):
        raise InvalidValueError(f"`mask` must be bool, uint8, uint16 or float, not {mask.dtype}")
    if not has_same_aspect_ratio(photo, mask):
        height, width = get_display_shape(photo)
        raise InvalidValueError(
            f"`mask` is {mask.shape[1]} x {mask.shape[0]}, but the upright photo is "
            f"{width} x {height}; they must have the same aspect ratio"
        )


def has_same_aspect_ratio(photo: Raw | Picture, mask: Mask) -> bool:
    """Return whether `mask` has the aspect ratio of `photo` as displayed, within the tolerance."""
    height, width = get_display_shape(photo)
    error = abs(np.log(mask.shape[1] * height / (mask.shape[0] * width)))
    return bool(error <= max(1 / min(*mask.shape[:2], height, width), _ASPECT_TOLERANCE))


def get_display_shape(photo: Raw | Picture) -> tuple[int, int]:
    """Return the height and width of `photo` as displayed: upright, cropped, in square pixels."""
    stretch = photo.stretch if isinstance(photo, Raw) else (1, 1)
    height, width = np.rint(np.multiply(_get_box(photo)[2:], stretch)).astype(int).tolist()
    return (width, height) if photo.orientation > 4 else (height, width)


def _get_box(photo: Raw | Picture) -> Box:
    """Return the displayed part of the stored pixels of `photo`, without masked margins."""
    return photo.display_area if isinstance(photo, Raw) else Box(0, 0, *photo.pixels.shape[:2])


def _downscale_mask(mask: Mask, height: int, width: int) -> Mask:
    """Return the area means of `mask` at `height` x `width`, as integers."""
    if mask.dtype.kind != "u":
        levels = np.empty(mask.shape, np.uint16)
        mask = np.multiply(mask, np.float32(65535), out=levels, casting="unsafe")
    return np.asarray(cv2.resize(mask, (width, height), interpolation=cv2.INTER_AREA))

"""Resampling a mask between a RAW photo and a picture of the same shot that has another crop."""

from collections.abc import Callable

import cv2
import numpy as np

from unrain.engine.mask import Mask, check_mask, get_display_shape
from unrain.engine.reference.align import estimate_alignment
from unrain.engine.reference.warp import Points, resample_window
from unrain.engine.tiling import UNPADDED_TILES, plan_tiles
from unrain.engine.transfer import SrgbProxy
from unrain.errors import AlignmentError
from unrain.photo.bayer import convert_to_bayer
from unrain.photo.picture import Picture
from unrain.photo.raw import Box, Raw
from unrain.photo.reshape import get_display_box


def transfer_mask(mask: Mask, source: Raw | Picture, target: Raw | Picture) -> Mask:
    """Return the ``(H, W)`` uint8 or uint16 `mask` of `source` as a mask of `target`.

    Where `target` extends beyond `source`, the border of `mask` continues. Raises
    `InvalidValueError` if `mask` does not fit `source`, and `AlignmentError` unless the two are a
    RAW photo and a picture of the same shot.
    """
    check_mask(source, mask)
    raw, picture = (source, target) if isinstance(source, Raw) else (target, source)
    if not isinstance(raw, Raw) or not isinstance(picture, Picture):
        raise AlignmentError("only a RAW photo and a picture can be aligned")
    aligned_raw, warp = estimate_alignment(convert_to_bayer(raw), SrgbProxy(picture).picture)
    raw_box, picture_box = get_display_box(aligned_raw), Box(0, 0, *get_display_shape(picture))
    source_box, target_box = (raw_box, picture_box) if source is raw else (picture_box, raw_box)
    map_to_source = warp.apply_inverse if source is raw else warp
    shape = get_display_shape(target)

    def map_to_mask(points: Points) -> Points:
        source_points = map_to_source(_rescale_points(points, Box(0, 0, *shape), target_box))
        return _rescale_points(source_points, source_box, Box(0, 0, *mask.shape))

    return _resample_mask(mask, map_to_mask, shape)


def _rescale_points(points: Points, old_box: Box, new_box: Box) -> Points:
    """Return `points` under the scaling and translation that maps `old_box` to `new_box`."""
    scale = np.divide((new_box.width, new_box.height), (old_box.width, old_box.height))
    offsets = points + 0.5 - (old_box.left, old_box.top)
    return np.asarray(offsets * scale - 0.5 + (new_box.left, new_box.top))


def _resample_mask(
    mask: Mask, map_points: Callable[[Points], Points], shape: tuple[int, int]
) -> Mask:
    """Return `mask` sampled at `map_points` of each pixel of `shape`, in its dtype."""
    result = np.empty(shape, mask.dtype)
    for window in plan_tiles(shape, UNPADDED_TILES):
        tile = result[window]
        values = resample_window(mask[..., None], map_points, *window, cv2.BORDER_REPLICATE)
        cropped_values = values[: tile.shape[0], : tile.shape[1], 0]
        tile[:] = np.rint(cropped_values.clip(0, np.iinfo(mask.dtype).max))
    return result

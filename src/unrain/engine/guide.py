"""Resizing the base stage's guide for a tile of the refiner."""

import numpy as np
from numpy.typing import NDArray

from unrain.engine.tiling import Window, divide_window


def resize_guide(guide: NDArray[np.float32], factor: int, window: Window) -> NDArray[np.float32]:
    """Return the ``(C, H, W)`` `guide` of a frame binned by `factor`, at half size in `window`.

    It is bilinear with half-pixel centres and a repeated border. A value does not depend on
    `window`, which `cv2.resize` would not guarantee.
    """
    scale = factor // 2
    rows, columns = divide_window(window, 2)
    row_indices, column_indices = (
        np.arange(span.start // scale - 1, -(-span.stop // scale) + 1).clip(0, size - 1)
        for span, size in zip((rows, columns), guide.shape[1:], strict=True)
    )
    left = column_indices[0]
    source = guide[:, row_indices, left : column_indices[-1] + 1].take(column_indices - left, 2)
    upsampled_columns = _upsample_rows(source.swapaxes(1, 2), scale, columns).swapaxes(1, 2)
    return np.ascontiguousarray(
        _upsample_rows(np.ascontiguousarray(upsampled_columns), scale, rows)
    )


def _upsample_rows(source: NDArray[np.float32], scale: int, span: slice) -> NDArray[np.float32]:
    """Return the rows `span` of an image enlarged `scale` times along axis 1.

    `source` is the rows of the small image that cover `span`, and one more at each end.
    """
    centres, differences = source[:, 1:-1], np.diff(source, axis=1)
    result = np.empty_like(source, shape=(len(source), scale * centres.shape[1], source.shape[2]))
    for phase in range(scale):
        offset = (phase + 0.5) / scale - 0.5
        slopes = differences[:, :-1] if offset < 0 else differences[:, 1:]
        np.add(centres, offset * slopes, out=result[:, phase::scale])
    start = span.start % scale
    return result[:, start : start + span.stop - span.start]

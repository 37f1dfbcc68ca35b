"""What LibRaw reveals only by processing a frame. Each function changes `source.sizes`."""

from typing import Any

import numpy as np
import rawpy
from numpy.typing import NDArray

from unrain.io.libraw import call_in_thread
from unrain.photo.raw import XYZ_TO_SRGB, Raw

_OPTIONS: dict[str, Any] = {  # linear camera colours, with one pixel for each cell
    "half_size": True,
    "use_camera_wb": True,
    "output_color": rawpy.ColorSpace.raw,
    "gamma": (1, 1),
    "no_auto_bright": True,
    "adjust_maximum_thr": 0,
    "output_bps": 16,
    "user_flip": 0,
}


def compute_white_balance(source: rawpy.RawPy) -> tuple[float, float, float]:
    """Return the red, green and blue gains with which LibRaw develops `source`.

    They differ from `camera_whitebalance` where the file says "auto" or has none, stores a white
    sample (CRW), or is a multiple exposure that the camera has already balanced.
    """
    call_in_thread(source.dcraw_process, **_OPTIONS)
    red, green, blue, second_green = source.auto_whitebalance or [1.0] * 4
    green = (green + second_green) / 2
    return (red / green, 1.0, blue / green) if min(red, green, blue) > 0 else (1.0, 1.0, 1.0)


def compute_xyz_to_camera(source: rawpy.RawPy) -> NDArray[np.float64]:
    """Return LibRaw's matrix for the camera, else the file's, else sRGB's, as LibRaw assumes.

    The file's may be no calibration: Olympus and Pentax store that of the JPEG's picture style.
    """
    if (matrix := source.rgb_xyz_matrix[:3].astype(np.float64)).any():
        return matrix
    camera_to_srgb = source.color_matrix[:, :3].astype(np.float64)
    if abs(np.linalg.det(camera_to_srgb)) < 1e-6:
        camera_to_srgb = _fit_camera_to_srgb(source)
    daylight_gains = np.array(source.daylight_whitebalance[:3])
    gains = daylight_gains if daylight_gains.min() > 0 else 1
    return np.asarray(np.linalg.pinv(camera_to_srgb * gains) @ XYZ_TO_SRGB, np.float64)


def _fit_camera_to_srgb(source: rawpy.RawPy) -> NDArray[np.float64]:
    """Return the matrix that LibRaw applies to `source`. rawpy has no property for Kodak's."""
    camera_rgb, srgb = (
        call_in_thread(source.postprocess, **_OPTIONS | {"output_color": space})[::4, ::4]
        for space in (rawpy.ColorSpace.raw, rawpy.ColorSpace.sRGB)
    )
    is_unclipped = ((srgb > 0) & (srgb < 65535)).all(2)
    inputs, outputs = (pixels[is_unclipped].astype(np.float64) for pixels in (camera_rgb, srgb))
    # Fitted as a difference, it is the identity along any colour axis that the photo lacks.
    return np.eye(3) + np.linalg.lstsq(inputs, outputs - inputs, rcond=1e-3)[0].T


def copy_calibrated_counts(source: rawpy.RawPy, raw: Raw, channels: list[int]) -> None:
    """Overwrite the active area of `raw` with the counts over black that LibRaw demosaics.

    For Phase One, these include black offsets by row and column, and the sensor's calibration.
    `channels` is LibRaw's channel for each site of the cell.
    """
    options = _OPTIONS | {"four_color_rgb": True, "no_auto_scale": True}
    planes = np.atleast_3d(call_in_thread(source.postprocess, **options))
    side = len(raw.cell_colours)
    for (y, x), channel in zip(np.ndindex(side, side), channels, strict=True):
        sites = raw.visible[y::side, x::side]
        sites[:] = planes[: sites.shape[0], : sites.shape[1], channel]

"""Developing a `Raw` into a picture, with LibRaw."""

import cv2
import numpy as np
from numpy.typing import NDArray
from rawpy import ColorSpace

from unrain.errors import UnsupportedError
from unrain.io import libraw
from unrain.io.dng.bad_pixels import interpolate_bad_pixels
from unrain.io.dng.encode import encode_minimal_dng
from unrain.io.dng.opcodes import apply_gain_maps, list_gain_maps
from unrain.io.dng.warp import apply_lens_corrections, list_lens_corrections
from unrain.io.metadata import exif, private_data
from unrain.photo.bayer import convert_to_bayer
from unrain.photo.colour_space import encode_srgb
from unrain.photo.icc import build_srgb_profile
from unrain.photo.levels import normalise_levels
from unrain.photo.orientation import view_upright
from unrain.photo.picture import Picture
from unrain.photo.raw import Box, Raw
from unrain.photo.tiff import get_maker_note, get_number

_PREVIEW_SIDE = 1024
_MIN_SIDE, _MIN_X_TRANS_SIDE = 22, 528  # LibRaw's limits


def check_developable(raw: Raw) -> None:
    if min(raw.size) < _MIN_SIDE:
        raise UnsupportedError(f"RAW editors cannot open a mosaic under {_MIN_SIDE} pixels a side")


def develop(raw: Raw, *, correct_lens: bool = True) -> Picture:
    """Return `raw` as upright, cropped 16-bit sRGB, with its own exposure and white balance.

    Without `correct_lens`, its distortion and radial vignetting opcodes are not applied, so the
    pixels stay aligned with the mosaic.
    """
    curve = np.rint(65535 * encode_srgb(np.linspace(0, 1, 65536))).astype(np.uint16)
    profile = build_srgb_profile()
    note = get_maker_note(raw.tags) or private_data.extract_maker_note(raw.calibration)
    pixels = curve[develop_linear(raw, correct_lens=correct_lens)]
    return Picture(pixels, icc_profile=profile, tags=exif.build_developed_tags(raw.tags, note))


def develop_linear(raw: Raw, *, correct_lens: bool = False) -> NDArray[np.uint16]:
    """Return `raw` as upright, cropped ``(H, W, 3)`` linear sRGB; 65535 is its white level."""
    lens_corrections = list_lens_corrections(raw) if correct_lens else []
    check_developable(raw)
    raw = interpolate_bad_pixels(apply_gain_maps(raw, _get_exposure_gain(raw)))
    if len(raw.cell_colours) > 2 and min(raw.size) < _MIN_X_TRANS_SIDE:
        raw = convert_to_bayer(raw)
    red, green, blue = (1, 1, 1) if raw.is_mono else raw.white_balance
    with libraw.unpack_raw(encode_minimal_dng(raw)) as source:
        # Without adjust_maximum_thr=0, the brightest pixel, such as a raindrop, sets the exposure.
        linear_rgb = libraw.call_in_thread(
            source.postprocess,
            gamma=(1, 1),
            no_auto_bright=True,
            output_bps=16,
            user_wb=[red, green, blue, green],
            adjust_maximum_thr=0,
            user_flip=0,
            output_color=ColorSpace.raw if lens_corrections else ColorSpace.sRGB,
        )
        camera_to_srgb = source.color_matrix[:, :3]
    if lens_corrections:  # a warp corrects chromatic aberration in the camera's colours
        apply_lens_corrections(np.atleast_3d(linear_rgb), lens_corrections)
        if not raw.is_mono:
            cv2.transform(linear_rgb, camera_to_srgb, linear_rgb)
    if (box := raw.display_area)[2:] != raw.size:
        stretch = np.tile(raw.stretch, 2)  # LibRaw has made the pixels square
        linear_rgb = linear_rgb[Box(*(round(side) for side in box * stretch)).slices]
    rgb = np.asarray(np.atleast_3d(linear_rgb), np.uint16)
    return view_upright(rgb.repeat(3, 2) if raw.is_mono else rgb, raw.orientation)


def _get_exposure_gain(raw: Raw) -> float:
    """Return the BaselineExposure gain of a float `raw`, such as an HDR merge; otherwise 1."""
    stops = np.clip(get_number(raw.calibration, "BaselineExposure"), 0, 32)
    return float(2.0**stops) if raw.is_float else 1


def render_preview(raw: Raw) -> NDArray[np.uint8]:
    """Return a downscaled 8-bit sRGB rendering of `raw`, cropped, in its stored orientation."""
    if list_gain_maps(raw):
        raw = apply_gain_maps(raw, _get_exposure_gain(raw))
    (top, left, height, width), side = raw.display_area, len(raw.cell_colours)
    size = np.array([width * raw.pixel_aspect, height])
    size = np.maximum(np.rint(size * min(0.5, _PREVIEW_SIDE / size.max())), 1).astype(int)
    rows, columns = slice(top - top % side, top + height), slice(left - left % side, left + width)
    cropped_mosaic = raw.visible[rows, columns] if min(height, width) >= side else raw.visible
    gains = np.divide(raw.white_balance, min(raw.white_balance)) ** (not raw.is_mono)
    camera_rgb, exposure_gain = np.zeros((size[1], size[0], 3), np.float32), _get_exposure_gain(raw)
    for site, colour in np.ndenumerate(raw.cell_colours):
        plane, black = (
            cropped_mosaic[site[0] :: side, site[1] :: side, *site[2:]],
            raw.cell_black[site],
        )
        plane = plane.astype(np.float32) if plane.dtype == np.float16 else plane
        plane = cv2.resize(plane, size.tolist(), interpolation=cv2.INTER_AREA)
        white = np.broadcast_to(raw.plane_white, raw.cell_colours.shape)[site]
        balanced_plane = normalise_levels(plane, black, white) * gains[colour] * exposure_gain
        camera_rgb[..., colour] += np.minimum(balanced_plane, 1) / np.sum(
            raw.cell_colours == colour
        )
    if raw.is_mono:
        camera_rgb[:] = camera_rgb[..., 1:2]
    return Picture(encode_srgb(camera_rgb @ raw.camera_to_srgb.T.astype(np.float32))).to_rgb8()

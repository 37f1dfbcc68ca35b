"""Transfer curves and primaries: those that ITU-T H.273 numbers, and those of an ICC profile."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unrain.errors import UnsupportedError
from unrain.photo import icc
from unrain.photo.codecs import imagecodecs
from unrain.photo.picture import Picture

type Curve = Callable[[NDArray[Any]], NDArray[Any]]

_D65, _ILLUMINANT_C = (0.3127, 0.329), (0.31, 0.316)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
SRGB_CHROMATICITIES = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
"""x and y of white, red, green and blue."""
_CHROMATICITIES: dict[int, tuple[float, ...]] = {
    **dict.fromkeys((1, 2), SRGB_CHROMATICITIES),  # 2 is "unspecified"
    4: (*_ILLUMINANT_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    **dict.fromkeys((6, 7), (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    8: (*_ILLUMINANT_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
    22: (*_D65, 0.63, 0.34, 0.295, 0.605, 0.155, 0.077),
}
_TABLE_SIZE = 4096
_HDR_KNEE = 0.7  # the fraction of HDR reference white above which highlights are compressed
_MAX_SRGB_DEVIATION = 0.05  # gamma 2.2 deviates from sRGB by 0.033, and gamma 1.8 by 0.08
_MIN_BANDING_STEP = 6 / 255  # in sRGB, of the first 8-bit level; 13 / 255 for linear light
_RELATIVE_COLORIMETRIC = 1


def decode_srgb(values: NDArray[Any]) -> NDArray[Any]:
    """Return the linear light of the sRGB-encoded `values`, in 0..1."""
    return np.asarray(
        np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    )


def encode_srgb(linear: NDArray[Any]) -> NDArray[Any]:
    """Return `linear`, clipped to 0..1 and encoded with the sRGB transfer function."""
    x = np.clip(linear, 0, 1)
    return np.asarray(np.where(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055))


def decode_bt709(values: NDArray[Any]) -> NDArray[Any]:
    """Return the linear light of the BT.709-encoded `values`, in 0..1."""
    return np.asarray(
        np.where(values < 0.081, values / 4.5, ((values + 0.099) / 1.099) ** (1 / 0.45))
    )


def _decode_pq(values: NDArray[Any]) -> NDArray[Any]:
    root = values ** (32 / 2523)
    ratio = np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)
    return _compress_highlights(ratio ** (8192 / 1305), 203 / 10000)


def _decode_hlg(values: NDArray[Any]) -> NDArray[Any]:
    log_segment = (np.exp((values - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return _compress_highlights(
        np.where(values <= 0.5, values**2 / 3, log_segment) ** 1.2, 203 / 1000
    )


def _compress_highlights(light: NDArray[Any], reference_white: float) -> NDArray[Any]:
    """Return HDR `light`, in 0..1, as SDR light: relative to `reference_white`, and invertible."""
    knee = _HDR_KNEE * reference_white
    excess = np.log(np.maximum(light, knee) / knee) / -np.log(knee)
    return np.asarray(np.minimum(light, knee) / reference_white + (1 - _HDR_KNEE) * excess)


_HDR_CURVES: dict[int, Curve] = {16: _decode_pq, 18: _decode_hlg}
HDR_TRANSFERS = frozenset(_HDR_CURVES)
"""The H.273 code points of PQ and HLG."""
_CURVES: dict[int, Curve] = {
    **dict.fromkeys((1, 6, 7, 11, 12, 14, 15), decode_bt709),
    **dict.fromkeys((2, 13), decode_srgb),
    4: lambda values: values**2.2,
    5: lambda values: values**2.8,
    8: lambda values: values,
    17: lambda values: values**2.6,
    **_HDR_CURVES,
}


def build_srgb_curve() -> bytes:
    """Return the ICC tone curve tag of sRGB."""
    return icc.parse_profile_tags(imagecodecs.cms_profile("srgb"))[b"rTRC"]


def build_cicp_profile(cicp: bytes, *, is_grey: bool) -> bytes:
    """Return the ICC profile of the four H.273 code points `cicp`.

    An HDR profile has `cicp` as a tag, and a tone-mapped curve for viewers that ignore that tag.
    """
    primaries, transfer, matrix, is_full_range = cicp
    if primaries not in _CHROMATICITIES or transfer not in _CURVES or matrix:
        raise UnsupportedError(f"a picture in the cICP colour space {list(cicp)}; convert it")
    is_srgb = is_full_range and _CURVES[transfer] is decode_srgb
    curve = build_srgb_curve() if is_srgb else icc.build_curve(_tabulate_cicp(cicp))
    chromaticities = None if is_grey else _CHROMATICITIES[primaries]
    description = f"H.273 primaries {primaries}, transfer {transfer}"
    return icc.build_profile(curve, chromaticities, description, b"" if is_grey else cicp)


def convert_grey_profile(profile: bytes) -> bytes | None:
    """Return an RGB profile that renders grey as the grey `profile` does; None if it is invalid."""
    if (encoded := _compute_srgb_table(profile)) is None:
        return None
    curve = icc.parse_profile_tags(profile).get(b"kTRC") or icc.build_curve(decode_srgb(encoded))
    return icc.build_profile(curve, SRGB_CHROMATICITIES, "Grey as RGB")


def find_srgb_table(profile: bytes | None) -> NDArray[np.float64] | None:
    """Return the sRGB encoding of evenly spaced grey values in `profile`, strictly increasing.

    Returns None if `profile` is absent or invalid, or if its transfer curve is close to sRGB's.
    """
    if not profile or (table := _compute_srgb_table(profile)) is None:
        return None
    ramp = np.linspace(0, 1, len(table))
    if np.abs(table - ramp).max() <= _MAX_SRGB_DEVIATION or table[-1] <= table[0]:
        return None
    return np.asarray(0.999 * np.maximum.accumulate(table) + 0.001 * ramp)


def apply_table(table: NDArray[np.float64], picture: Picture) -> NDArray[np.uint16]:
    """Return the colour channels of `picture`, mapped by a `table` from `find_srgb_table`."""
    encoded = np.interp(np.linspace(0, 1, 65536), np.linspace(0, 1, len(table)), table)
    codes = picture.quantise_pixels(np.uint16)[..., : picture.colour_count]
    return np.asarray(np.rint(65535 * encoded).astype(np.uint16)[codes])


def convert_linear_picture(picture: Picture) -> Picture:
    """Return `picture` with sRGB's curve and its own primaries, if 8 bits would band it."""
    profile, table = picture.icc_profile, find_srgb_table(picture.icc_profile)
    if not profile or table is None or table[len(table) // 255] - table[0] < _MIN_BANDING_STEP:
        return picture
    if not (profile := icc.replace_curves(profile, build_srgb_curve(), "sRGB tone curve")):
        return picture
    pixels = picture.quantise_pixels(np.uint16).copy()
    pixels[..., : picture.colour_count] = apply_table(table, picture)
    return replace(picture, pixels=pixels, icc_profile=profile)


def _tabulate_cicp(cicp: bytes) -> NDArray[Any]:
    """Return the linear light of evenly spaced values under the code points `cicp`."""
    values = np.linspace(0, 1, _TABLE_SIZE)
    return _CURVES[cicp[1]](values if cicp[3] else ((255 * values - 16) / 219).clip(0, 1))


def _compute_srgb_table(profile: bytes) -> NDArray[Any] | None:
    """Return the sRGB encoding of evenly spaced grey values in `profile`; None if it is invalid."""
    if (cicp := icc.get_cicp(profile)) and cicp[1] in HDR_TRANSFERS:
        return encode_srgb(_tabulate_cicp(cicp))
    ramp, is_grey = np.linspace(0, 1, _TABLE_SIZE, dtype=np.float32), icc.is_grey_profile(profile)
    try:
        srgb = imagecodecs.cms_transform(
            ramp[None] if is_grey else np.dstack([ramp] * 3),
            profile,
            imagecodecs.cms_profile("srgb"),
            colorspace="gray" if is_grey else "rgb",
            outcolorspace="rgb",
            intent=_RELATIVE_COLORIMETRIC,
        )
    except (imagecodecs.CmsError, ValueError):
        return None
    return np.asarray(np.nan_to_num(srgb[0, :, 1]).clip(0, 1), np.float64)

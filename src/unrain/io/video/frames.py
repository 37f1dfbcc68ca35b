"""Decoded video frames as `Picture` values, and back."""

import re
import struct
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from unrain.io.video import planes
from unrain.io.video.library import Graph, av
from unrain.photo.colour_space import build_cicp_profile
from unrain.photo.orientation import get_axis_steps
from unrain.photo.picture import Picture
from unrain.photo.threads import get_thread_limit

_PLANAR_FORMAT = re.compile(r"(yuv[aj]?4\d\dp|gbra?p|gray)((9|1\d)le)?")
_NON_GAMMA_TRANSFERS = (8, 16, 18)  # linear, PQ and HLG; the others are close to sRGB's curve
_BT709_PRIMARIES, _WIDE_PRIMARIES = 1, (9, 11, 12)
_FULL_RANGE = 2
_MAX_SD_HEIGHT = 576


class Edit(NamedTuple):
    """A picture from `FrameConverter.extract_pictures`, and the picture that replaces it."""

    before: Picture
    after: Picture


class FrameConverter:
    """Converts the frames of one stream. Its properties are those of `first_frame`."""

    def __init__(self, first_frame: av.VideoFrame) -> None:
        """`first_frame` is a result of `normalise_frame`."""
        format, height = first_frame.format, first_frame.height
        is_grey = len(format.components) == 1
        matrix_code = planes.RGB_MATRIX if format.is_rgb else first_frame.colorspace
        if not format.is_rgb and matrix_code in (planes.RGB_MATRIX, planes.UNSPECIFIED_MATRIX, 3):
            is_hd = height > _MAX_SD_HEIGHT or first_frame.width >= 1280
            matrix_code = planes.BT709_MATRIX if is_hd else planes.BT601_MATRIX
        is_full_by_default = is_grey or format.is_rgb or format.name.startswith("yuvj")
        colour_range = first_frame.color_range or (_FULL_RANGE if is_full_by_default else 0)
        subsampling = get_subsampling(format)
        self.coding = planes.PlaneCoding(
            1 if is_grey else 3,
            format.components[0].bits,
            matrix_code,
            colour_range == _FULL_RANGE,
            subsampling,
        )
        self.orientation = get_orientation(first_frame)
        self._profile = _build_profile(first_frame, is_grey)
        self.field_rows = [slice(None)]
        """The rows of each picture of a frame, in temporal order."""
        if first_frame.interlaced_frame and height % (2 * subsampling[0]) == 0:
            parities = (1, 0) if _is_bottom_field_first(first_frame) else (0, 1)
            self.field_rows = [slice(parity, None, 2) for parity in parities]

    def extract_pictures(self, frame: av.VideoFrame) -> list[Picture]:
        """Return `frame` as one picture, or as its two fields if the stream is interlaced."""
        return [
            Picture(self.coding.convert_to_rgb(field), self.orientation, self._profile)
            for field in self._view_fields(frame)
        ]

    def apply_edits(self, frame: av.VideoFrame, edits: Sequence[Edit | None]) -> None:
        """Change `frame` in place by `edits`, one for each of `extract_pictures(frame)`."""
        if any(edits):
            frame.make_writable()  # the decoder predicts other frames from its own buffer
        for field, edit in zip(self._view_fields(frame), edits, strict=True):
            if edit:
                self.coding.add_difference(field, edit.before.pixels, edit.after.pixels)

    def _view_fields(self, frame: av.VideoFrame) -> list[planes.Planes]:
        dtype, arrays = np.uint8 if self.coding.bit_depth == 8 else np.dtype("<u2"), []
        for component in frame.format.components[: self.coding.plane_count]:
            plane = frame.planes[component.plane]
            arrays.append(np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width])
        return [[array[rows] for array in arrays] for rows in self.field_rows]


def normalise_frame(frame: av.VideoFrame, size: tuple[int, int], format: str) -> av.VideoFrame:
    """Return `frame` at the width and height `size` in `format`; itself if it has those."""
    if (frame.width, frame.height, frame.format.name) == (*size, format):
        return frame
    return frame.reformat(*size, format, interpolation="BICUBIC", threads=get_thread_limit())


def choose_planar_format(format: av.VideoFormat) -> str:
    """Return the name of `format` if it has a plane for each component, or else of one that has."""
    if _PLANAR_FORMAT.fullmatch(format.name):
        return format.name
    name = build_full_format(format, max(component.bits for component in format.components))
    return name.replace("444", "422") if get_subsampling(format) == (1, 2) else name


def build_full_format(format: av.VideoFormat, bit_depth: int) -> str:
    """Return the planar format without subsampling for `format`, of at least `bit_depth` bits."""
    alpha = "a" * any(component.is_alpha for component in format.components)
    suffix = "" if bit_depth <= 8 else "10le" if bit_depth <= 10 else "12le"
    family = f"gbr{alpha}p" if format.is_rgb or format.has_palette else f"yuv{alpha}444p"
    return family + ("16le" if bit_depth > 12 else suffix)


def get_subsampling(format: av.VideoFormat) -> tuple[int, int]:
    """Return the pixel rows and columns for each chroma sample of `format`."""
    return 4 // format.chroma_height(4), 4 // format.chroma_width(4)


def get_display_matrix(frame: av.VideoFrame) -> tuple[int, ...] | None:
    side_data = frame.side_data.get("DISPLAYMATRIX")
    return None if side_data is None else struct.unpack("=9i", bytes(side_data))


def get_orientation(frame: av.VideoFrame) -> int:
    """Return the EXIF orientation that is closest to the display matrix of `frame`."""
    a, b, _, c, d, *_ = get_display_matrix(frame) or (1, 0, 0, 0, 1)
    is_transposed = abs(b) > abs(a)
    steps = tuple(-1 if value < 0 else 1 for value in ((b, c) if is_transposed else (d, a)))
    codes = range(5, 9) if is_transposed else range(1, 5)
    return next(code for code in codes if get_axis_steps(code) == steps)


def _is_bottom_field_first(frame: av.VideoFrame) -> bool:
    """PyAV lacks this flag of `frame`, and containers often declare the wrong field order."""
    graph = Graph()
    graph.link_nodes(
        graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=Fraction(1)),
        graph.add("select", "eq(interlace_type,BOTTOMFIRST)"),
        graph.add("buffersink"),
    )
    graph.vpush(frame)
    try:
        graph.vpull()
    except av.BlockingIOError:
        return False
    return True


def _build_profile(frame: av.VideoFrame, is_grey: bool) -> bytes | None:
    """Return the ICC profile for the transfer curve of `frame`, if that is far from sRGB's."""
    if frame.color_trc not in _NON_GAMMA_TRANSFERS:
        return None
    primaries = (
        frame.color_primaries if frame.color_primaries in _WIDE_PRIMARIES else _BT709_PRIMARIES
    )
    return build_cicp_profile(bytes([primaries, frame.color_trc, 0, 1]), is_grey=is_grey)

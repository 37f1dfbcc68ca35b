"""The value that holds a RAW photo."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unrain.errors import InvalidValueError
from unrain.photo.calibration import DEPENDENT_TAGS, Calibration
from unrain.photo.levels import FloatImage, normalise_levels
from unrain.photo.opcodes import BEFORE_LINEARISATION, parse_opcodes
from unrain.photo.orientation import check_orientation
from unrain.photo.patterns import BAYER_PATTERNS, PATTERN_CELLS, tile_cell
from unrain.photo.tiff import Directory, get_numbers

XYZ_TO_SRGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)
CLIP_FRACTION = 0.99
"""The fraction of the white level from which a value is treated as clipped."""
_DTYPES = (np.uint16, np.float16, np.float32)


class Box(NamedTuple):
    """A rectangle, in pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def is_inside(self, shape: tuple[int, ...]) -> bool:
        """Return whether the box is not empty and lies within an array of `shape`."""
        return (
            0 <= self.top < self.top + self.height <= shape[0]
            and 0 <= self.left < self.left + self.width <= shape[1]
        )


@dataclass(frozen=True, eq=False)
class Raw:
    """A sensor's counts in storage order, with the parameters that development needs."""

    mosaic: NDArray[Any]
    """``(H, W)``, or ``(H, W, 3)`` if linear, with any masked margins; uint16, float16 or 32.

    A uint8 array is converted to uint16 with the same counts.
    """
    pattern: str
    """The active area's top-left 2x2 Bayer or 6x6 X-Trans cell, row by row; "mono"; or "linear"."""
    black: float | tuple[float, ...]
    """One level, or one for each letter of `pattern`; if linear, for each colour."""
    white: float
    """The count at which the sensor clips; the maximum, if a linear DNG has one per plane."""
    white_balance: tuple[float, float, float] = (1.0, 1.0, 1.0)
    """Red, green and blue gains."""
    xyz_to_camera: NDArray[np.float64] = field(default_factory=XYZ_TO_SRGB.copy, repr=False)
    """``(3, 3)`` under D65. The default takes the camera's primaries to be sRGB's."""
    orientation: int = 1
    """The EXIF code, 1 to 8."""
    active: Box | None = None
    """The exposed part of `mosaic`; None is all of it."""
    crop: Box | None = None
    """The part of the active area that is displayed; None is all of it."""
    pixel_aspect: float = 1.0
    """A pixel's width over its height."""
    tags: Directory = field(default_factory=dict, repr=False)
    """Descriptive metadata: camera, EXIF, GPS, XMP."""
    calibration: Directory = field(default_factory=dict, repr=False)
    """The source's rendering tags, as in DNG. Changing a field removes those that depend on it."""

    def __post_init__(self) -> None:
        if self.mosaic.dtype == np.uint8:
            object.__setattr__(self, "mosaic", self.mosaic.astype(np.uint16))
        shape, dtype = self.mosaic.shape, self.mosaic.dtype
        if self.pattern not in PATTERN_CELLS:
            choices = f"{', '.join(BAYER_PATTERNS)}, an X-Trans cell's 36 letters, mono or linear"
            raise InvalidValueError(f"pattern must be {choices}, not {self.pattern!r}")
        planes, site_count = self.cell_colours.shape[2:], self.cell_colours.size
        if len(shape) < 2 or shape[2:] != planes or dtype not in _DTYPES:
            expected = f"(H, W{', 3' if planes else ''}) uint8, uint16, float16 or float32"
            raise InvalidValueError(f"mosaic must be {expected}, not {shape} {dtype}")
        if self.is_float and (self.white % 1 or not np.isfinite(self.mosaic).all()):
            raise InvalidValueError("a float mosaic must be finite, and white must be an integer")
        if np.size(self.black) not in (1, site_count):
            raise InvalidValueError(f"black must be one level or {site_count}, not {self.black}")
        if not 0 <= np.min(self.black) <= np.max(self.black) < self.white <= 65535:
            levels = f"{self.black} and {self.white}"
            raise InvalidValueError(f"levels must be 0 <= black < white <= 65535, not {levels}")
        if len(self.white_balance) != 3 or not all(0 < g < np.inf for g in self.white_balance):
            raise InvalidValueError(f"white_balance must be 3 gains over 0: {self.white_balance}")
        matrix = np.asarray(self.xyz_to_camera)
        if matrix.shape != (3, 3) or not 0 < abs(np.linalg.det(matrix)) < np.inf:
            raise InvalidValueError("xyz_to_camera must be an invertible 3x3 matrix")
        if self.active and not self.active.is_inside(shape):
            raise InvalidValueError(f"active area {self.active} is not inside the mosaic {shape}")
        if min(self.size) < (cell_size := max(len(self.cell_colours), 2)):
            raise InvalidValueError(
                f"the mosaic must be at least {cell_size}x{cell_size}, not {self.size}"
            )
        if self.crop and not self.crop.is_inside(self.size):
            raise InvalidValueError(f"crop {self.crop} is not inside the active area")
        if not 0 < self.pixel_aspect < np.inf:
            raise InvalidValueError(f"pixel_aspect must be over 0, not {self.pixel_aspect}")
        check_orientation(self.orientation)
        attributes = {name: np.ravel(getattr(self, name)).tolist() for name in DEPENDENT_TAGS}
        object.__setattr__(self, "calibration", Calibration(self.calibration, attributes))
        if (self.plane_white <= self.cell_black).any():
            raise InvalidValueError(f"each plane's white must be over black: {self.plane_white}")

    @property
    def active_area(self) -> Box:
        """`active`, or the whole mosaic if that is None."""
        return self.active or Box(0, 0, *self.mosaic.shape[:2])

    @property
    def visible(self) -> NDArray[Any]:
        """A view of the active area."""
        return self.mosaic[self.active_area.slices]

    @property
    def size(self) -> tuple[int, int]:
        """The active area's height and width."""
        return self.visible.shape[0], self.visible.shape[1]

    @property
    def display_area(self) -> Box:
        """`crop`, reduced to a DNG's DefaultUserCrop (an aspect ratio or a digital zoom)."""
        box = self.crop or Box(0, 0, *self.size)
        if len(fractions := get_numbers(self.calibration, "DefaultUserCrop")) == 4:
            top, left, bottom, right = map(round, np.multiply(fractions, box[2:] * 2).tolist())
            if Box(top, left, bottom - top, right - left).is_inside(box[2:]):
                return Box(box.top + top, box.left + left, bottom - top, right - left)
        return box

    @property
    def is_mono(self) -> bool:
        return self.pattern == "mono"

    @property
    def is_float(self) -> bool:
        return self.mosaic.dtype.kind == "f"

    @property
    def is_bayer(self) -> bool:
        """Whether it is a Bayer mosaic of integer counts, which is the input of the networks."""
        return self.pattern in BAYER_PATTERNS and self.mosaic.dtype == np.uint16

    @property
    def stretch(self) -> tuple[float, float]:
        """The scale factors of height and width that make the pixels square."""
        return max(1 / self.pixel_aspect, 1), max(self.pixel_aspect, 1)

    @property
    def cell_colours(self) -> NDArray[np.intp]:
        """`pattern` as an array that tiles the active area: 0 red, 1 green or mono, 2 blue."""
        return PATTERN_CELLS[self.pattern]

    @property
    def cell_black(self) -> NDArray[np.float64]:
        """`black` in the shape of `cell_colours`."""
        return np.resize(np.asarray(self.black, np.float64), self.cell_colours.shape)

    @property
    def plane_white(self) -> NDArray[np.float64]:
        """A linear DNG's three white levels; otherwise `white`. It broadcasts to `cell_black`."""
        levels = get_numbers(self.calibration, "WhiteLevel")
        is_per_plane = self.pattern == "linear" and len(levels) == 3
        return np.array(levels if is_per_plane else self.white, np.float64)

    @property
    def has_zero_bad_pixels(self) -> bool:
        """Whether a 0 in `mosaic` marks a defective pixel, which a reader interpolates."""
        opcodes = parse_opcodes(self.calibration, BEFORE_LINEARISATION)
        return any(opcode.marks_zero_as_bad for opcode in opcodes)

    @property
    def camera_to_srgb(self) -> NDArray[np.float64]:
        """The matrix from white-balanced camera colours to linear sRGB. Rows sum to 1."""
        srgb_to_camera = self.xyz_to_camera @ np.linalg.inv(XYZ_TO_SRGB)
        normalised_matrix = srgb_to_camera / srgb_to_camera.sum(1, keepdims=True)
        return np.asarray(np.linalg.inv(normalised_matrix), np.float64)

    def normalise_rows(self, rows: slice) -> FloatImage:
        """Return `rows` of the active area, with black at 0 and white at 1."""
        black = tile_cell(self.cell_black.astype(np.float32), rows, self.size[1])
        return normalise_levels(self.visible[rows], black, self.plane_white)

    def compute_site_means(self) -> NDArray[np.float64]:
        """Return the mean value at each site of the cell, with black at 0 and white at 1."""
        cell_size = len(self.cell_colours)
        means = [
            [
                self.visible[y::cell_size, x::cell_size].mean((0, 1), np.float64)
                for x in range(cell_size)
            ]
            for y in range(cell_size)
        ]
        return normalise_levels(np.array(means), self.cell_black, self.plane_white)

    def compute_grey_world_gains(self) -> tuple[float, float, float]:
        """Return the red, green and blue gains that make the mean of the active area grey."""
        if self.is_mono:
            return 1.0, 1.0, 1.0
        means = self.compute_site_means()
        red, green, blue = (max(means[self.cell_colours == c].mean(), 1e-4) for c in range(3))
        return float(green / red), 1.0, float(green / blue)

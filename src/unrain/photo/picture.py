"""The value that holds a developed picture."""

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.errors import InvalidValueError
from unrain.photo.formats import Format
from unrain.photo.orientation import check_orientation, view_upright
from unrain.photo.tiff import Directory


@dataclass(frozen=True, eq=False)
class GainMap:
    """The image by which an HDR display brightens a picture: Ultra HDR, ISO 21496-1 or Apple's."""

    pixels: NDArray[Any]
    """``(H, W, C)`` unsigned integers that cover the picture's stored pixels. C is 1 or 3."""
    segments: bytes = field(repr=False)
    """The JPEG segments that hold its parameters, whatever the format of its file."""
    base_segments: bytes = field(repr=False)
    """The JPEG segments of the picture that declare it."""
    jpeg_quality: int = 95


@dataclass(frozen=True, eq=False)
class Trailer:
    """The data that a phone appends to a JPEG: a motion clip, depth maps, Samsung's blocks."""

    data: bytes = field(repr=False)
    extents: dict[tuple[str, int], range] = field(default_factory=dict)
    """The bytes of `data` that each XMP item locates, by directory namespace and index."""
    gain_map_keys: tuple[tuple[str, int], ...] = ()
    """The items that locate the picture's gain map, which is not in `data`."""
    has_video: bool = False


@dataclass(frozen=True, eq=False)
class Picture:
    """Pixels in storage order, with the metadata of their file."""

    pixels: NDArray[Any]
    """``(H, W, C)`` uint8, uint16, or float in 0..1. C is grey, grey and alpha, RGB, or RGBA."""
    orientation: int = 1
    """The EXIF code, 1 to 8."""
    icc_profile: bytes | None = field(default=None, repr=False)
    """The colour space of `pixels`, with their transfer curve. None is sRGB."""
    tags: Directory = field(default_factory=dict, repr=False)
    """Descriptive metadata: camera, EXIF, GPS, XMP."""
    format: Format | None = None
    """The format of the source file."""
    jpeg_quality: int = 95
    """The quality for a JPEG output."""
    extras: bytes = field(default=b"", repr=False)
    """Segments, chunks or boxes of the source file to copy into an output of its format."""
    gain_map: GainMap | None = field(default=None, repr=False)
    auxiliary_images: tuple[bytes, ...] = field(default=(), repr=False)
    """Depth maps and mattes, as JPEG files. Those of a HEIF or AVIF source are in `extras`."""
    jpeg_bit_depth: int = 8
    """The bits per sample of a JPEG output: 8, or 12 from a JPEG that has more than 8."""
    trailer: Trailer | None = field(default=None, repr=False)
    """It goes only into a JPEG output."""
    bit_depth: int | None = None
    """The bits per sample of a HEIF, AVIF or JPEG XL source. `pixels` span their whole type."""
    is_lossless: bool = False
    """Whether a HEIF, AVIF or JPEG XL output is lossless, as it is from a lossless source."""

    def __post_init__(self) -> None:
        shape, dtype = self.pixels.shape, self.pixels.dtype
        if len(shape) != 3 or shape[2] > 4 or 0 in shape:
            raise InvalidValueError(f"pixels must be (H, W, 1 to 4 channels), not {shape}")
        if dtype.kind == "f":
            if not 0 <= self.pixels.min() <= self.pixels.max() <= 1:
                raise InvalidValueError("float pixels must lie in 0..1, and none may be NaN")
        elif dtype not in (np.uint8, np.uint16):
            raise InvalidValueError(f"pixels must be uint8, uint16 or float, not {dtype}")
        check_orientation(self.orientation)
        if self.bit_depth is not None and self.bit_depth not in range(1, 17):
            raise InvalidValueError(f"bit_depth must be 1 to 16 or None, not {self.bit_depth}")

    @property
    def white(self) -> int:
        """The value of full brightness."""
        return 1 if self.pixels.dtype.kind == "f" else int(np.iinfo(self.pixels.dtype).max)

    @property
    def colour_count(self) -> int:
        """The number of colour channels, 1 or 3. An additional channel is alpha."""
        return 1 if self.pixels.shape[2] < 3 else 3

    def quantise_pixels(self, dtype: type[np.uint8 | np.uint16]) -> NDArray[Any]:
        """Return `pixels` scaled to the full range of `dtype`."""
        if self.pixels.dtype == dtype:
            return self.pixels
        if self.pixels.dtype == np.uint16:  # avoids a float temporary
            return np.reshape(cv2.convertScaleAbs(self.pixels, alpha=1 / 257), self.pixels.shape)
        scaled_pixels = np.multiply(self.pixels, np.iinfo(dtype).max / self.white, dtype=np.float32)
        return np.asarray(np.rint(scaled_pixels, out=scaled_pixels), dtype)

    def to_rgb8(self) -> NDArray[np.uint8]:
        """Return upright 8-bit ``(H, W, 3)`` pixels, without alpha."""
        pixels = view_upright(
            self.quantise_pixels(np.uint8)[..., : self.colour_count], self.orientation
        )
        return np.repeat(pixels, 3 // self.colour_count, axis=2)

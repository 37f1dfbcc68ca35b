"""Reading a mask from a picture file."""

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from unrain.errors import UnrainError, UnsupportedError
from unrain.io.files import open_regular_file
from unrain.io.picture.png import find_text
from unrain.io.read import read
from unrain.photo.limit import check_size
from unrain.photo.orientation import view_upright
from unrain.photo.picture import Picture
from unrain.photo.tiff import TAG_CODES

MASK_SUFFIX = "-mask.png"
MASK_KIND_KEYWORD = "unrain:SourceKind"
_WHITE_FRACTION = 0.9  # of the full range; strokes at least this bright count as white


def get_mask_path(source: Path) -> Path:
    """Return the default path of the mask of the photo `source`: ``<stem>-mask.png`` beside it."""
    return source.with_name(source.stem + MASK_SUFFIX)


def read_mask(path: str | PathLike[str]) -> NDArray[Any]:
    """Return the picture at `path` as an upright ``(H, W)`` array of uint8 or uint16.

    Colours become their luma. Transparent areas are white, or black if all the strokes are white.
    Raises as `read` does.
    """
    try:
        picture = read(path)
    except UnsupportedError as error:
        picture = _read_bitmap(Path(path), error)
    if not isinstance(picture, Picture):
        raise UnsupportedError("is a RAW file; a mask is a grey picture", Path(path))
    pixels = picture.quantise_pixels(np.uint8 if picture.pixels.dtype == np.uint8 else np.uint16)
    grey = pixels[..., 0] if picture.colour_count == 1 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    # A TIFF keeps this tag if its extra channel is a saved selection, and not transparency.
    if pixels.shape[2] > picture.colour_count and TAG_CODES["ExtraSamples"] not in picture.tags:
        grey = _flatten_alpha(grey, pixels[..., -1])
    return np.ascontiguousarray(view_upright(grey, picture.orientation))


def read_mask_kind(path: Path) -> str | None:
    """Return ``mosaic`` or ``picture``, what the comparison page painted the mask `path` on.

    It is None for a mask from another program.
    """
    with suppress(UnrainError, ValueError), open_regular_file(path) as file:
        if text := find_text(file.read(), MASK_KIND_KEYWORD.encode()):
            return text.decode()
    return None


def _read_bitmap(path: Path, read_error: UnsupportedError) -> Picture:
    """Return the 1-bit or float TIFF, GIF or BMP at `path`; for others, raise `read_error`."""
    try:
        with Image.open(path, formats=("TIFF", "GIF", "BMP")) as image:
            check_size(image.height, image.width)
            if getattr(image, "n_frames", 1) > 1 or image.mode.startswith("I"):
                raise read_error
            upright_image = ImageOps.exif_transpose(image)
            if image.mode == "F":
                return Picture(np.asarray(upright_image).clip(0, 1)[..., None])
            return Picture(np.asarray(upright_image.convert("RGBA")))
    except (OSError, ValueError, UnsupportedError, Image.DecompressionBombError):
        raise read_error from None


def _flatten_alpha(grey: NDArray[Any], alpha: NDArray[Any]) -> NDArray[Any]:
    """Return `grey` composited over the background on which its strokes have an effect."""
    white = np.iinfo(grey.dtype).max
    strokes = grey[alpha > alpha.max() // 2]
    if strokes.size and strokes.min() >= _WHITE_FRACTION * white:
        return np.asarray(cv2.multiply(grey, alpha, scale=1 / white))
    return np.asarray(cv2.bitwise_not(cv2.multiply(~grey, alpha, scale=1 / white)))

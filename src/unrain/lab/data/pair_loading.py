"""Loading rainy and clean pairs as the inputs that the engine would compute from them."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unrain.engine.analysis import choose_base_kind, choose_factor
from unrain.engine.inputs import Frame, Kind, MosaicFrame
from unrain.engine.transfer import SrgbFrame
from unrain.errors import InvalidValueError, UnrainError, error_context
from unrain.io.read import read
from unrain.lab.data.loading import select_windows
from unrain.photo.bayer import convert_to_bayer
from unrain.photo.colour_space import encode_srgb
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.score.layout import Pair

_PIXEL_BUDGET = 10**8  # for each kind, at up to 12 bytes a pixel; past it, pairs give patches


class LoadedPairs(NamedTuple):
    images: dict[Kind, list[NDArray[np.float16]]]
    """``(H, W, 2 * C)`` values: the rainy channels, then the clean ones."""
    backgrounds: list[NDArray[np.uint8]]
    """The clean halves as ``(H, W, 3)`` sRGB, at the same scale."""
    pair_count: int


def load_pairs(
    pairs: Sequence[Pair],
    kinds: Sequence[Kind],
    size: int,
    working_pixels: int | None,
    log_warning: Callable[[str], None],
) -> LoadedPairs:
    """Return the images of `kinds` in `pairs`, for crops of `size`, binned to `working_pixels`.

    `log_warning` receives a message for each skipped pair.
    """
    images: dict[Kind, list[NDArray[np.float16]]] = defaultdict(list)
    backgrounds, pair_count = [], 0
    pixel_budget = _PIXEL_BUDGET // len(pairs)
    side = max(size + 2, min(2 * size, math.isqrt(pixel_budget))) & ~1

    def extract_patches[T: np.generic](image: NDArray[T]) -> list[NDArray[T]]:
        return [image[x].copy() for x in select_windows(image.shape, pixel_budget, side)]

    for pair in pairs:
        try:
            with error_context(pair.rainy):
                rainy, clean = map(read, pair)
                values, background = _convert_pair(rainy, clean, working_pixels, size)
        except UnrainError as error:
            log_warning(f"skipped {error}")
            continue
        for kind in values.keys() & set(kinds):
            images[kind] += extract_patches(values[kind])
        backgrounds += extract_patches(background)
        pair_count += 1
    if not pair_count:
        raise InvalidValueError("there is no usable pair to train or to validate on")
    return LoadedPairs(dict(images), backgrounds, pair_count)


def _convert_pair(
    rainy: Raw | Picture, clean: Raw | Picture, working_pixels: int | None, size: int
) -> tuple[dict[Kind, NDArray[np.float16]], NDArray[np.uint8]]:
    """Return the `LoadedPairs.images` entry of each kind that the pair has, and its background."""
    frames: tuple[Frame, Frame]
    match rainy, clean:
        case Picture(), Picture():
            frames, clean_gain = (SrgbFrame(rainy), SrgbFrame(clean)), 1.0
        case Raw(), Raw():
            # The engine takes the white balance and the exposure from the rainy photo.
            rainy = convert_to_bayer(rainy)
            clean = replace(convert_to_bayer(clean), white_balance=rainy.white_balance)
            frames = mosaics = MosaicFrame(rainy), MosaicFrame(clean)
            clean_gain = mosaics[0].exposure / mosaics[1].exposure
        case _:
            raise InvalidValueError("it and its ground truth must both be RAW, or both pictures")
    frame, shape = frames[0], frames[0].shape
    if (shape, frame.phase_offset) != (frames[1].shape, frames[1].phase_offset):
        raise InvalidValueError("differs from its ground truth in size or in Bayer pattern")
    if min(shape) < size // 2:  # smaller crops would be mostly reflections
        raise InvalidValueError(f"too small for crops of {size} pixels")

    def read_values(factor: int) -> NDArray[np.float16]:
        window = slice(0, shape[0] // factor & ~1), slice(0, shape[1] // factor & ~1)
        rainy_values, clean_values = (
            x.read_tile(window) if factor == 1 else x.read_binned(factor, window) for x in frames
        )
        planes = np.concatenate([rainy_values, clean_values * clean_gain], dtype=np.float16)
        return planes.transpose(1, 2, 0)

    factor = choose_factor(math.prod(shape), working_pixels)
    values = {choose_base_kind(frame.kind, factor): read_values(factor)}
    if isinstance(rainy, Picture):
        srgb = values["picture"][..., 3:].astype(np.float32)
    else:
        if factor == 1:
            values["binned"] = read_values(2)
        # Above the green clip level, highlights would be magenta.
        camera_rgb = np.minimum(values["binned"][..., 3:], mosaics[0].exposure, dtype=np.float32)
        srgb = encode_srgb((camera_rgb @ np.transpose(rainy.camera_to_srgb)).clip(0, 1))
    return values, np.rint(255 * srgb.clip(0, 1)).astype(np.uint8)

"""One mask of a video, as the masks of the pictures that its frames are split into."""

from pathlib import Path

import cv2
import numpy as np

from unrain.engine.mask import Mask, check_mask
from unrain.engine.photos import view_stored
from unrain.errors import InvalidValueError, error_context
from unrain.io.mask import read_mask
from unrain.io.video.read import Track, open_video
from unrain.photo.orientation import view_upright
from unrain.photo.picture import Picture


def load_field_masks(path: Path, track: Track) -> list[Mask]:
    """Return the mask at `path` for each picture of a frame of `track`: one, or two fields.

    It must have the aspect ratio of the upright frame, as stored or as displayed.
    """
    mask, orientation = read_mask(path), track.converter.orientation
    with error_context(path):
        _check_aspect_ratio(mask, track)
    stored_mask = view_stored(mask, orientation)
    is_larger = stored_mask.size > track.size[0] * track.size[1]
    interpolation = cv2.INTER_AREA if is_larger else cv2.INTER_NEAREST_EXACT
    stored_mask = cv2.resize(stored_mask, track.size, interpolation=interpolation)
    return [view_upright(stored_mask[rows], orientation) for rows in track.converter.field_rows]


def _check_aspect_ratio(mask: Mask, track: Track) -> None:
    width, height = track.size
    with open_video(track.path) as container:
        [stream] = (x for x in container.streams.video if x.index == track.index)
        display_width = round(width * (stream.sample_aspect_ratio or 1))

    def check_width(width: int) -> None:
        pixels = np.broadcast_to(np.uint8(0), (height, width, 1))
        check_mask(Picture(pixels, track.converter.orientation), mask)

    try:
        check_width(width)
    except InvalidValueError:
        check_width(display_width)

"""The properties of a photo or video file, as `unrain info` shows them."""

import os
from collections.abc import Sequence
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from unrain.batch.companions import exclude_companions, find_mask
from unrain.batch.outputs import find_sources, get_default_output
from unrain.batch.pipeline import collect_results
from unrain.engine.photos import get_kind
from unrain.engine.remover import RainRemover
from unrain.errors import UnrainError, UnreadableError, convert_error
from unrain.io.dump import Dump
from unrain.io.metadata import exif
from unrain.io.read import read
from unrain.io.video.formats import is_video_name
from unrain.photo import tiff
from unrain.photo.picture import Picture
from unrain.photo.raw import XYZ_TO_SRGB, Raw

_METADATA = {"EXIF": tiff.EXIF, "GPS": tiff.GPS, "XMP": exif.XMP, "IPTC": exif.IPTC}


def describe(
    path: str | PathLike[str], dump: Dump | None = None, *, derainer: RainRemover | None = None
) -> dict[str, Any]:
    """Return the JSON-serialisable properties of the photo or video `path`. Raises as `read`.

    With `derainer`, they include a photo's ``rain_score``.
    """
    if not is_video_name(Path(path)):
        return describe_photo(path, read(path, dump), derainer)
    from unrain.io.video.properties import read_properties

    properties = read_properties(Path(path))
    return {"file": str(path), "kind": "video", **properties, **_describe_paths(Path(path))}


def describe_files(
    inputs: Sequence[Path], dump: Dump | None, derainer: RainRemover | None = None
) -> tuple[list[dict[str, Any]], list[UnrainError]]:
    """Return `describe` of each photo in `inputs` that can be read, and the errors of the others.

    Directories are searched as by `plan`. Of several files, masks and rain layers are omitted.
    """
    records: list[dict[str, Any]] = []
    errors: list[UnrainError] = []
    paths: list[Path] = []
    for path in inputs if len(inputs) == 1 else exclude_companions(inputs):
        if os.path.isdir(path):
            paths += (sources := list(find_sources([path])))
            errors += [] if sources else [UnreadableError("holds no photos", path)]
        else:
            paths.append(path)
    for is_video, group in groupby(paths, is_video_name):
        if is_video:
            for path in group:
                try:
                    records.append(describe(path))
                except Exception as error:
                    errors.append(convert_error(error, path))
        else:
            photo_records, photo_errors = collect_results(
                [(path,) for path in group],
                lambda paths, photos: describe_photo(paths[0], photos[0], derainer),
                dump,
            )
            records += photo_records
            errors += photo_errors
    return records, errors


def describe_photo(
    path: str | PathLike[str], photo: Raw | Picture, derainer: RainRemover | None = None
) -> dict[str, Any]:
    """Return the properties of `photo`, which was read from `path`."""
    height, width = (photo.visible if isinstance(photo, Raw) else photo.pixels).shape[:2]
    return {
        "file": str(path),
        "kind": get_kind(photo),
        "camera": exif.get_camera_name(photo.tags) or None,
        "width": width,
        "height": height,
        "orientation": photo.orientation,
        **(_describe_raw(photo) if isinstance(photo, Raw) else _describe_picture(photo)),
        "metadata": [name for name, code in _METADATA.items() if photo.tags.get(code)]
        + ["maker note"] * bool(tiff.get_maker_note(photo.tags)),
        **(_describe_rain(Path(path), photo, derainer) if derainer else {}),
        **_describe_paths(Path(path)),
    }


def _describe_paths(path: Path) -> dict[str, Any]:
    mask = find_mask(path)
    return {"mask": str(mask) if mask else None, "output": str(get_default_output(path))}


def _describe_rain(path: Path, photo: Raw | Picture, derainer: RainRemover) -> dict[str, Any]:
    """Return the rain score of `photo`; or None and the cause, if the model cannot run on it."""
    try:
        return {"rain_score": round(derainer.analyse(photo).score, 4)}
    except Exception as error:
        return {"rain_score": None, "score_error": convert_error(error, path).cause}


def _describe_raw(raw: Raw) -> dict[str, Any]:
    has_matrix = not np.array_equal(raw.xyz_to_camera, XYZ_TO_SRGB)
    return {
        "pattern": raw.pattern,
        "samples": str(raw.mosaic.dtype),
        "black": raw.cell_black.ravel().tolist(),
        "white": raw.white,
        "white_balance": np.round(raw.white_balance, 4).tolist(),
        "xyz_to_camera": np.round(raw.xyz_to_camera, 4).tolist() if has_matrix else None,
        "crop": raw.crop._asdict() if raw.crop else None,
        "pixel_aspect": round(raw.pixel_aspect, 4),
    }


def _describe_picture(picture: Picture) -> dict[str, Any]:
    return {
        "format": picture.format,
        "bits": picture.bit_depth or 8 * picture.pixels.itemsize,
        "channels": ("grey", "grey and alpha", "RGB", "RGBA")[picture.pixels.shape[2] - 1],
        "icc_profile": bool(picture.icc_profile),
    }

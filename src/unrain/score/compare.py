"""A self-contained HTML page that previews `remove`, and in which masks are painted."""

import base64
import html
import math
import os
from collections.abc import Iterable
from pathlib import Path
from string import Template
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unrain.batch.companions import find_mask, find_partners
from unrain.batch.derainer import Derainer
from unrain.batch.outputs import ProtectedFiles, convert_paths, find_sources
from unrain.batch.pipeline import Paths, Photos, ProgressCallback, collect_results
from unrain.batch.tasks import load_mask
from unrain.engine.estimate import check_strength
from unrain.engine.mask import Mask
from unrain.engine.options import MAX_STRENGTH
from unrain.engine.photos import get_kind
from unrain.errors import InvalidValueError, UnrainError, UnreadableError
from unrain.io.dump import Dump
from unrain.io.files import check_not_exists, write_atomically
from unrain.io.mask import MASK_KIND_KEYWORD, get_mask_path
from unrain.io.picture.encode import encode_picture
from unrain.photo.colour_space import find_srgb_table
from unrain.photo.formats import Format
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.photo.threads import limit_threads
from unrain.score.command_line import FLAGS_BY_PARAMETER, format_options, quote_path
from unrain.score.metrics import Rgb
from unrain.score.render import render_strengths

_MAX_PAGE_PIXELS = 80_000_000  # the sum of the 100% views: browsers stall on much larger pages
_MIN_CROP_PIXELS, _MAX_OVERVIEW_PIXELS = 400_000, 2_000_000
_LOSSLESS_FRACTION = 1 / 16  # a photo that needs no more of its allocation is stored as PNG
_THUMBNAIL_PIXELS = 20_000
_JPEG_QUALITY = 92
_PAGE_DIRECTORY = Path(__file__).with_name("page")
_SCRIPT_NAMES = ("mask.js", "viewer.js", "controls.js")


def compare(
    inputs: Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    derainer: Derainer | None = None,
    *,
    strength: float = 1.0,
    dump: Dump | None = None,
    overwrite: bool = False,
    on_progress: ProgressCallback | None = None,
) -> list[UnrainError]:
    """Write the page `output` for `inputs`, files or directories; return the failed photos' errors.

    A photo starts at `strength`, and with its ``<stem>-mask.png`` if it has one.
    Raises the first error if every photo fails.
    """
    check_strength(strength)
    paths, output = convert_paths(inputs), Path(output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise InvalidValueError("the page's extension must be .html", output)
    sources, derainer = find_sources(paths), derainer or Derainer()
    ProtectedFiles([*paths, *sources, *map(find_mask, sources), derainer.model_path]).check_output(
        output
    )
    if not overwrite:
        check_not_exists(output)
    if not sources:
        raise UnreadableError("holds no photos", *paths[:1])
    root = os.path.commonpath([source.absolute().parent for source in sources])
    max_pixels = max(_MAX_PAGE_PIXELS // len(sources), _MIN_CROP_PIXELS)
    options, partners = format_options(derainer, dump), find_partners(sources)

    def compare_photo(inputs: Paths, photos: Photos) -> tuple[Path, str]:
        [source], [photo] = inputs, photos
        mask_path = get_mask_path(source)
        with limit_threads(derainer.threads):
            mask_url = _encode_mask(load_mask(find_mask(source), photo, partners.get(source), dump))
            fields = _describe_views(photo, render_strengths(derainer, photo), max_pixels)
        fields |= {
            "name": os.path.relpath(source, root),
            "command": f"unrain remove {quote_path(source)}{options}",
            "mask_name": mask_path.name,
            "mask_argument": quote_path(mask_path),
            "mask_url": mask_url,
            "kind": get_kind(photo),
            "strength": strength,
        }
        texts = {name: _escape_html(str(value)) for name, value in fields.items()}
        return source, Template(_read_page_file("photo.html")).substitute(texts)

    input_groups = [(source,) for source in sources]
    results, failures = collect_results(input_groups, compare_photo, dump, on_progress)
    if not results:
        raise failures[0]
    shown_sources, sections = zip(*results, strict=True)
    messages = (
        f"{os.path.relpath(error.path or root, root)}: {error.format_cause(FLAGS_BY_PARAMETER)}"
        for error in failures
    )
    items = "".join(f"<li>{_escape_html(message)}</li>" for message in messages)
    page = Template(_read_page_file("page.html")).substitute(
        photos="".join(sections),
        failures=items,
        mask_keyword=MASK_KIND_KEYWORD,
        max_strength=MAX_STRENGTH,
        style=_read_page_file("style.css"),
        script="".join(map(_read_page_file, _SCRIPT_NAMES)),
    )
    masks = filter(None, map(find_mask, shown_sources))
    write_atomically(output, page.encode(), overwrite=overwrite, sources=[*shown_sources, *masks])
    return failures


def _read_page_file(name: str) -> str:
    return (_PAGE_DIRECTORY / name).read_text("utf-8")


def _describe_views(photo: Raw | Picture, renderings: list[Rgb], max_pixels: int) -> dict[str, Any]:
    """Return the fields of `photo.html` for `renderings`, with a 100% view of `max_pixels`."""
    before, after = renderings[0], renderings[min(len(renderings) - 1, 1)]
    height, width = before.shape[:2]
    difference = cv2.cvtColor(cv2.absdiff(before, after), cv2.COLOR_RGB2GRAY)
    crop_scale = min(math.sqrt(max_pixels / difference.size), 1)
    rows = _find_max_window(difference.sum(1, np.int64), crop_scale)
    columns = _find_max_window(difference[rows].sum(0, np.int64), crop_scale)
    profile = None if isinstance(photo, Raw) or photo.colour_count == 1 else photo.icc_profile
    format = Format.PNG if difference.size <= _LOSSLESS_FRACTION * max_pixels else Format.JPG
    overview_pixels = min(_MAX_OVERVIEW_PIXELS, max_pixels)
    overviews = (_reduce_pixels(rgb, overview_pixels) for rgb in renderings if crop_scale < 1)
    changed_fraction = np.count_nonzero(difference) / difference.size
    return {
        "width": width,
        "height": height,
        "top": rows.start,
        "left": columns.start,
        "is_linear": isinstance(photo, Raw) or find_srgb_table(profile) is not None,
        "summary": f"{changed_fraction:.1%} changed" if len(renderings) > 1 else "no rain found",
        "thumbnail_url": _encode_url(_reduce_pixels(after, _THUMBNAIL_PIXELS), Format.JPG, profile),
        "overview_urls": " ".join(_encode_url(rgb, Format.JPG, profile) for rgb in overviews),
        "crop_urls": " ".join(_encode_url(x[rows, columns], format, profile) for x in renderings),
    }


def _encode_mask(mask: Mask | None) -> str:
    """Return a data URL of `mask`; an empty string for None."""
    if mask is None:
        return ""
    return _encode_url(Picture(mask[..., None]).quantise_pixels(np.uint8), Format.PNG, None)


def _reduce_pixels(pixels: Rgb, max_pixels: int) -> NDArray[Any]:
    """Return `pixels` downscaled to about `max_pixels`, if it has more."""
    height, width = pixels.shape[:2]
    scale = min(math.sqrt(max_pixels / (height * width)), 1)
    size = (math.ceil(width * scale), math.ceil(height * scale))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def _find_max_window(values: NDArray[Any], fraction: float) -> slice:
    """Return the slice over `fraction` of `values` that has the largest sum."""
    length, prefix_sums = math.ceil(fraction * len(values)), np.cumsum([0, *values])
    start = int(np.argmax(prefix_sums[length:] - prefix_sums[:-length]))
    return slice(start, start + length)


def _encode_url(pixels: NDArray[Any], format: Format, profile: bytes | None) -> str:
    """Return a data URL of `pixels` as JPEG or PNG."""
    picture = Picture(pixels, icc_profile=profile, jpeg_quality=_JPEG_QUALITY)
    content = base64.b64encode(encode_picture(picture, format)).decode()
    return f"data:image/{'png' if format is Format.PNG else 'jpeg'};base64,{content}"


def _escape_html(text: str) -> str:
    """Return `text` escaped for HTML, with a file name's undecodable bytes replaced."""
    return html.escape(os.fsencode(text).decode(errors="replace"))

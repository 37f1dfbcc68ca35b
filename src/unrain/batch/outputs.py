"""Finding input files, and planning their output paths."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from unrain.batch.companions import (
    LAYER_SUFFIX,
    find_mask,
    find_masks,
    find_pairs,
    find_partners,
    is_rain_layer,
)
from unrain.engine.model import Model
from unrain.errors import InvalidValueError, OutputError
from unrain.io.files import find_photos
from unrain.io.video.formats import MUXERS, VIDEO_SUFFIXES, is_video_name
from unrain.photo.formats import (
    OUTPUT_SUFFIXES,
    PICTURE_SUFFIXES,
    RAW_SUFFIXES,
    Format,
    get_output_format,
)

_STEM_SUFFIX = "-unrain"
_OUTPUT_STEM = re.compile(rf"{_STEM_SUFFIX}(-[1-9][0-9]?)?\Z")
_IMAGE_SUFFIXES = {".gif", ".bmp", ".exr", *RAW_SUFFIXES, *OUTPUT_SUFFIXES}
_FILE_SUFFIXES = _IMAGE_SUFFIXES | VIDEO_SUFFIXES


class Job(NamedTuple):
    source: Path
    output: Path
    is_default_name: bool = False
    """Whether `output` may get a number if its name is taken."""
    ignored_inputs: frozenset[Path] = frozenset()
    """Files that were named as inputs but have no job. They are never replaced either."""
    mask: Path | None = None
    """The default is the ``<stem>-mask.png`` of `source`, or of a reference, if that exists."""
    raw: Path | None = None
    """The RAW file that guides `source`, the picture of a pair."""
    rain_layer: Path | None = None
    """Where the rain layer is written, if it is. It gets a number if its name is taken."""
    mask_partner: Path | None = None
    """The other file of the shot, RAW or picture, that `mask` may have been made for."""

    @property
    def is_video(self) -> bool:
        return is_video_name(self.source) or is_video_name(self.output)


def get_muxer(job: Job) -> str:
    """Return the container of the output of `job`, which is a video. See `MUXERS`."""
    if job.source.suffix.lower() in _IMAGE_SUFFIXES:
        raise InvalidValueError("is a video's name, and the input is a photo", job.output)
    if job.output.suffix.lower() not in MUXERS:
        cause = f"the extension for a video must be one of {' '.join(MUXERS)}"
        raise InvalidValueError(cause, job.output)
    return MUXERS[job.output.suffix.lower()]


def choose_raw_format(model: Model, reference: Path | None) -> Format:
    """Return the default output format of a RAW file: DNG, unless the result is a picture."""
    if reference:
        return PICTURE_SUFFIXES.get(reference.suffix.lower(), Format.TIFF)
    return Format.DNG if "mosaic" in model.kinds else Format.TIFF


def get_default_output(
    source: Path, format: Format | None = None, raw_format: Format = Format.DNG
) -> Path:
    """Return ``<stem>-unrain.<format>`` beside `source`; by default a picture keeps its suffix.

    A video ignores `format`. It keeps its suffix if that container is written, and is MKV if not.
    """
    if is_video_name(source):
        suffix = source.suffix if source.suffix.lower() in MUXERS else ".mkv"
        return source.parent / f"{source.stem}{_STEM_SUFFIX}{suffix}"
    suffix = source.suffix if source.suffix.lower() in PICTURE_SUFFIXES else f".{raw_format}"
    return source.parent / f"{source.stem}{_STEM_SUFFIX}{f'.{format}' if format else suffix}"


def list_numbered_paths(output: Path) -> list[Path]:
    """Return the default name `output`, then its alternatives ``<stem>-2`` to ``<stem>-99``."""
    return [output, *(output.with_stem(f"{output.stem}-{number}") for number in range(2, 100))]


class ProtectedFiles:
    """The files that a run reads, which it must not write under any name or link."""

    def __init__(self, paths: Iterable[Path | None]) -> None:
        self._file_ids = {_get_file_id(path) for path in paths if path}

    def __contains__(self, path: Path) -> bool:
        return _get_file_id(path) in self._file_ids

    def check_output(self, output: Path) -> None:
        """Raise `OutputError` if `output` is one of these files."""
        if output in self:
            raise OutputError("is an input, and an input is never overwritten", output)


def _get_file_id(path: Path) -> tuple[int, int] | str:
    """Return the device and inode numbers of `path`, or else its path with links resolved."""
    try:
        file_stat = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (file_stat.st_dev, file_stat.st_ino) if file_stat.st_ino else os.path.realpath(path)


def protect_input(source: Path, output: Path) -> None:
    """Raise `OutputError` if writing `output` would replace `source`."""
    ProtectedFiles([source]).check_output(output)


def plan(
    inputs: Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str] | None = None,
    format: Format | str | None = None,
    *,
    raw_format: Format = Format.DNG,
    videos: bool = False,
    mask: str | os.PathLike[str] | None = None,
    pairs: bool = False,
) -> list[Job]:
    """Return a job with a unique output path for each photo and video in `inputs`.

    `output` is a file if it has an image's or a video's extension, and otherwise a directory, in
    which input directories are mirrored. Directories are searched for videos only with `videos`.
    `mask` is that of every job, and is not an input. With `pairs`, a RAW file and the JPEG or HEIF
    of its stem both get a job, even if `inputs` has only one, and the RAW file guides the picture.
    Raises `InvalidValueError` if the arguments conflict.
    """
    paths, output = convert_paths(inputs), Path(output) if output else None
    mask = Path(mask) if mask else None
    if format is not None and format not in Format:
        raise InvalidValueError(f"`format` must be one of {', '.join(Format)}, not {format!r}")
    format = Format(format) if format else None
    if format and paths and all(is_video_name(p) and not os.path.isdir(p) for p in paths):
        raise InvalidValueError("`format` is for photos; a video's is the extension of `output`")
    if output and not os.path.isdir(output) and output.suffix.lower() in _FILE_SUFFIXES:
        if len(paths) != 1 or os.path.isdir(paths[0]):
            raise InvalidValueError("is a file name; several inputs need a directory", output)
        if pairs:
            raise InvalidValueError("is a file name; `pairs` needs a directory", output)
        if (job := Job(paths[0], output, mask=mask)).is_video:
            get_muxer(job)
        elif (suffix_format := get_output_format(output)) != (format or suffix_format):
            raise InvalidValueError(f"the extension contradicts `format` {format}", output)
        return [job]
    jobs, sources = [], find_sources(paths, videos=videos)
    ignored_inputs = frozenset(p for p in paths if p not in sources and _is_output(p))
    if mask:
        mask_file = ProtectedFiles([mask])
        sources = {source: root for source, root in sources.items() if source not in mask_file}
    for source, root, raw in _list_shots(sources, find_pairs(sources) if pairs else {}):
        target = get_default_output(source, format, raw_format)
        target = output / target.relative_to(root) if output else target
        jobs.append(Job(source, target, True, ignored_inputs, mask, raw))
    return _resolve_collisions(jobs)


def _list_shots(
    sources: dict[Path, Path], pairs: dict[Path, list[Path]]
) -> list[tuple[Path, Path, Path | None]]:
    """Return each source with its root and its RAW file. A pair's pictures follow its RAW file."""
    raws = {path: raw for raw, pictures in pairs.items() for path in (raw, *pictures)}
    shots: dict[str, tuple[Path, Path, Path | None]] = {}
    for source, root in sources.items():
        raw = raws.get(source)
        for path in (raw, *pairs[raw]) if raw else (source,):
            shots.setdefault(os.path.abspath(path), (path, root, None if path == raw else raw))
    return list(shots.values())


def add_companions(
    jobs: Sequence[Job], reference: Path | None, mask: Path | None, rain_layer: bool
) -> list[Job]:
    """Return `jobs` with their masks and, with `rain_layer`, the paths of the photos' layers.

    A layer is named after its output. Of those that would be equal, only a DNG's keeps that name.
    """

    def get_layer_path(job: Job) -> Path:
        return job.output.parent / (job.output.stem.removesuffix(_STEM_SUFFIX) + LAYER_SUFFIX)

    jobs = [j._replace(mask=j.mask or mask or find_mask(reference or j.source)) for j in jobs]
    partners = find_partners({job.source for job in jobs if job.mask})
    for index, job in enumerate(jobs):
        partner = partners.get(job.source) if job.mask else None
        if partner and job.output not in ProtectedFiles([partner]):
            jobs[index] = job._replace(mask_partner=partner)
    indices = [i for i, job in enumerate(jobs) if rain_layer and not job.is_video]
    path_counts = Counter(str(get_layer_path(jobs[index])).casefold() for index in indices)
    for index in indices:
        job, path = jobs[index], get_layer_path(jobs[index])
        if path_counts[str(path).casefold()] > 1 and job.output.suffix.lower() != ".dng":
            path = path.with_name(job.source.name + LAYER_SUFFIX)
        jobs[index] = job._replace(rain_layer=job.rain_layer or path)
    return jobs


def convert_paths(inputs: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Return `inputs` as paths. A single path is one input, not a sequence of characters."""
    return [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))


def find_sources(inputs: Sequence[Path], *, videos: bool = False) -> dict[Path, Path]:
    """Return each distinct photo in `inputs`, mapped to the root directory of its search.

    Masks are omitted. So are outputs and rain layers, unless one is the only input.
    """
    sources: dict[str, tuple[Path, Path]] = {}
    find_files = partial(find_photos, extra_suffixes=VIDEO_SUFFIXES if videos else ())
    for path in inputs:
        is_directory = os.path.isdir(path)
        skip_outputs = is_directory or len(inputs) > 1  # a shell glob also matches earlier outputs
        for source in find_files(path, include_unreadable=True) if is_directory else [path]:
            if not (skip_outputs and _is_output(source)):
                root = path.parent if source == path else path
                sources.setdefault(os.path.abspath(source), (source, root))
    masks = find_masks([source for source, _ in sources.values()])
    return {source: root for source, root in sources.values() if source not in masks}


def _is_output(path: Path) -> bool:
    return (bool(_OUTPUT_STEM.search(path.stem)) and not os.path.isdir(path)) or is_rain_layer(path)


def _resolve_collisions(jobs: list[Job]) -> list[Job]:
    """Return `jobs` with the source's extension added to outputs that are equal, ignoring case."""

    def get_key(job: Job) -> str:
        return os.path.abspath(job.output).casefold()

    def rename_output(job: Job, counter: str = "") -> Job:
        return job._replace(output=job.output.with_stem(job.source.name + counter + _STEM_SUFFIX))

    key_counts = Counter(map(get_key, jobs))
    jobs = [rename_output(job) if key_counts[get_key(job)] > 1 else job for job in jobs]
    sources_by_key: dict[str, list[Path]] = {}
    for index, job in enumerate(jobs):
        sources = sources_by_key.setdefault(get_key(job), [])
        sources.append(job.source)
        if str(sources[0]).casefold() != str(job.source).casefold():
            cause = f"would hold both {sources[0]} and {job.source}; process them in separate runs"
            raise InvalidValueError(cause, job.output)
        if len(sources) > 1:  # such as a.jpg and a.JPG
            jobs[index] = rename_output(job, f"-{len(sources)}")
    return jobs

"""Writing rainy and clean pairs from videos and bursts of a steady camera."""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from unrain.batch.capture_order import split_sequences
from unrain.batch.frames import iterate_photos
from unrain.batch.outputs import ProtectedFiles, convert_paths, find_sources
from unrain.errors import InvalidValueError, UnrainError, convert_error, error_context
from unrain.io.files import check_not_exists, write_atomically
from unrain.io.video.formats import is_video_name
from unrain.io.write import encode_photo
from unrain.photo.formats import Format
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.sequence.pairs import MIN_FRAME_COUNT, FramePair, iterate_pairs

_VIDEO_STEP = 5
_SUBDIRECTORY_NAMES = ("rainy", "clean")


class WrittenPairs(NamedTuple):
    names: list[str]
    """The file name of each pair, in ``rainy`` and in ``clean``."""
    failures: list[UnrainError]


def write_pairs(
    inputs: Iterable[str | PathLike[str]],
    output_directory: str | PathLike[str],
    *,
    step: int | None = None,
    overwrite: bool = False,
) -> WrittenPairs:
    """Write a pair for every `step`-th frame to ``rainy`` and ``clean`` in `output_directory`.

    Each video in `inputs` is one sequence, with a default `step` of 5. The photos of each directory
    are another, with a default of 1. RAW files give DNG files, and other frames PNG files.
    """
    if step is not None and step < 1:
        raise InvalidValueError(f"`step` must be at least 1, not {step}")
    directories = [Path(output_directory, name) for name in _SUBDIRECTORY_NAMES]
    paths = convert_paths(inputs)
    excluded_directories = {directory.resolve() for directory in directories}
    sources = [
        source
        for source in find_sources(paths, videos=True)
        if source in paths or source.parent.resolve() not in excluded_directories
    ]
    if not sources:
        raise InvalidValueError("`inputs` hold no photo or video")
    writer = _PairWriter(directories, ProtectedFiles(sources), overwrite)
    for sequence in _group_sources(sources):
        writer.write_sequence(sequence, step)
    return writer.result


def _group_sources(sources: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield each video alone, and each sequence of the photos of one directory."""
    yield from ([source] for source in sources if is_video_name(source))
    photos = [source for source in sources if not is_video_name(source)]
    for directory in dict.fromkeys(photo.parent for photo in photos):
        paths = [photo for photo in photos if photo.parent == directory]
        yield from ([paths[index] for index in indices] for indices in split_sequences(paths))


class _PairWriter:
    def __init__(
        self, directories: Sequence[Path], protected_files: ProtectedFiles, overwrite: bool
    ) -> None:
        self._directories, self._protected_files = directories, protected_files
        self._overwrite, self._stems = overwrite, set[str]()
        self.result = WrittenPairs([], [])

    def write_sequence(self, paths: Sequence[Path], step: int | None) -> None:
        """Write the pairs of a video or of photos. An error ends this sequence only."""
        pair_count, failure_count = len(self.result.names), len(self.result.failures)
        try:
            for source, stem, pair in self._iterate_pairs(paths, step):
                self._write_pair(source, stem, pair)
            has_readable_file = len(self.result.failures) - failure_count < len(paths)
            if has_readable_file and len(self.result.names) == pair_count:
                cause = f"gives no pair: that needs {MIN_FRAME_COUNT} frames from a steady camera"
                raise InvalidValueError(f"{cause}, in which under half of the area moves")
        except Exception as error:
            self.result.failures.append(convert_error(error, paths[0]))

    def _iterate_pairs(
        self, paths: Sequence[Path], step: int | None
    ) -> Iterator[tuple[Path, str, FramePair]]:
        """Yield the source file and the output's stem with each pair."""
        if is_video_name(video := paths[0]):
            with error_context(video):
                from unrain.io.video.read import read_frames
            for pair in iterate_pairs(read_frames(video), step or _VIDEO_STEP):
                yield video, f"{video.stem}-{pair.frame_index:06}", pair
            return
        sources: list[Path] = []

        def read_photos() -> Iterator[Raw | Picture]:
            for [path], [photo] in iterate_photos(zip(paths), self.result.failures):
                sources.append(path)
                yield photo

        for pair in iterate_pairs(read_photos(), step or 1):
            yield sources[pair.frame_index], sources[pair.frame_index].stem, pair

    def _write_pair(self, source: Path, stem: str, pair: FramePair) -> None:
        while stem.casefold() in self._stems:  # `evaluate` and `train` pair files by their stems
            stem += "+"
        self._stems.add(stem.casefold())
        format = Format.DNG if isinstance(pair.rainy, Raw) else Format.PNG
        name = f"{stem}.{format}"
        for directory in self._directories:
            self._protected_files.check_output(directory / name)
            if not self._overwrite:
                check_not_exists(directory / name)
        for directory, photo in zip(self._directories, (pair.rainy, pair.clean), strict=True):
            content = encode_photo(photo, format)
            write_atomically(directory / name, content, overwrite=self._overwrite, sources=[source])
        self.result.names.append(name)

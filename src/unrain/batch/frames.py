"""Decoding the photos of a burst one at a time."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from unrain.batch.decoder import Decoder
from unrain.batch.pipeline import Paths, Photos
from unrain.errors import UnrainError, convert_error


def iterate_photos(
    input_groups: Iterable[Paths], failures: list[UnrainError]
) -> Iterator[tuple[Paths, Photos]]:
    """Yield each of `input_groups` with its photos. An unreadable one is added to `failures`."""
    with closing(Decoder()) as decoder:
        for paths in input_groups:
            try:
                photos = [decoder.read(path, None) for path in paths]
            except Exception as error:
                failures.append(convert_error(error, paths[0]))
            else:
                yield paths, photos

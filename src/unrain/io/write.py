"""Writing a photo in any output format."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from unrain.errors import InvalidValueError, error_context
from unrain.io.develop import check_developable, develop, render_preview
from unrain.io.dng.encode import encode_dng
from unrain.io.dump import Dump
from unrain.io.dump_file import encode_frames
from unrain.io.files import check_not_exists, stage_file, write_atomically
from unrain.io.metadata.previews import remove_previews
from unrain.io.picture.encode import encode_picture
from unrain.photo.formats import Format, get_output_format
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw


def write(
    photo: Raw | Picture,
    path: str | PathLike[str],
    *,
    overwrite: bool = False,
    dump: Dump | None = None,
    template: str | PathLike[str] | None = None,
) -> None:
    """Write `photo` in the format of `path`'s extension, developing a RAW for a picture format.

    The extension ``.raw`` takes `dump` and `template`, as `write_frames` does.
    The write is atomic. Raises `OutputError` if `path` exists, unless `overwrite`.
    """
    path = Path(path)
    format = get_output_format(path)
    if format is Format.RAW and dump:
        write_frames([photo], path, dump, template=template, overwrite=overwrite)
        return
    with error_context(path):
        content = encode_photo(photo, format)
    write_atomically(path, content, overwrite=overwrite)


def write_frames(
    frames: Iterable[Raw | Picture],
    path: str | PathLike[str],
    dump: Dump,
    *,
    template: str | PathLike[str] | None = None,
    overwrite: bool = False,
) -> None:
    """Write `frames`, one at a time, as a sensor dump of any extension. It is atomic, as `write`.

    Padding is copied from the dump `template`, usually the source; without that it is zero.
    """
    path, template = Path(path), Path(template) if template else None
    if not overwrite:
        check_not_exists(path)
    with error_context(path), stage_file(path, []) as staged_file:
        staged_file.file.writelines(encode_frames(frames, dump, template))
        if not staged_file.file.tell():
            raise InvalidValueError("`frames` is empty")
        staged_file.publish(path, overwrite=overwrite)


def encode_photo(photo: Raw | Picture, format: Format) -> bytes:
    """Return the content of a file that holds `photo` in `format`, without its old previews."""
    if format is Format.RAW:
        raise InvalidValueError("the format raw is a sensor dump's; describe that with `dump`")
    photo = remove_previews(photo)
    if isinstance(photo, Raw) and format is Format.DNG:
        check_developable(photo)
        return encode_dng(photo, render_preview(photo))
    return encode_picture(develop(photo) if isinstance(photo, Raw) else photo, format)

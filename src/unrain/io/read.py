"""Reading a photo in any input format. The format is detected from the file's content."""

import re
from os import PathLike
from pathlib import Path

from tifffile import FILETYPE, PHOTOMETRIC

from unrain.errors import CorruptError, UnsupportedError
from unrain.io.dump import Dump
from unrain.io.dump_file import DumpReader
from unrain.io.files import open_regular_file
from unrain.io.picture.decode import check_header, decode_picture
from unrain.io.tiff import list_images, parse_tiff
from unrain.photo.formats import PICTURE_SUFFIXES, RAW_SUFFIXES, Format
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.photo.tiff import TAG_CODES, get_number

_SIGNATURES = {
    Format.JPG: rb"\xff\xd8\xff",
    Format.PNG: rb"\x89PNG",
    Format.WEBP: rb"RIFF....WEBP",
    Format.TIFF: rb"II[*+]\0|MM\0[*+]",
    # A generic major brand is followed by that of the codec. Video and CR3 have other brands.
    Format.AVIF: rb"....ftyp(?:(?:mif.|msf1|miaf)(?:....){1,8})?avi[fs]",
    Format.HEIC: rb"....ftyp(?:he[iv][cxms]|mif.|msf1|miaf)",
    Format.JXL: rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n",
}
# LibRaw guesses a camera from the size of a file that has no header, and decodes it wrongly.
_RAW_SIGNATURES = rb"II[*U\x1a]\0|MM\0\*|IIR[OS]|MMOR|IIII|FUJIFILM|\0MRM|FOVb|....ftypcrx "


def read(path: str | PathLike[str], dump: Dump | None = None) -> Raw | Picture:
    """Return the RAW photo or the picture at `path`; with `dump`, a headerless frame too.

    Raises `UnreadableError`, `CorruptError` or `UnsupportedError`, naming the file.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    with open_regular_file(path, allow_pipe=True) as file:
        header = file.peek(16)
        if not header:
            raise CorruptError("the file is empty")
        if dump and _is_dump(path, header, dump):
            return DumpReader(path, file, dump).read_only_frame()
        format, is_raw = _match_signatures(header)
        if not (format or is_raw):
            raise _build_format_error(suffix)
        if format and file.seekable():
            check_header(file, format)
        data = file.read()
        if format is Format.TIFF and (suffix not in PICTURE_SUFFIXES or _is_raw_tiff(data)):
            if not is_raw:
                raise UnsupportedError("a BigTIFF; if it is a picture, name it .tif")
            format = None  # most RAW formats are TIFF files too
        if format:
            return decode_picture(data, format)
        from unrain.io.raw.decode import decode_raw  # pictures do not require LibRaw

        return decode_raw(data)


def count_dump_frames(path: Path, dump: Dump) -> int:
    """Return the number of frames that `dump` selects in `path`; 0 if that file has a header."""
    with open_regular_file(path) as file:
        is_dump = _is_dump(path, file.peek(16), dump)
        return len(DumpReader(path, file, dump).indices) if is_dump else 0


def _is_dump(path: Path, header: bytes, dump: Dump) -> bool:
    """Return whether the file `path`, which starts with `header`, is to be read as `dump`.

    Samples can match a short signature by chance, so a size of whole frames decides first, unless
    the extension is that of a format with a header.
    """
    if not any(_match_signatures(header)):
        return True
    has_header_suffix = path.suffix.lower() in {*RAW_SUFFIXES, *PICTURE_SUFFIXES} - {".raw"}
    return not has_header_suffix and bool(dump.find_layout(path.stat().st_size))


def _match_signatures(header: bytes) -> tuple[Format | None, bool]:
    """Return the picture format whose signature `header` has, and whether it has a RAW file's."""
    format = next((f for f, s in _SIGNATURES.items() if re.match(s, header, re.DOTALL)), None)
    return format, bool(re.match(_RAW_SIGNATURES, header, re.DOTALL))


def _build_format_error(suffix: str) -> UnsupportedError:
    if suffix in RAW_SUFFIXES:
        return UnsupportedError("no RAW header; if it is a sensor dump, describe it with `dump`")
    return UnsupportedError("not a camera RAW, JPEG, PNG, WebP, TIFF, HEIF, AVIF or JPEG XL file")


def _is_raw_tiff(data: bytes) -> bool:
    """Return whether the TIFF `data` is a RAW file. Some cameras use the extension .tif."""
    if b"*" not in data[2:4]:
        return False
    root = parse_tiff(data)
    photometrics = [get_number(image, "PhotometricInterpretation") for image in list_images(root)]
    return (
        TAG_CODES["DNGVersion"] in root
        or get_number(root, "NewSubfileType") == FILETYPE.REDUCEDIMAGE
        or PHOTOMETRIC.CFA in photometrics
        or data.startswith((b"CR\x02\0", b"IIII", b"MMMM"), 8)  # Canon and Phase One
    )

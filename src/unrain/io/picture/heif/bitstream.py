"""What the bitstream of a coded item says: bit depth, subsampling, lossless coding, damage."""

import io
from collections.abc import Iterator

from unrain.io.picture.boxes import read_extent, read_integer
from unrain.io.picture.heif.container import Item

_FIRST_NON_SLICE_TYPE, _PICTURE_PARAMETER_SET = 32, 34
_ERASED_RUNS = (bytes(512), b"\xff" * 512)  # a sector of a disk or a memory card
_HEVC_ARRAYS_OFFSET = 22
_AV1_TWELVE_BIT, _AV1_HIGH_BIT_DEPTH, _AV1_MONOCHROME = 0x20, 0x40, 0x10


def check_coded_data(item: Item) -> None:
    """Raise `ValueError` if the HEVC or AV1 `item` is partly erased, which decoders conceal."""
    if item.type == b"av01" and any(run in item.data for run in _ERASED_RUNS):
        raise ValueError("part of the coded image is erased")
    if item.type == b"hvc1":
        file, length_size = io.BytesIO(item.data), 1 + item.find_property(b"hvcC")[21] % 4
        while (start := file.tell() + length_size) < len(item.data):
            unit = read_extent(file, range(start, start + read_integer(file, length_size)))
            is_slice = not unit or unit[0] >> 1 < _FIRST_NON_SLICE_TYPE
            if not unit or (is_slice and any(run in unit for run in _ERASED_RUNS)):
                raise ValueError("part of the coded image is erased")


def get_bit_depth(item: Item) -> int:
    """Return the bits per sample of the HEVC or AV1 `item`."""
    if configuration := item.find_property(b"hvcC"):
        return 8 + configuration[17] % 8
    flags = item.find_property(b"av1C")[2]
    return 12 if flags & _AV1_TWELVE_BIT else 10 if flags & _AV1_HIGH_BIT_DEPTH else 8


def get_hevc_chroma(item: Item) -> int:
    """Return the chroma subsampling of `item` as 420, 422 or 444; 444 unless it is HEVC."""
    configuration = item.find_property(b"hvcC")
    return {1: 420, 2: 422}.get(configuration[16] % 4, 444) if configuration else 444


def is_monochrome(item: Item) -> bool:
    """Return whether the HEVC or AV1 `item` has no chroma planes."""
    if configuration := item.find_property(b"hvcC"):
        return not configuration[16] % 4
    return bool(item.find_property(b"av1C")[2] & _AV1_MONOCHROME)


def is_hevc_lossless(item: Item) -> bool:
    """Return whether `item` is HEVC that may bypass the quantiser, by its picture parameter set."""
    fields = io.BytesIO(item.find_property(b"hvcC")[_HEVC_ARRAYS_OFFSET:] or b"\0")
    for _ in range(read_integer(fields, 1)):
        unit_type = read_integer(fields, 1) % 64
        for _ in range(read_integer(fields, 2)):
            unit = fields.read(read_integer(fields, 2))
            if unit_type == _PICTURE_PARAMETER_SET:
                return _parse_bypass_flag(unit[2:].replace(b"\0\0\3", b"\0\0"))
    return False


def _parse_bypass_flag(parameters: bytes) -> bool:
    """Return transquant_bypass_enabled_flag of the parameter set `parameters` (H.265, 7.3.2.3)."""
    bits = (byte >> shift & 1 for byte in parameters for shift in range(7, -1, -1))
    _skip_fields(bits, "ee1111111eee11")
    has_qp_delta = next(bits)
    _skip_fields(bits, "eee111" if has_qp_delta else "ee111")
    return bool(next(bits))


def _skip_fields(bits: Iterator[int], layout: str) -> None:
    """Advance `bits` by `layout`, in which 1 is a flag and e is an Exp-Golomb code."""
    for field in layout:
        suffix_size = 0
        while not next(bits) and field == "e":
            suffix_size += 1
        for _ in range(suffix_size):
            next(bits)

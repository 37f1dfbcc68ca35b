"""The DNG tags of type UNDEFINED that hold numbers in the byte order of their file."""

from collections.abc import Iterator

import numpy as np

from unrain.photo.tiff import TAG_CODES, match_tag_codes

STRUCTURE_TAGS = match_tag_codes(
    "ProfileGainTableMap2?|ProfileDynamicRange|RGBTables|IlluminantData[123]"
)
_GAIN_SIZES, _RGB_SAMPLE_SIZES = {0: 1, 1: 2, 2: 2}, {0: 1, 1: 2}  # by type code; others have 4


def swap_structure(code: int, data: bytes, order: str) -> bytes:
    """Return `data`, the value of the tag `code` in byte `order`, in the other byte order."""
    output, offset = bytearray(data), 0
    for size, count in _iterate_fields(TAG_CODES[code], data, order):
        available_count = min(count, (len(data) - offset) // size)
        np.frombuffer(output, f"u{size}", available_count, offset).byteswap(inplace=True)
        if available_count < count:
            break
        offset += size * count
    return bytes(output)


def _iterate_fields(name: str, data: bytes, order: str) -> Iterator[tuple[int, int]]:
    """Yield the scalar size and count of each field of the tag `name`. `data` may end earlier."""

    def read_integer(offset: int, size: int) -> int:
        return int.from_bytes(data[offset : offset + size], "little" if order == "<" else "big")

    if name.startswith("ProfileGainTableMap"):
        yield from ((4, 2), (8, 4), (4, 10))  # grid size, spacing and origin, table parameters
        yield _GAIN_SIZES.get(read_integer(64, 4), 4) if name.endswith("2") else 4, len(data)
    elif name == "RGBTables":
        yield 4, 2
        offset = 8
        for _ in range(read_integer(0, 4)):
            header_size = read_integer(offset, 2) + 5  # a name, then divisions, type and 3 others
            offset += 2 + header_size
            sample_size = _RGB_SAMPLE_SIZES.get(read_integer(offset - 4, 1), 4)
            sample_count = 3 * read_integer(offset - 5, 1) ** 3
            yield from ((2, 1), (1, header_size), (sample_size, sample_count))
            offset += sample_size * sample_count
    else:
        yield from ((2, 2 if name == "ProfileDynamicRange" else 1), (4, len(data)))

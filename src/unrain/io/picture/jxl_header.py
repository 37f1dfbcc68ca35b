"""The fields of a JPEG XL codestream's header that imagecodecs gives too late, or not at all."""

from typing import BinaryIO

from unrain.io.picture.boxes import locate_boxes

CODESTREAM_SIGNATURE = b"\xff\x0a"
CODESTREAM_OFFSETS = {b"jxlc": 0, b"jxlp": 4}
"""The offset of the codestream in each box that holds it. A partial one follows its index."""

_MAX_HEADER_SIZE = 2048
_ASPECT_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


class HeaderReader:
    """Reads the header of the JPEG XL `file`, in the order of ISO/IEC 18181-1."""

    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        if file.read(2) != CODESTREAM_SIGNATURE:
            boxes = (box for box in locate_boxes(file) if box[0] in CODESTREAM_OFFSETS)
            if not (box := next(boxes, None)):
                raise ValueError("no codestream")
            file.seek(box[1].start + CODESTREAM_OFFSETS[box[0]] + len(CODESTREAM_SIGNATURE))
        self._bits = int.from_bytes(file.read(_MAX_HEADER_SIZE), "little")
        self.height, self.width = self._read_size()

    def read_premultiplied_flag(self) -> bool:
        """Return whether the first extra channel, which must be alpha, is premultiplied."""
        self._read_bits(1)  # all_default, which excludes extra channels
        if self._read_bits(1):
            self._skip_extra_fields()
        self._skip_bit_depth()
        self._read_bits(1)  # modular_16_bit_buffers
        self._read_variable_bits(0, 0, 4, 12)  # the number of extra channels
        if self._read_bits(1):  # all_default
            return False
        self._read_variable_bits(0, 0, 4, 6)  # the channel's type
        self._skip_bit_depth()
        self._read_variable_bits(0, 0, 0, 3)  # its subsampling
        selector = self._read_bits(2)
        name_size = (0, 0, 16, 48)[selector] + self._read_bits((0, 4, 5, 10)[selector])
        self._read_bits(8 * name_size)
        return bool(self._read_bits(1))

    def _read_bits(self, count: int) -> int:
        self._bits, value = divmod(self._bits, 1 << count)
        return value

    def _read_variable_bits(self, *counts: int) -> int:
        """Return a field whose size is the one of the four `counts` that two bits select."""
        return self._read_bits(counts[self._read_bits(2)])

    def _read_size(self) -> tuple[int, int]:
        def read_side() -> int:
            if is_small:
                return 8 * (1 + self._read_bits(5))
            return 1 + self._read_variable_bits(9, 13, 18, 30)

        is_small = self._read_bits(1)
        height = read_side()
        if not (ratio_code := self._read_bits(3)):
            return height, read_side()
        numerator, denominator = _ASPECT_RATIOS[ratio_code - 1]
        return height, height * numerator // denominator

    def _skip_bit_depth(self) -> None:
        is_float = self._read_bits(1)
        self._read_variable_bits(0, 0, 0, 6)
        self._read_bits(4 * is_float)

    def _skip_extra_fields(self) -> None:
        self._read_bits(3)  # the orientation
        if self._read_bits(1):  # an intrinsic size
            self._read_size()
        if self._read_bits(1):  # a preview's size
            counts = (0, 0, 5, 9) if self._read_bits(1) else (6, 8, 10, 12)
            self._read_variable_bits(*counts)
            if not self._read_bits(3):
                self._read_variable_bits(*counts)
        if self._read_bits(1):  # an animation's rate, loop count and timecode flag
            for counts in ((0, 0, 10, 30), (0, 0, 8, 10), (0, 3, 16, 32)):
                self._read_variable_bits(*counts)
            self._read_bits(1)

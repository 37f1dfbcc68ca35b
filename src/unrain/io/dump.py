"""Headerless sensor dumps: their layout, and decoding and encoding one frame."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unrain.errors import InvalidValueError, UnsupportedError
from unrain.io.packing import PACKINGS, Packing, PackingName
from unrain.photo.limit import MAX_MEGAPIXELS
from unrain.photo.patterns import PATTERN_CELLS
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw


@dataclass(frozen=True)
class Dump:
    """The layout of a headerless file of one or more frames, each of row-major samples."""

    width: int
    height: int
    pattern: str
    black: float | tuple[float, ...]
    white: int
    white_balance: tuple[float, float, float] | None = None
    """None selects the grey-world gains of each frame."""
    _: KW_ONLY
    packing: PackingName | None = None
    """None selects ``u16`` (little-endian), or ``u8`` if only that fits the file and `white`."""
    stride: int | None = None
    """The number of bytes from one row to the next. None is a row without padding."""
    frame: int | None = None
    """The index of the only frame to read, from 0. None is all frames."""

    def __post_init__(self) -> None:
        for name in ("width", "height", "stride", "frame"):
            value, is_optional = getattr(self, name), name in ("stride", "frame")
            if not (isinstance(value, Integral) or (is_optional and value is None)):
                raise InvalidValueError(f"`{name}` must be an integer, not {value!r}")
        if min(self.height, self.width) < 2 or self.height * self.width > MAX_MEGAPIXELS * 10**6:
            limits = f"from 2x2 to {MAX_MEGAPIXELS} MP"
            raise InvalidValueError(f"the size must be {limits}, not {self.width}x{self.height}")
        self._build_raw(np.broadcast_to(np.uint16(0), self._shape))  # validates the other fields
        if self.packing not in (None, *PACKINGS):
            choices = ", ".join(PACKINGS)
            raise InvalidValueError(f"`packing` must be one of {choices}, not {self.packing!r}")
        if self.white >= 2**self._packing.bit_depth:
            raise InvalidValueError(f"`packing` {self.packing} cannot hold white, {self.white}")
        smallest_packing = PACKINGS[self.packing or ("u8" if self.white <= 255 else "u16")]
        row_size = smallest_packing.compute_row_size(self._row_length)
        if self.stride is not None and self.stride < row_size:
            cause = f"`stride` must be at least {row_size} bytes at this width and `packing`"
            raise InvalidValueError(f"{cause}, not {self.stride}")
        if self.frame is not None and self.frame < 0:
            raise InvalidValueError(f"`frame` must be at least 0, not {self.frame}")

    @property
    def frame_size(self) -> int:
        """The number of bytes of a frame; for ``u16`` if `packing` is None."""
        return self.height * (self.stride or self._row_size)

    def list_layouts(self) -> list[Self]:
        """Return the layouts with a `packing` that this one allows, in order of preference."""
        if self.packing:
            return [self]
        names: list[PackingName] = ["u16"] if (self.stride or math.inf) >= self._row_size else []
        names += ["u8"] if self.white <= 255 else []
        return [replace(self, packing=name) for name in names]

    def find_layout(self, file_size: int) -> Self | None:
        """Return the first of `list_layouts` that has whole frames in `file_size` bytes."""
        layouts = (layout for layout in self.list_layouts() if file_size % layout.frame_size == 0)
        return next(layouts, None) if file_size else None

    def resolve_layout(self, file_size: int) -> Self:
        """Return `find_layout`, or raise `UnsupportedError` with the sizes if that is None."""
        if layout := self.find_layout(file_size):
            return layout
        sizes = " or ".join(f"{x.frame_size} as {x.packing}" for x in self.list_layouts())
        cause = (
            f"has {file_size} bytes, which is no whole number of frames of "
            f"{self.width}x{self.height}: a frame has {sizes}"
        )
        if self.white > 255 and not self.packing and file_size == self.height * self._row_length:
            cause += f"; 8-bit samples would fit, but white is {self.white}"
        raise UnsupportedError(f"{cause}; check the size, `packing` and `stride`")

    def decode(self, data: bytes) -> Raw:
        """Return the one frame in `data`. Raises `UnsupportedError` if it has another layout."""
        layout = self.resolve_layout(len(data))
        if len(data) != layout.frame_size:
            raise UnsupportedError(f"has {len(data) // layout.frame_size} frames, not one")
        samples = layout._packing.unpack_rows(layout._view_rows(data))[:, : self._row_length]
        if (maximum := int(samples.max())) >> int(self.white).bit_length():
            raise UnsupportedError(
                f"holds counts up to {maximum} as {layout.packing}, far over the white level of "
                f"{self.white}: the levels, `packing` or `stride` are wrong, or its samples are "
                "big-endian or shifted"
            )
        raw = self._build_raw(np.ascontiguousarray(samples).reshape(self._shape))
        return replace(raw, white_balance=self.white_balance or raw.compute_grey_world_gains())

    def encode(self, raw: Raw | Picture, template: bytes | None = None) -> bytes:
        """Return `raw` as a frame, with the padding of the frame `template`, or else with zeros."""
        if not isinstance(raw, Raw) or raw.is_float:
            raise InvalidValueError("a sensor dump holds a mosaic of integer counts")
        if (raw.mosaic.shape, raw.pattern) != (self._shape, self.pattern):
            actual = f"{raw.mosaic.shape[1]}x{raw.mosaic.shape[0]} {raw.pattern}"
            expected = f"{self.width}x{self.height} {self.pattern}"
            raise InvalidValueError(f"the mosaic is {actual}, and the dump is {expected}")
        if not self.packing:
            layout = self.resolve_layout(len(template) if template else self.frame_size)
            return layout.encode(raw, template)
        if (maximum := int(raw.mosaic.max())) >> self._packing.bit_depth:
            raise InvalidValueError(f"`packing` {self.packing} cannot hold a count of {maximum}")
        data = bytearray(template or self.frame_size)
        rows = self._view_rows(data)
        samples = self._packing.unpack_rows(rows)  # a row's last group may hold padding too
        samples[:, : self._row_length] = raw.mosaic.reshape(self.height, -1)
        rows[:] = self._packing.pack_rows(samples)
        return bytes(data)

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.height, self.width, *np.shape(PATTERN_CELLS.get(self.pattern, 0))[2:]

    @property
    def _packing(self) -> Packing:
        return PACKINGS[self.packing or "u16"]

    @property
    def _row_length(self) -> int:
        """In samples."""
        return math.prod(self._shape[1:])

    @property
    def _row_size(self) -> int:
        """In bytes, without the padding up to `stride`."""
        return self._packing.compute_row_size(self._row_length)

    def _view_rows(self, data: bytes | bytearray) -> NDArray[np.uint8]:
        return np.frombuffer(data, np.uint8).reshape(self.height, -1)[:, : self._row_size]

    def _build_raw(self, mosaic: NDArray[np.uint16]) -> Raw:
        return Raw(mosaic, self.pattern, self.black, self.white, self.white_balance or (1, 1, 1))

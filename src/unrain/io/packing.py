"""Converting rows of samples to and from the bytes of a sensor dump."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

type PackingName = Literal["u8", "u16", "mipi10", "mipi12"]


class Packing(NamedTuple):
    """A row is a whole number of groups, each of `group_length` samples of `bit_depth` bits.

    A MIPI CSI-2 group has the 8 high bits of each sample, then one byte of their low bits, with
    the first sample's in the least significant position.
    """

    bit_depth: int
    group_length: int

    @property
    def group_size(self) -> int:
        """In bytes."""
        return self.bit_depth * self.group_length // 8

    def compute_row_size(self, sample_count: int) -> int:
        """Return the number of bytes that hold `sample_count` samples."""
        return -(-sample_count // self.group_length) * self.group_size

    def unpack_rows(self, rows: NDArray[np.uint8]) -> NDArray[np.uint16]:
        """Return a new ``(H, samples)`` array from `rows`, ``(H, bytes)`` of whole groups."""
        if self.group_length == 1:
            return rows.view(f"<u{self.group_size}").astype(np.uint16)
        groups, low_bit_count = rows.reshape(len(rows), -1, self.group_size), self.bit_depth - 8
        samples = np.empty((*groups.shape[:2], self.group_length), np.uint16)
        for index in range(self.group_length):
            low_bits = groups[..., -1] >> index * low_bit_count & (1 << low_bit_count) - 1
            samples[..., index] = groups[..., index].astype(np.uint16) << low_bit_count | low_bits
        return samples.reshape(len(rows), -1)

    def pack_rows(self, samples: NDArray[np.uint16]) -> NDArray[np.uint8]:
        """Return the inverse of `unpack_rows`. Each of `samples` must fit `bit_depth`."""
        if self.group_length == 1:
            return samples.astype(f"<u{self.group_size}", order="C").view(np.uint8)
        groups = samples.reshape(len(samples), -1, self.group_length)
        rows = np.zeros((*groups.shape[:2], self.group_size), np.uint8)
        low_bit_count = self.bit_depth - 8
        for index in range(self.group_length):
            rows[..., index] = groups[..., index] >> low_bit_count
            low_bits = groups[..., index].astype(np.uint8) & (1 << low_bit_count) - 1
            rows[..., -1] |= low_bits << index * low_bit_count
        return rows.reshape(len(samples), -1)


PACKINGS: dict[PackingName, Packing] = {
    "u8": Packing(8, 1),
    "u16": Packing(16, 1),
    "mipi10": Packing(10, 4),
    "mipi12": Packing(12, 2),
}

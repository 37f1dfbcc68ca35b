"""The settings of a `Derainer`, other than its model."""

from dataclasses import dataclass
from numbers import Integral

from unrain.errors import InvalidValueError

MAX_STRENGTH = 2
"""The upper limit of `strength`. This module imports no NumPy, so the command can read it."""


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `Derainer` that can affect a result."""

    device: str
    tile: int | None
    bfloat16: bool
    assume_rain: bool

    def __post_init__(self) -> None:
        if self.tile is not None and not (isinstance(self.tile, Integral) and self.tile >= 2):
            raise InvalidValueError(f"tile must be an integer of at least 2, not {self.tile!r}")

    def choose_weight(self, score: float) -> float:
        """Return the factor on the correction of a frame whose rain score is `score`."""
        return 1.0 if self.assume_rain else score

"""The fine structure of streaks that are in focus."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Texture:
    """A drop is an oscillating lens, so its streak has strands that differ in brightness."""

    strand_contrast: float
    width_variation: float
    lateral_amplitude: float
    """In streak widths."""
    opacity_spread: float
    clustering: float
    """The fraction of the drops that fall in columns, as from an eave."""

    @classmethod
    def sample(cls, rng: np.random.Generator, *, is_dripping: bool) -> Self:
        return cls(
            strand_contrast=rng.uniform(0, 1) * (rng.random() < 0.6),
            width_variation=rng.uniform(0.05, 0.5) if is_dripping else rng.uniform(0, 0.5) ** 2,
            lateral_amplitude=rng.uniform(0, 0.9 if is_dripping else 0.5) ** 2,
            opacity_spread=rng.uniform(0.1, 0.8),
            clustering=rng.uniform(0, 0.9) * (is_dripping or rng.random() < 0.1),
        )

    def sample_strands(
        self, rng: np.random.Generator, phase: NDArray[np.float64], width: NDArray[np.float64]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the sideways offset and the weight of each strand, ``(strands, drops, points)``.

        `phase` is that of the drops' oscillation and `width` the streaks' width at each point.
        """
        drop_count, angles = len(phase), phase.astype(np.float32)
        strand_count = math.ceil(1.3 * width.max(initial=1))

        def sample_wave(frequency: float, wave_count: int = 1) -> NDArray[np.float32]:
            first_phase, second_phase = math.tau * rng.random(
                (2, wave_count, drop_count, 1), np.float32
            )
            wave_phase = frequency * angles
            return np.asarray(
                np.sin(wave_phase + first_phase) + 0.7 * np.sin(1.73 * wave_phase + second_phase)
            )

        def sample_normal(*shape: int) -> NDArray[np.float32]:
            return rng.standard_normal((*shape, 1), np.float32)

        widths = width.astype(np.float32) * np.exp(self.width_variation * sample_wave(0.4))
        positions = np.linspace(-0.5, 0.5, 2 * strand_count + 1, dtype=np.float32)[1::2, None, None]
        offsets = positions * widths + self.lateral_amplitude * widths.mean() * sample_wave(0.25)
        log_weights = sample_normal(strand_count, drop_count) + sample_normal(strand_count, 1)
        weights = np.exp(
            self.strand_contrast * (0.7 * log_weights + 0.4 * sample_wave(1, strand_count))
        )
        opacity = np.exp(self.opacity_spread * sample_normal(drop_count).clip(-3, 1.2))
        return offsets, weights / weights.sum(0) * widths * opacity

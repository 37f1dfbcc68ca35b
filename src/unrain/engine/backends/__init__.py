"""The runtimes that execute a graph, each behind the protocol `CompiledGraph`."""

import os
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

# Each runtime reads its variable on import, and would otherwise send usage reports.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

Tensors = Mapping[str, NDArray[np.float32]]
"""Arrays by the names of a graph's inputs or outputs."""


class CompiledGraph(Protocol):
    """One graph, compiled for one device by its constructor. Threads may share it."""

    device: str

    def run(self, inputs: Tensors) -> Sequence[NDArray[np.float32]]:
        """Return the outputs in the graph's order. All arrays are ``(1, C, H, W)``."""

    def release_memory(self) -> None:
        """Free the host memory of intermediate tensors; the next `run` allocates it again."""

"""Running a model's graphs on windows of a frame."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from unrain.engine.backends import Tensors
from unrain.engine.inputs import Kind
from unrain.engine.model import Model, StageName
from unrain.engine.options import Options
from unrain.engine.runtime import Session, choose_device
from unrain.engine.tiling import (
    Geometry,
    Window,
    add_halo,
    divide_window,
    plan_tiles,
    round_up,
    shift_window,
)
from unrain.errors import error_context
from unrain.photo.levels import FloatImage


class Runner:
    """A model with its compiled graphs. Threads may share it."""

    def __init__(
        self, model: Model, options: Options, path: Path | None, threads: int | None = None
    ) -> None:
        """`path` is the model's file, for error messages. `threads` limits the runtime's."""
        self.model, self.options, self.path, self.threads = model, options, path, threads
        self.device = choose_device(options.device)
        self._sessions: dict[tuple[StageName, Kind], Session] = {}

    def get_geometry(self, stage: StageName) -> Geometry:
        geometry = self.model.stages[stage].geometry
        return replace(geometry, tile=self.options.tile or geometry.tile)

    def plan_tiles(self, stage: StageName, shape: tuple[int, int]) -> list[Window]:
        return plan_tiles(shape, self.get_geometry(stage))

    def get_session(self, stage: StageName, kind: Kind) -> Session:
        """Return the graph of `stage` for `kind`, which the first call compiles."""
        if (stage, kind) not in self._sessions:
            device, low_precision = self.options.device, self.options.bfloat16
            # A camera's frames all have one size. A static graph takes less memory and time.
            static = kind in ("binned", "burst") and self.options.tile is None
            with error_context(self.path):
                session = Session(
                    self.model.stages[stage],
                    kind,
                    device,
                    low_precision=low_precision,
                    static=static,
                    threads=self.threads,
                )
            self._sessions[stage, kind], self.device = session, session.graph.device
        return self._sessions[stage, kind]

    def run_frame(
        self,
        stage: StageName,
        kind: Kind,
        read_inputs: Callable[[Window], Tensors],
        shape: tuple[int, int],
        names: Collection[str],
    ) -> Tensors:
        """Return those of a graph's outputs that are in `names`, over a whole frame of `shape`.

        They are padded to the graph's multiple. `read_inputs` is as for `run_window`.
        """
        multiple = self.get_geometry(stage).multiple
        joined_outputs: dict[str, FloatImage] = {}
        for window in self.plan_tiles(stage, shape):
            for name, tile in self.run_window(stage, kind, read_inputs, shape, window).items():
                if name in names:
                    stride = multiple if name == "logits" else 1
                    if name not in joined_outputs:
                        size = (round_up(side, multiple) // stride for side in shape)
                        joined_outputs[name] = np.empty((len(tile), *size), np.float32)
                    joined_outputs[name][:, *divide_window(window, stride)] = tile
        return joined_outputs

    def run_window(
        self,
        stage: StageName,
        kind: Kind,
        read_inputs: Callable[[Window], Tensors],
        shape: tuple[int, int],
        window: Window,
    ) -> Tensors:
        """Return a graph's outputs in `window` of a frame of `shape`, as on the whole frame.

        `read_inputs` returns the graph's inputs for a window, which here includes the halo.
        """
        session, geometry = self.get_session(stage, kind), self.get_geometry(stage)
        rows, columns = add_halo(window, shape, geometry)
        inputs = read_inputs((rows, columns))
        with error_context(self.path):
            outputs = session.run(inputs)
        pixel_window = shift_window(window, -rows.start, -columns.start)
        cell_window = divide_window(pixel_window, geometry.multiple)
        return {
            name: array[:, *(cell_window if name == "logits" else pixel_window)]
            for name, array in outputs.items()
        }

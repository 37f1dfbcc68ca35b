"""A frame of a sequence, from its analysis until no other frame needs it."""

from functools import cached_property

from unrain.engine.analysis import analyse_frame
from unrain.engine.corrector import FrameCorrector
from unrain.engine.inputs import Frame
from unrain.engine.runner import Runner
from unrain.sequence.images import reduce_frame

_MAX_TILE_SIDE = 768  # the refiner shares the memory with several frames


class SequenceFrame:
    """What the neighbours of the frame at `index` need of it. It runs the base network."""

    def __init__(self, index: int, frame: Frame, runner: Runner) -> None:
        analysis = analyse_frame(runner, frame)
        self.index, self.layout = index, (frame.kind, frame.shape)
        self.score, self.logits = analysis.score, analysis.logits
        self.is_binned = analysis.factor > 1
        self.image = reduce_frame(frame, analysis)
        self._frame, self._corrector = frame, FrameCorrector(runner, frame, analysis)

    @cached_property
    def derained_frame(self) -> Frame:
        """The single-frame result at full strength. A dry sequence never needs it."""
        derained_frame = self._frame.subtract_tiles(self._corrector.compute_tiles(_MAX_TILE_SIDE))
        del self._frame, self._corrector  # the rainy pixels are freed with the frame's result
        return derained_frame

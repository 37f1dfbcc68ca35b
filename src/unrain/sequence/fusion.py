"""Running the fusion network on a frame and its neighbours."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unrain.engine.model import Model
from unrain.engine.runner import Runner
from unrain.engine.tiling import round_up
from unrain.sequence.decision import compute_fused_score
from unrain.sequence.features import build_features
from unrain.sequence.neighbours import Neighbourhood, Rejection

_BINNED_TILE = 512


class FusedFrame(NamedTuple):
    neighbourhood: Neighbourhood
    score: float
    weights: NDArray[Any] | None
    """The fusion graph's output; None if there is no neighbour."""

    @property
    def is_duplicate(self) -> bool:
        """Whether it has no neighbour, and its nearest frame is a duplicate of it."""
        return self.neighbourhood.fallback is Rejection.DUPLICATE


class FrameFuser:
    """The fusion network takes any base network's rain, so the shipped one serves any model."""

    def __init__(self, runner: Runner) -> None:
        """`runner` has the model that finds the rain, and the options."""
        has_stage = "fusion" in runner.model.stages
        model, path = (runner.model, runner.path) if has_stage else (Model.load("fast"), None)
        self._runner = Runner(model, runner.options, path, runner.threads)
        tiled_options = replace(runner.options, tile=runner.options.tile or _BINNED_TILE)
        self._tiled_runner = Runner(model, tiled_options, path, runner.threads)

    def fuse_frame(self, neighbourhood: Neighbourhood) -> FusedFrame:
        centre, neighbours, _ = neighbourhood
        if not neighbours:
            return FusedFrame(neighbourhood, centre.score, None)
        # Memory limits a burst of camera-size frames, and time limits a video.
        runner = self._tiled_runner if centre.is_binned else self._runner
        multiple = runner.get_geometry("fusion").multiple
        height, width = shape = tuple(round_up(n, multiple) for n in centre.image.luma.shape)
        features = build_features(centre.image, [x.registration for x in neighbours], shape)
        outputs = runner.run_frame(
            "fusion",
            "burst",
            lambda window: {"values": np.ascontiguousarray(features[:, *window])},
            (height, width),
            ("weights", "logits"),
        )
        weights: NDArray[Any] = outputs["weights"]
        if centre.is_binned:
            runner.get_session("fusion", "burst").graph.release_memory()
            weights = weights.astype(np.float16)
        score = compute_fused_score(outputs["logits"][0], centre.logits)
        return FusedFrame(neighbourhood, score, weights)

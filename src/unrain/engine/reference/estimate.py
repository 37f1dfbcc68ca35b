"""The reference stage: a picture's correction, computed with the RAW photo of the same shot."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unrain.engine.analysis import analyse_frame
from unrain.engine.backends import Tensors
from unrain.engine.corrector import FrameCorrector
from unrain.engine.inputs import Tile
from unrain.engine.rain_score import compute_rain_score
from unrain.engine.reference.align import estimate_alignment
from unrain.engine.reference.frame import ReferenceFrame
from unrain.engine.reference.mosaic_rain import BayerEstimate, find_mosaic_rain
from unrain.engine.reference.rain_match import match_rain, render_mosaic
from unrain.engine.runner import Runner
from unrain.engine.tiling import (
    UNPADDED_TILES,
    Window,
    divide_window,
    plan_tiles,
    read_mirrored,
    round_up,
)
from unrain.errors import AlignmentError, error_context
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw

_FIXED_POINT_ONE = np.float32(32767)  # a full-size correction is stored as int16


class ReferenceEstimate(NamedTuple):
    tiles: Iterator[Tile]
    """The picture's estimate, as from `Frame.convert_tiles`. It is computed on demand."""
    get_score: Callable[[], float]
    """Returns the rain score, once `tiles` is exhausted."""


def align_reference(raw: Raw, picture: Picture) -> list[ReferenceFrame]:
    """Return `picture` aligned with `raw`; if they disagree on which way is down, in both ways."""
    alignments = [estimate_alignment(raw, picture)]
    (diagonal, off_diagonal), _ = np.abs(alignments[0].warp.linear)
    if off_diagonal > diagonal:
        alignments.append(
            estimate_alignment(replace(raw, orientation=1 if raw.orientation > 4 else 6), picture)
        )
    return [ReferenceFrame(alignment, picture) for alignment in alignments]


def estimate_reference(
    runner: Runner, frames: list[ReferenceFrame], estimate: BayerEstimate | None, *, verify: bool
) -> ReferenceEstimate:
    """Return the estimate of the picture of `frames`. `estimate` is their mosaic's, if known.

    With `verify`, this uses the one of `frames` that has the most rain, and raises
    `AlignmentError` if its picture lacks that rain.
    """
    correctors = [
        _GuidedCorrector(runner, frame, estimate)
        if runner.model.has_guided_reference
        else _UnguidedCorrector(runner, frame)
        for frame in frames
    ]
    correctors = [corrector for corrector in correctors if not corrector.is_dry()]
    if not correctors:
        return ReferenceEstimate(iter(()), lambda: 0.0)
    corrector = correctors[0]
    if verify:
        multiple = runner.get_geometry("reference").multiple
        matches = {each: match_rain(each.frame, each.find_rain, multiple) for each in correctors}
        corrector = max(matches, key=matches.__getitem__)
        if not matches[corrector].is_same_rain:
            cause = "it lacks the RAW file's rain: another shot, or one already cleared"
            raise AlignmentError(cause)
    tiles = corrector.frame.picture.convert_tiles(corrector.compute_tiles())
    return ReferenceEstimate(tiles, lambda: corrector.score)


class _UnguidedCorrector:
    """For a reference graph that finds the rain itself, and may have its own detector."""

    def __init__(self, runner: Runner, frame: ReferenceFrame) -> None:
        self._runner, self.frame, self.score = runner, frame, 1.0

    def is_dry(self) -> bool:
        """Return False: the score is not known before `compute_tiles`."""
        return False

    def find_rain(self, window: Window, mosaic: NDArray[np.float32]) -> NDArray[np.float32]:
        values = np.stack([mosaic, *[render_mosaic(mosaic)] * 3])
        with error_context(self._runner.path):
            outputs = self._runner.get_session("reference", "reference").run({"values": values})
        return np.asarray(outputs["correction"].mean(0))

    def compute_tiles(self) -> Iterator[Tile]:
        correction, self.score = _run_reference_graph(self._runner, self.frame, self._read_inputs)
        if weight := self._runner.options.choose_weight(self.score):
            for window in plan_tiles(self.frame.picture.shape, UNPADDED_TILES):
                tile = self.frame.resample_to_picture(correction, window)
                yield window, tile / _FIXED_POINT_ONE * np.float32(weight)

    def _read_inputs(self, window: Window) -> Tensors:
        return {"values": self.frame.read_tile(window)}


class _GuidedCorrector:
    """For a reference graph that adds to the picture's own correction, given the mosaic's."""

    def __init__(
        self, runner: Runner, frame: ReferenceFrame, estimate: BayerEstimate | None
    ) -> None:
        self._runner, self.frame = runner, frame
        self._mosaic_rain = find_mosaic_rain(runner, frame, estimate)
        self.score = self._mosaic_rain.score
        self._weight = np.float32(runner.options.choose_weight(self.score))

    def is_dry(self) -> bool:
        return not self._weight

    def find_rain(self, window: Window, mosaic: NDArray[np.float32]) -> NDArray[np.float32]:
        [correction] = self._compute_mosaic_correction(window)
        return render_mosaic(mosaic) - render_mosaic(mosaic - correction)

    def compute_tiles(self) -> Iterator[Tile]:
        frame, picture_correction = self.frame, self._compute_picture_correction()

        def read_inputs(window: Window) -> Tensors:
            picture_guide = frame.resample_from_picture(picture_correction, window)
            guides = self._compute_mosaic_correction(window), picture_guide / _FIXED_POINT_ONE
            return {"values": frame.read_tile(window), "guide": np.concatenate(guides)}

        residual, _ = _run_reference_graph(self._runner, frame, read_inputs)
        self._mosaic_rain.release_memory()
        for window in plan_tiles(frame.picture.shape, UNPADDED_TILES):
            tile = frame.resample_to_picture(residual, window)
            picture_tile = picture_correction[window].transpose(2, 0, 1)
            tile[:, : picture_tile.shape[1], : picture_tile.shape[2]] += picture_tile
            yield window, tile * (self._weight / _FIXED_POINT_ONE)

    def _compute_mosaic_correction(self, window: Window) -> NDArray[np.float32]:
        read_window, shape = self._mosaic_rain.compute_window, self.frame.mosaic.shape
        return read_mirrored(read_window, shape, self.frame.to_mosaic_window(window), axis=1)

    def _compute_picture_correction(self) -> NDArray[np.int16]:
        picture = self.frame.picture
        corrector = FrameCorrector(self._runner, picture, analyse_frame(self._runner, picture))
        return _collect_fixed_point(picture.shape, corrector.compute_tiles())


def _run_reference_graph(
    runner: Runner, frame: ReferenceFrame, read_inputs: Callable[[Window], Tensors]
) -> tuple[NDArray[np.int16], float]:
    """Return the graph's correction of all of `frame`, and its rain score; 1 without a detector."""
    multiple = runner.get_geometry("reference").multiple
    logits = np.zeros([round_up(size, multiple) // multiple for size in frame.shape], np.float32)
    has_detector = "logits" in runner.model.stages["reference"].graphs["reference"].outputs

    def compute_tile(window: Window) -> Tile:
        outputs = runner.run_window("reference", "reference", read_inputs, frame.shape, window)
        if has_detector:
            logits[divide_window(window, multiple)] = outputs["logits"][0]
        return window, outputs["correction"]

    windows = runner.plan_tiles("reference", frame.shape)
    correction = _collect_fixed_point(frame.shape, map(compute_tile, windows))
    runner.get_session("reference", "reference").graph.release_memory()
    score = compute_rain_score(logits, runner.model.dry_thresholds) if has_detector else 1.0
    return correction, score


def _collect_fixed_point(shape: tuple[int, int], tiles: Iterable[Tile]) -> NDArray[np.int16]:
    """Return ``(3, H, W)`` `tiles` as one ``(*shape, 3)`` array, scaled by `_FIXED_POINT_ONE`."""
    image = np.empty((*shape, 3), np.int16)
    for window, tile in tiles:
        for plane, values in zip(image[window].transpose(2, 0, 1), tile, strict=True):
            cropped_values = values[: plane.shape[0], : plane.shape[1]]
            plane[:] = np.rint(cropped_values.clip(-1, 1) * _FIXED_POINT_ONE)
    return image

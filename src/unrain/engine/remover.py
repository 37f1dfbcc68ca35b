"""Removing rain from photos in memory: analyse, estimate, apply."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unrain.engine.analysis import RainAnalysis, analyse_frame, choose_base_kind, choose_factor
from unrain.engine.corrector import FrameCorrector
from unrain.engine.estimate import RainEstimate, apply_tiles, check_strength, collect_estimate
from unrain.engine.inputs import Frame, Kind, MosaicFrame, Tile
from unrain.engine.mask import Mask, check_mask
from unrain.engine.model import Model, resolve_model_path
from unrain.engine.options import Options
from unrain.engine.photos import Photo, compute_checksum, get_kind, match_type, wrap_array
from unrain.engine.proxy import ProxyFrame
from unrain.engine.reference.align import Alignment
from unrain.engine.reference.estimate import align_reference, estimate_reference
from unrain.engine.reference.frame import ReferenceFrame
from unrain.engine.reference.mosaic_rain import convert_estimate
from unrain.engine.reference.warp import Warp
from unrain.engine.runner import Runner
from unrain.engine.transfer import SrgbFrame, SrgbProxy
from unrain.errors import InvalidValueError, ModelError
from unrain.photo.bayer import convert_to_bayer
from unrain.photo.orientation import view_upright
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.photo.threads import limit_threads

_KIND_NAMES = {"mosaic": "mosaics", "picture": "pictures", "reference": "a RAW with its picture"}


@dataclass(frozen=True, eq=False)
class RemovalResult[PhotoType: Photo]:
    """A derained photo, and how much was removed from it."""

    photo: PhotoType
    score: float | None
    """The rain score, as in `RainAnalysis`; None if no analysis ran, as at strength 0."""
    strength: float
    """The requested strength times the weight applied: `score`, or 1 if rain is assumed."""


class RainRemover:
    """The part of `Derainer` that opens no photo file."""

    def __init__(
        self,
        model: str | PathLike[str] | Model = "default",
        *,
        device: str = "auto",
        tile: int | None = None,
        bfloat16: bool = True,
        assume_rain: bool = False,
        threads: int | None = None,
    ) -> None:
        """`model` is a shipped model's name or a file. A smaller `tile` takes less memory.

        `bfloat16`, or int8 in its place, is used where both the processor and the model support it.
        A photo in which the model finds no rain comes back unchanged, unless you `assume_rain`.
        `threads` is the most that a call computes on; the default is one for each core.
        """
        if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
            raise InvalidValueError(f"`threads` must be an integer of at least 1, not {threads!r}")
        self.options = Options(device, tile, bfloat16, assume_rain)
        self.model = model if isinstance(model, Model) else Model.load(model)
        path = None if isinstance(model, Model) else resolve_model_path(model)
        self._runner = Runner(self.model, self.options, path, threads and int(threads))

    @property
    def device(self) -> str:
        """Where the networks run. If CUDA fails to start, ``auto`` changes this to ``cpu``."""
        return self._runner.device

    @property
    def threads(self) -> int | None:
        """The most threads that a call computes on; None is one for each core."""
        return self._runner.threads

    def analyse(self, photo: Photo) -> RainAnalysis:
        """Run the base network alone on `photo`, and return its output and the rain score."""
        photo = wrap_array(photo)
        with limit_threads(self.threads):
            analysis = analyse_frame(self._runner, self._open_frame(photo))
        return replace(analysis, checksums=(compute_checksum(photo), self.model.checksum))

    def estimate(self, photo: Photo, analysis: RainAnalysis | None = None) -> RainEstimate:
        """Return the full-size correction of `photo`, scaled by its score unless rain is assumed.

        `analysis`, from `analyse` on this photo with this model, saves running the base network.
        """
        in_photo = wrap_array(photo)
        if analysis is not None:
            self._check_analysis(in_photo, analysis)
        with limit_threads(self.threads):
            frame = self._open_frame(in_photo)
            analysis = analysis or analyse_frame(self._runner, frame)
            tiles, score = self._estimate_tiles(frame, analysis), analysis.score
            return collect_estimate(photo, tiles, score, self.options.choose_weight(score))

    def remove[PhotoType: Photo](
        self, photo: PhotoType, strength: float = 1.0, *, mask: Mask | None = None
    ) -> PhotoType:
        """Return a copy of `photo`, of the same type, shape and dtype, without its rain.

        An array is an upright picture: ``(H, W)`` grey, or ``(H, W, C)`` as in `Picture`.
        `strength`, from 0 to 2, scales the correction; at 0 the copy is exact. `mask`, a grey
        array of the upright photo at any size, scales `strength`: black keeps every value.
        The values are those of `apply_estimate` with `estimate`, computed one tile at a time.
        """
        return self.process(photo, strength, mask=mask).photo

    def process[PhotoType: Photo](
        self, photo: PhotoType, strength: float = 1.0, *, mask: Mask | None = None
    ) -> RemovalResult[PhotoType]:
        """Return what `remove` does, with the rain score and the strength that was applied."""
        check_strength(strength)
        in_photo = wrap_array(photo)
        check_mask(in_photo, mask)
        if not strength:
            return RemovalResult(match_type(apply_tiles(in_photo, (), 0), photo), None, 0.0)
        with limit_threads(self.threads):
            frame = self._open_frame(in_photo)
            analysis = analyse_frame(self._runner, frame)
            tiles, score = self._estimate_tiles(frame, analysis), analysis.score
            del frame, analysis  # so that their memory is freed after the last tile
            result = apply_tiles(in_photo, tiles, strength, mask)
        weight = self.options.choose_weight(score)
        return RemovalResult(match_type(result, photo), score, strength * weight)

    def remove_from[PictureType: Picture | NDArray[Any]](
        self,
        reference: PictureType,
        raw: Raw,
        strength: float = 1.0,
        *,
        aligned: bool = False,
        mask: Mask | None = None,
        estimate: RainEstimate | None = None,
    ) -> PictureType:
        """As `remove` on `reference`, a rendering of `raw`, but with the rain found in `raw`.

        Raises `AlignmentError` if it is not of that shot. With `aligned`, it is assumed to show
        exactly what `raw` shows, upright, at any scale. `mask` lies over `reference`.
        `estimate`, the result of `estimate` on `raw`, saves running the networks on `raw` again.
        """
        return self.process_from(
            reference, raw, strength, aligned=aligned, mask=mask, estimate=estimate
        ).photo

    def process_from[PictureType: Picture | NDArray[Any]](
        self,
        reference: PictureType,
        raw: Raw,
        strength: float = 1.0,
        *,
        aligned: bool = False,
        mask: Mask | None = None,
        estimate: RainEstimate | None = None,
    ) -> RemovalResult[PictureType]:
        """Return what `remove_from` does, with the rain score and the strength that was applied."""
        check_strength(strength)
        picture = wrap_array(reference)
        if not isinstance(picture, Picture) or not isinstance(raw, Raw):
            raise InvalidValueError("a reference must be a picture, and its photo a camera RAW")
        check_mask(picture, mask)
        self._check_kind("reference")
        with limit_threads(self.threads):
            bayer, proxy = convert_to_bayer(raw), SrgbProxy(picture)
            bayer_estimate = None if estimate is None else convert_estimate(raw, bayer, estimate)
            if aligned:
                shape = view_upright(picture.pixels, picture.orientation).shape
                warp = Warp.from_crop(bayer, shape)
                frames = [ReferenceFrame(Alignment(bayer, warp), proxy.picture)]
            else:
                frames = align_reference(bayer, proxy.picture)
            tiles, get_score = estimate_reference(
                self._runner, frames, bayer_estimate, verify=not aligned
            )
            result = apply_tiles(picture, proxy.convert_tiles(tiles), strength, mask)
        score = get_score() if strength else None
        weight = self.options.choose_weight(score or 0.0)
        return RemovalResult(match_type(result, reference), score, strength * weight)

    def compile_graphs(self, kind: Kind, pixel_count: int) -> None:
        """Compile now the graphs for a ``mosaic`` or ``picture`` of about `pixel_count` pixels."""
        if kind in self.model.kinds:
            factor = choose_factor(pixel_count, self.model.working_pixels)
            self._runner.get_session("base", choose_base_kind(kind, factor))
            if factor > 1:
                self._runner.get_session("refiner", kind)

    def _open_frame(self, photo: Raw | Picture) -> Frame:
        self._check_kind(get_kind(photo))
        if isinstance(photo, Picture):
            return SrgbFrame(photo)
        return MosaicFrame(photo) if photo.is_bayer else ProxyFrame(photo)

    def _estimate_tiles(self, frame: Frame, analysis: RainAnalysis) -> Iterator[Tile]:
        """Return the tiles of the estimate of `frame`, which are computed on demand."""
        weight = np.float32(self.options.choose_weight(analysis.score))
        if not weight:
            return iter(())
        tiles = FrameCorrector(self._runner, frame, analysis).compute_tiles()
        return frame.convert_tiles((window, weight * tile) for window, tile in tiles)

    def _check_kind(self, kind: Kind) -> None:
        if kind not in self.model.kinds:
            kind_names = " and ".join(_KIND_NAMES[model_kind] for model_kind in self.model.kinds)
            cause = f"this model was not trained for {_KIND_NAMES[kind]}, only {kind_names}"
            raise ModelError(cause, self._runner.path)

    def _check_analysis(self, photo: Raw | Picture, analysis: RainAnalysis) -> None:
        if not isinstance(analysis, RainAnalysis):
            type_name = type(analysis).__name__
            raise InvalidValueError(f"analysis must be a RainAnalysis, not {type_name}")
        if analysis.checksums != (compute_checksum(photo), self.model.checksum):
            raise InvalidValueError(
                "analysis is of another photo or from another model; call analyse on this photo"
            )

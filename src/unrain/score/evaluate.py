"""Scoring a model or stored predictions on rainy and clean pairs, or on rain-free photos."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from unrain.batch.capture_order import split_sequences
from unrain.batch.companions import exclude_companions
from unrain.batch.derainer import Derainer
from unrain.batch.frames import iterate_photos
from unrain.batch.pipeline import Paths, Photos, ProgressCallback, collect_results
from unrain.batch.tasks import remove_from_rendering
from unrain.errors import InvalidValueError, UnrainError, convert_error
from unrain.io.files import find_photos
from unrain.photo.formats import RAW_SUFFIXES
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.score.layout import (
    PARAMETERS_DIRECTORY_NAME,
    RENDERED_DIRECTORY_NAME,
    Pair,
    PairedSet,
    find_pairs,
    find_predictions,
)
from unrain.score.metrics import SSIM_WINDOW, Rgb, compute_luma, compute_psnr, compute_ssim
from unrain.score.render import render_photos, render_removal

_MAX_NAMED_FAILURES = 10


@dataclass(frozen=True)
class Scores:
    """PSNR in dB and SSIM, on luma, and PSNR over all three channels."""

    psnr: float
    ssim: float
    rgb_psnr: float


@dataclass(frozen=True)
class PhotoScores:
    name: str
    input: Scores
    output: Scores
    file: str = ""
    """`name` with the extension of the rainy file."""


@dataclass(frozen=True)
class Evaluation:
    """The scores of each photo, their means, and the errors of the photos that have no score."""

    photos: list[PhotoScores]
    failures: list[UnrainError]

    @property
    def input(self) -> Scores:
        return _average_scores(photo.input for photo in self.photos)

    @property
    def output(self) -> Scores:
        return _average_scores(photo.output for photo in self.photos)

    @property
    def worst(self) -> PhotoScores:
        return min(self.photos, key=lambda photo: photo.output.psnr)

    @property
    def worse_count(self) -> int:
        """The number of photos whose output has a lower luma PSNR than their input."""
        return sum(photo.output.psnr < photo.input.psnr for photo in self.photos)


def evaluate(
    folder: str | PathLike[str],
    derainer: Derainer | None = None,
    *,
    dry: bool = False,
    burst: bool = False,
    strength: float = 1.0,
    predictions: str | PathLike[str] | None = None,
    on_progress: ProgressCallback | None = None,
    remove: Callable[[Derainer, Picture, Raw, float, bool], Picture] = remove_from_rendering,
) -> Evaluation:
    """Return the scores of the pairs in `folder`, which has one of `layout.LAYOUTS`.

    With `dry`, each photo in `folder` is its own ground truth. A model that writes no DNG is scored
    on ``rendered`` through `remove`, or else on LibRaw's renderings. Raises if no photo is scored.
    With `burst`, the photos are frames of one scene, as for `remove_sequence`.
    With `predictions`, no model runs: the files in that directory are the outputs.
    """
    root = Path(folder)
    pairs, failures = _list_dry_photos(root) if dry else _require_pairs(root)
    has_renderings = not (dry or burst) and (root / RENDERED_DIRECTORY_NAME).is_dir()
    if predictions is not None:
        if derainer or burst or strength != 1:
            raise InvalidValueError("`predictions` excludes a model, `burst` and `strength`")
        directory = Path(predictions)
        if has_renderings and all(
            path.suffix.lower() not in RAW_SUFFIXES for path in find_photos(directory)
        ):
            pairs, failures = _require_pairs(root / RENDERED_DIRECTORY_NAME)
        outputs, mismatches = find_predictions(pairs, directory)
        names: dict[Paths, str] = {(path, *pairs[name]): name for name, path in outputs.items()}

        def score_prediction(paths: Paths, photos: Photos) -> PhotoScores:
            return _score_renderings(names[paths], paths[1], *render_photos(*photos[::-1]))

        scores, errors = collect_results(list(names), score_prediction, on_progress=on_progress)
        return _create_evaluation(root, scores, errors + failures + mismatches)

    derainer = derainer or Derainer()
    inputs: dict[str, Paths] = {name: pair[:1] if dry else pair for name, pair in pairs.items()}
    use_rendered = has_renderings and "mosaic" not in derainer.model.kinds
    if use_rendered:
        renderings, rendering_failures = _require_pairs(root / RENDERED_DIRECTORY_NAME)
        cause = f"has no counterpart in {root / RENDERED_DIRECTORY_NAME}"
        failures += rendering_failures
        failures += [InvalidValueError(cause, pairs[x].rainy) for x in pairs if x not in renderings]
        inputs = {x: (pairs[x].rainy, *renderings[x]) for x in pairs if x in renderings}
    names = {paths: name for name, paths in inputs.items()}

    def render_inputs(photos: Photos) -> list[Rgb]:
        if not use_rendered:
            return render_removal(derainer, photos[0], photos[-1], strength)
        match photos:
            case [Raw() as raw, Picture() as rainy, Picture() as clean]:
                result = remove(
                    derainer, rainy, raw, strength, (root / PARAMETERS_DIRECTORY_NAME).is_dir()
                )
                return [clean.to_rgb8(), rainy.to_rgb8(), result.to_rgb8()]
        raise InvalidValueError(
            f"must be RAW, and its counterparts in {RENDERED_DIRECTORY_NAME} must be pictures"
        )

    def score_photos(paths: Paths, photos: Photos) -> PhotoScores:
        return _score_renderings(names[paths], paths[0], *render_inputs(photos))

    if burst:
        scores, errors = _score_burst(derainer, names, strength, on_progress)
    else:
        scores, errors = collect_results(list(names), score_photos, on_progress=on_progress)
    return _create_evaluation(root, scores, errors + failures)


def _create_evaluation(
    root: Path, scores: list[PhotoScores], failures: list[UnrainError]
) -> Evaluation:
    if not scores and len(failures) > 1:
        causes = "; ".join(map(str, failures[:_MAX_NAMED_FAILURES]))
        raise type(failures[0])(f"no photo was scored, with {len(failures)} errors: {causes}", root)
    if not scores:
        raise next(iter(failures), InvalidValueError("holds no photos", root))
    return Evaluation(scores, failures)


def _score_burst(
    derainer: Derainer,
    names: dict[Paths, str],
    strength: float,
    on_progress: ProgressCallback | None,
) -> tuple[list[PhotoScores], list[UnrainError]]:
    """Return the scores of the rainy and clean paths in `names` as frames, and the errors."""
    input_groups, scores, failures = list(names), [], list[UnrainError]()
    pending_inputs = deque[tuple[Paths, Photos]]()  # `tee` would keep up to 57 photos

    def read_frames(indices: list[int]) -> Iterator[Raw | Picture]:
        for paths, photos in iterate_photos((input_groups[i] for i in indices), failures):
            pending_inputs.append((paths, photos))
            yield photos[0]

    for indices in split_sequences([paths[0] for paths in input_groups]):
        for result in derainer.remove_sequence(read_frames(indices), strength):
            paths, photos = pending_inputs.popleft()
            try:
                renderings = render_photos(photos[-1], photos[0], result)
                scores.append(_score_renderings(names[paths], paths[0], *renderings))
            except Exception as error:
                failures.append(convert_error(error, paths[0]))
            if on_progress:
                on_progress(len(scores) + len(failures), len(names))
    return scores, failures


def _score_renderings(name: str, path: Path, target: Rgb, *images: Rgb) -> PhotoScores:
    """Return the scores of `images`, the input and the output for the rainy file at `path`."""
    input_scores, output_scores = (compute_scores(image, target) for image in images)
    file = name.removesuffix(path.suffix) + path.suffix
    return PhotoScores(name, input_scores, output_scores, file)


def compute_scores(rgb: Rgb, target: Rgb) -> Scores:
    """Return the scores of `rgb` against `target`, its ground truth."""
    if rgb.shape != target.shape:
        sizes = f"{rgb.shape[1::-1]}, but its ground truth is {target.shape[1::-1]}"
        raise InvalidValueError(f"is {sizes}")
    if min(target.shape[:2]) < SSIM_WINDOW:
        raise InvalidValueError(f"SSIM needs at least {SSIM_WINDOW} pixels a side")
    lumas = compute_luma(rgb), compute_luma(target)
    return Scores(compute_psnr(*lumas), compute_ssim(*lumas), compute_psnr(rgb, target))


def _average_scores(scores: Iterable[Scores]) -> Scores:
    return Scores(*np.mean(list(map(astuple, scores)), 0).tolist())


def _require_pairs(root: Path) -> PairedSet:
    if (paired_set := find_pairs(root)) is None:
        cause = "needs directories rainy and clean, or another known layout of pairs"
        raise InvalidValueError(f"{cause} (`dry` scores dry photos)", root)
    return paired_set


def _list_dry_photos(root: Path) -> PairedSet:
    paths = exclude_companions(find_photos(root))
    return PairedSet({str(x.relative_to(root)): Pair(x, x) for x in paths}, [])

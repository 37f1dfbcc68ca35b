"""The samplers of a run: rain composited onto photos on demand, pairs, or a synthesised set."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import torch

from unrain.batch.companions import exclude_companions
from unrain.engine.model import WORKING_PIXELS
from unrain.errors import InvalidValueError, error_context
from unrain.io.files import find_photos
from unrain.lab.data.backgrounds import Backgrounds
from unrain.lab.data.loading import load_backgrounds
from unrain.lab.data.pair_loading import load_pairs
from unrain.lab.data.pair_samples import PairSampler
from unrain.lab.data.samples import Sampler
from unrain.lab.data.set_samples import SetSampler
from unrain.lab.data.sets import MANIFEST_NAME, Manifest
from unrain.lab.recipe import Recipe
from unrain.lab.train.outputs import is_report
from unrain.lab.train.process_group import ProcessGroup
from unrain.score.layout import Pair, find_nested_sets, find_pairs, is_rainy_side

_VALIDATION_STRIDE = 20  # without `validation`, every 20th photo or pair is held out
_VALIDATION_SEED = 2**63 - 1


class DataSources(NamedTuple):
    training: Sampler | SetSampler
    validation: Sampler | SetSampler
    description: str


class _Files(NamedTuple):
    pairs: list[Pair]
    backgrounds: list[Path]


def open_sources(
    recipe: Recipe,
    photos: Path,
    validation: Path | None,
    group: ProcessGroup,
    log_warning: Callable[[str], None],
    backgrounds: Path | None = None,
) -> DataSources:
    """Return the samplers for `photos`: a synthesised set, pairs, or rain-free photos.

    `backgrounds` adds rain-free photos for the synthetic rain.
    """
    for path in filter(None, (photos, validation, backgrounds)):
        for parent in path.resolve().parents:
            if (parent / MANIFEST_NAME).exists():
                raise InvalidValueError(f"is part of a synthesised set; pass {parent}", path)
        if (validation or backgrounds or recipe.pair_share) and (path / MANIFEST_NAME).exists():
            cause = (
                "is a synthesised set, which excludes `validation`, `backgrounds` and pair_share"
            )
            raise InvalidValueError(cause, path)
    if (photos / MANIFEST_NAME).exists():
        return open_set_sources(photos, recipe.scene_size, group.device, in_phase=False)

    files = _find_files(photos, log_warning)
    if recipe.pair_share and not files.pairs:
        cause = "the recipe has a pair_share, so this needs pairs, such as rainy/ and clean/"
        raise InvalidValueError(cause, photos)
    if validation:
        held_out = _find_files(validation, log_warning)
    else:
        held_out = _Files(
            files.pairs[::_VALIDATION_STRIDE], files.backgrounds[::_VALIDATION_STRIDE]
        )
    excluded_paths = {x.resolve() for x in chain(held_out.backgrounds, *held_out.pairs)}
    extra_paths = find_backgrounds(backgrounds, log_warning) if backgrounds else []
    training = _Files(
        [pair for pair in files.pairs if pair.rainy.resolve() not in excluded_paths],
        [x for x in files.backgrounds + extra_paths if x.resolve() not in excluded_paths],
    )
    if not (training.pairs if files.pairs else training.backgrounds):
        raise InvalidValueError("has no photos outside the validation set", photos)

    validation_rain = recipe.rain.model_copy(update={"layers": recipe.validation_samples})
    validation_recipe = recipe.model_copy(update={"pair_share": None, "rain": validation_rain})
    create_sampler = partial(_create_sampler, device=group.device, log_warning=log_warning)
    validation_sampler, _ = create_sampler(held_out, validation_recipe, _VALIDATION_SEED)
    sampler, description = create_sampler(training, recipe, recipe.seed + 2**32 * group.rank)
    return DataSources(sampler, validation_sampler, description)


def _create_sampler(
    files: _Files,
    recipe: Recipe,
    seed: int,
    device: torch.device,
    log_warning: Callable[[str], None],
) -> tuple[Sampler, str]:
    """Return the sampler of `files`, and a description of its data."""
    backgrounds, rain, size = Backgrounds([], []), recipe.rain, recipe.scene_size
    description = f"{len(files.backgrounds)} photos"
    if files.backgrounds or not files.pairs:
        backgrounds = load_backgrounds(files.backgrounds, recipe.crop, log_warning)
    if not files.pairs:
        return Sampler(backgrounds, rain, size, seed, device), description
    working_pixels = WORKING_PIXELS if "binned" in recipe.network.kinds else None
    pairs = load_pairs(files.pairs, list(recipe.batch), size, working_pixels, log_warning)
    if not pairs.images:
        cause = f"the pairs give no input of the recipe's kinds: {', '.join(recipe.batch)}"
        raise InvalidValueError(cause, files.pairs[0].rainy.parent)
    fraction = recipe.pair_share or 1
    if fraction == 1 and pairs.images.keys() == recipe.batch.keys():  # no layer is ever sampled
        rain = rain.model_copy(update={"layers": 1, "new_layers": 0})
    kinds = ", ".join(sorted(pairs.images))
    suffix = f" and {description}" if files.backgrounds else ""
    description = f"{pairs.pair_count} pairs ({fraction:.0%} of the crops of {kinds}){suffix}"
    return PairSampler(pairs, fraction, backgrounds, rain, size, seed, device), description


def open_set_sources(
    directory: Path, crop: int, device: torch.device, in_phase: bool
) -> DataSources:
    manifest, samplers = Manifest.load(directory), {}
    for split in ("val", "train"):
        samples = manifest.list_complete_samples(directory, split)
        with error_context(directory / split):
            samplers[split] = SetSampler(samples, crop, device, in_phase=in_phase)
    return DataSources(samplers["train"], samplers["val"], f"{len(samples)} samples")


def _find_files(directory: Path, log_warning: Callable[[str], None]) -> _Files:
    """Return the pairs in `directory`, or its rain-free photos if it has no layout of pairs."""
    if (paired_set := find_pairs(directory)) is None:
        return _Files([], find_backgrounds(directory, log_warning))
    for error in paired_set.failures:
        if not (error.path and is_report(error.path)):
            log_warning(f"skipped {error}")
    if not paired_set.pairs:
        raise InvalidValueError("has a rainy and a clean directory, but no pair", directory)
    return _Files(list(paired_set.pairs.values()), [])


def find_backgrounds(
    directory: Path, log_warning: Callable[[str], None] = lambda line: None
) -> list[Path]:
    """Return the photos in `directory`, except reports, pairs and synthesised sets."""
    if is_rainy_side(directory):
        raise InvalidValueError("is the rainy side of pairs, not rain-free photos", directory)
    sets = {manifest.parent for manifest in directory.rglob(MANIFEST_NAME)}
    paths = exclude_companions(find_photos(directory))
    paths = [path for path in paths if sets.isdisjoint(path.parents)]
    paired_sets = {
        root: x for root, x in find_nested_sets(directory).items() if sets.isdisjoint(root.parents)
    }
    paired_paths = {path for x in paired_sets.values() for path in x.list_files()}
    paths = [path for path in paths if path not in paired_paths and not is_report(path)]
    for root in paired_sets:
        cause = (
            "holds pairs, not rain-free photos; `unrain train` takes it as a directory by itself"
        )
        if not paths:
            raise InvalidValueError(cause, root)
        log_warning(f"skipped {root}: {cause}")
    return paths

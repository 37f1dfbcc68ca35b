"""A training run, saved to a directory from which it can resume."""

import math
import os
import time
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from unrain.batch.outputs import protect_input
from unrain.engine.model import resolve_model_path
from unrain.errors import InvalidValueError, RecipeError, error_context
from unrain.lab.checkpoint import Checkpoint, Progress, Report
from unrain.lab.data.samples import Sampler
from unrain.lab.nets.guides import check_base
from unrain.lab.nets.network import Network
from unrain.lab.recipe import Recipe
from unrain.lab.train.batches import BatchSource
from unrain.lab.train.outputs import write_report
from unrain.lab.train.process_group import ProcessGroup, join_process_group
from unrain.lab.train.report import plot_curves, validate_network
from unrain.lab.train.sources import DataSources, open_sources
from unrain.lab.train.trainer import Trainer
from unrain.lab.weights import load_model, load_network

CHECKPOINT_NAME = "checkpoint.safetensors"
_MUTABLE_SETTINGS = {"steps", "minutes", "precision", "report_steps"}
_MINING_INTERVAL = 5000


def train(
    recipe: Recipe,
    photos: Path,
    folder: Path,
    *,
    validation: Path | None = None,
    backgrounds: Path | None = None,
    start_from: str | Path | None = None,
    base: str | Path = "default",
    minutes: float | None = None,
    device: str = "auto",
    on_step: Callable[[Progress], None] = lambda progress: None,
    log: Callable[[str], None] = lambda line: None,
) -> Progress:
    """Train on `photos`, or resume the run in `folder`.

    `photos` holds rain-free photos, pairs or a synthesised set. `backgrounds` adds rain-free ones.
    `start_from` is a model or a checkpoint with the initial weights of a new run. After
    `minutes`, loading included, the call returns with the run saved, finished or not.
    `base` gives the frozen base network under a refiner or a guided reference network.
    Under `torchrun`, each process adds a batch of its own to every step.
    """
    with join_process_group(choose_device(device)) as group:
        log = log if group.is_main_rank else lambda line: None
        sources = partial(open_sources, recipe, photos, validation, group, log, backgrounds)
        return run_training(recipe, sources, folder, group, start_from, base, minutes, on_step, log)


def run_training(
    recipe: Recipe,
    load_sources: Callable[[], DataSources],
    directory: Path,
    group: ProcessGroup,
    start_from: str | Path | None = None,
    base: str | Path = "default",
    minutes: float | None = None,
    on_step: Callable[[Progress], None] = lambda progress: None,
    log: Callable[[str], None] = lambda line: None,
) -> Progress:
    """Run `train` on batches from `load_sources`, which is called only if steps remain."""
    deadline = time.monotonic() + 60 * (math.inf if minutes is None else minutes)
    for source in filter(None, (start_from, base)):
        protect_input(resolve_model_path(source), directory / CHECKPOINT_NAME)
    trainer = _create_trainer(recipe, directory / CHECKPOINT_NAME, start_from, group)
    progress = trainer.progress
    if sum(group.reduce_max(progress.step, -progress.step)):
        raise RecipeError("all processes must share this directory's checkpoint", directory)
    if progress.fraction_done == 1:
        return progress
    base_network = _load_base(base, progress, group.device) if recipe.network.guided else None
    sampler, validation_sampler, description = load_sources()
    batches = BatchSource(sampler, recipe, base_network)
    counts = dict.fromkeys(recipe.batch, recipe.validation_samples)
    validation_batch = BatchSource(validation_sampler, recipe, base_network).sample_crops(counts, 0)
    del validation_sampler
    precision = "bfloat16" if trainer.bfloat16 else "float32"
    devices = f"{group.size} x {group.device.type}" if group.size > 1 else group.device
    log(f"{description}, on {devices} in {precision}, from step {progress.step}")
    mining_sampler = sampler if isinstance(sampler, Sampler) and recipe.rain.mined_share else None
    is_trained = progress.step or start_from is not None
    next_mining_step = progress.step + (0 if is_trained else _MINING_INTERVAL)

    start_time, losses, should_stop = time.monotonic() - 60 * progress.minutes, [], False
    while not should_stop:
        if mining_sampler and progress.step == next_mining_step:
            seed = progress.step * group.size + group.rank
            mining_sampler.backgrounds.mine_negatives(
                trainer.score_false_positives, recipe.scene_size, seed
            )
            next_mining_step += _MINING_INTERVAL
        losses.append(trainer.step(batches.get_batch(progress.step, group.rank, group.size)))
        now = time.monotonic()
        progress.minutes, seconds_past_deadline = group.reduce_max(
            (now - start_time) / 60, now - deadline
        )
        should_stop = progress.fraction_done == 1 or seconds_past_deadline > 0
        if not group.is_main_rank:
            losses.clear()
        elif should_stop or progress.step % recipe.report_steps == 0:
            loss, losses = float(torch.stack(losses).mean()), []
            psnr, samples_png = validate_network(trainer.average, validation_batch)
            if not all(map(math.isfinite, (loss, *psnr.values()))):
                raise RecipeError("the loss is not finite; lower learning_rate", directory)
            report = Report(step=progress.step, minutes=progress.minutes, loss=loss, psnr=psnr)
            progress.reports.append(report)
            trainer.make_checkpoint().save(directory / CHECKPOINT_NAME)
            write_report(directory / "samples.png", samples_png, log)
            write_report(directory / "curves.png", plot_curves(progress.reports), log)
            scores = ", ".join(f"{name} {value:.2f}" for name, value in psnr.items())
            log(f"step {progress.step}, {progress.minutes:.1f} min: loss {loss:.3f}; dB: {scores}")
        on_step(progress)
    return progress


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InvalidValueError("`device` is cuda, but PyTorch finds no CUDA device")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def _load_base(base: str | Path, progress: Progress, device: torch.device) -> Network:
    """Return the network of `base`, and record it in `progress`, which must not have another."""
    network, _ = load_network(base, "base")
    with error_context(Path(base)):
        check_base(network.shape, progress.recipe.network)
    # As float16, a checkpoint and the model file that is exported from it are the same network.
    weights = torch.cat([x.detach().flatten() for x in network.parameters()]).half()
    checksum = zlib.crc32(weights.numpy().tobytes())
    if progress.base_checksum not in (None, checksum):
        raise RecipeError("is not the `base` that this run was started with", Path(base))
    progress.base_checksum = checksum
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def _create_trainer(
    recipe: Recipe, checkpoint: Path, start_from: str | Path | None, group: ProcessGroup
) -> Trainer:
    trainer = Trainer(recipe, group)
    if os.path.lexists(checkpoint):
        saved_checkpoint = Checkpoint.load(checkpoint)
        changed_fields = recipe.find_changed_fields(saved_checkpoint.progress.recipe)
        if names := ", ".join(name for name in changed_fields if name not in _MUTABLE_SETTINGS):
            cause = f"was trained with another {names}; use a new directory"
            raise RecipeError(f"{cause}, and `start_from` to keep these weights", checkpoint)
        with error_context(checkpoint):
            trainer.resume(saved_checkpoint)
    elif start_from is not None:
        with error_context(Path(start_from)):
            network, progress = load_network(start_from, recipe.network.stage)
            trainer.copy_weights(network)
        if (
            recipe.network.type == "unet"
            and network.shape.type == "unet"
            and network.shape.detector
        ):
            model = load_model(start_from)
            trainer.progress.dry_thresholds = (model or progress).dry_thresholds
    elif recipe.network.type == "reference" and not recipe.network.guided:
        raise RecipeError("a reference network's rain branch is untrained; pass `start_from` fast")
    return trainer

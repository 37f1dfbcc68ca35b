"""The network alone, the library on arrays, and a training step."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from frames import tile_mosaic
from timing import measure_medians, print_row, print_table_header
from torch.utils.flop_counter import FlopCounterMode

import unrain
from unrain.engine.photos import Photo
from unrain.engine.runtime import Session
from unrain.lab.nets.build import build_network
from unrain.lab.nets.shapes import JorderShape, JorrrpShape
from unrain.lab.train.batches import BatchSource
from unrain.lab.train.process_group import ProcessGroup
from unrain.lab.train.sources import open_sources
from unrain.lab.train.trainer import Trainer
from unrain.lab.weights import load_network

DDN = JorrrpShape(source="rgb", packing="none", colour_branch=False)
INPUT_SIDE, BASELINE_SIDE, MATRIX_SIDE, STEP_COUNT = 1536, 384, 3072, 20
CPU_SETTINGS = {
    "batch": {"mosaic": 3, "picture": 4, "binned": 1},
    "crop": 128,
    "buffer_steps": 1,
    "sample_reuse": 1,
}


@torch.no_grad()
def benchmark_network(raw: unrain.Raw, directory: Path) -> None:
    """Compare the base network with peers, and with a matrix product at the same precision."""
    model, values = (
        unrain.Derainer().model,
        np.random.default_rng(0).random((1, INPUT_SIDE, INPUT_SIDE), "f"),
    )
    with FlopCounterMode(display=False) as counter:
        load_network("default")[0]({"mosaic": torch.zeros(1, 1, 64, 64)})
    flop_count = counter.get_total_flops() * (INPUT_SIDE / 64) ** 2
    picture = {"picture": torch.rand(1, 3, BASELINE_SIDE, BASELINE_SIDE)}
    baselines = {"DDN": build_network(DDN).eval(), "JORDER": build_network(JorderShape()).eval()}
    times = measure_medians(
        {name: partial(baseline, picture) for name, baseline in baselines.items()}
    )
    print_table_header("Network", "MP a second", "Times DDN", "Share of the matrix peak")
    ddn_rate = BASELINE_SIDE**2 / times["DDN"]
    for name, seconds in times.items():
        rate = BASELINE_SIDE**2 / seconds
        print_row(f"{name}, PyTorch eager", f"{rate / 1e6:.2f}", f"{rate / ddn_rate:.1f}", "")
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16")
    for name in ("float32", "int8", "bfloat16") if has_bfloat16 else ("float32", "int8"):
        stage = replace(model.stages["base"], bfloat16=name == "bfloat16")
        run = partial(
            Session(stage, "mosaic", low_precision=name != "float32").run, {"values": values}
        )
        multiply_matrices = _make_matrix_product(name)
        network_seconds, matmul_seconds = measure_medians(
            {"network": run, "peak": multiply_matrices}, round_count=7
        ).values()
        rate, peak_fraction = (
            INPUT_SIDE**2 / network_seconds,
            flop_count / network_seconds / (2 * MATRIX_SIDE**3 / matmul_seconds),
        )
        print_row(
            f"unrain, {name}", f"{rate / 1e6:.1f}", f"{rate / ddn_rate:.0f}", f"{peak_fraction:.0%}"
        )


def _make_matrix_product(precision: str) -> Callable[[], object]:
    """In float32, NumPy's is near the peak on every make of processor, and PyTorch's is not."""
    matrix = (100 * torch.rand(MATRIX_SIDE, MATRIX_SIDE)).to(getattr(torch, precision))
    if precision == "float32":
        return partial(np.matmul, matrix.numpy(), matrix.numpy())
    return partial(torch._int_mm if precision == "int8" else torch.mm, matrix, matrix)


def benchmark_library(raw: unrain.Raw, directory: Path) -> None:
    source = tile_mosaic(raw, 3)
    cases: dict[str, Callable[[], object]] = {}
    for model in ("default", "fast"):
        remove: Callable[[Photo], Photo] = unrain.Derainer(model).remove
        for name, (height, width) in {"VGA": (480, 640), "1080p": (1080, 1920)}.items():
            frame = unrain.Raw(source.mosaic[:height, :width].copy(), raw.pattern, 0, raw.white)
            cases[f"{name} mosaic, `{model}`"] = partial(remove, frame)
            cases[f"{name} RGB, `{model}`"] = partial(remove, unrain.develop(frame).to_rgb8())
    print_table_header("`Derainer.remove` on", "Milliseconds")
    for name, seconds in measure_medians(cases, round_count=9).items():
        print_row(name, f"{1000 * seconds:.0f}")


def benchmark_training(raw: unrain.Raw, directory: Path) -> None:
    """Time a step of the recipe of `fast`, with `CPU_SETTINGS` and fewer rain layers."""
    recipe, process_group = load_network("fast")[1].recipe, ProcessGroup(torch.device("cpu"))
    rain = recipe.rain.model_copy(update={"layers": 200, "new_layers": 0})
    recipe = recipe.model_copy(update={**CPU_SETTINGS, "rain": rain})
    for name in ("a.jpg", "b.jpg"):
        unrain.write(tile_mosaic(raw, 12), directory / name)
    batches = BatchSource(
        open_sources(recipe, directory, None, process_group, print).training, recipe
    )
    trainer, batch = Trainer(recipe, process_group), batches.get_batch(0)
    sampling_seconds, step_seconds = measure_medians(
        {
            "sampling": lambda: [batches.get_batch(step) for step in range(STEP_COUNT)],
            "step": lambda: [trainer.step(batch) for _ in range(STEP_COUNT)],
        }
    ).values()
    print_table_header("Training", "Milliseconds", "Share spent making samples")
    print_row(
        "A step",
        f"{1000 * (sampling_seconds + step_seconds) / STEP_COUNT:.0f}",
        f"{sampling_seconds / (sampling_seconds + step_seconds):.0%}",
    )

"""Whole processes, beside LibRaw's development of the same file."""

import resource
import shutil
import sys
from functools import partial
from pathlib import Path

from frames import convert_to_x_trans, tile_mosaic
from timing import (
    UNRAIN_COMMAND,
    Command,
    measure_medians,
    measure_peak_megabytes,
    print_row,
    print_table_header,
    run_command,
)

import unrain
from unrain.io.write import encode_photo
from unrain.photo.formats import Format

LIBRAW_COMMAND = (
    sys.executable,
    "-c",
    "import rawpy, sys; rawpy.imread(sys.argv[1]).postprocess()",
)
REMOVE_COMMAND = (*UNRAIN_COMMAND, "remove", "--overwrite")
FILE_COUNT = 20


def benchmark_photos(raw: unrain.Raw, directory: Path) -> None:
    print_table_header("Case", "Seconds", "Times LibRaw", "Peak MB")
    small_dng, medium_dng, large_dng = (_write_dng(raw, size, directory) for size in (1, 24, 100))
    jpeg, x_trans = medium_dng.with_suffix(".jpg"), directory / "x-trans.dng"
    for dng in (small_dng, medium_dng):
        unrain.write(unrain.read(dng), dng.with_suffix(".jpg"))
    unrain.write(convert_to_x_trans(tile_mosaic(raw, 24)), x_trans)
    report_commands(
        {
            "LibRaw develops 24 MP": (*LIBRAW_COMMAND, medium_dng),
            "24 MP RAW to DNG": (*REMOVE_COMMAND, medium_dng),
            "24 MP RAW to JPEG": (*REMOVE_COMMAND, medium_dng, "--format", "jpg"),
            "24 MP JPEG to JPEG": (*REMOVE_COMMAND, jpeg),
            "24 MP JPEG with its RAW": (*REMOVE_COMMAND, medium_dng, "--reference", jpeg),
            "24 MP X-Trans to DNG": (*REMOVE_COMMAND, x_trans),
            "100 MP RAW to DNG": (*REMOVE_COMMAND, large_dng),
            "1 MP RAW to DNG": (*REMOVE_COMMAND, small_dng),
            "1 MP JPEG to JPEG": (*REMOVE_COMMAND, small_dng.with_suffix(".jpg")),
            "`unrain --help`": (*UNRAIN_COMMAND, "--help"),
        }
    )


def benchmark_tools(raw: unrain.Raw, directory: Path) -> None:
    print_table_header("Case", "Seconds", "Times LibRaw", "Peak MB")
    cases: dict[str, Command] = {}
    for size in (24, 1):
        dng, set_directory = _write_dng(raw, size, directory), directory / f"set-{size}"
        synth_command = (
            *UNRAIN_COMMAND,
            "synth",
            dng,
            "--angles",
            "1",
            "--split",
            "0",
            "0",
            "1",
            "-o",
        )
        run_command((*synth_command, set_directory))
        cases.setdefault("LibRaw develops 24 MP", (*LIBRAW_COMMAND, dng))
        cases |= {
            f"`compare`, {size} MP": (
                *UNRAIN_COMMAND,
                "compare",
                dng,
                "--overwrite",
                "-o",
                f"{dng}.html",
            ),
            f"`evaluate`, a pair of {size} MP": (
                *UNRAIN_COMMAND,
                "evaluate",
                set_directory / "test",
            ),
            f"`synth`, a sample of {size} MP": (*synth_command, directory / "scratch"),
        }
    report_commands(cases, temporary_directory=directory / "scratch")


def benchmark_batch(raw: unrain.Raw, directory: Path) -> None:
    """Time a directory of files, and each of its steps alone in this process."""
    dng, input_directory, derainer = (
        _write_dng(raw, 24, directory),
        directory / "card",
        unrain.Derainer(),
    )
    input_directory.mkdir()
    for index in range(FILE_COUNT):
        shutil.copy(dng, input_directory / f"{index}.dng")
    photo = unrain.read(dng)
    step_seconds = measure_medians(
        {
            "Decoding": partial(unrain.read, dng),
            "Deraining": partial(derainer.remove, photo),
            "Encoding": partial(encode_photo, photo, Format.DNG),
        }
    )
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    [total_seconds] = measure_medians(
        {"": partial(run_command, (*REMOVE_COMMAND, input_directory))}, round_count=1
    ).values()
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_seconds
    print_table_header("For each 24 MP file", "Seconds", "Times the three parts")
    core_count = cpu_seconds / total_seconds
    total_step_seconds = sum(step_seconds.values())
    step_seconds[f"In a directory of {FILE_COUNT}, with {core_count:.1f} cores busy"] = (
        total_seconds / FILE_COUNT
    )
    for name, seconds in step_seconds.items():
        print_row(name, f"{seconds:.2f}", f"{seconds / total_step_seconds:.2f}")


def _write_dng(raw: unrain.Raw, megapixels: int, directory: Path) -> Path:
    unrain.write(tile_mosaic(raw, megapixels), path := directory / f"{megapixels}.dng")
    return path


def report_commands(cases: dict[str, Command], temporary_directory: Path | None = None) -> None:
    """The first case is the baseline. `temporary_directory` is removed after each run."""

    def remove_temporary_directory() -> None:
        if temporary_directory and temporary_directory.exists():
            shutil.rmtree(temporary_directory)

    def run_case(command: Command) -> None:
        run_command(command)
        remove_temporary_directory()

    peak_megabytes = {}
    for name, command in cases.items():
        peak_megabytes[name] = measure_peak_megabytes(command)
        remove_temporary_directory()
    times = measure_medians({name: partial(run_case, command) for name, command in cases.items()})
    baseline = next(iter(times.values()))
    for name, seconds in times.items():
        print_row(
            name, f"{seconds:.2f}", f"{seconds / baseline:.1f}", f"{peak_megabytes[name]:.0f}"
        )

"""Videos and a burst, as whole processes. Needs ffmpeg."""

import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from commands import LIBRAW_COMMAND, REMOVE_COMMAND, report_commands
from frames import add_rain, tile_mosaic
from timing import (
    measure_medians,
    measure_peak_megabytes,
    print_row,
    print_table_header,
    run_command,
)

import unrain
from unrain.lab.paper.rain import sample_shower
from unrain.lab.rain.streaks import render

VIDEO_CASES = ((640, 480, 150), (1920, 1080, 30))  # width, height and frame count
BURST_FRAME_COUNT, BURST_SHIFT = 5, 14  # the shift keeps a Bayer phase


def benchmark_sequences(dry_raw: unrain.Raw, directory: Path) -> None:
    print_table_header("Video, H.264", "Model", "Frames a second", "Peak MB")
    for width, height, frame_count in VIDEO_CASES:
        video = directory / f"{height}.mp4"
        _write_video(unrain.develop(dry_raw).to_rgb8(), (width, height), frame_count, video)
        command = (*REMOVE_COMMAND, video, "--model", "fast")
        megabytes = measure_peak_megabytes(command)
        [seconds] = measure_medians({"": partial(run_command, command)}).values()
        case = f"{frame_count} frames of {width}x{height}"
        print_row(case, "`fast`", f"{frame_count / seconds:.1f}", f"{megabytes:.0f}")
    scene, paths = tile_mosaic(dry_raw, 24), []
    for index in range(BURST_FRAME_COUNT):
        frame = replace(scene, mosaic=np.roll(scene.mosaic, index * BURST_SHIFT, (0, 1)))
        paths.append(directory / f"{index}.dng")
        unrain.write(add_rain(frame, index), paths[-1])
    print_table_header("Case", "Seconds", "Times LibRaw", "Peak MB")
    report_commands(
        {
            "LibRaw develops 24 MP": (*LIBRAW_COMMAND, paths[0]),
            "Five 24 MP RAW files, singly": (*REMOVE_COMMAND, *paths),
            "The same with `--burst`": (*REMOVE_COMMAND, "--burst", *paths),
        }
    )


def _write_video(rgb: np.ndarray, size: tuple[int, int], frame_count: int, path: Path) -> None:
    """Write a pan over `rgb`, with new rain in each frame."""
    rng, (width, height) = np.random.default_rng(0), size
    scene = cv2.resize(rgb, (width + frame_count, height), interpolation=cv2.INTER_AREA)
    shower, frames = sample_shower(rng, 0, 1), []
    for index in range(frame_count):
        view, coverage = scene[:, index : index + width], render(shower, (height, width), rng)
        frames.append(np.rint(view + coverage[..., None] * (255 - view)).astype(np.uint8))
    source = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-i", "-")
    command = ("ffmpeg", *source, "-pix_fmt", "yuv420p", "-crf", "18", path)
    subprocess.run(command, input=np.stack(frames).tobytes(), check=True, capture_output=True)

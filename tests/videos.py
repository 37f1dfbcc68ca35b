"""Clips that ffmpeg writes and reads, and a `Derainer` whose sequence results are known."""

import json
import subprocess
import weakref
from collections import deque
from dataclasses import replace

import numpy as np

import unrain
from unrain.engine.photos import get_samples
from unrain.sequence.remover import FrameResult

PATCH = np.s_[8:16, 8:24]
TEST_SOURCE = "-f lavfi -i testsrc2=s=64x48:r=10:d=1"


class PatchDerainer(unrain.Derainer):
    """Halves `PATCH` in each frame from `first_rainy_index` on, and reads three frames ahead."""

    def __init__(self, first_rainy_index=0):
        super().__init__("fast")
        self.first_rainy_index, self.sequences, self.max_live_count = first_rainy_index, [], 0

    def process_sequence(self, frames, strength=1.0, *, masks=()):
        """Record in `sequences` the first sample of each of `frames`."""
        self.sequences.append(first_samples := [])
        pending_frames, live_frames = deque(), weakref.WeakSet()
        for frame in frames:
            live_frames.add(frame)
            self.max_live_count = max(self.max_live_count, len(live_frames))
            pending_frames.append((len(first_samples), frame))
            first_samples.append(int(get_samples(frame).flat[0]))
            del frame
            if len(pending_frames) > 3:
                yield self.process_frame(*pending_frames.popleft(), strength)
        while pending_frames:
            yield self.process_frame(*pending_frames.popleft(), strength)

    def process_frame(self, index, frame, strength):
        fallback = None if index else "a cut"
        if index < self.first_rainy_index:
            return FrameResult(frame, 0.0, 0.0, fallback)
        samples = get_samples(frame).copy()
        samples[PATCH] //= 2
        field = "mosaic" if isinstance(frame, unrain.Raw) else "pixels"
        return FrameResult(replace(frame, **{field: samples}), 1.0, strength, fallback)


def run_ffmpeg(*arguments):
    """Return the standard output of ffmpeg. Each string of `arguments` is split at spaces."""
    words = [word for a in arguments for word in (a.split() if isinstance(a, str) else [a])]
    result = subprocess.run(["ffmpeg", "-v", "error", "-y", *words], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout


def probe_video(path):
    """Return ffprobe's format, chapters and streams. Each stream has its frames and packets."""
    sections = ["-show_format", "-show_chapters", "-show_streams", "-show_frames", "-show_packets"]
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_data_hash", "crc32", *sections, path]
    document = json.loads(subprocess.check_output(command).decode(errors="replace"))
    for stream in document["streams"]:
        items = [
            i for i in document["packets_and_frames"] if i.get("stream_index") == stream["index"]
        ]
        stream["frames"] = [item for item in items if item["type"] == "frame"]
        stream["hashes"] = [item["data_hash"] for item in items if item["type"] == "packet"]
        stream["times"] = [float(frame.get("pts_time", 0)) for frame in stream["frames"]]
    return document


def decode_video(path, pixel_format, shape, options=""):
    """Return the frames of `path`, decoded by ffmpeg, in an array of shape ``(-1, *shape)``."""
    output_options = f"{options} -fps_mode passthrough -pix_fmt {pixel_format} -f rawvideo -"
    content = run_ffmpeg("-i", path, output_options)
    dtype = np.uint16 if pixel_format.endswith("le") else np.uint8
    return np.frombuffer(content, dtype).reshape(-1, *shape).astype(int)

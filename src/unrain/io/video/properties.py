"""What a video's header and first frame say about it."""

from contextlib import closing
from pathlib import Path
from typing import Any

from unrain.io.video.frames import get_orientation
from unrain.io.video.library import av
from unrain.io.video.read import decode_frames, list_video_streams, open_video
from unrain.io.video.write import XMP_TAG

_HDR_TRANSFERS = {16: "PQ", 18: "HLG"}


def read_properties(path: Path) -> dict[str, Any]:
    """Return the JSON-serialisable properties of the video `path` and its first video stream."""
    with open_video(path) as container:
        stream = list_video_streams(container)[0]
        with closing(decode_frames(path, stream.index)) as frames:
            frame = next(frames)
        rate = stream.average_rate or stream.guessed_rate
        return {
            "width": frame.width,
            "height": frame.height,
            "orientation": get_orientation(frame),
            "codec": stream.cctx.codec.canonical_name,
            "pixel_format": frame.format.name,
            "bits": frame.format.components[0].bits,
            "hdr": _HDR_TRANSFERS.get(frame.color_trc),
            "interlaced": frame.interlaced_frame,
            "pixel_aspect": round(float(stream.sample_aspect_ratio or 1), 4),
            "frame_count": stream.frames or None,
            "frame_rate": round(float(rate), 3) if rate else None,
            "duration": container.duration / av.time_base if container.duration else None,
            "streams": [stream.type for stream in container.streams],
            "metadata": sorted(container.metadata),
        }


def read_matroska_packet(path: Path) -> bytes:
    """Return the XMP packet that `write_video` stored in the Matroska file `path`, if any."""
    with open_video(path) as container:
        return container.metadata.get(XMP_TAG, "").encode(errors="replace")

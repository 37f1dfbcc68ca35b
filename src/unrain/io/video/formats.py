"""The video containers, by extension."""

from pathlib import Path

MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
"""FFmpeg's name of the container for each output extension."""
VIDEO_SUFFIXES = {
    *MUXERS,
    *(".webm", ".3gp", ".qt"),  # variants of those containers
    *(".avi", ".flv", ".m2ts", ".mpeg", ".mpg", ".mts", ".mxf", ".wmv"),  # recognised, unsupported
}


def is_video_name(path: Path) -> bool:
    """Return whether `path` has the extension of a video."""
    return path.suffix.lower() in VIDEO_SUFFIXES

"""Copying streams from one container into another, without decoding them."""

import io
import mimetypes
from pathlib import Path

from unrain.errors import UnsupportedError
from unrain.io.video.library import av
from unrain.io.video.read import iterate_packets, open_video


class StreamCopier:
    """A new stream of `output` for the packets of `source`."""

    def __init__(self, output: av.container.OutputContainer, source: av.stream.Stream) -> None:
        self.stream = _add_copy(output, source)
        self._has_edit_list = output.format.name != "matroska"
        self._last_dts: int | None = None
        self._has_started = False

    def convert_packet(self, packet: "av.Packet[av.stream.Stream]") -> bool:
        """Move `packet` to the new stream, and return whether it must be written."""
        if not packet.size or (packet.is_discard and not self._is_preroll(packet)):
            return False
        self._has_started |= not packet.is_discard
        if packet.dts is not None:
            if self._last_dts is not None and packet.dts <= self._last_dts and self._has_edit_list:
                packet.dts = self._last_dts + 1  # unlike Matroska, MP4 needs increasing timestamps
                packet.pts = max(packet.pts or 0, packet.dts)
            self._last_dts = packet.dts
        packet.stream = self.stream
        return True

    def _is_preroll(self, packet: "av.Packet[av.stream.Stream]") -> bool:
        """Return whether to keep `packet`, which the source's edit list hides.

        MP4 can hide the packets before the start again. Matroska gets only the last of them, which
        primes the audio decoder.
        """
        is_last = (packet.pts or 0) + (packet.duration or 0) >= 0
        return not self._has_started and (self._has_edit_list or is_last)


def is_cover_art(stream: av.stream.Stream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def is_metadata_track(stream: av.stream.Stream) -> bool:
    """Return whether `stream` holds chapters or a start timecode, which muxers write from tags."""
    is_timecode = "timecode" in stream.metadata and stream.frames <= 1
    return stream.type == "data" and (is_timecode or stream.discard == av.stream.Discard.all)


def can_copy(stream: av.stream.Stream, muxer: str) -> bool:
    """Return whether the container `muxer` can hold the packets of `stream`."""
    if stream.type in ("data", "unknown") and stream.name != "bin_data":
        return False  # FFmpeg would write it without its sample description
    try:
        with av.open(io.BytesIO(), "w", muxer) as output:
            if stream.type == "attachment":
                return muxer == "matroska"
            _add_copy(output, stream)
            output.start_encoding()
    except (ValueError, av.FFmpegError):
        return False
    return True


def check_omission(stream: av.stream.Stream, path: Path, muxer: str) -> str:
    """Return a description of `stream`, which `muxer` cannot hold, if the output may lack it.

    Raises `UnsupportedError` for audio and subtitles that FFmpeg can read.
    """
    name = stream.name or stream.metadata.get("handler_name") or "unknown codec"
    description = f"{stream.type} stream {stream.index} ({name})"
    if stream.type in ("audio", "subtitle") and stream.cctx is not None:
        suffixes = ".mp4 or .mov" if muxer == "matroska" else ".mkv"
        cause = f"{muxer} cannot hold its {description}; give `output` the extension {suffixes}"
        raise UnsupportedError(cause, path)
    return description


def attach_cover_art(output: av.container.OutputContainer, path: Path, index: int) -> None:
    """Add the cover art in stream `index` of `path` to the Matroska `output`, as an attachment."""
    with open_video(path) as container:
        stream = container.streams[index]
        name = stream.metadata.get("filename", f"cover.{'png' if stream.name == 'png' else 'jpg'}")
        mime_type = stream.metadata.get("mimetype") or mimetypes.guess_file_type(name)[0] or ""
        output.add_attachment(
            name, mime_type, bytes(next(iterate_packets(path, container, stream)))
        )


def _add_copy(output: av.container.OutputContainer, source: av.stream.Stream) -> av.stream.Stream:
    stream = output.add_stream_from_template(source, opaque=True)
    if stream.cctx and source.cctx and source.cctx.codec.canonical_name == "prores":
        stream.cctx.codec_tag = source.cctx.codec_tag  # it is the profile
    return stream

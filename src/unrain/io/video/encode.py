"""Choosing and running the encoder of a video stream."""

import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import cast

from unrain.errors import UnsupportedError
from unrain.io.video import frames
from unrain.io.video.library import av
from unrain.photo.threads import get_thread_limit

_ENCODERS = {"h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9"}
_ENCODERS |= {"prores": "prores_ks", "ffv1": "ffv1"}
# Without B-frames, the container stores variable frame durations exactly.
_OPTIONS = {
    "h264": {"crf": "12", "preset": "superfast", "bf": "0"},
    "hevc": {"crf": "12", "preset": "ultrafast", "bf": "0"},
    "vp9": {"crf": "10", "deadline": "realtime", "cpu-used": "6", "row-mt": "1", "g": "120"},
    "prores": {"vendor": "apl0"},
    "ffv1": {"level": "3", "g": "1"},
}
_PRORES_PROFILES = {"ap4h": "4444", "ap4x": "4444xq"}
_MIN_HEVC_SIDE = 16
_DEFAULT_FRAME_RATE = 25


class StreamEncoder:
    """A new stream of `output` that replaces `source`, whose frames are like `first_frame`."""

    def __init__(
        self,
        output: av.container.OutputContainer,
        source: av.VideoStream,
        first_frame: av.VideoFrame,
    ) -> None:
        source_codec = source.cctx.codec.canonical_name
        codec, pixel_format = _choose_codec(output, source_codec, first_frame)
        # A template copies all side data, which must not declare Dolby Vision without its frames'.
        has_stale_data = (
            output.format.name == "matroska" and "dovi_conf" in source.cctx.coded_side_data
        )
        if codec == source_codec and not has_stale_data:
            self.stream = output.add_stream_from_template(source, opaque=True)
            context = av.CodecContext.create(_ENCODERS[codec], "w")
        else:
            self.stream = cast(av.VideoStream, output.add_stream(_ENCODERS[codec]))
            self.stream.set_display_matrix(frames.get_display_matrix(first_frame))
            context = self.stream.cctx
        self._context = cast(av.VideoCodecContext, context)
        self._context.pix_fmt = pixel_format
        self._context.options.update(_build_options(codec, source, first_frame))
        _copy_properties(source, first_frame, self._context, codec)
        self._context.open()
        if self.stream.cctx is not context:
            for name in ("width", "height", "pix_fmt", "extradata"):
                setattr(self.stream.cctx, name, getattr(context, name))
            if codec == "prores":
                self.stream.cctx.codec_tag = context.codec_tag
        self.stream.time_base = source.time_base
        self._default_duration = max(round(1 / (self._context.framerate * source.time_base)), 1)
        self._durations: dict[int | None, int] = {}
        self._last_pts: int | None = None

    def encode_frame(self, frame: av.VideoFrame | None) -> Iterator["av.Packet[av.stream.Stream]"]:
        """Yield the packets that `frame` completes, or all remaining ones if it is None."""
        if frame is not None:
            frame.pict_type = av.video.frame.PictureType.NONE  # the source's would be forced
            frame.pts = self._last_pts = self._choose_pts(frame)
            frame.time_base = self._context.time_base
            self._durations[frame.pts] = frame.duration or self._default_duration
        for packet in self._context.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            packet.stream = self.stream
            yield packet

    def _choose_pts(self, frame: av.VideoFrame) -> int:
        """Return the timestamp of `frame`, or the next possible one if it does not increase."""
        pts = frame.best_effort_timestamp
        if self._last_pts is None:
            return pts or 0
        return (
            self._last_pts + self._default_duration if pts is None else max(pts, self._last_pts + 1)
        )


def _choose_codec(
    output: av.container.OutputContainer, source_codec: str, frame: av.VideoFrame
) -> tuple[str, str]:
    """Return the codec and the pixel format that are closest to `source_codec` and `frame`."""
    format, bit_depth = frame.format, frame.format.components[0].bits
    row_step, column_step = frames.get_subsampling(format)
    is_aligned = not (frame.height % row_step or frame.width % column_step)
    has_alpha = any(component.is_alpha for component in format.components)
    codecs = [source_codec, *(("h264", "hevc") if bit_depth == 8 else ("hevc", "h264")), "ffv1"]
    for codec in codecs:
        is_mpeg = codec in ("h264", "hevc")
        if _ENCODERS.get(codec) not in output.supported_codecs or (is_mpeg and has_alpha):
            continue
        if codec == "hevc" and min(frame.width, frame.height) < _MIN_HEVC_SIDE:
            continue
        if codec == "vp9" and output.format.name == "mov":
            continue
        names = (
            [format.name] if is_aligned or not is_mpeg else []
        )  # those crop whole chroma samples
        names.append(frames.build_full_format(format, 10 if codec == "prores" else bit_depth))
        supported_names = {f.name for f in av.Codec(_ENCODERS[codec], "w").video_formats or ()}
        if name := next((name for name in names if name in supported_names), None):
            return codec, name
    cause = f"{output.format.name} has no encoder for the pixel format {format.name}"
    raise UnsupportedError(f"{cause}; give `output` the extension .mkv")


def _copy_properties(
    source: av.VideoStream, frame: av.VideoFrame, context: av.VideoCodecContext, codec: str
) -> None:
    """Give the encoder `context` the geometry, timing and colour tags of `source` and `frame`."""
    context.width, context.height, context.time_base = frame.width, frame.height, source.time_base
    context.framerate = source.average_rate or source.guessed_rate or _DEFAULT_FRAME_RATE
    if aspect_ratio := source.sample_aspect_ratio or source.cctx.sample_aspect_ratio:
        context.sample_aspect_ratio = aspect_ratio
    for name in ("color_range", "color_primaries", "color_trc", "colorspace"):
        setattr(context, name, getattr(frame, name))
    context.chroma_sample_location = frame.chroma_location
    context.field_order, context.bit_rate = source.cctx.field_order, 0
    context.thread_count, context.thread_type = get_thread_limit() or 0, "AUTO"
    flags = av.codec.context.Flags
    context.flags |= flags.global_header
    if frame.interlaced_frame and codec in ("h264", "prores") and frame.height % 4 == 0:
        context.flags |= flags.interlaced_dct | flags.interlaced_me


def _build_options(codec: str, source: av.VideoStream, frame: av.VideoFrame) -> dict[str, str]:
    """Return the encoder options for `codec`, with the static HDR metadata of `frame`."""
    options, parameters = dict(_OPTIONS[codec]), ["log-level=none"] * (codec == "hevc")
    if codec == "hevc" and (thread_limit := get_thread_limit()):
        parameters += [f"pools={thread_limit}", "frame-threads=1"]  # `thread_count` sets no pool
    if codec == "prores":
        is_full = frames.get_subsampling(frame.format) == (1, 1)
        options["profile"] = _PRORES_PROFILES.get(
            source.cctx.codec_tag, "4444" if is_full else "hq"
        )
    if display := _format_mastering_display(frame):
        parameters.append(f"{'master' if codec == 'hevc' else 'mastering'}-display={display}")
    if (light_level := frame.side_data.get("CONTENT_LIGHT_LEVEL")) is not None:
        levels = ",".join(map(str, struct.unpack_from("=2I", bytes(light_level))))
        parameters.append(f"{'max-cll' if codec == 'hevc' else 'cll'}={levels}")
    if codec in ("h264", "hevc") and parameters:
        options[f"{_ENCODERS[codec].removeprefix('lib')}-params"] = ":".join(parameters)
    return options


def _format_mastering_display(frame: av.VideoFrame) -> str | None:
    """Return the SMPTE ST 2086 metadata of `frame` in the syntax of x264 and x265, if complete."""
    if (side_data := frame.side_data.get("MASTERING_DISPLAY_METADATA")) is None:
        return None
    *terms, has_primaries, has_luminance = struct.unpack_from("=22i", bytes(side_data))
    if not (has_primaries and has_luminance and all(terms[1::2])):
        return None
    values = list(map(Fraction, terms[::2], terms[1::2]))
    red, green, blue, white = (
        f"({round(50000 * values[index])},{round(50000 * values[index + 1])})"
        for index in range(0, 8, 2)
    )
    return f"G{green}B{blue}R{red}WP{white}L({round(10000 * values[9])},{round(10000 * values[8])})"

"""Writing a copy of a video in which frames are edited."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import repeat
from pathlib import Path
from typing import BinaryIO

from unrain.errors import OutputError
from unrain.io.files import open_regular_file
from unrain.io.provenance import Provenance
from unrain.io.video import containers, streams
from unrain.io.video.encode import StreamEncoder
from unrain.io.video.frames import Edit, normalise_frame
from unrain.io.video.library import av
from unrain.io.video.read import PacketDecoder, Track, decode_frames, iterate_packets, open_video

type Edits = Iterator[Edit | None]
"""An item for each picture of `iterate_pictures`, which is None if that is unchanged."""

XMP_TAG = "XMP"
"""The global Matroska tag that holds the provenance."""
_BRAND_TAGS = re.compile(rf"major_brand|minor_version|compatible_brands|encoder|{XMP_TAG}", re.I)
_STATISTICS_TAGS = re.compile(r"(encoder|BPS|DURATION|NUMBER_OF_\w+|_STATISTICS_\w+)(-\w+)?", re.I)


class _Transcoder:
    """Decodes the packets of `track`, applies `edits`, and encodes them into `output`."""

    def __init__(
        self,
        output: av.container.OutputContainer,
        source: av.VideoStream,
        track: Track,
        edits: Edits,
    ) -> None:
        with closing(decode_frames(track.path, track.index)) as frames:
            first_frame = normalise_frame(next(frames), track.size, track.pixel_format)
        self._encoder = StreamEncoder(output, source, first_frame)
        self._decoder, self._track, self._edits = PacketDecoder(track.path, source), track, edits
        self.stream = self._encoder.stream

    def transcode_packet(
        self, packet: "av.Packet[av.stream.Stream] | None"
    ) -> Iterator["av.Packet[av.stream.Stream]"]:
        """Yield the output packets that `packet` completes, or all remaining ones if it is None."""
        if packet is None:
            yield from self._encoder.encode_frame(None)
            return
        track = self._track
        for frame in self._decoder.decode_packet(packet):
            frame = normalise_frame(frame, track.size, track.pixel_format)
            track.converter.apply_edits(
                frame, [next(self._edits) for _ in track.converter.field_rows]
            )
            yield from self._encoder.encode_frame(frame)


def list_omitted_streams(path: Path, muxer: str, tracks: list[Track]) -> dict[int, str]:
    """Return the description, by index, of each stream of `path` that `write_video` omits.

    Raises `UnsupportedError` if `muxer` cannot hold an audio or subtitle stream.
    """
    with open_video(path) as container:
        return {
            stream.index: streams.check_omission(stream, path, muxer)
            for stream in container.streams
            if stream.index not in (track.index for track in tracks)
            and not (streams.is_metadata_track(stream) or streams.is_cover_art(stream))
            and not streams.can_copy(stream, muxer)
        }


def write_video(
    path: Path,
    file: BinaryIO,
    muxer: str,
    edits: Mapping[Track, Edits | None],
    provenance: Provenance,
) -> dict[int, str]:
    """Write the video `path` into the empty, seekable `file`, in the container `muxer`.

    `edits` has every track. One whose value is None is copied if `muxer` allows it, as are the
    other streams, the timestamps and the metadata. Returns `list_omitted_streams`.
    """
    with open_regular_file(path) as source_file:
        is_from_matroska = containers.check_container(source_file) == "matroska"
        boxes = None if is_from_matroska else containers.read_metadata_boxes(source_file)
    packet = provenance.build_packet(boxes.xmp if boxes else b"")
    with open_video(path) as source:
        if (
            boxes
            and muxer == "mp4"
            and not all(streams.can_copy(s, muxer) for s in source.streams.audio if s.cctx)
        ):
            muxer = "mov"  # security cameras put G.711 in MP4, which FFmpeg writes only as MOV
        omitted_streams = list_omitted_streams(path, muxer, list(edits))
        options = {}
        if muxer != "matroska" and not (boxes or any(map(streams.is_cover_art, source.streams))):
            options["movflags"] = "use_metadata_tags"  # keeps every tag, but excludes cover art
        try:
            with av.open(file, "w", muxer, container_options=options) as output:
                output.metadata.update(_omit_tags(source.metadata, _BRAND_TAGS))
                if muxer == "matroska":
                    output.metadata[XMP_TAG] = packet.decode(errors="replace")
                output.set_chapters(source.chapters())
                _write_streams(path, source, output, edits, omitted_streams)
        except av.FFmpegError as error:
            raise OutputError(f"cannot be written as {muxer}: {error.strerror}") from error
    if muxer != "matroska":
        boxes = boxes or containers.read_metadata_boxes(file)
        containers.write_metadata_boxes(file, boxes._replace(xmp=packet), muxer)
    return omitted_streams


def _write_streams(
    path: Path,
    source: av.container.InputContainer,
    output: av.container.OutputContainer,
    edits: Mapping[Track, Edits | None],
    omitted_streams: Mapping[int, str],
) -> None:
    muxer, writers = output.format.name, dict[int, _Transcoder | streams.StreamCopier]()
    for stream in source.streams:
        if stream.index in omitted_streams or streams.is_metadata_track(stream):
            continue
        if streams.is_cover_art(stream) and muxer == "matroska":
            continue
        writers[stream.index] = writer = _create_writer(output, stream, edits)
        stale_tags = _STATISTICS_TAGS if isinstance(writer, _Transcoder) else None
        writer.stream.metadata.update(_omit_tags(stream.metadata, stale_tags))
        writer.stream.disposition = stream.disposition
        if isinstance(stream, av.VideoStream) and isinstance(writer.stream, av.VideoStream):
            _set_sample_description(writer.stream.cctx, stream, muxer)
    for stream in filter(streams.is_cover_art, source.streams if muxer == "matroska" else ()):
        streams.attach_cover_art(output, path, stream.index)
    output.start_encoding()
    for packet in iterate_packets(path, source):
        match writers.get(packet.stream_index):
            case _Transcoder() as transcoder:
                output.mux(list(transcoder.transcode_packet(packet)))
            case streams.StreamCopier() as copier if copier.convert_packet(packet):
                output.mux(packet)
    for writer in writers.values():
        if isinstance(writer, _Transcoder):
            output.mux(list(writer.transcode_packet(None)))


def _create_writer(
    output: av.container.OutputContainer,
    stream: av.stream.Stream,
    edits: Mapping[Track, Edits | None],
) -> _Transcoder | streams.StreamCopier:
    track = next((track for track in edits if track.index == stream.index), None)
    if not track or not isinstance(stream, av.VideoStream):
        return streams.StreamCopier(output, stream)
    if edits[track] or track.has_hidden_frames or not streams.can_copy(stream, output.format.name):
        return _Transcoder(output, stream, track, edits[track] or repeat(None))
    return streams.StreamCopier(output, stream)


def _set_sample_description(
    context: av.VideoCodecContext, source: av.VideoStream, muxer: str
) -> None:
    """Set what `muxer` reads from the `context` of the stream that replaces `source`."""
    if source.sample_aspect_ratio and not context.is_open:
        context.sample_aspect_ratio = source.sample_aspect_ratio
    if context.codec.canonical_name == "hevc" and muxer != "matroska":
        context.codec_tag = "hvc1"  # Apple's players refuse FFmpeg's default


def _omit_tags(tags: Mapping[str, str], pattern: re.Pattern[str] | None) -> dict[str, str]:
    return {name: text for name, text in tags.items() if not (pattern and pattern.fullmatch(name))}

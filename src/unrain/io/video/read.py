"""Opening a video, checking it against the limits, and decoding its frames."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from unrain.errors import CorruptError, UnsupportedError, error_context
from unrain.io.files import open_regular_file
from unrain.io.video.containers import check_container
from unrain.io.video.frames import FrameConverter, choose_planar_format, normalise_frame
from unrain.io.video.library import av
from unrain.io.video.matroska import check_elements
from unrain.photo.picture import Picture

MAX_MEGAPIXELS, MAX_HOURS = 36, 24
_DISPOSITION = av.stream.Disposition
_STILL_DISPOSITIONS = (
    _DISPOSITION.attached_pic | _DISPOSITION.timed_thumbnails | _DISPOSITION.still_image
)


@dataclass(frozen=True)
class Track:
    """A video stream of the file `path`, as `scan_tracks` finds it."""

    path: Path
    index: int
    frame_count: int
    size: tuple[int, int]
    """The width and height of its largest key frame. Every frame is scaled to that."""
    pixel_format: str
    """The planar format that every frame is converted to."""
    has_hidden_frames: bool
    """Whether an edit list hides some of its packets."""
    converter: FrameConverter


@contextmanager
def open_video(path: Path) -> Iterator[av.container.InputContainer]:
    """Yield the demuxer of `path`, after the checks that need only its header."""
    with open_regular_file(path) as file:
        demuxer = "matroska" if check_container(file) == "matroska" else "mov"
    with _translate_errors(path):
        # Probing the format would accept a playlist, which names other files and URLs.
        container = av.open(f"file:{path.absolute()}", "r", demuxer)
    with container:
        with error_context(path):
            _check_header(container)
        yield container


def list_video_streams(container: av.container.InputContainer) -> list[av.VideoStream]:
    """Return the video streams of `container`, except cover art and thumbnails."""
    return [s for s in container.streams.video if not s.disposition & _STILL_DISPOSITIONS]


def iterate_packets(
    path: Path, container: av.container.InputContainer, *streams: av.stream.Stream
) -> Iterator["av.Packet[av.stream.Stream]"]:
    """Yield the packets of `streams` in `container`, then an empty one for each stream."""
    with _translate_errors(path):
        yield from container.demux(*streams)


class PacketDecoder:
    """Decodes the packets of `stream`, and raises `CorruptError` for a damaged frame."""

    def __init__(self, path: Path, stream: av.VideoStream) -> None:
        self._path, self._context, self._has_key_frame = path, stream.cctx, False
        self._context.thread_count = 1  # slice threads do not report concealed errors
        self._context.options["max_pixels"] = str(2 * MAX_MEGAPIXELS * 10**6)

    def decode_packet(self, packet: "av.Packet[av.stream.Stream]") -> list[av.VideoFrame]:
        """Return the frames that `packet` completes; none before the first key frame."""
        self._has_key_frame |= packet.is_keyframe
        if not self._has_key_frame:
            return []
        location = f" near {float(packet.pts * packet.time_base):.2f} s" if packet.pts else ""
        with _translate_errors(self._path, location):
            frames = self._context.decode(packet)
            for frame in frames:
                _check_frame_size(frame.width, frame.height)
            if packet.is_corrupt or any(f.is_corrupt or f.decode_error_flags for f in frames):
                raise CorruptError(f"damaged video{location} (a frame has decoding errors)")
        return frames


def scan_tracks(path: Path) -> list[Track]:
    """Return a track for each video stream of `path`. Only key frames are decoded."""
    with open_regular_file(path) as file:
        if check_container(file) == "matroska":
            check_elements(file)
    with open_video(path) as container:
        indices = [stream.index for stream in list_video_streams(container)]
    return [_scan_track(path, index) for index in indices]


def iterate_pictures(track: Track) -> Generator[Picture]:
    """Yield each frame of `track` as a picture, or as two if it is interlaced."""
    with closing(decode_frames(track.path, track.index)) as frames:
        for frame in frames:
            frame = normalise_frame(frame, track.size, track.pixel_format)
            yield from track.converter.extract_pictures(frame)


def read_frames(path: str | PathLike[str]) -> Iterator[Picture]:
    """Yield the frames of the first video stream of `path`, in presentation order.

    Each has the video's orientation, and uint8 pixels, or uint16 from more than 8 bits.
    An interlaced frame is yielded as its two fields, each of half the height.
    """
    yield from iterate_pictures(scan_tracks(Path(path))[0])


def decode_frames(path: Path, index: int) -> Generator[av.VideoFrame]:
    """Yield the frames of the stream `index` of `path`. Raises `CorruptError` if it has none."""
    with open_video(path) as container:
        stream, frame_count = _get_video_stream(container, index), 0
        decoder = PacketDecoder(path, stream)
        for packet in iterate_packets(path, container, stream):
            frames = decoder.decode_packet(packet)
            frame_count += len(frames)
            yield from frames
    if not frame_count:
        raise CorruptError(f"damaged video: stream {index} has no decodable frame", path)


def _scan_track(path: Path, index: int) -> Track:
    with closing(decode_frames(path, index)) as frames:
        first_frame = next(frames)
    sizes, frame_count, has_hidden_frames = {(first_frame.width, first_frame.height)}, 0, False
    with open_video(path) as container, error_context(path):
        stream = _get_video_stream(container, index)
        for packet in iterate_packets(path, container, stream):
            frame_count += packet.size > 0 and not packet.is_discard
            has_hidden_frames |= packet.is_discard
            if packet.is_corrupt:
                raise CorruptError(f"truncated or damaged after {frame_count - 1} frames")
            if packet.is_keyframe:
                with _translate_errors(path, f" at frame {frame_count}"):
                    stream.cctx.decode(packet)
                _check_frame_size(stream.cctx.width, stream.cctx.height)
                sizes.add((stream.cctx.width, stream.cctx.height))
        size = max(sizes, key=lambda size: size[0] * size[1])
        pixel_format = choose_planar_format(first_frame.format)
        converter = FrameConverter(normalise_frame(first_frame, size, pixel_format))
    return Track(path, index, frame_count, size, pixel_format, has_hidden_frames, converter)


def _get_video_stream(container: av.container.InputContainer, index: int) -> av.VideoStream:
    return next(stream for stream in container.streams.video if stream.index == index)


def _check_header(container: av.container.InputContainer) -> None:
    if not (streams := list_video_streams(container)):
        raise UnsupportedError("it has no video stream")
    if (hours := (container.duration or 0) / av.time_base / 3600) > MAX_HOURS:
        raise UnsupportedError(f"{hours:.1f} hours is over the limit of {MAX_HOURS} for a video")
    for stream in streams:
        if stream.cctx is None:
            raise UnsupportedError(f"the codec of video stream {stream.index} has no decoder")
        _check_frame_size(stream.cctx.width, stream.cctx.height)
        side_data = stream.cctx.coded_side_data
        if "encryption_init_info" in side_data:
            raise UnsupportedError("the video is encrypted")
        if side_data.get("dovi_conf", b"")[2:3] == b"\5":
            raise UnsupportedError("Dolby Vision profile 5 has no base layer in standard colours")


def _check_frame_size(width: int, height: int) -> None:
    if width * height > MAX_MEGAPIXELS * 10**6:
        limit = f"the limit of {MAX_MEGAPIXELS} MP for a video"
        raise UnsupportedError(f"{width} x {height} is over {limit}")


@contextmanager
def _translate_errors(path: Path, location: str = "") -> Iterator[None]:
    """As `error_context`, and raise FFmpeg's errors as `CorruptError`."""
    with error_context(path):
        try:
            yield
        except MemoryError:
            raise
        except av.FFmpegError as error:
            raise CorruptError(f"damaged video{location} ({error.strerror})") from error

"""Decoding a video file with PyAV: its frames in order, upright, each with its time."""

import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mxinspect.cpus import count_usable_cpus
from mxinspect.errors import InputError, install_hint
from mxinspect.inputs.types import BadSample, Reason, check_size
from mxinspect.media.colours import convert_to_rgb, needs_own_conversion
from mxinspect.media.sampling import SECOND
from mxinspect.types import Array

try:
    import av
except ImportError:
    raise InputError(f"To read video, {install_hint('video')}.") from None

_MAJOR_VERSION = int(av.__version__.partition(".")[0])
if _MAJOR_VERSION < 17:  # pip does not enforce an extra's bound on a PyAV that is already there
    raise InputError(
        f"PyAV {av.__version__} gives wrong colours for most videos. "
        "Upgrade it with: pip install 'av>=17'"
    )

# Before PyAV 19, which dropped this argument, a title that is not UTF-8 was an error.
_LAX_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if _MAJOR_VERSION < 19 else {}
# Other formats are refused: a playlist would make FFmpeg open whatever it names.
_FORMATS = "asf,avi,flv,h264,hevc,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg"
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}
_INDEXED_FORMATS = ("mov", "matroska")  # in others, times may jump back and seeking is inexact
# These state no duration. FFmpeg estimates one from their clock, which may wrap or jump.
_STREAMED_FORMATS = ("mpeg", "mpegts")
_PACKETS_TO_TELL_STILLS = 250
_MOST_THREADS = 16  # as in FFmpeg, when it counts the CPUs itself
_DEFAULT_RATE = 25
_DURATION_TOLERANCE = SECOND // 4


class Orientation(NamedTuple):
    """How a player must transpose and flip the frames. A step of -1 reverses an axis."""

    transposes: bool = False
    down: int = 1
    across: int = 1


class Frame(NamedTuple):
    """A decoded frame, with the time during which it is shown."""

    start: int
    end: int
    """The time at which the next frame replaces it. Times are in microseconds."""
    picture: Any
    orientation: Orientation

    def to_rgb(self, size: tuple[int, int] | None = None) -> Array:
        """Return the frame as upright RGB, stretched to any height and width. Raises BadSample."""
        transposes, down, across = self.orientation
        height, width = (size[::-1] if transposes else size) if size else (None, None)
        try:
            pixels = convert_to_rgb(self.picture, height, width)
        except MemoryError:
            raise BadSample(Reason.OUT_OF_MEMORY) from None
        except (av.FFmpegError, ValueError):
            raise BadSample(Reason.UNSUPPORTED) from None
        upright = pixels.transpose(1, 0, 2) if transposes else pixels
        return np.ascontiguousarray(upright[::down, ::across])


class Video:
    """A video file. A damaged one gives the frames before the damage, and then raises BadSample."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._track: int | None = None
        with self._open_stream() as stream:
            self.can_seek: bool = stream.container.format.name.startswith(_INDEXED_FORMATS)
            if (first := next(_decode_pictures(stream), None)) is None:
                raise BadSample(Reason.NOT_A_VIDEO)
            self._origin = _read_timestamp(first, stream) or 0
            self._orientation = _read_orientation(first)
            self.has_special_colours = needs_own_conversion(first)
            self.is_first_track: bool = stream.index == _list_tracks(stream.container)[0].index

    def read_frames(self, since: int = 0) -> Iterator[Frame]:
        """Return the frames from the one that is shown at `since`, or from an earlier one."""
        if since and self.can_seek:
            frames = self._decode_frames(since)
            with suppress(BadSample):
                if (first := next(frames, None)) and first.start <= since:
                    return chain([first], frames)
            self.can_seek = False
        return self._decode_frames()

    def count_frames(self) -> tuple[int, Reason | None]:
        """Count the frames without decoding them, and return any damage that ended the count."""
        count = 0
        try:
            with self._open_stream() as stream:
                for packet in _read_packets(stream):
                    count += not packet.is_discard
        except BadSample as damage:
            return count, damage.reason
        return count, None

    def _decode_frames(self, seek: int = 0) -> Iterator[Frame]:
        """Yield the frames from about the time `seek`, each ending where the next one starts."""
        held = None
        try:
            for frame in self._assign_times(seek):
                if held:
                    yield held._replace(end=frame.start)
                held = frame
        except BadSample:
            if held:
                yield held
            raise
        if held:
            yield held

    def _assign_times(self, seek: int) -> Iterator[Frame]:
        """Yield the decoded frames with strictly increasing start times and estimated ends."""
        with self._open_stream() as stream:
            if seek:
                time = Fraction(seek + self._origin, SECOND)
                stream.container.seek(int(time / stream.time_base), stream=stream)
            is_indexed = stream.container.format.name.startswith(_INDEXED_FORMATS)
            period = round(SECOND / (stream.guessed_rate or _DEFAULT_RATE))
            origin, last = self._origin, None
            for picture in _decode_pictures(stream):
                clock = _read_timestamp(picture, stream)
                start = (last.end if last else 0) if clock is None else clock - origin
                if last and start <= last.start:
                    if is_indexed:
                        continue
                    origin, start = origin + start - last.end, last.end
                length = _to_microseconds(picture.duration or 0, stream)
                end = start + (length if length > 0 else period)
                last = Frame(start, end, picture, self._orientation)
                yield last

    @contextmanager
    def _open_stream(self) -> Iterator[Any]:
        """Open the video stream for a `with` block, and turn the errors in it into BadSample."""
        failure = Reason.NOT_A_VIDEO
        try:
            if not stat.S_ISREG(self._path.stat().st_mode):  # opening a pipe would wait for ever
                raise BadSample(failure)
            with self._open_container() as container:
                if not (tracks := _list_tracks(container)):
                    raise BadSample(failure)
                if self._track is None:
                    self._track = self._choose_track() if len(tracks) > 1 else tracks[0].index
                if (stream := container.streams[self._track]).codec_context is None:
                    raise BadSample(Reason.UNSUPPORTED)
                check_size(stream.codec_context.width * stream.codec_context.height)
                stream.codec_context.thread_count = min(count_usable_cpus(), _MOST_THREADS)
                stream.codec_context.thread_type, failure = "AUTO", Reason.CORRUPT
                yield stream
        except (FileNotFoundError, NotADirectoryError):
            raise BadSample(Reason.MISSING) from None
        except MemoryError:
            raise BadSample(Reason.OUT_OF_MEMORY) from None
        except PermissionError:
            raise BadSample(Reason.UNREADABLE) from None
        except (av.FFmpegError, OSError, ValueError):
            raise BadSample(failure) from None

    def _open_container(self) -> Any:
        return av.open(f"file:{self._path}", container_options=_OPTIONS, **_LAX_METADATA)

    def _choose_track(self) -> int:
        """Return the index of the default track or else the first, passing over still pictures.

        FFmpeg's own choice would take a still that is marked as the default.
        """
        with self._open_container() as container:
            tracks, counts = _list_tracks(container), Counter[int]()
            packets = (packet for packet in container.demux(tracks) if packet.size)
            with suppress(av.FFmpegError):  # damage is reported when the track is decoded
                for packet in islice(packets, _PACKETS_TO_TELL_STILLS):
                    counts[packet.stream.index] += 1
            default = av.stream.Disposition.default
            best = max(
                tracks, key=lambda each: (counts[each.index] > 1, default in each.disposition)
            )
            return int(best.index)


def _list_tracks(container: Any) -> list[Any]:
    """Return the video streams of a container, apart from cover pictures."""
    cover = av.stream.Disposition.attached_pic
    return [stream for stream in container.streams.video if cover not in stream.disposition]


def _decode_pictures(stream: Any) -> Iterator[Any]:
    """Yield the decoded pictures of a stream, and raise at the first damage after they begin.

    A recording may start with frames that depend on earlier ones. Those are skipped.
    """
    has_begun = False
    for packet in _append_flush_packet(_read_packets(stream)):
        try:
            pictures = stream.decode(packet)
        except av.InvalidDataError:
            if has_begun:
                raise
            continue
        for picture in pictures:
            if not picture.is_corrupt:
                has_begun = True
                yield picture
            elif has_begun:
                raise BadSample(Reason.CORRUPT)


def _append_flush_packet(packets: Iterator[Any]) -> Iterator[Any]:
    """Yield the packets and then None, which flushes the decoder, even if the file is damaged."""
    try:
        yield from packets
    except BadSample:
        yield None
        raise
    yield None


def _read_packets(stream: Any) -> Iterator[Any]:
    """Yield the packets of a stream, and raise BadSample if the file is cut off.

    FFmpeg takes a file that is cut off for a short one, so its stated duration is checked.
    """
    container, reached, step = stream.container, 0, 0
    for packet in container.demux():
        if not packet.size:
            continue
        is_ours = packet.stream.index == stream.index
        # Where transport streams are joined, a whole packet is flagged. The decoder judges those.
        if is_ours and packet.is_corrupt and container.format.name != "mpegts":
            raise BadSample(Reason.TRUNCATED)
        if (time := packet.dts if packet.pts is None else packet.pts) is not None:
            end = _to_microseconds(time + (packet.duration or 0), packet)
            if end > reached:
                step, reached = end - reached if reached else 0, end
        if is_ours:
            yield packet
    if not reached or container.format.name in _STREAMED_FORMATS:
        return
    played = reached - min(0, container.start_time or 0)
    if played + _DURATION_TOLERANCE + step < (container.duration or 0):
        raise BadSample(Reason.TRUNCATED)


def _read_timestamp(picture: Any, stream: Any) -> int | None:
    """Return a picture's time in microseconds, or None if it has none."""
    # AVI stores only the times of decoding.
    time = picture.dts if stream.container.format.name == "avi" else picture.pts
    return None if time is None else _to_microseconds(time, stream)


def _to_microseconds(ticks: int, owner: Any) -> int:
    return int(round(ticks * SECOND * owner.time_base))  # noqa: RUF046 (it is Any)


def _read_orientation(picture: Any) -> Orientation:
    if (matrix := picture.side_data.get("DISPLAYMATRIX")) is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    transposes = abs(b) > abs(a)
    down, across = (b, c) if transposes else (d, a)
    return Orientation(transposes, -1 if down < 0 else 1, -1 if across < 0 else 1)

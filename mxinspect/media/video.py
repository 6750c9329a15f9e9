"""Decoding a video file with PyAV: its frames in order, upright, each with its time."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mxinspect.errors import InputError, install_hint
from mxinspect.inputs.types import BadSample, Reason, check_size
from mxinspect.media.sampling import SECOND
from mxinspect.types import Array

try:
    import av
except ImportError:
    raise InputError(f"To read video, {install_hint('video')}.") from None

# Before PyAV 19, which dropped this argument, a title that is not UTF-8 was an error.
_LAX_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
# Other formats are refused: a playlist would make FFmpeg open whatever it names.
_FORMATS = "asf,avi,flv,h264,hevc,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg"
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}
_INDEXED_FORMATS = ("mov", "matroska")  # in others, times may jump back and seeking is inexact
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
        """Return the frame as upright RGB, stretched to a height and width if they are given."""
        transposes, down, across = self.orientation
        height, width = (size[::-1] if transposes else size) if size else (None, None)
        pixels = self.picture.to_ndarray(
            format="rgb24", height=height, width=width, interpolation="BICUBIC"
        )
        upright = pixels.transpose(1, 0, 2) if transposes else pixels
        return np.ascontiguousarray(upright[::down, ::across])


class Video:
    """A video file. A damaged one gives the frames before the damage, and then raises BadSample."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open_stream() as stream:
            self.can_seek: bool = stream.container.format.name.startswith(_INDEXED_FORMATS)
            if (first := next(_decode_pictures(stream), None)) is None:
                raise BadSample(Reason.NOT_A_VIDEO)
            self._origin = _read_timestamp(first, stream) or 0
            self._orientation = _read_orientation(first)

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
            name = f"file:{self._path}"
            with av.open(name, container_options=_OPTIONS, **_LAX_METADATA) as container:
                cover = av.stream.Disposition.attached_pic
                stream = next(
                    (s for s in container.streams.video if cover not in s.disposition), None
                )
                if stream is None or stream.codec_context is None:
                    raise BadSample(Reason.UNSUPPORTED if stream else failure)
                check_size(stream.codec_context.width * stream.codec_context.height)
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
    if reached and reached + _DURATION_TOLERANCE + step < (container.duration or 0):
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

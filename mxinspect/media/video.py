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
from mxinspect.inputs.batches import SECOND
from mxinspect.inputs.types import BadSample, Reason, check_size
from mxinspect.types import Array

try:
    import av
except ImportError:
    raise InputError(f"To read video, {install_hint('video')}.") from None

# Before PyAV 19, which dropped this argument, a title that is not UTF-8 was an error.
_LENIENCE: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
# Other formats include playlists, which would have FFmpeg open whatever they name.
_FORMATS = "asf,avi,flv,h264,hevc,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg"
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}
_INDEXED = ("mov", "matroska")  # in others the clock may jump back, and seeking is inexact
_USUAL_RATE = 25
_SLACK = SECOND // 4


class Turn(NamedTuple):
    """What the file tells a player to do to its frames."""

    transposes: bool = False
    down: int = 1
    across: int = 1


class Frame(NamedTuple):
    start: int
    end: int
    """When the next one replaces it."""
    picture: Any
    turn: Turn

    def pixels(self, size: tuple[int, int] | None = None) -> Array:
        """Upright RGB, stretched to a height and width if they are given."""
        transposes, down, across = self.turn
        height, width = (size[::-1] if transposes else size) if size else (None, None)
        pixels = self.picture.to_ndarray(
            format="rgb24", height=height, width=width, interpolation="BICUBIC"
        )
        upright = pixels.transpose(1, 0, 2) if transposes else pixels
        return np.ascontiguousarray(upright[::down, ::across])


class Video:
    """Its methods raise BadSample, for a tear only after giving all that comes before it."""

    def __init__(self, path: Path) -> None:
        self._path, self._origin, self._turn = path, 0, Turn()
        with self._opened() as stream:
            self.can_seek: bool = stream.container.format.name.startswith(_INDEXED)
            if (first := next(_pictures(stream), None)) is None:
                raise BadSample(Reason.NOT_A_VIDEO)
            self._origin, self._turn = _clock(first, stream) or 0, _turn_of(first)

    def play(self, since: int = 0) -> Iterator[Frame]:
        """From the frame that is shown at that time, or from an earlier one."""
        if since and self.can_seek:
            frames = self._frames(since)
            with suppress(BadSample):
                if (first := next(frames, None)) and first.start <= since:
                    return chain([first], frames)
            self.can_seek = False
        return self._frames()

    def count_frames(self) -> tuple[int, Reason | None]:
        """Without decoding them. Also why there are no more, if it is torn."""
        count = 0
        try:
            with self._opened() as stream:
                for packet in _packets(stream):
                    count += not packet.is_discard
        except BadSample as tear:
            return count, tear.reason
        return count, None

    def _frames(self, seek: int = 0) -> Iterator[Frame]:
        held = None  # its end is known only with the next one's start
        try:
            for frame in self._timed(seek):
                if held:
                    yield held._replace(end=frame.start)
                held = frame
        except BadSample:
            yield from filter(None, [held])
            raise
        yield from filter(None, [held])

    def _timed(self, seek: int) -> Iterator[Frame]:
        """Each starts after the one before it."""
        with self._opened() as stream:
            if seek:
                time = Fraction(seek + self._origin, SECOND)
                stream.container.seek(int(time / stream.time_base), stream=stream)
            is_indexed = stream.container.format.name.startswith(_INDEXED)
            period = round(SECOND / (stream.guessed_rate or _USUAL_RATE))
            origin, last = self._origin, None
            for picture in _pictures(stream):
                clock = _clock(picture, stream)
                start = (last.end if last else 0) if clock is None else clock - origin
                if last and start <= last.start:
                    if is_indexed:
                        continue
                    origin, start = origin + start - last.end, last.end
                length = _micros(picture.duration or 0, stream)
                last = Frame(start, start + (length if length > 0 else period), picture, self._turn)
                yield last

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Its video stream. The errors of the block become BadSample."""
        failure = Reason.NOT_A_VIDEO
        try:
            if not stat.S_ISREG(self._path.stat().st_mode):  # opening a pipe would wait for ever
                raise BadSample(failure)
            name = f"file:{self._path}"
            with av.open(name, container_options=_OPTIONS, **_LENIENCE) as container:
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


def _pictures(stream: Any) -> Iterator[Any]:
    """A recording may begin amid frames that need earlier ones. Any later damage is a tear."""
    has_begun = False
    for packet in _drained(_packets(stream)):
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


def _drained(packets: Iterator[Any]) -> Iterator[Any]:
    """With the None that makes a decoder give up the frames that it holds, before a tear too."""
    try:
        yield from packets
    except BadSample:
        yield None
        raise
    yield None


def _packets(stream: Any) -> Iterator[Any]:
    """FFmpeg takes a file that is cut off for a short one, so its stated length is checked."""
    container, reached, step = stream.container, 0, 0
    for packet in container.demux():
        if not packet.size:
            continue
        is_ours = packet.stream.index == stream.index
        # Where transport streams are joined, a whole packet is flagged. The decoder judges those.
        if is_ours and packet.is_corrupt and container.format.name != "mpegts":
            raise BadSample(Reason.TRUNCATED)
        if (time := packet.dts if packet.pts is None else packet.pts) is not None:
            end = _micros(time + (packet.duration or 0), packet)
            if end > reached:
                step, reached = end - reached if reached else 0, end
        if is_ours:
            yield packet
    if reached and reached + _SLACK + step < (container.duration or 0):
        raise BadSample(Reason.TRUNCATED)


def _clock(picture: Any, stream: Any) -> int | None:
    """AVI stores only the times of decoding."""
    time = picture.dts if stream.container.format.name == "avi" else picture.pts
    return None if time is None else _micros(time, stream)


def _micros(ticks: int, timed: Any) -> int:
    return int(round(ticks * SECOND * timed.time_base))  # noqa: RUF046 (it is Any)


def _turn_of(picture: Any) -> Turn:
    if (matrix := picture.side_data.get("DISPLAYMATRIX")) is None:
        return Turn()
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    transposes = abs(b) > abs(a)
    down, across = (b, c) if transposes else (d, a)
    return Turn(transposes, -1 if down < 0 else 1, -1 if across < 0 else 1)

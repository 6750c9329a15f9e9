"""`Sampling`: which frames or clips of a video get a row."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mxinspect.inputs.types import BadSample, Reason
from mxinspect.media.decoding import Decoded
from mxinspect.media.resizing import resize_and_crop
from mxinspect.media.transform import Transform
from mxinspect.types import Array

if TYPE_CHECKING:
    from mxinspect.media.video import Frame, Video

SECOND = 1_000_000
"""Within a video, times are whole microseconds from its first frame, which compare exactly."""

_WORTH_SEEKING = 5 * SECOND


class Shot(NamedTuple):
    """The frame or the clip that gives one row. Its times are in seconds."""

    pixels: Array
    """A whole frame, or the stacked frames of a clip, which are already cropped."""
    times: tuple[float, float]
    """When it starts and ends."""
    next_start: float
    """When its first frame ends, and so the earliest time at which the next shot may start."""


class _OpenShot(NamedTuple):
    """A shot whose frames are still being collected."""

    start: int
    first_frame_end: int
    frames: list[Array]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How rows are taken from a video. Outputs store these fields."""

    every: float | None = None
    """The seconds from one row to the next. With None, a video gives the clip in its middle."""
    length: int | None = None
    """The number of frames in a clip. None for a network that takes single images."""
    stretch: tuple[int, int] | None = None
    """The height and width that a clip's frames are given before they are cropped."""

    def read_shots(self, path: Path, transform: Transform, since: float) -> Iterator[Shot]:
        """Decode a video, and yield its shots from the second `since` on. Raises BadSample."""
        from mxinspect.media.video import Video

        video = Video(path.absolute())
        if self.every:
            every, start = round(self.every * SECOND), round(since * SECOND)
            return self._read_regular_shots(video, transform, every, start)
        return self._read_middle_shot(video, transform, is_done=bool(since))

    def _read_regular_shots(
        self, video: Video, transform: Transform, every: int, since: int
    ) -> Iterator[Shot]:
        """Yield a shot that starts at each frame that is shown at a multiple of `every`."""
        due, shots, frames = since + -since % every, deque[_OpenShot](), video.read_frames(since)
        end = 0
        while frame := next(frames, None):
            if (end := frame.end) > due:
                shots.append(_OpenShot(frame.start, end, []))
                due = end + -end % every
            if not shots:
                continue
            pixels = self._convert_frame(frame, transform)
            for shot in shots:
                shot.frames.append(pixels)
            if len(shots[0].frames) == (self.length or 1):
                yield self._finish_shot(shots.popleft(), end)
                if video.can_seek and not shots and due - end > _WORTH_SEEKING:
                    frames = video.read_frames(due)
        if shots and not shots[0].start:  # the whole video is shorter than a clip
            yield self._finish_shot(shots[0], end)

    def _read_middle_shot(
        self, video: Video, transform: Transform, is_done: bool
    ) -> Iterator[Shot]:
        """Yield the clip in the middle of a video. As in GluonCV, the last frame is never used."""
        (count, damage), length = video.count_frames(), self.length or 1
        first = max(0, count - length + 1) // 2
        if not is_done:
            shot, end = None, 0
            for frame in islice(video.read_frames(), first, max(1, min(first + length, count - 1))):
                shot, end = shot or _OpenShot(frame.start, frame.end, []), frame.end
                shot.frames.append(self._convert_frame(frame, transform))
            if not shot:
                raise BadSample(Reason.CORRUPT)
            yield self._finish_shot(shot, end)
        if damage:
            raise BadSample(damage)

    def _convert_frame(self, frame: Frame, transform: Transform) -> Array:
        """Return a frame's pixels. Those of a clip are cropped at once, to save memory."""
        pixels = frame.to_rgb(self.stretch)
        return resize_and_crop(Decoded(pixels), transform)[0] if self.length else pixels

    def _finish_shot(self, shot: _OpenShot, end: int) -> Shot:
        """Stack the frames of a shot. A clip that is too short repeats its last frame."""
        pixels = shot.frames[0]
        if self.length:
            pixels = np.stack(shot.frames + shot.frames[-1:] * (self.length - len(shot.frames)))
        return Shot(pixels, (shot.start / SECOND, end / SECOND), shot.first_frame_end / SECOND)

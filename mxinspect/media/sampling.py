"""`Sampling`: which frames or clips of a video get a row."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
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

DEFAULT_SECONDS = 1.0
"""The time between the frames that are taken from a video, unless the user sets it."""

_WORTH_SEEKING = 5 * SECOND


class Shot(NamedTuple):
    """The frame or the clip that gives one row. Its times are in seconds."""

    pixels: Array
    """A whole frame, or the stacked frames of a clip, which are already cropped."""
    times: tuple[float, float]
    """When it starts and ends."""
    next_start: float
    """When its first frame ends, and so the earliest time at which the next shot may start."""


@dataclass
class _OpenShot:
    """A shot whose frames are still being collected."""

    first_index: int
    start: int
    first_frame_end: int
    end: int = 0
    frames: dict[int, Array] = field(default_factory=dict)
    """By their distance from the first frame."""

    def add_frame(self, index: int, frame: Frame, pixels: Array) -> None:
        self.frames[index - self.first_index], self.end = pixels, frame.end


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How rows are taken from a video. Outputs store these fields."""

    every: float | None = None
    """The seconds from one row to the next. With None, a video gives the clip in its middle."""
    length: int | None = None
    """The number of frames in a clip. None for a network that takes single images."""
    frame_step: int = 1
    """The distance between two frames of a clip, counted in frames of the video."""
    slow_frames: int = 0
    """How many of a clip's frames come last and repeat others, for SlowFast's slow pathway."""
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

    def _list_offsets(self) -> list[int]:
        """Return the distance of each of a shot's frames from its start, as GluonCV takes them."""
        count, slow = (self.length or 1) - self.slow_frames, self.slow_frames
        if not slow:
            return [index * self.frame_step for index in range(count)]
        # SlowFast takes the last frame of each step, where other networks take the first.
        fast = [(index + 1) * self.frame_step - 1 for index in range(count)]
        return fast + [fast[(index + 1) * count // slow - 1] for index in range(slow)]

    def _read_regular_shots(
        self, video: Video, transform: Transform, every: int, since: int
    ) -> Iterator[Shot]:
        """Yield a shot that starts at each frame that is shown at a multiple of `every`."""
        due, shots, frames = since + -since % every, deque[_OpenShot](), video.read_frames(since)
        offsets, index = self._list_offsets(), 0
        wanted, last = {0, *offsets}, max(offsets)
        while frame := next(frames, None):
            index += 1
            if (end := frame.end) > due:
                shots.append(_OpenShot(index, frame.start, end))
                due = end + -end % every
            if not (takers := [shot for shot in shots if index - shot.first_index in wanted]):
                continue
            pixels = self._convert_frame(frame, transform)
            for shot in takers:
                shot.add_frame(index, frame, pixels)
            if last in shots[0].frames:
                yield self._finish_shot(shots.popleft(), offsets)
                if video.can_seek and not shots and due - end > _WORTH_SEEKING:
                    frames = video.read_frames(due)
        if shots and not shots[0].start:  # the whole video is shorter than a clip
            yield self._finish_shot(shots[0], offsets)

    def _read_middle_shot(
        self, video: Video, transform: Transform, is_done: bool
    ) -> Iterator[Shot]:
        """Yield the clip in the middle of a video. As in GluonCV, the last frame is never used."""
        count, damage = video.count_frames()
        window = ((self.length or 1) - self.slow_frames) * self.frame_step
        first = max(0, count - window + 1) // 2
        last = max(0, count - 2 - first)
        if not self.slow_frames:  # GluonCV reaches the frames of those networks by whole steps
            last -= last % self.frame_step
        offsets = [min(offset, last) for offset in self._list_offsets()]
        if not is_done:
            shot = None
            for index, frame in enumerate(
                islice(video.read_frames(), first, first + max(offsets) + 1)
            ):
                shot = shot or _OpenShot(0, frame.start, frame.end)
                if not index or index in offsets:
                    shot.add_frame(index, frame, self._convert_frame(frame, transform))
            if not shot:
                raise BadSample(Reason.CORRUPT)
            yield self._finish_shot(shot, offsets)
        if damage:
            raise BadSample(damage)

    def _convert_frame(self, frame: Frame, transform: Transform) -> Array:
        """Return a frame's pixels. Those of a clip are cropped at once, to save memory."""
        pixels = frame.to_rgb(self.stretch)
        return resize_and_crop(Decoded(pixels), transform)[0] if self.length else pixels

    def _finish_shot(self, shot: _OpenShot, offsets: Sequence[int]) -> Shot:
        """Stack the frames of a shot. A clip that is too short repeats its last frame."""
        pixels = shot.frames[max(shot.frames)]
        if self.length:
            pixels = np.stack([shot.frames.get(offset, pixels) for offset in offsets])
        return Shot(pixels, (shot.start / SECOND, shot.end / SECOND), shot.first_frame_end / SECOND)

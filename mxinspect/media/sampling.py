"""`Sampling`: which frames or clips of a video get a row."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mxinspect.inputs.batches import SECOND, Input, Span
from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.types import BadSample, Reason, known_bad
from mxinspect.media.decoding import Decoded
from mxinspect.media.resizing import fit
from mxinspect.media.transform import Transform
from mxinspect.types import Array

if TYPE_CHECKING:
    from mxinspect.media.video import Frame, Video

_WORTH_SEEKING = 5 * SECOND


class _Shot(NamedTuple):
    """The frames of one row."""

    start: int
    second: int
    """When its first frame ends, and so when the next shot may start."""
    frames: list[Array]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Outputs store these fields."""

    every: float | None = None
    """Seconds from one row to the next. With None, a video gives the clip in its middle."""
    length: int | None = None
    """The frames of a clip. None for a network that takes single images."""
    stretch: tuple[int, int] | None = None
    """The height and width that a clip's frames are given before they are cropped."""

    def split(
        self, inputs: Iterable[Input], steps: Transform, begun: Mapping[int, float]
    ) -> Iterator[Input]:
        """Each video as a part for each row, decoded, and a last that says how it ended.

        Those that are `begun` go on from that second.
        """
        for each in inputs:
            if is_video(each.sample):
                yield from self._parts(each, steps, begun.get(each.position, 0))
            else:
                yield each._replace(sample=known_bad(Reason.NOT_A_VIDEO)) if self.length else each

    def _parts(self, whole: Input, steps: Transform, since: float) -> Iterator[Input]:
        from mxinspect.media.video import Video

        ending = None
        try:
            video = Video(Path(whole.sample).absolute())
            if self.every:
                shots = self._regular(
                    video, steps, round(self.every * SECOND), round(since * SECOND)
                )
            else:
                shots = self._middle(video, steps, is_taken=bool(since))
            for (start, second, frames), end in shots:
                span, since = Span(since, second / SECOND), second / SECOND
                if self.length:  # a video that is too short holds its last frame
                    frames = frames + frames[-1:] * (self.length - len(frames))
                sample = np.stack(frames) if self.length else frames[0]
                yield whole._replace(sample=sample, span=span, times=(start / SECOND, end / SECOND))
        except BadSample as error:
            ending = known_bad(error.reason)
        yield whole._replace(sample=ending, span=Span(since, math.nan))

    def _regular(
        self, video: Video, steps: Transform, every: int, since: int
    ) -> Iterator[tuple[_Shot, int]]:
        """A shot, and its end, from each frame that is shown at a multiple of `every`."""
        due, shots, frames = since + -since % every, deque[_Shot](), video.play(since)
        end = 0
        while frame := next(frames, None):
            if (end := frame.end) > due:
                shots.append(_Shot(frame.start, end, []))
                due = end + -end % every
            if not shots:
                continue
            pixels = self._pixels(frame, steps)
            for shot in shots:
                shot.frames.append(pixels)
            if len(shots[0].frames) == (self.length or 1):
                yield shots.popleft(), end
                if video.can_seek and not shots and due - end > _WORTH_SEEKING:
                    frames = video.play(due)
        if shots and not shots[0].start:
            yield shots[0], end

    def _middle(
        self, video: Video, steps: Transform, is_taken: bool
    ) -> Iterator[tuple[_Shot, int]]:
        """As GluonCV takes it, which never uses a video's last frame."""
        (count, tear), length = video.count_frames(), self.length or 1
        first = max(0, count - length + 1) // 2
        if not is_taken:
            shot, end = None, 0
            for frame in islice(video.play(), first, max(1, min(first + length, count - 1))):
                shot, end = shot or _Shot(frame.start, frame.end, []), frame.end
                shot.frames.append(self._pixels(frame, steps))
            if not shot:
                raise BadSample(Reason.CORRUPT)
            yield shot, end
        if tear:
            raise BadSample(tear)

    def _pixels(self, frame: Frame, steps: Transform) -> Array:
        """A clip's frames are cropped at once, so that it is small."""
        pixels = frame.pixels(self.stretch)
        return fit(Decoded(pixels), steps)[0] if self.length else pixels

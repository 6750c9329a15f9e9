"""The Splitters for video. Each video is decoded in order by one thread, in parts."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mxinspect.faces.detector import Forward
from mxinspect.inputs.batches import RowBatch, Span
from mxinspect.inputs.checksums import stamp_file
from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.stamps import NO_CHECKSUM
from mxinspect.inputs.types import BadSample, Input, Reason
from mxinspect.media.sampling import Sampling, Shot
from mxinspect.media.transform import Transform
from mxinspect.planning.splitters import Piece, Splitter

_CHUNK_BYTES = 16 << 20  # of decoded frames


@dataclass(slots=True, kw_only=True)
class VideoPart(Input):
    """One frame or clip of a video, or else its end, which says whether the video failed."""

    span: Span
    shot: Shot | None = None
    failure: Reason | None = None
    pieces: list[Piece] | None = None
    """In place of the shot, if that was split early."""

    def __reduce__(self) -> tuple[Any, ...]:
        own = {name: getattr(self, name) for name in ("span", "shot", "failure", "pieces")}
        return partial(VideoPart, **own), (self.position, self.id, self.sample, self.stamp)


class VideoSplitter(Splitter):
    """Expands each video into a part for each frame or clip, and a last part for its end."""

    sampling: Sampling
    transform: Transform

    def expand(self, inputs: Iterable[Input], begun: Mapping[int, float]) -> Iterator[Input]:
        for each in inputs:
            if isinstance(each.sample, str | Path) and is_video(each.sample):
                yield from self._expand_video(each, Path(each.sample), begun.get(each.position, 0))
            else:
                yield each

    def take_chunk(self, parts: Iterator[Input], most: int) -> list[Input]:
        """Take up to `most` parts, but stop early once their frames use much memory."""
        chunk, size = [], 0
        for part in parts:
            chunk.append(part)
            if isinstance(part, VideoPart) and part.shot:
                size += part.shot.pixels.nbytes
            if len(chunk) == most or size >= _CHUNK_BYTES:
                break
        return chunk

    def split_early(self, part: Input, forward: Forward) -> int:
        """Replace a part's shot by its pieces, which are smaller, and return their bytes."""
        if not (isinstance(part, VideoPart) and part.shot):
            return 0
        try:
            part.pieces, part.shot = self.make_pieces(part, forward), None
        except BadSample as error:
            part.failure, part.shot = error.reason, None
        return sum(x.nbytes for piece in part.pieces or () for x in piece.arrays.values())

    def record_part(self, part: Input, batch: RowBatch) -> Input:
        """Record in the batch the time range that the part covers, and the video's stamp."""
        if not isinstance(part, VideoPart):
            return super().record_part(part, batch)
        batch.extend_span(part.position, part.span)
        if part.stamp and part.stamp[-1] != NO_CHECKSUM:
            batch.stamps[part.position] = part.stamp
        return part

    def make_pieces(self, part: Input, forward: Forward) -> list[Piece]:
        if not isinstance(part, VideoPart):
            pieces, times = self.split_image(part, forward), (0.0, 0.0)
        elif part.shot:
            pieces, times = self.split_shot(part, part.shot, forward), part.shot.times
        elif part.failure:
            raise BadSample(part.failure)
        else:
            return part.pieces or []
        for piece in pieces:
            piece.details["times"] = times
        return pieces

    @abstractmethod
    def split_image(self, part: Input, forward: Forward) -> list[Piece]:
        """Return the pieces of an input that is not a video."""

    @abstractmethod
    def split_shot(self, part: Input, shot: Shot, forward: Forward) -> list[Piece]:
        """Return the pieces of one frame or clip."""

    def _expand_video(self, video: Input, path: Path, since: float) -> Iterator[VideoPart]:
        # A video that was begun earlier has its stamp in the output already.
        stamp = stamp_file(path) if video.stamp and not since else None
        common, failure = (video.position, video.id, path, stamp), None
        try:
            for shot in self.sampling.read_shots(path, self.transform, since):
                yield VideoPart(*common, span=Span(since, shot.next_start), shot=shot)
                since = shot.next_start
        except BadSample as error:
            failure = error.reason
        yield VideoPart(*common, span=Span(since), failure=failure)


class FrameSplitter(VideoSplitter):
    """Takes frames from each video, and passes them to a Splitter for images."""

    def __init__(self, images: Splitter, transform: Transform, sampling: Sampling) -> None:
        self.images, self.transform, self.sampling = images, transform, sampling
        self.detector, self.columns = images.detector, (*images.columns, "times")

    def suits_processes(self, parts: Sequence[Input]) -> bool:
        """Return True for frames only with a detector, as resizing is quicker than sending."""
        has_frames = any(isinstance(part, VideoPart) for part in parts)
        return (bool(self.detector) or not has_frames) and self.images.suits_processes(parts)

    def split_image(self, part: Input, forward: Forward) -> list[Piece]:
        return self.images.make_pieces(part, forward)

    def split_shot(self, part: Input, shot: Shot, forward: Forward) -> list[Piece]:
        return self.split_image(Input(part.position, part.id, shot.pixels), forward)


@dataclass
class ClipSplitter(VideoSplitter):
    """Takes clips from each video, for a network that is fed several frames at once."""

    name: str
    transform: Transform = field()
    sampling: Sampling = field()
    columns = ("times",)

    def suits_processes(self, parts: Sequence[Input]) -> bool:
        return False

    def split_image(self, part: Input, forward: Forward) -> list[Piece]:
        """Fail an input that is a still image, as this network takes only clips."""
        raise BadSample(Reason.NOT_A_VIDEO)

    def split_shot(self, part: Input, shot: Shot, forward: Forward) -> list[Piece]:
        return [Piece(part.id, {self.name: shot.pixels})]

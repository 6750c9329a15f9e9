"""Reading videos on the CPUs of a run: short ones side by side, and a long one on all of them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from mxinspect.cpus import limit_cpus, map_in_threads
from mxinspect.faces.detector import Forward
from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.types import Input
from mxinspect.planning.video_splitters import VideoSplitter

# FFmpeg's own threads help little with a short file, most of whose cost is opening it.
_SHORT_FILE_BYTES = 16 << 20
_BYTES_AHEAD = 32 << 20  # of each video's pieces


def read_videos(
    splitter: VideoSplitter,
    inputs: Iterable[Input],
    begun: Mapping[int, float],
    forward: Forward,
    cpus: int,
) -> Iterator[Input]:
    """Yield the parts of the inputs in order. Those of a short video come with their pieces."""
    remaining = iter(inputs)
    head = list(islice(remaining, cpus))

    def read_ahead(each: Input) -> Iterator[Input]:
        parts, ahead, size = splitter.expand([each], begun), [], 0
        if _is_short_video(each):
            with limit_cpus(cpus // len(head)):
                while size < _BYTES_AHEAD and (part := next(parts, None)):
                    size += splitter.split_early(part, forward)
                    ahead.append(part)
        return chain(ahead, parts)

    videos = map_in_threads(read_ahead, chain(head, remaining), cpus)
    return read_with_cpu_limit(chain.from_iterable(videos), cpus)


def read_with_cpu_limit(parts: Iterator[Input], cpus: int) -> Iterator[Input]:
    """Pass the parts on. A video that is opened for one of them gets at most so many threads."""
    while True:
        with limit_cpus(cpus):
            part = next(parts, None)
        if part is None:
            return
        yield part


def _is_short_video(each: Input) -> bool:
    if isinstance(each.sample, str | Path) and is_video(each.sample):
        with suppress(OSError, ValueError):
            return os.stat(each.sample).st_size <= _SHORT_FILE_BYTES  # noqa: PTH116
    return False

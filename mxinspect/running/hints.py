"""Telling the user when a flag would make this run much faster."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from mxinspect.inputs.batches import Rows
from mxinspect.inputs.source import Source
from mxinspect.inputs.types import BadSample
from mxinspect.media.resizing import decode_for
from mxinspect.media.transform import Transform
from mxinspect.notices import log
from mxinspect.planning.plan import Plan
from mxinspect.running.progress import Stopwatch

_WATCHED_SECONDS = 10
_LARGE_PIXELS = 1_000_000


def hinting(
    batches: Iterable[Rows], plan: Plan, source: Source, stopwatch: Stopwatch
) -> Iterator[Rows]:
    """The same batches. A long run hears of --fast-decode while it can still cheaply begin anew."""
    remaining, steps = iter(batches), plan.transform
    if steps and not steps.fast_decode and not plan.details:
        largest, deadline = (0.0, 0), time.monotonic() + _WATCHED_SECONDS
        for batch in remaining:
            yield batch
            for owner, region in zip(batch.owners, batch.regions, strict=True):
                largest = max(largest, (region.width * region.height if region else 0, owner))
            if time.monotonic() > deadline:
                break
        (pixels, position), seconds = largest, stopwatch.seconds.copy()
        is_slow = pixels >= _LARGE_PIXELS and seconds["decode"] > seconds.total() / 2
        if is_slow and _would_shrink(source, position, steps):
            log.info(
                "Most of the time goes to decoding large photos. --fast-decode is much quicker, "
                "but changes the rows a little, so it needs a new output."
            )
    yield from remaining


def _would_shrink(source: Source, position: int, steps: Transform) -> bool:
    with suppress(BadSample):
        (sample,) = source.samples([position])
        return decode_for(sample, replace(steps, fast_decode=True)).full_size is not None
    return False

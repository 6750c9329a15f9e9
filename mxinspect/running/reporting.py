"""Watching a run's batches, to tell the user about doubtful inputs and faster options."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.input_warnings import WARNINGS_FOR_FAILURES, InputWarning
from mxinspect.inputs.source import Source
from mxinspect.inputs.types import BadSample
from mxinspect.media.resizing import decode_for_transform
from mxinspect.media.transform import Transform
from mxinspect.notices import log
from mxinspect.planning.splitters import Splitter
from mxinspect.running.progress import RunStatus
from mxinspect.spelling import option

_WATCHED_SECONDS = 10
_LEAST_DECODE_SECONDS = 5
_LARGE_PIXELS = 1_000_000


def log_warnings(batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
    """Pass the batches on, and log each kind of InputWarning once."""
    counts, examples = Counter[InputWarning](), dict[InputWarning, str]()
    videos = set[tuple[InputWarning, int]]()  # each counts once, in however many batches
    try:
        for batch in batches:
            explained = {p: WARNINGS_FOR_FAILURES.get(x) for p, x in batch.failures.items()}
            for position, warning in chain(batch.warnings.items(), explained.items()):
                if warning and (warning, position) not in videos:
                    counts[warning] += 1
                    examples.setdefault(warning, batch.inputs[position])
                    if position in batch.spans:
                        videos.add((warning, position))
            yield batch
    finally:
        for warning, count in counts.items():
            which = f"{count:,} inputs, such as" if count > 1 else "input"
            log.warning("%s (%s %r). %s", warning.finding, which, examples[warning], warning.remedy)


def suggest_fast_decode(
    batches: Iterable[RowBatch], splitter: Splitter, source: Source, status: RunStatus
) -> Iterator[RowBatch]:
    """Pass the batches on, and suggest --fast-decode early if large photos take most time."""
    remaining, transform = iter(batches), splitter.transform
    if transform and not transform.fast_decode and not splitter.columns:
        largest, deadline = (0.0, 0), time.monotonic() + _WATCHED_SECONDS
        for batch in remaining:
            yield batch
            for owner, region in zip(batch.owners, batch.regions, strict=True):
                largest = max(largest, (region.width * region.height if region else 0, owner))
            if time.monotonic() > deadline:
                break
        (pixels, position), seconds = largest, status.seconds.copy()
        is_slow = seconds["decode"] > max(seconds.total() / 2, _LEAST_DECODE_SECONDS)
        if is_slow and pixels >= _LARGE_PIXELS and _can_decode_smaller(source, position, transform):
            log.info(
                "Most of the time is spent decoding large photos. %s is much faster, but it "
                "changes the rows slightly, so it needs a new output.",
                option("--fast-decode", True),
            )
    yield from remaining


def _can_decode_smaller(source: Source, position: int, transform: Transform) -> bool:
    with suppress(BadSample):
        (sample,) = source.samples([position])
        return (
            decode_for_transform(sample, replace(transform, fast_decode=True)).full_size is not None
        )
    return False

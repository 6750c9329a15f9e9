"""Telling the user how far a run is, and where its time goes."""

import threading
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TimeRemainingColumn,
)
from rich.text import Text

from mxinspect.inputs.batches import Rows

_LOG_SECONDS = 30


class Stopwatch:
    """Seconds spent in each stage, summed over threads."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._reported: Counter[str] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def timing(self, stage: str, within: str | None = None) -> Iterator[None]:
        """`within` is a stage that is being timed meanwhile, and should not count this."""
        start = time.perf_counter()
        yield
        spent = time.perf_counter() - start
        with self._lock:
            self.seconds.update({stage: spent, within: -spent} if within else {stage: spent})

    def report(self) -> Counter[str]:
        """The seconds since the last report, for a worker to pass on."""
        with self._lock:
            seconds = self.seconds - self._reported
            self._reported += seconds
        return seconds


class _Rate(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"{task.speed or 0:,.1f} inputs/s")


def with_progress(batches: Iterable[Rows], done: int, total: int) -> Generator[Rows, None, None]:
    """A bar on a terminal; in a log file, a line now and then."""
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), _Rate(), TimeRemainingColumn(), "left"
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with bar:
        identifier = bar.add_task("", total=total, completed=done)
        (task,) = bar.tasks
        logged = time.monotonic()
        for batch in batches:
            yield batch
            bar.advance(identifier, batch.finished)
            if bar.disable and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                left = timedelta(seconds=round(task.time_remaining or 0))
                rate = _Rate().render(task)
                console.out(
                    f"{task.completed:,.0f}/{total:,}, {rate}, {left} left", highlight=False
                )

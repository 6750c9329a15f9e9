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

from mxinspect.inputs.batches import RowBatch

_LOG_SECONDS = 30


class RunStatus:
    """Where a run is computed, and the seconds that each stage has taken, summed over threads."""

    def __init__(self, engine: str, devices: tuple[str, ...]) -> None:
        self.engine, self.devices = engine, devices
        self.seconds: Counter[str] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def timing(self, stage: str, within: str | None = None) -> Iterator[None]:
        """Add the block's time to `stage`, and take it from the stage that it lies `within`."""
        start = time.perf_counter()
        yield
        spent = time.perf_counter() - start
        with self._lock:
            self.seconds.update({stage: spent, within: -spent} if within else {stage: spent})

    def take_seconds(self) -> Counter[str]:
        """Return the seconds so far and count from zero again, for a worker to report them."""
        with self._lock:
            seconds, self.seconds = self.seconds, Counter()
        return seconds


class _RateColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"{task.speed or 0:,.1f} inputs/s")


def show_progress(
    batches: Iterable[RowBatch], done: int, total: int
) -> Generator[RowBatch, None, None]:
    """Pass the batches on, and show a bar on a terminal or a line now and then in a log file."""
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), _RateColumn(), TimeRemainingColumn(), "left"
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with bar:
        identifier = bar.add_task("", total=total, completed=done)
        (task,) = bar.tasks
        logged = time.monotonic()
        for batch in batches:
            yield batch
            bar.advance(identifier, batch.count_finished())
            if bar.disable and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                left = timedelta(seconds=round(task.time_remaining or 0))
                rate = _RateColumn().render(task)
                console.out(
                    f"{task.completed:,.0f}/{total:,}, {rate}, {left} left", highlight=False
                )

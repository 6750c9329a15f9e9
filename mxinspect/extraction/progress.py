"""Telling the user how far a run is."""

import time
from collections.abc import Generator, Iterable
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

from mxinspect.extraction.batch import Batch

_LOG_SECONDS = 30


class _Rate(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"{task.speed or 0:,.1f} inputs/s")


def with_progress(batches: Iterable[Batch], done: int, total: int) -> Generator[Batch, None, None]:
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
            bar.advance(identifier, len(batch.rows))
            if bar.disable and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                left = timedelta(seconds=round(task.time_remaining or 0))
                rate = _Rate().render(task)
                console.out(
                    f"{task.completed:,.0f}/{total:,}, {rate}, {left} left", highlight=False
                )

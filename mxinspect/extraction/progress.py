"""The progress bar of an extraction."""

from collections.abc import Iterable, Iterator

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

from mxinspect.extraction.pipeline import Batch


class _Rate(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"{task.speed or 0:,.1f} inputs/s")


def with_progress(batches: Iterable[Batch], done: int, total: int) -> Iterator[Batch]:
    columns = BarColumn(), MofNCompleteColumn(), _Rate(), TimeRemainingColumn(), "left"
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=total, completed=done)
        for batch in batches:
            yield batch
            progress.advance(task, len(batch.rows))

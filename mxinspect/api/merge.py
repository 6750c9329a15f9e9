"""`merge`: joining the parts of a split job into one output."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from mxinspect.errors import OutputError, UsageError, refuse_url
from mxinspect.files import expand_home
from mxinspect.notices import log
from mxinspect.running.failures import FailureLimit
from mxinspect.running.guard import guard_outputs, protect_inputs
from mxinspect.running.progress import show_progress
from mxinspect.running.summary import (
    Summary,
    check_failures,
    describe_rows,
    summarise_output,
)
from mxinspect.store.finishing import finish_output
from mxinspect.store.locking import lock_output
from mxinspect.store.merging import Merge
from mxinspect.store.part_files import read_parts
from mxinspect.store.paths import OutputPaths
from mxinspect.store.replacing import recover_output
from mxinspect.text import format_count
from mxinspect.types import PathLike


def merge(
    parts: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    overwrite: bool = False,
    strict: bool = False,
    max_failed: int | str | None = None,
    progress: bool = False,
) -> Summary:
    """Join the outputs of `extract(shard=...)` into the one that a single run would have written.

    `parts` are paths or globs, in any order. They may differ in type from each other and from the
    output. It raises if they are from different jobs, or if one is missing, repeated or unfinished.
    An existing file is replaced only with `overwrite`. Like `extract`, it raises TooManyFailures at
    the end if more than `max_failed` of all the inputs failed.
    """
    paths = OutputPaths.for_writing(output, overwrite)
    limit = FailureLimit.parse(max_failed, strict)
    written = [paths.path, *paths.files, paths.shards]  # a message names the first that exists
    if not (names := list(_expand_globs(parts))):
        raise UsageError("There are no parts to merge.")
    protect_inputs(written, *names)
    found = read_parts(names)
    whole = Merge(found, paths)
    read = [path for each in found for path in (*each.paths.files, each.paths.shards)]
    with lock_output(paths.path) as lock:
        recover_output(paths)
        is_copied = not overwrite and whole.lacks_only_table()
        guard_outputs(written, *read, overwrite=overwrite or is_copied)
        if not is_copied:
            batches = whole.read_batches()
            if progress:
                batches = show_progress(batches, 0, len(whole.ids))
            with closing(batches):
                whole.write(batches, lock)
        finish_output(whole.writer)
        summary = summarise_output(whole.writer)
    rows = describe_rows(summary, whole.writer) or f" It has {format_count(summary.rows, 'row')}."
    log.info("Merged %s into %s.%s", format_count(len(found), "part"), paths.path, rows)
    check_failures(summary, limit)
    return summary


def _expand_globs(names: PathLike | Iterable[PathLike]) -> Iterator[Path]:
    """Yield each path, or the matches of a pattern, which not every shell expands."""
    for name in [names] if isinstance(names, str | os.PathLike) else names:
        refuse_url(name)
        path = expand_home(name)
        if path.exists() or not glob.has_magic(str(path)):
            yield path
        elif matches := sorted(glob.glob(str(path))):  # noqa: PTH207 (may be absolute)
            yield from map(Path, matches)
        else:
            raise OutputError(f"Nothing matches {name}.")

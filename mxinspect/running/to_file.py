"""A whole run, from a source to an output file, begun afresh or continued."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from mxinspect.errors import abridge
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.source import Source
from mxinspect.notices import log
from mxinspect.planning.description import describe, describe_calibration, stored_precision
from mxinspect.running.progress import RunStatus, show_progress
from mxinspect.running.reporting import suggest_fast_decode
from mxinspect.running.run import Run
from mxinspect.store.appending import compact, writer_for
from mxinspect.store.create import check_free_space, create_output
from mxinspect.store.identity import Identity
from mxinspect.store.layout import Layout
from mxinspect.store.reader import OutputFile
from mxinspect.store.tables import write_table
from mxinspect.store.updating import finish_replacing, reconcile
from mxinspect.store.writer import as_stored, exclusive


@dataclass(frozen=True)
class Summary:
    """The state of an output when `extract` returns."""

    path: Path
    rows: int
    computed: int
    """The inputs that this call worked on, rather than found finished."""
    failed: int
    inputs: int = 0
    """As many as `rows`, unless they gave a row for each face or frame."""


def extract_to_file(
    run: Run, source: Source, layout: Layout, *, overwrite: bool, update: bool, progress: bool
) -> Summary:
    """Compute the rows that the output lacks."""
    path, status = layout.path, run.session.status
    identity = Identity(layout, source, describe(run.cut, run.recipe, run.plan))
    with exclusive(path), ExitStack() as stack:
        finish_replacing(layout)
        if earlier := identity.earlier_attrs(update, overwrite):
            reconcile(layout, source, identity, update=update, overwrite=overwrite)
        left, begun = _unfinished(path) if earlier else (range(len(source)), {})
        if not left:
            compact(layout)  # a kill may have come just before this
            write_table(layout)
            log.info("%s is already complete.", path)
            return _summary(layout, 0)
        if earlier:
            log.info("Continuing %s: %s are left.", path, _share(len(left), layout))
        else:
            check_free_space(layout, source)
        if earlier:
            run.precision = stored_precision(run.plan.precision, earlier)
        calibration = describe_calibration(run.precision)

        start = time.perf_counter()
        batches = run.compute_for_storing(source, left, begun)
        first = next(batches)  # a run that cannot start, or overflows, must cost no existing file
        if not earlier:
            as_stored(first, layout)
            where = {"engine": status.engine, "devices": json.dumps(status.devices)}
            create_output(layout, source, identity.attrs | calibration | where)
        batches = suggest_fast_decode(chain([first], batches), run.plan.splitter, source, status)
        if progress:
            shown = show_progress(batches, len(source) - len(left), len(source))
            batches = stack.enter_context(closing(shown))
        _write(layout, batches, status)
        summary = _summary(layout, len(left))
        _report_time(layout, summary, time.perf_counter() - start, status.seconds)
    return summary


def _write(layout: Layout, batches: Iterator[RowBatch], status: RunStatus) -> None:
    try:
        with writer_for(layout) as writer:
            for batch in batches:
                with status.timing("write"):
                    writer.write(batch)
        with status.timing("write"):
            compact(layout)
            write_table(layout)
    except KeyboardInterrupt:
        kept = _share(layout.count - len(_unfinished(layout.path)[0]), layout)
        log.warning("Interrupted. %s keeps %s; run it again to continue.", layout.path, kept)
        raise


def _unfinished(path: Path) -> tuple[Sequence[int], dict[int, float]]:
    with OutputFile(path) as file:
        return file.unfinished(), file.begun()


def _share(count: int, layout: Layout) -> str:
    return f"{count:,} of {layout.count:,} {'inputs' if layout.is_ragged else 'rows'}"


def _summary(layout: Layout, computed: int) -> Summary:
    with OutputFile(layout.path) as file:
        return Summary(
            layout.path, len(file.owners), computed, _report_failures(file), layout.count
        )


def _report_failures(file: OutputFile) -> int:
    failures = file.failures()
    for reason, inputs in failures.items():
        names = abridge(map(repr, file.input_ids(inputs[:3]))) + (", ..." * (len(inputs) > 3))
        log.warning("%d failed (%s): %s", len(inputs), reason, names)
    if failures:
        marked = "inputs have /inputs/status" if file.is_ragged else "rows hold NaN and have status"
        log.warning("Failed %s 2. Running again retries them.", marked)
    return sum(map(len, failures.values()))


def _report_time(layout: Layout, summary: Summary, elapsed: float, seconds: Counter[str]) -> None:
    total, count = sum(seconds.values()), summary.computed
    shares = ", ".join(f"{s} {seconds[s] / total:.0%}" for s in ("decode", "network", "write"))
    what = f"the rows of {count:,} inputs" if layout.is_ragged else f"{count:,} rows"
    done = f"Wrote {what} to {layout.path} in {elapsed:.1f} s ({count / elapsed:,.1f} a second)"
    log.info("%s: %s.", done, shares)
    if layout.is_ragged:
        log.info("It has %s rows.", f"{summary.rows:,}")

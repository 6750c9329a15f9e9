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
from mxinspect.inputs.batches import Rows
from mxinspect.inputs.source import Source
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.description import describe
from mxinspect.planning.int8.calibration import calibrated_for_file
from mxinspect.planning.plan import Plan
from mxinspect.running.batch import watched
from mxinspect.running.hints import hinting
from mxinspect.running.progress import Stopwatch, with_progress
from mxinspect.running.session import Session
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


def fill(
    layout: Layout,
    source: Source,
    cut: Cut,
    plan: Plan,
    session: Session,
    *,
    overwrite: bool,
    update: bool,
    progress: bool,
) -> Summary:
    """Compute the rows that the output lacks."""
    path, identity = layout.path, Identity(layout, source, describe(cut, plan))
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
        plan, calibration = calibrated_for_file(plan, source, session.resources, earlier)

        start = time.perf_counter()
        batches = watched(session.run_source(plan, source, left, begun))
        first = next(batches)  # a run that cannot start, or overflows, must cost no existing file
        if not earlier:
            as_stored(first, layout)
            where = {"engine": session.engine, "devices": json.dumps(session.devices)}
            create_output(layout, source, identity.attrs | calibration | where)
        batches = hinting(chain([first], batches), plan, source, session.stopwatch)
        if progress:
            shown = with_progress(batches, len(source) - len(left), len(source))
            batches = stack.enter_context(closing(shown))
        _write(layout, batches, session.stopwatch)
        summary = _summary(layout, len(left))
        _report_time(layout, summary, time.perf_counter() - start, session.stopwatch.seconds)
    return summary


def _write(layout: Layout, batches: Iterator[Rows], stopwatch: Stopwatch) -> None:
    try:
        with writer_for(layout) as writer:
            for batch in batches:
                with stopwatch.timing("write"):
                    writer.write(batch)
        with stopwatch.timing("write"):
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

"""Storing a run in a new output file, or continuing an existing one."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import chain, islice

from mxinspect.errors import OutputError
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.part import Part
from mxinspect.notices import log
from mxinspect.planning.description import describe_run, restore_precision
from mxinspect.running.progress import RunStatus, show_progress
from mxinspect.running.reporting import suggest_fast_decode
from mxinspect.running.run import Run
from mxinspect.running.summary import (
    Summary,
    describe_faceless_inputs,
    describe_rows,
    format_rows_and_inputs,
    summarise_output,
)
from mxinspect.store.finishing import finish_output
from mxinspect.store.formats import read_record
from mxinspect.store.locking import FileWatch, lock_output
from mxinspect.store.parts import describe_part, find_other_part
from mxinspect.store.replacing import recover_output
from mxinspect.store.resume import ResumeOptions, resume_output
from mxinspect.store.run_info import RunInfo
from mxinspect.store.writer import RowWriter
from mxinspect.text import format_count

_WORTH_TUNING_SECONDS = 10


def extract_to_file(
    run: Run,
    source: Source,
    writer: RowWriter,
    options: ResumeOptions,
    *,
    lists_videos: bool,
    progress: bool,
) -> Summary:
    """Compute and store the rows that the output lacks."""
    path, status = writer.paths.path, run.session.status
    info = replace(
        describe_run(run.cut, run.recipe, run.plan),
        dtype=writer.dtype.name,
        inputs_listing=source.hash_listing(),
        part=describe_part(source) if isinstance(source, Part) else None,
        inputs_root=str(source.root()),
        lists_videos=lists_videos,
    )
    with lock_output(path) as lock, ExitStack() as stack:
        recover_output(writer.paths)
        if conflict := find_other_part(writer.paths, info):
            if not options.overwrite:
                raise OutputError(conflict)
            options = ResumeOptions(overwrite=True)
        earlier = resume_output(writer, source, info, options)

        def summarise(computed: int) -> Summary:
            dropped = earlier.dropped if earlier else 0
            return replace(summarise_output(writer, computed), dropped=dropped)

        if earlier:
            with read_record(writer.paths) as file:
                left, begun = file.list_unfinished(), file.begun
            if not left:
                finish_output(writer)  # a kill may have come just before this
                state = "has been updated" if earlier.is_rewritten else "is already complete"
                summary = summarise(0)
                log.info("%s %s.%s", path, state, describe_rows(summary, writer))
                return summary
            log.info("Continuing %s: %s left.", path, _format_count_of_total(len(left), writer))
            run.precision = restore_precision(run.plan.precision, earlier.info)
        else:
            left, begun = range(len(source)), {}
            writer.check_free_space(source)

        batches = run.compute_for_storing(source, left, begun) if left else iter(())
        start = time.perf_counter()
        # Compute one batch first, so that a run which fails at once replaces no existing file.
        first = list(islice(batches, 1))
        lock.check()
        if not earlier:
            for batch in first:
                writer.convert_features(batch)
            writer.create(source, _add_run_state(info, run))
        batches = suggest_fast_decode(chain(first, batches), run.plan.splitter, source, status)
        if progress:
            shown = show_progress(batches, len(source) - len(left), len(source))
            batches = stack.enter_context(closing(shown))
        _write_batches(writer, batches, lock, status)
        summary = summarise(len(left))
        log.info("%s", _describe_work(writer, summary, time.perf_counter() - start, status))
    return summary


def _add_run_state(info: RunInfo, run: Run) -> RunInfo:
    """Add what is known only once a run has begun: its engine, its devices and any calibration."""
    status, found = run.session.status, run.precision
    info = replace(info, engine=status.engine, devices=list(status.devices))
    if found.ranges is None:
        return info
    return replace(
        info, int8_ranges=found.ranges, int8_gains=found.gains, int8_cosine=found.cosines
    )


def _write_batches(
    writer: RowWriter, batches: Iterator[RowBatch], lock: FileWatch, status: RunStatus
) -> None:
    """Write all the batches and finish the output. After Ctrl-C, say how much of it is kept."""
    try:
        with writer.open():
            written = FileWatch(writer.open_paths)
            for batch in batches:
                with status.timing("write"):
                    lock.check()
                    written.check()
                    writer.write(batch)
            written.check()
        with status.timing("write"):
            lock.check()
            finish_output(writer)
    except KeyboardInterrupt:
        with suppress(OutputError), read_record(writer.paths) as file:
            kept = _format_count_of_total(file.count_progress().done, writer)
            log.warning(
                "Interrupted. %s keeps %s. Run the same command again to continue.", file.path, kept
            )
        raise


def _format_count_of_total(count: int, writer: RowWriter) -> str:
    return f"{count:,} of {format_count(writer.count, writer.unit)}"


def _describe_work(writer: RowWriter, summary: Summary, elapsed: float, status: RunStatus) -> str:
    """Say what a run computed, and if it took long, how fast it was and where its time went."""
    seconds, count, path = status.seconds, summary.computed, summary.path
    duration = f"in {elapsed:.1f} s"
    if elapsed >= _WORTH_TUNING_SECONDS and count:
        stages = ("decode", "network", "write")
        shares = ", ".join(f"{stage} {seconds[stage] / seconds.total():.0%}" for stage in stages)
        duration += f" ({count / elapsed:,.1f} {writer.unit}s a second): {shares}"
    if not writer.details:
        return f"Wrote {format_count(count, 'row')} to {path} {duration}."
    if count < summary.inputs:
        worked_on = format_count(count, "input")
        return f"Processed {worked_on} for {path} {duration}.{describe_rows(summary, writer)}"
    faceless = describe_faceless_inputs(summary)
    return f"Wrote {format_rows_and_inputs(summary)} to {path} {duration}.{faceless}"

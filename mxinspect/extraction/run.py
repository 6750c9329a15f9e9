"""`extract`: a whole run, from inputs to an output file, begun afresh or continued."""

import json
import time
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mxinspect.data.samples import Reason
from mxinspect.data.source import Source
from mxinspect.data.sources import Inputs, open_source
from mxinspect.errors import InputError, UsageError, abridge
from mxinspect.extraction.batch import Batch, watched
from mxinspect.extraction.binding import Layers
from mxinspect.extraction.calibration import calibrated, recalibrated, spread_rows
from mxinspect.extraction.extractor import Extractor
from mxinspect.extraction.job import Job
from mxinspect.extraction.output.create import check_free_space, create_output
from mxinspect.extraction.output.identity import attrs_to_resume, identify
from mxinspect.extraction.output.layout import Layout, Status, is_npy, open_output, output_path
from mxinspect.extraction.output.writer import Writer, as_stored, exclusive
from mxinspect.extraction.pipeline import Stopwatch
from mxinspect.extraction.progress import with_progress
from mxinspect.extraction.ray_session import Ray, connected
from mxinspect.model import Model
from mxinspect.notices import log
from mxinspect.types import PathLike


@dataclass(frozen=True)
class Summary:
    """The state of an output when `extract` returns."""

    path: Path
    rows: int
    computed: int
    """The rows that this call worked on, rather than found finished."""
    failed: int


def extract(
    model: Model,
    inputs: Inputs,
    layers: Layers = None,
    output: PathLike = "features.h5",
    *,
    root: PathLike | None = None,
    dtype: Literal["float32", "float16"] = "float32",
    overwrite: bool = False,
    strict: bool = False,
    progress: bool = False,
    ray: str | Ray | None = None,
    **options: Any,
) -> Summary:
    """Store one row per input for each layer, in an HDF5 file or, for one layer, a `.npy`.

    Calling it again continues an unfinished output and retries failed inputs. Any other existing
    file is replaced only with `overwrite`. It raises at the end if every input failed or, with
    `strict`, if any did. `root` is where a list's relative paths start. `ray` is a cluster's
    address, "auto", "local" or a `Ray`. The other `options` are those of `Extractor`.
    """
    path = output_path(output)
    cluster = Ray(ray) if isinstance(ray, str) else ray
    if dtype not in ("float32", "float16"):
        raise UsageError(f"Features are stored as float32 or float16, not {dtype}.")
    if cluster and (options.get("gpus") or options.get("devices")):
        raise UsageError("Ray assigns the devices: say how many GPUs a worker has with --ray-gpus.")
    extractor = Extractor(model, layers, **options)
    if is_npy(path) and len(extractor.layers) > 1:
        raise UsageError("A .npy file holds one layer. Write several to an .h5 file.")
    source = open_source(inputs, root)
    job = extractor._planner.job_for(next(source.samples([0])))
    layout = Layout(path, len(source), job.row_shapes, np.dtype(dtype))
    _refuse_to_replace(layout, model, source)
    attrs = identify(extractor._planner.cut, job, source, layout)

    with exclusive(path), ExitStack() as stack:
        earlier = None if overwrite else attrs_to_resume(layout, attrs)
        rows = _unfinished_rows(layout) if earlier else range(len(source))
        if not rows:
            log.info("%s is already complete.", path)
            return Summary(path, len(source), 0, 0)
        if earlier:
            log.info("Continuing %s: %d of %d rows are left.", path, len(rows), len(source))
        else:
            check_free_space(layout, source)
        if job.options.precision == "int8" and earlier:
            job = recalibrated(job, earlier)
        elif job.options.precision == "int8":
            job, calibration = calibrated(job, list(source.items(spread_rows(len(source)))))
            attrs |= calibration

        start = time.perf_counter()
        first, rest, stopwatch, placement = _start(stack, extractor, job, source, rows, cluster)
        if not earlier:
            as_stored(first, layout)  # an overflow should not cost the file that is there
            create_output(layout, source, attrs | placement)
        batches = watched(chain([first], rest))
        if progress:
            shown = with_progress(batches, len(source) - len(rows), len(source))
            batches = stack.enter_context(closing(shown))
        _write(layout, batches, stopwatch)
        failed = _report_failures(layout)
        _report_time(path, len(rows), time.perf_counter() - start, stopwatch.seconds)

    if failed == len(source) or (failed and strict):
        raise InputError(f"{failed:,} of {len(source):,} inputs failed.")
    return Summary(path, len(source), len(rows), failed)


def _start(
    stack: ExitStack,
    extractor: Extractor,
    job: Job,
    source: Source,
    rows: Sequence[int],
    cluster: Ray | None,
) -> tuple[Batch, Iterator[Batch], Stopwatch, dict[str, str]]:
    """Returns once the first batch is ready, so that a run that cannot start touches no file."""
    if cluster:
        from mxinspect.extraction.cluster import Cluster

        stack.enter_context(connected(cluster.address))
        workers = stack.enter_context(closing(Cluster(job, source, cluster)))
        batches, stopwatch = workers.run(rows), workers.stopwatch
        first = next(batches)
        engine, devices = workers.engine, [workers.description]
    else:
        pipeline = stack.enter_context(closing(extractor._start(job, len(rows))))
        batches, stopwatch = pipeline.run(source.items(rows)), pipeline.stopwatch
        first = next(batches)
        engine, devices = pipeline.job.engine, extractor._devices
    return first, batches, stopwatch, {"engine": engine, "devices": json.dumps(devices)}


def _write(layout: Layout, batches: Iterator[Batch], stopwatch: Stopwatch) -> None:
    try:
        with Writer(layout) as writer:
            for batch in batches:
                with stopwatch.timing("write"):
                    writer.write(batch)
    except KeyboardInterrupt:
        kept = f"{layout.count - len(_unfinished_rows(layout)):,} of {layout.count:,} rows"
        log.warning("Interrupted. %s keeps %s; run it again to continue.", layout.path, kept)
        raise


def _refuse_to_replace(layout: Layout, model: Model, source: Source) -> None:
    checkpoint = model._checkpoint
    for path in filter(None, (checkpoint.symbol_path, checkpoint.params_path, *source.paths())):
        if path.exists() and any(own.exists() and own.samefile(path) for own in layout.paths):
            raise UsageError(f"{layout.path} would replace one of the inputs. Choose another.")


def _unfinished_rows(layout: Layout) -> Sequence[int]:
    with open_output(layout.record_path) as file:
        rows = np.flatnonzero(file["status"][:] != Status.DONE)
    return array("q", rows.astype(np.int64).tobytes())


def _report_failures(layout: Layout) -> int:
    with open_output(layout.record_path) as file:
        reasons = file["reason"][:]
        for code in np.unique(reasons[reasons != Reason.NONE]):
            rows = np.flatnonzero(reasons == code)
            names = abridge(map(repr, file["ids"].asstr()[rows[:3]])) + (", ..." * (len(rows) > 3))
            log.warning("%d failed (%s): %s", len(rows), Reason(code), names)
    if failed := int(np.count_nonzero(reasons)):
        log.warning("Failed rows hold NaN and have status 2. Running again retries them.")
    return failed


def _report_time(path: Path, rows: int, elapsed: float, seconds: Counter[str]) -> None:
    total = sum(seconds.values())
    shares = ", ".join(f"{s} {seconds[s] / total:.0%}" for s in ("decode", "network", "write"))
    done = f"Wrote {rows:,} rows to {path} in {elapsed:.1f} s ({rows / elapsed:,.1f} a second)"
    log.info("%s: %s.", done, shares)

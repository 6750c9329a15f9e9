"""Running a Job on this machine: decoding and computing overlap, and order is kept."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import islice
from queue import SimpleQueue

import numpy as np

from mxinspect.data.samples import Item
from mxinspect.engines.base import Engine
from mxinspect.engines.placement import engine_class
from mxinspect.errors import DeviceError, DeviceMemoryError, MxinspectError
from mxinspect.extraction.batch import Batch
from mxinspect.extraction.job import Job
from mxinspect.notices import log
from mxinspect.types import Arrays


class Stopwatch:
    """Seconds spent in each stage, summed over threads."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        with self._lock:
            self.seconds.update({stage: time.perf_counter() - start})


class Pipeline:
    """One engine per device. Each thread decodes a batch, then takes the next free engine.

    A faster device is free more often, so it takes more batches.
    """

    def __init__(self, job: Job, devices: Sequence[str]) -> None:
        self.job = job
        self.stopwatch = Stopwatch()
        cpus = job.options.cpus
        options = replace(job.options, cpus=max(1, cpus // max(1, devices.count("cpu"))))
        self._engines: list[Engine] = []
        with ExitStack() as opened:  # if one device fails, the others are released
            for name in devices:
                self._engines.append(engine_class(job.engine)(job.network, name, options))
                opened.callback(self._engines[-1].close)
            self._opened = opened.pop_all()
        self.batch_size = job.network.fixed_rows or min(e.batch_size for e in self._engines)
        self._most_rows = dict.fromkeys(self._engines, self.batch_size)

        self._free: SimpleQueue[Engine] = SimpleQueue()
        for lane in range(max(engine.lanes for engine in self._engines)):
            for engine in self._engines:
                if lane < engine.lanes:
                    self._free.put(engine)
        # A thread that waits on a GPU uses no CPU, so it does not count against the budget.
        waiting = sum(engine.lanes for engine in self._engines if engine.device != "cpu")
        self._threads = max(cpus + waiting, self._free.qsize())
        self._pool = ThreadPoolExecutor(self._threads, "mxinspect")
        self._closed = False

    def run(self, items: Iterable[Item]) -> Iterator[Batch]:
        pending: deque[Future[Batch]] = deque()
        remaining = iter(items)
        try:
            while chunk := list(islice(remaining, self.batch_size)):
                pending.append(self._pool.submit(self._process, chunk))
                while pending and (len(pending) >= 2 * self._threads or pending[0].done()):
                    yield _oldest(pending)
            while pending:
                yield _oldest(pending)
        finally:
            for future in pending:
                future.cancel()

    def placement(self) -> Iterator[str]:
        """A line for each layer: its engine, devices and precision."""
        where = f"{self.job.engine} on {', '.join(engine.device for engine in self._engines)}"
        precisions = dict(self._engines[0].layer_precisions)
        for node in self.job.network.graph.computed:
            if not node.is_variable:
                source = node.inputs[0].node.name if node.inputs else ""
                inherited = precisions.get(source, self.job.options.precision)
                yield f"{node}: {where} in {precisions.setdefault(node.name, inherited)}"

    def close(self) -> None:
        self._closed = True
        for engine in self._engines:
            engine.interrupt()
        self._pool.shutdown(cancel_futures=True)
        self._opened.close()

    def _process(self, items: list[Item]) -> Batch:
        with self.stopwatch.timing("decode"):
            inputs, failures = self.job.load(items)
        usable = np.array([item.row not in failures for item in items])
        features = self._compute(inputs, int(usable.sum())) if usable.any() else {}
        if failures:
            for name, shape in self.job.row_shapes.items():
                filled = np.full((len(items), *shape), np.nan, np.float32)
                filled[usable] = features.get(name, np.nan)
                features[name] = filled
        return Batch([item.row for item in items], [item.id for item in items], features, failures)

    def _compute(self, inputs: Arrays, count: int) -> Arrays:
        engine = self._free.get()
        try:
            with self.stopwatch.timing("network"):
                return self._compute_within_memory(engine, inputs, count)
        except MxinspectError:
            raise
        except Exception as error:
            raise DeviceError(f"The worker on {engine.device} failed: {error!r}") from error
        finally:
            self._free.put(engine)

    def _compute_within_memory(self, engine: Engine, inputs: Arrays, count: int) -> Arrays:
        parts: list[Arrays] = []
        done = 0
        while done < count:
            if self._closed:
                raise DeviceError("The extractor was closed.")
            rows = min(count - done, self._most_rows[engine])
            try:
                part = {name: array[done : done + rows] for name, array in inputs.items()}
                parts.append(self.job.compute(engine, part))
                done += rows
            except DeviceMemoryError:
                if rows == 1 or self.job.network.fixed_rows:
                    raise
                if rows // 2 < self._most_rows[engine]:
                    self._most_rows[engine] = rows // 2
                    log.warning(
                        "%s is out of memory; its batch is now %d.", engine.device, rows // 2
                    )
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _oldest(pending: deque[Future[Batch]]) -> Batch:
    """Wait for the oldest batch, but raise at once if a later one fails meanwhile."""
    while not pending[0].done():
        for future in pending:
            if future.done():
                future.result()
        wait([f for f in pending if f is pending[0] or not f.done()], return_when=FIRST_COMPLETED)
    return pending.popleft().result()

"""`Worker`: computes ranges of a source's inputs in another process, here or on a cluster."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from logging.handlers import QueueHandler
from queue import Empty, Queue, SimpleQueue
from typing import NamedTuple

from mxinspect.engines.resources import Resources
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.source import Source
from mxinspect.notices import log
from mxinspect.planning.plan import Plan
from mxinspect.running.session import Session

# A video may be of any length, so its rows are reported before its range is finished.
_REPORT_SECONDS, _REPORT_BATCHES, _REPORT_BYTES = 0.5, 100, 64 << 20


class InputRange(NamedTuple):
    """Some inputs for a worker to compute."""

    key: int
    positions: Sequence[int]
    begun: Mapping[int, float]
    """The second at which to continue each half-finished video."""


@dataclass
class Report:
    """What a worker has done since its last report."""

    engine: str
    batch_size: int
    threads: int
    batches: list[tuple[int, RowBatch]] = field(default_factory=list)
    """Each with the key of its range."""
    finished: list[int] = field(default_factory=list)
    """The keys of the ranges that are complete."""
    seconds: Counter[str] = field(default_factory=Counter)
    notices: list[tuple[int, str]] = field(default_factory=list)
    """The level and the text of each line that it logged."""


class Worker:
    """Computes ranges of inputs. It reads them itself, so only rows pass through the dispatcher."""

    def __init__(self, plan: Plan, source: Source, resources: Resources) -> None:
        self._records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        log.addHandler(QueueHandler(self._records))
        log.setLevel(logging.INFO)
        self._plan, self._source, self._session = plan, source, Session(resources)
        self._batch_size, self._threads = self._session.open_engines(plan)
        batch_bytes = 4 * self._batch_size * sum(map(math.prod, plan.row_shapes.values()))
        self._most = max(2, min(_REPORT_BATCHES, _REPORT_BYTES // max(1, batch_bytes)))
        self._results: Queue[tuple[int, RowBatch | BaseException | None]] = Queue(self._most)
        self._reading, self._running = threading.Lock(), 0

    def exchange(self, ranges: Sequence[InputRange]) -> Report:
        """Start on these ranges, and report when any range is finished or half a second is over."""
        for each in ranges:
            threading.Thread(target=self._compute_range, args=[each], daemon=True).start()
        self._running += len(ranges)
        status, deadline = self._session.status, time.monotonic() + _REPORT_SECONDS
        report = Report(status.engine, self._batch_size, self._threads)
        while self._running and not report.finished and len(report.batches) < self._most:
            try:
                key, result = self._results.get(timeout=max(0, deadline - time.monotonic()))
            except Empty:
                break
            if isinstance(result, BaseException):
                raise result
            if result is None:
                report.finished.append(key)
                self._running -= 1
            else:
                report.batches.append((key, result))
        report.seconds = status.take_seconds()
        records = (self._records.get() for _ in range(self._records.qsize()))
        report.notices = [(record.levelno, record.getMessage()) for record in records]
        return report

    def _compute_range(self, work: InputRange) -> None:
        """Put the range's batches in the queue of results, and then None or the error."""
        try:
            with self._reading:  # a source is not safe to read from two threads
                inputs = list(self._source.stamped_inputs(work.positions))
            for batch in self._session.run(self._plan, inputs, work.begun):
                self._results.put((work.key, batch))
            self._results.put((work.key, None))
        except BaseException as error:
            self._results.put((work.key, error))

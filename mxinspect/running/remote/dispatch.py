"""`Dispatcher`: keeps Workers supplied with inputs, over any `Transport`."""

import math
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field

from mxinspect.errors import DeviceError
from mxinspect.inputs.batches import RowBatch
from mxinspect.notices import log
from mxinspect.running.progress import RunStatus
from mxinspect.running.remote.worker import InputRange, Report

ATTEMPTS = 4
"""How many times a range is tried, if the workers that compute it are lost."""

_RANGES_PER_WORKER = 2  # one is computed while the rows of the other travel
_RANGE_SECONDS, _RANGE_BYTES = 0.25, 64 << 20
WAIT_SECONDS = 60


@dataclass(eq=False)
class Connection:
    """The dispatcher's end of one worker. One call to it is under way at a time."""

    exchange: Callable[[list[InputRange]], Future[Report]]
    """Calls `Worker.exchange`."""
    call: Future[Report] | None
    """The call that is under way. The first one starts the worker."""
    ranges: dict[int, InputRange] = field(default_factory=dict)
    """What is left of the ranges that it is computing."""
    batch_size: int = 0
    range_size: int = 0


class Transport(ABC):
    """Starts and stops workers, and decides what happens when one fails."""

    devices: tuple[str, ...]
    """Where the workers run, as the output records it."""

    @abstractmethod
    def start_workers(self) -> list[Connection]: ...

    @abstractmethod
    def replace_worker(self, worker: Connection, error: BaseException) -> Connection:
        """Start a worker in place of one whose call failed, or raise if the run must end."""

    @abstractmethod
    def close(self) -> None: ...

    def check_batch(self, batch: RowBatch) -> None:
        """Raise if a batch shows that its worker is not set up properly."""

    def check_waiting(self) -> None:
        """Raise if no worker can ever answer. It is called after each WAIT_SECONDS of silence."""


class Dispatcher:
    """Hands ranges of inputs to workers. The caller stops them by closing the Transport."""

    def __init__(self, transport: Transport, status: RunStatus, takes_videos: bool) -> None:
        self._transport, self._status, self._takes_videos = transport, status, takes_videos
        self._workers: list[Connection] = []
        self._retries, self._losses = deque[InputRange](), Counter[int]()
        self._sent_at: dict[int, float] = {}
        self._logged = set[tuple[int, str]]()

    def run(self, positions: Sequence[int], begun: Mapping[int, float]) -> Iterator[RowBatch]:
        """Yield the batches of these inputs as the workers finish them."""
        self._workers, sent = self._transport.start_workers(), 0
        self._status.devices = self._transport.devices
        while sent < len(positions) or self._retries or any(w.ranges for w in self._workers):
            for worker in (each for each in self._workers if each.call is None):
                new = []
                while len(worker.ranges) < _RANGES_PER_WORKER:
                    if self._retries:
                        work = self._retries.popleft()
                    elif size := self._choose_range_size(worker, len(positions) - sent):
                        work = InputRange(sent, positions[sent : sent + size], begun)
                        sent += size
                    else:
                        break
                    new.append(work)
                    worker.ranges[work.key], self._sent_at[work.key] = work, time.monotonic()
                if worker.ranges:
                    worker.call = worker.exchange(new)
            yield from self._receive_reports()

    def _choose_range_size(self, worker: Connection, left: int) -> int:
        """Return the worker's usual size, or less near the end, so that all finish together."""
        share = math.ceil(left / (_RANGES_PER_WORKER * len(self._workers) * worker.batch_size))
        return min(left, worker.range_size, share * worker.batch_size)

    def _receive_reports(self) -> Iterator[RowBatch]:
        """Wait for at least one call to end, and yield the batches that it brought."""
        calls = {worker.call: worker for worker in self._workers if worker.call}
        if not (done := wait(calls, WAIT_SECONDS, FIRST_COMPLETED).done):
            self._transport.check_waiting()
        for call in done:
            worker = calls[call]
            worker.call = None
            if error := call.exception():
                self._recover(worker, error)
            else:
                yield from self._record_report(worker, call.result())

    def _record_report(self, worker: Connection, report: Report) -> list[RowBatch]:
        """Note a worker's progress and notices, adapt its range size, and return its batches."""
        self._status.engine = report.engine
        self._status.seconds.update(report.seconds)
        for notice in report.notices:
            if notice not in self._logged:  # every worker says much the same
                self._logged.add(notice)
                log.log(notice[0], "%s", notice[1])
        if not worker.range_size:
            worker.batch_size = 1 if self._takes_videos else report.batch_size
            worker.range_size = 1 if self._takes_videos else report.batch_size * report.threads

        batches = [batch for _, batch in report.batches]
        for key, batch in report.batches:
            self._transport.check_batch(batch)
            worker.ranges[key] = _subtract_batch(worker.ranges[key], batch)
        for key in report.finished:
            del worker.ranges[key]
            is_quick = time.monotonic() - self._sent_at.pop(key) < _RANGE_SECONDS
            size = sum(rows.nbytes for batch in batches for rows in batch.features.values())
            is_whole = sum(batch.count_finished() for batch in batches) >= worker.range_size
            if is_quick and is_whole and size < _RANGE_BYTES / 2:
                worker.range_size *= 2
        return batches

    def _recover(self, worker: Connection, error: BaseException) -> None:
        """Replace a worker that failed, and queue what it had left for another."""
        self._workers[self._workers.index(worker)] = self._transport.replace_worker(worker, error)
        self._losses.update(worker.ranges.keys())
        if any(self._losses[key] == ATTEMPTS for key in worker.ranges):
            raise DeviceError("Workers keep failing on the same inputs. Finished rows are kept.")
        self._retries.extend(worker.ranges.values())


def _subtract_batch(work: InputRange, batch: RowBatch) -> InputRange:
    """Return what is left of a range after its next batch."""
    unfinished = {position: x.until for position, x in batch.spans.items() if not x.is_last}
    return InputRange(
        work.key, work.positions[batch.count_finished() :], {**work.begun, **unfinished}
    )

"""Running a Job on a Ray cluster: the local Pipeline in each worker, over ranges of rows."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mxinspect.data.samples import Reason
from mxinspect.data.source import Source
from mxinspect.engines.placement import choose_devices
from mxinspect.errors import DeviceError, InputError, MxinspectError, abridge
from mxinspect.extraction.batch import Batch
from mxinspect.extraction.job import Job
from mxinspect.extraction.pipeline import Pipeline, Stopwatch
from mxinspect.extraction.ray_session import Ray, import_ray
from mxinspect.notices import log
from mxinspect.version import __version__

ray = import_ray()

_RANGES_PER_WORKER = 2  # one is computed while the other travels
_ATTEMPTS = 4
_RANGE_SECONDS = 0.25
_RANGE_BYTES = 64 << 20
_PLACEMENT_SECONDS = 60


def fit_workers(wanted: Ray, nodes: Sequence[tuple[float, float]]) -> tuple[int, int]:
    """The number of workers and the CPUs of each, given each node's CPUs and GPUs."""

    def room(cpus: int) -> int:
        return sum(int(min(c / cpus, g / wanted.gpus if wanted.gpus else c)) for c, g in nodes)

    # By default a worker has the most CPUs that still let every GPU, or else node, have one.
    count = wanted.workers or (room(1) if wanted.gpus else sum(c >= 1 for c, _ in nodes))
    choices = range(1, int(max(c for c, _ in nodes)) + 1)
    cpus = wanted.cpus or max((c for c in choices if room(c) >= max(count, 1)), default=1)
    if room(cpus) < (wanted.workers or 1):
        have = abridge(f"{c:g} CPUs with {g:g} GPUs" for c, g in nodes)
        raise DeviceError(
            f"The cluster has no room for {wanted.workers or 1} workers with {cpus} CPUs and "
            f"{wanted.gpus:g} GPUs each. Its nodes have {have}."
        )
    return wanted.workers or room(cpus), cpus


class Worker:
    """A Ray actor. It reads its own inputs, so images never pass through the driver."""

    def version(self) -> str:
        return __version__

    def start(self, job: Job, source: Source, paths: list[Path], has_gpus: bool) -> tuple[str, int]:
        """Returns the engine chosen, and the fewest rows that keep this worker busy."""
        for path in paths:
            if not path.exists():
                raise _invisible(path)
        devices = choose_devices("all" if has_gpus else None, None, soft=False)
        self._pipeline = Pipeline(job.placed_on(devices), devices)
        self._source = source
        self._lock = threading.Lock()
        self._reported = Counter[str]()
        return self._pipeline.job.engine, self._pipeline.batch_size * job.options.cpus

    def compute(self, rows: Sequence[int]) -> tuple[list[Batch], Counter[str]]:
        with self._lock:
            items = list(self._source.items(rows))
        batches = list(self._pipeline.run(items))
        with self._lock:
            seconds = self._pipeline.stopwatch.seconds - self._reported
            self._reported += seconds
        return batches, seconds


@dataclass(eq=False)
class _Remote:
    """What the driver knows of one worker."""

    actor: Any
    range_size: int = 0
    """Zero until the worker has started."""
    placed: bool = False


@dataclass(frozen=True)
class _Range:
    rows: Sequence[int]
    attempts: int = 0


class Cluster:
    """Ray places the workers and assigns their GPUs; this keeps each supplied with rows."""

    def __init__(self, job: Job, source: Source, wanted: Ray) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, cpus = fit_workers(wanted, [(n.get("CPU", 0), n.get("GPU", 0)) for n in nodes])
        self.stopwatch = Stopwatch()
        self.description = f"{count} Ray workers with {cpus} CPUs and {wanted.gpus:g} GPUs each"
        self.engine = job.engine
        """Once a worker has started, the engine that it chose."""
        log.info("Starting %s.", self.description)
        self._job, self._source = job, source
        sent = replace(job, options=replace(job.options, cpus=cpus, many_inputs=True))
        self._start_arguments = ray.put(sent), ray.put(source), source.paths(), wanted.gpus > 0
        self._actor_class = ray.remote(
            num_cpus=cpus, num_gpus=wanted.gpus, max_concurrency=_RANGES_PER_WORKER
        )(Worker)
        self._workers: list[_Remote] = []
        self._calls: dict[Any, tuple[_Remote, _Range | None, float]] = {}
        self._retries: deque[_Range] = deque()
        self._replacements = _ATTEMPTS * count
        for _ in range(count):
            self._add_worker()

    def run(self, rows: Sequence[int]) -> Iterator[Batch]:
        """The batches as they finish, in any order."""
        sent = 0
        while sent < len(rows) or self._retries or any(r for _, r, _ in self._calls.values()):
            for worker in self._idle_slots():
                if self._retries:
                    self._send(worker, self._retries.popleft())
                elif sent < len(rows):
                    self._send(worker, _Range(rows[sent : sent + worker.range_size]))
                    sent += worker.range_size
            yield from self._receive()

    def close(self) -> None:
        for worker in self._workers:
            ray.kill(worker.actor)

    def _add_worker(self) -> None:
        worker = _Remote(self._actor_class.remote())
        self._workers.append(worker)
        self._calls[worker.actor.version.remote()] = worker, None, time.monotonic()

    def _idle_slots(self) -> list[_Remote]:
        busy = Counter(worker for worker, _, _ in self._calls.values())
        started = [worker for worker in self._workers if worker.range_size]
        return [w for slot in range(_RANGES_PER_WORKER) for w in started if busy[w] <= slot]

    def _send(self, worker: _Remote, part: _Range) -> None:
        self._calls[worker.actor.compute.remote(part.rows)] = worker, part, time.monotonic()

    def _receive(self) -> list[Batch]:
        ready, _ = ray.wait(list(self._calls), timeout=_PLACEMENT_SECONDS)
        if not ready:
            if any(worker.placed for worker in self._workers):
                return []
            raise DeviceError(
                f"Ray placed no worker in {_PLACEMENT_SECONDS} seconds: the cluster's resources "
                "are taken or gone. Finished rows are kept."
            )
        worker, part, since = self._calls.pop(ready[0])
        try:
            result = ray.get(ready[0])
        except ray.exceptions.RayError as error:
            self._recover(worker, part, error)
            return []
        if part is None:
            self._advance_start(worker, result)
            return []
        batches, seconds = result
        self.stopwatch.seconds.update(seconds)
        self._check_failures(batches)
        size = sum(rows.nbytes for batch in batches for rows in batch.features.values())
        quick = time.monotonic() - since < _RANGE_SECONDS and size < _RANGE_BYTES / 2
        if quick and len(part.rows) == worker.range_size:
            worker.range_size *= 2
        return list(batches)

    def _advance_start(self, worker: _Remote, answer: str | tuple[str, int]) -> None:
        """The version is asked first, since another version may fail to unpickle the Job."""
        if isinstance(answer, tuple):
            self.engine, worker.range_size = answer
        elif answer != __version__:
            raise DeviceError(
                f"A Ray worker has mxinspect {answer} and this machine has {__version__}. "
                "Install the same version on every node."
            )
        else:
            worker.placed = True
            call = worker.actor.start.remote(*self._start_arguments)
            self._calls[call] = worker, None, time.monotonic()

    def _recover(self, worker: _Remote, part: _Range | None, error: Exception) -> None:
        cause = getattr(error, "cause", None)
        if isinstance(cause, MxinspectError):
            raise type(cause)(f"On a Ray worker: {cause}") from None
        detail = repr(cause) if cause else str(error).strip().splitlines()[-1]
        if "ModuleNotFoundError" in str(error):
            raise DeviceError(f"A Ray worker lacks this version of mxinspect: {detail}") from None
        if cause or not self._replacements or (part and part.attempts + 1 == _ATTEMPTS):
            raise DeviceError(
                f"Ray workers keep failing: {detail} Finished rows are kept."
            ) from error
        if part:
            self._retries.append(replace(part, attempts=part.attempts + 1))
        if worker in self._workers:
            log.warning("A Ray worker was lost. Its unfinished rows will be computed again.")
            self._workers.remove(worker)
            ray.kill(worker.actor)
            self._replacements -= 1
            self._add_worker()

    def _check_failures(self, batches: list[Batch]) -> None:
        """An image is not at fault if only the worker cannot open it, as behind an empty mount."""
        unopened = (Reason.MISSING, Reason.UNREADABLE)
        rows = [row for batch in batches for row, why in batch.failures.items() if why in unopened]
        for item in self._source.items(rows) if rows else ():
            if self._job.load([item])[1].get(item.row) not in unopened:
                raise _invisible(item.id)


def _invisible(path: object) -> InputError:
    return InputError(f"A Ray worker cannot read {path}. Every node needs the inputs at one path.")

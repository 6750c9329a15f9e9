"""A Session on a Ray cluster: a local one in each worker, over ranges of inputs."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from mxinspect.engines.placement import place
from mxinspect.engines.resources import Ray, Resources
from mxinspect.errors import DeviceError, InputError, MxinspectError, abridge
from mxinspect.inputs.batches import Rows, Span
from mxinspect.inputs.source import Source
from mxinspect.inputs.types import Reason
from mxinspect.notices import log
from mxinspect.planning.plan import Plan
from mxinspect.running.remote.ray_connection import connected, import_ray
from mxinspect.running.session import Session
from mxinspect.version import __version__

ray = import_ray()

_RANGES_PER_WORKER = 2  # one is computed while the other travels
_ATTEMPTS = 4
_RANGE_SECONDS = 0.25
_PAUSE_SECONDS, _PAUSE_BATCHES = 0.5, 100
_RANGE_BYTES = 64 << 20
_PLACEMENT_SECONDS = 60


def fit_workers(wanted: Ray, nodes: Sequence[tuple[float, float]]) -> tuple[int, int]:
    """The number of workers and the CPUs of each, given each node's CPUs and GPUs."""

    def on_cards(cards: float) -> float:
        if 0 < wanted.gpus < 1:  # a worker's share must come from one card
            return int(cards) * int(1 / wanted.gpus)
        return cards / wanted.gpus if wanted.gpus else math.inf

    def room(cpus: int) -> int:
        return sum(int(min(c / cpus, on_cards(g))) for c, g in nodes)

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

    def start(
        self, plan: Plan, source: Source, resources: Resources, paths: list[Path], has_gpus: bool
    ) -> tuple[str, int]:
        """Returns the engine chosen, and the fewest inputs that keep this worker busy."""
        for path in paths:
            if not path.exists():
                raise _invisible(path)
        self._session = Session(
            replace(resources, devices=place("all" if has_gpus else None).devices)
        )
        self._plan, self._source = plan, source
        self._lock = threading.Lock()
        self._paused: dict[int, Iterator[Rows]] = {}
        size = self._session.batch_size(plan)
        return self._session.engine, 1 if plan.sampling else size * resources.cpus

    def compute(self, part: "_Range") -> tuple[list[Rows], Counter[str], bool]:
        """A video may be of any length, so it pauses now and then; the last result says so."""
        with self._lock:
            running = self._paused.pop(part.key, None) or self._session.run(
                self._plan, list(self._source.inputs(part.positions)), part.begun, stamps=True
            )
        batches, deadline = [], time.monotonic() + _PAUSE_SECONDS
        for batch in running:
            batches.append(batch)
            if self._plan.sampling and (
                time.monotonic() > deadline or len(batches) == _PAUSE_BATCHES
            ):
                self._paused[part.key] = running
                break
        return batches, self._session.stopwatch.report(), part.key in self._paused


@dataclass(eq=False)
class _Remote:
    """What the driver knows of one worker."""

    actor: Any
    range_size: int = 0
    """Zero until the worker has started."""
    placed: bool = False


@dataclass(frozen=True)
class _Range:
    key: int
    positions: Sequence[int]
    begun: Mapping[int, float]
    attempts: int = 0

    def after(self, batches: Sequence[Rows]) -> "_Range":
        """What is left of it, should another worker have to take over."""
        spans = {p: batch.spans.get(p, Span()) for batch in batches for p in batch.inputs}
        begun = {**self.begun, **{position: span.until for position, span in spans.items()}}
        left = [p for p in self.positions if p not in spans or not spans[p].is_last]
        return _Range(self.key, left, {p: begun[p] for p in left if p in begun})


class RaySession(Session):
    """Ray places the workers and assigns their GPUs; this keeps each supplied with inputs."""

    def __init__(self, resources: Resources, wanted: Ray) -> None:
        super().__init__(resources)
        self._wanted, self._connection = wanted, ExitStack()
        self._workers: list[_Remote] = []
        self._calls: dict[Any, tuple[_Remote, _Range | None, float]] = {}
        self._retries: deque[_Range] = deque()

    def run_source(
        self,
        plan: Plan,
        source: Source,
        positions: Sequence[int],
        begun: Mapping[int, float] | None = None,
    ) -> Iterator[Rows]:
        self._start(plan, source)
        sent = 0
        while sent < len(positions) or self._retries or any(r for _, r, _ in self._calls.values()):
            for worker in self._idle_slots():
                if self._retries:
                    self._send(worker, self._retries.popleft())
                elif sent < len(positions):
                    own = positions[sent : sent + worker.range_size]
                    self._send(worker, _Range(sent, own, begun or {}))
                    sent += worker.range_size
            yield from self._receive()

    def close(self) -> None:
        for worker in self._workers:
            ray.kill(worker.actor)
        self._connection.close()
        super().close()

    def _start(self, plan: Plan, source: Source) -> None:
        wanted = self._wanted
        self._connection.enter_context(connected(wanted.address))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, cpus = fit_workers(wanted, [(n.get("CPU", 0), n.get("GPU", 0)) for n in nodes])
        self.devices = (f"{count} Ray workers with {cpus} CPUs and {wanted.gpus:g} GPUs each",)
        log.info("Starting %s.", *self.devices)
        self._plan, self._source = plan, source
        each = replace(self.resources, cpus=cpus, many_inputs=True)
        self._start_arguments = (
            ray.put(plan),
            ray.put(source),
            each,
            source.paths(),
            wanted.gpus > 0,
        )
        self._actor_class = ray.remote(
            num_cpus=cpus, num_gpus=wanted.gpus, max_concurrency=_RANGES_PER_WORKER
        )(Worker)
        self._replacements = _ATTEMPTS * count
        for _ in range(count):
            self._add_worker()

    def _add_worker(self) -> None:
        worker = _Remote(self._actor_class.remote())
        self._workers.append(worker)
        self._calls[worker.actor.version.remote()] = worker, None, time.monotonic()

    def _idle_slots(self) -> list[_Remote]:
        busy = Counter(worker for worker, _, _ in self._calls.values())
        started = [worker for worker in self._workers if worker.range_size]
        return [w for slot in range(_RANGES_PER_WORKER) for w in started if busy[w] <= slot]

    def _send(self, worker: _Remote, part: _Range) -> None:
        self._calls[worker.actor.compute.remote(part)] = worker, part, time.monotonic()

    def _receive(self) -> list[Rows]:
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
        batches, seconds, is_paused = result
        self.stopwatch.seconds.update(seconds)
        self._check_failures(batches)
        if is_paused:
            rest = part.after(batches)
            if worker in self._workers:
                self._send(worker, rest)
            else:
                self._retries.append(rest)
            return list(batches)
        size = sum(rows.nbytes for batch in batches for rows in batch.features.values())
        quick = time.monotonic() - since < _RANGE_SECONDS and size < _RANGE_BYTES / 2
        is_whole = len(part.positions) == worker.range_size and part.positions[0] not in part.begun
        if quick and is_whole:
            worker.range_size *= 2
        return list(batches)

    def _advance_start(self, worker: _Remote, answer: str | tuple[str, int]) -> None:
        """The version is asked first, since another version may fail to unpickle the Plan."""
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

    def _check_failures(self, batches: list[Rows]) -> None:
        """An image is not at fault if only the worker cannot open it, as behind an empty mount."""
        unopened = (Reason.MISSING, Reason.UNREADABLE)
        rows = [row for batch in batches for row, why in batch.failures.items() if why in unopened]
        for each in self._source.inputs(rows) if rows else ():
            first = list(islice(self._plan.split([each], {}), 1))
            if self.pieces(self._plan, first)[1].get(each.position) not in unopened:
                raise _invisible(each.id)


def _invisible(path: object) -> InputError:
    return InputError(f"A Ray worker cannot read {path}. Every node needs the inputs at one path.")

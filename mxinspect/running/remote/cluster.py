"""`Cluster`: a Transport whose workers are Ray actors. Ray places them and assigns their GPUs."""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from mxinspect.engines.placement import build_resources
from mxinspect.engines.resources import Ray, Resources
from mxinspect.errors import DeviceError, InputError, MxinspectError, abridge
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.checksums import checksum
from mxinspect.inputs.source import Source
from mxinspect.inputs.stamps import NO_CHECKSUM
from mxinspect.inputs.types import Reason
from mxinspect.notices import log
from mxinspect.planning.plan import Plan
from mxinspect.running.remote.dispatch import ATTEMPTS, WAIT_SECONDS, Connection, Transport
from mxinspect.running.remote.ray_connection import connect_to_ray, import_ray
from mxinspect.running.remote.worker import InputRange, Report, Worker
from mxinspect.spelling import get_command_flags, running_command
from mxinspect.text import format_count
from mxinspect.version import __version__

ray = import_ray()


def fit_workers(wanted: Ray, nodes: Sequence[tuple[float, float]]) -> tuple[int, int]:
    """Return the number of workers and the CPUs of each, given each node's CPUs and GPUs."""

    def count_workers_for_gpus(cards: float) -> float:
        if 0 < wanted.gpus < 1:  # a worker's share must come from one card
            return int(cards) * int(1 / wanted.gpus)
        return cards / wanted.gpus if wanted.gpus else math.inf

    def count_workers_for_cpus(cpus: int) -> int:
        return sum(int(min(c / cpus, count_workers_for_gpus(g))) for c, g in nodes)

    # By default a worker has the most CPUs that still let every GPU, or else node, have one.
    count = wanted.workers or (
        count_workers_for_cpus(1) if wanted.gpus else sum(c >= 1 for c, _ in nodes)
    )
    choices = range(1, int(max(c for c, _ in nodes)) + 1)
    cpus = wanted.cpus or max(
        (c for c in choices if count_workers_for_cpus(c) >= max(count, 1)), default=1
    )
    if count_workers_for_cpus(cpus) < (wanted.workers or 1):
        have = abridge(_describe_hardware(*node) for node in nodes)
        raise DeviceError(
            f"The cluster has no room for {_describe_workers(wanted.workers or 1, cpus, wanted)}. "
            f"Its nodes have {have}."
        )
    return wanted.workers or count_workers_for_cpus(cpus), cpus


def _describe_hardware(cpus: float, gpus: float) -> str:
    return f"{cpus:g} CPU{'' if cpus == 1 else 's'} and {gpus:g} GPU{'' if gpus == 1 else 's'}"


def _describe_workers(count: int, cpus: int, wanted: Ray) -> str:
    hardware, each = _describe_hardware(cpus, wanted.gpus), "" if count == 1 else " each"
    return f"{format_count(count, 'Ray worker')} with {hardware}{each}"


class Cluster(Transport):
    """Runs workers on Ray. A lost one is replaced, and its unfinished inputs are computed again."""

    def __init__(self, plan: Plan, source: Source, resources: Resources, wanted: Ray) -> None:
        self._plan, self._source, self._resources, self._wanted = plan, source, resources, wanted
        self._connection = ExitStack()
        self._actors: dict[Connection, Any] = {}
        self._placed: dict[Connection, Future[None]] = {}

    def start_workers(self) -> list[Connection]:
        wanted = self._wanted
        self._connection.enter_context(connect_to_ray(wanted.address))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, cpus = fit_workers(wanted, [(n.get("CPU", 0), n.get("GPU", 0)) for n in nodes])
        # Outputs store this text, so its wording must stay the same.
        self.devices = (f"{count} Ray workers with {cpus} CPUs and {wanted.gpus:g} GPUs each",)
        log.info("Starting %s.", _describe_workers(count, cpus, wanted))
        job = self._plan, self._source, replace(self._resources, cpus=cpus), self._source.paths()
        self._job = [ray.put(each) for each in (*job, get_command_flags())]
        self._actor_class = ray.remote(num_cpus=cpus, num_gpus=wanted.gpus)(WorkerActor)
        self._replacements_left = ATTEMPTS * count
        return [self._start_worker() for _ in range(count)]

    def replace_worker(self, worker: Connection, error: BaseException) -> Connection:
        cause = getattr(error, "cause", None)
        if isinstance(cause, MxinspectError):
            raise type(cause)(f"On a Ray worker: {cause}") from None
        detail = repr(cause) if cause else str(error).strip().splitlines()[-1]
        if "ModuleNotFoundError" in str(error):
            raise DeviceError(f"A Ray worker lacks this version of mxinspect: {detail}") from None
        if cause or not self._replacements_left:
            message = f"Ray workers keep failing: {detail} Finished rows are kept."
            raise DeviceError(message) from error
        log.warning("A Ray worker was lost. Its unfinished rows will be computed again.")
        ray.kill(self._actors.pop(worker))
        self._replacements_left -= 1
        return self._start_worker()

    def check_batch(self, batch: RowBatch) -> None:
        """Raise if a worker could not open an input that this machine can, as with a lost mount."""
        unopened = (Reason.MISSING, Reason.UNREADABLE)
        positions = [position for position, why in batch.failures.items() if why in unopened]
        if not positions:
            return
        for each in self._source.inputs(positions):
            if checksum(each.sample) != NO_CHECKSUM:
                raise _make_unreadable_error(each.id)

    def check_waiting(self) -> None:
        if not any(self._placed[worker].done() for worker in self._actors):
            raise DeviceError(
                f"Ray placed no worker in {WAIT_SECONDS} seconds, because the cluster's resources "
                "are in use or gone. Finished rows are kept."
            )

    def close(self) -> None:
        with self._connection:
            for actor in self._actors.values():
                ray.kill(actor)

    def _start_worker(self) -> Connection:
        actor = self._actor_class.remote()
        placed = actor.ping.remote().future()
        start = actor.start.remote(__version__, self._job, self._wanted.gpus > 0).future()
        worker = Connection(lambda ranges: actor.exchange.remote(ranges).future(), start)
        self._actors[worker], self._placed[worker] = actor, placed
        return worker


class WorkerActor:
    """A Worker as a Ray actor."""

    def ping(self) -> None:
        """Return at once, which shows that Ray has placed this actor."""

    def start(self, version: str, job: list[Any], has_gpus: bool) -> Report:
        """Open the engines. The job is fetched late, as another version may fail to unpickle it."""
        if version != __version__:
            raise DeviceError(
                f"The worker has mxinspect {__version__} and this machine has {version}. "
                "Install the same version on every node."
            )
        plan, source, resources, paths, command_flags = ray.get(job)
        self._spelling = ExitStack()  # never closed: it lasts as long as the actor's process
        self._spelling.enter_context(running_command(command_flags))
        if missing := [path for path in paths if not path.exists()]:
            raise _make_unreadable_error(missing[0])
        devices = build_resources("all" if has_gpus else None, engine=resources.engine).devices
        self._worker = Worker(plan, source, replace(resources, devices=devices))
        return self._worker.exchange([])

    def exchange(self, ranges: list[InputRange]) -> Report:
        """Pass ranges to the Worker, and return its report."""
        return self._worker.exchange(ranges)


def _make_unreadable_error(path: object) -> InputError:
    return InputError(
        f"A Ray worker cannot read {path}. The inputs must be at the same path on every node."
    )

"""`Processes`: a Transport with a worker process for each GPU of this machine.

Each input takes some time in Python, and a single interpreter cannot keep two fast GPUs busy.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mxinspect.engines.resources import Resources
from mxinspect.inputs.source import Source
from mxinspect.planning.plan import Plan
from mxinspect.running.remote.child_process import ChildProcess
from mxinspect.running.remote.dispatch import Connection, Transport
from mxinspect.running.remote.worker import InputRange, Report, Worker

# For fewer inputs, starting the processes would take longer than it saves.
FEWEST_INPUTS = 10_000

_worker: Worker  # in a worker process


def is_worth_processes(plan: Plan, source: Source, resources: Resources, count: int) -> bool:
    """Tell whether `count` inputs of this source go faster with a process for each GPU."""
    has_cards = len(resources.devices) > 1 and "cpu" not in resources.devices
    # Arrays in memory would be copied to every process, and a video has no bound on its rows.
    is_on_disk = has_cards and count >= FEWEST_INPUTS and bool(source.paths())
    return is_on_disk and not plan.splitter.sampling


class Processes(Transport):
    """Runs a worker process for each GPU of this machine."""

    def __init__(self, plan: Plan, source: Source, resources: Resources) -> None:
        self._plan, self._source, self._resources = plan, source, resources
        self.devices = resources.devices
        self._children: list[ChildProcess] = []

    def start_workers(self) -> list[Connection]:
        cpus, workers = math.ceil(self._resources.cpus / len(self.devices)), []
        for device in self.devices:
            self._children.append(child := ChildProcess(f"The process for {device}"))
            own = replace(self._resources, devices=(device,), cpus=cpus)
            start = child.submit(_start_worker, Worker, self._plan, self._source, own)
            workers.append(Connection(partial(child.submit, _exchange_with_worker), start))
        for call in filter(None, (worker.call for worker in workers)):
            call.result()  # a card that cannot start must leave no output
        return workers

    def replace_worker(self, worker: Connection, error: BaseException) -> Connection:
        """End the run with the error, since a new worker on the same GPU would fail as well."""
        raise error

    def close(self) -> None:
        for child in self._children:
            child.kill()


def _start_worker(kind: Callable[..., Worker], *arguments: object) -> Report:
    """In the child: make its Worker, and return the first report."""
    global _worker
    _worker = kind(*arguments)
    return _worker.exchange([])


def _exchange_with_worker(ranges: list[InputRange]) -> Report:
    return _worker.exchange(ranges)

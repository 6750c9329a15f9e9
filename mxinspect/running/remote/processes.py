"""`Processes`: a Transport with a worker process for each GPU of this machine.

Every file costs some Python, and one interpreter runs out of time for that before two fast cards
do. loky starts the processes: multiprocessing would either fork, which CUDA forbids, or run the
user's script again in each of them.
"""

import math
import os
import re
import signal
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection as Pipe
from typing import Any

from mxinspect.engines.resources import Resources
from mxinspect.errors import DeviceError, MxinspectError
from mxinspect.inputs.source import Source
from mxinspect.planning.plan import Plan
from mxinspect.running.remote.dispatch import Connection, Transport
from mxinspect.running.remote.worker import InputRange, Report, Worker

# Starting the processes would take longer than all the Python of fewer inputs.
FEWEST_INPUTS = 10_000

_worker: Worker  # in a worker process


def is_worth_processes(plan: Plan, source: Source, resources: Resources, count: int) -> bool:
    """Tell whether `count` inputs of this source go faster with a process for each GPU."""
    has_cards = len(resources.devices) > 1 and "cpu" not in resources.devices
    # Arrays in memory would be copied to every process, and a video has no bound on its rows.
    is_on_disk = has_cards and count >= FEWEST_INPUTS and bool(source.paths())
    return is_on_disk and not plan.splitter.sampling


class Processes(Transport):
    """A worker that fails ends the run, since another on the same card would fail as well."""

    def __init__(self, plan: Plan, source: Source, resources: Resources) -> None:
        self._plan, self._source, self._resources = plan, source, resources
        self.devices = resources.devices
        self._executors: list[Any] = []
        self._device_of: dict[Connection, str] = {}

    def start_workers(self) -> list[Connection]:
        from loky import ProcessPoolExecutor
        from loky.backend import get_context

        lifeline, self._held_end = get_context().Pipe(duplex=False)
        cpus = math.ceil(self._resources.cpus / len(self.devices))
        for device in self.devices:
            executor = ProcessPoolExecutor(1, initializer=_tie_to_parent, initargs=[lifeline])
            self._executors.append(executor)
            own = replace(self._resources, devices=(device,), cpus=cpus)
            start = executor.submit(_start_worker, Worker, self._plan, self._source, own)
            self._device_of[Connection(partial(executor.submit, _exchange), start)] = device
        for worker in self._device_of:  # a card that cannot start must leave no output
            if worker.call and (error := worker.call.exception()):
                self.replace_worker(worker, error)
        return list(self._device_of)

    def replace_worker(self, worker: Connection, error: BaseException) -> Connection:
        from loky.process_executor import TerminatedWorkerError

        if isinstance(error, MxinspectError):
            raise error from None
        what = f"failed: {error!r}"
        if isinstance(error, TerminatedWorkerError):
            status = re.search(r"\{\w+\((-?\d+)\)", str(error))
            what = f"ended with status {status[1]}" if status else "ended"
        device = self._device_of[worker]
        raise DeviceError(f"The process for {device} {what}. Finished rows are kept.") from error

    def close(self) -> None:
        for executor in self._executors:
            executor.shutdown(kill_workers=True)


def _tie_to_parent(lifeline: Pipe) -> None:
    """Make this process end as soon as its parent does, and leave Ctrl-C to the parent."""

    def wait_and_exit() -> None:
        lifeline.poll(None)
        os._exit(0)  # without waiting for threads, which a device may hold for ever

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_and_exit, daemon=True).start()


def _start_worker(kind: Callable[..., Worker], *arguments: object) -> Report:
    global _worker
    _worker = kind(*arguments)
    return _worker.exchange([])


def _exchange(ranges: list[InputRange]) -> Report:
    return _worker.exchange(ranges)

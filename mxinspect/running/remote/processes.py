"""A Session with a process for each GPU.

Every file costs some Python, and one interpreter runs out of time for that before two fast cards
do. So each process reads and decodes its own ranges of inputs, and sends back only their rows.
"""

import logging
import math
import pickle
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from logging.handlers import QueueHandler
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any

from mxinspect.engines.placement import ENGINES
from mxinspect.engines.resources import Resources
from mxinspect.errors import DeviceError, MxinspectError
from mxinspect.inputs.batches import Rows
from mxinspect.inputs.source import Source
from mxinspect.notices import log
from mxinspect.planning.plan import Plan
from mxinspect.running.remote.children import Child, Send
from mxinspect.running.session import Session

# Starting the processes would take longer than all the Python of fewer inputs.
FEWEST_INPUTS = 10_000
_RANGES_PER_PROCESS = 2  # the next keeps the card busy while one ends


class ProcessSession(Session):
    """Where processes would gain nothing, it is a plain Session."""

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._children: list[Child] = []
        self._inbox: SimpleQueue[tuple[int, Any]] = SimpleQueue()

    def run_source(
        self,
        plan: Plan,
        source: Source,
        positions: Sequence[int],
        begun: Mapping[int, float] | None = None,
    ) -> Iterator[Rows]:
        devices = self.resources.devices
        has_cards = len(devices) > 1 and "cpu" not in devices
        # Arrays in memory would be copied to every process, and a video has no bound on its rows.
        if has_cards and len(positions) >= FEWEST_INPUTS and source.paths() and not plan.sampling:
            return self._spread(plan, source, positions)
        return super().run_source(plan, source, positions, begun)

    def close(self) -> None:
        self._end_children()
        super().close()

    def _spread(self, plan: Plan, source: Source, positions: Sequence[int]) -> Iterator[Rows]:
        count = len(self.resources.devices)
        cpus = math.ceil(self.resources.cpus / count)
        batch_size = self._start(plan, source, cpus)
        places, sent, owed = _RANGES_PER_PROCESS * count, 0, 0
        idle = [*range(count)] * _RANGES_PER_PROCESS
        while sent < len(positions) or owed:
            while idle and sent < len(positions):
                # A batch for each thread, but fewer near the end, so that all finish together.
                batches = min(cpus + 2, math.ceil((len(positions) - sent) / places / batch_size))
                part = positions[sent : sent + batches * batch_size]
                self._children[idle.pop(0)].send(part if isinstance(part, range) else list(part))
                sent, owed = sent + len(part), owed + 1
            index, (found, seconds) = self._answer()
            idle.append(index)
            owed -= 1
            self.stopwatch.seconds.update(seconds)
            yield from found
        self._end_children()

    def _start(self, plan: Plan, source: Source, cpus: int) -> int:
        """Returns the size of a batch, once every device has its weights."""
        devices, inbox = self.resources.devices, self._inbox
        for index in range(len(devices)):
            self._children.append(Child(_Worker, partial(_post, inbox, index)))
        job = pickle.dumps((ENGINES, plan, source), pickle.HIGHEST_PROTOCOL)
        for child, device in zip(self._children, devices, strict=True):
            child.send((job, replace(self.resources, devices=(device,), cpus=cpus)))
        engines, sizes = zip(*(self._answer()[1] for _ in devices), strict=True)
        self.engine = engines[0]
        return int(max(sizes))

    def _answer(self) -> tuple[int, Any]:
        """The next from any process, and which one that is."""
        while True:
            index, message = self._inbox.get()
            if isinstance(message, logging.LogRecord):
                log.log(message.levelno, "%s", message.getMessage())
            elif isinstance(message, MxinspectError):
                raise message
            elif message is None:
                device, status = self.resources.devices[index], self._children[index].end()
                raise DeviceError(
                    f"The process for {device} ended with status {status}. Finished rows are kept."
                )
            else:
                return index, message

    def _end_children(self) -> None:
        while self._children:
            self._children.pop().end()
        self._inbox = SimpleQueue()


def _post(inbox: SimpleQueue[tuple[int, Any]], index: int, message: Any) -> None:
    inbox.put((index, message))


class _Worker:
    """In the child. Its first message is the job, and each other one a range of inputs."""

    def __init__(self, send: Send) -> None:
        self._send, self._has_job = send, False
        self._pool = ThreadPoolExecutor(_RANGES_PER_PROCESS)
        self._lock = threading.Lock()
        handler = QueueHandler(SimpleNamespace(put_nowait=send))
        log.addHandler(handler)
        log.setLevel(logging.INFO)

    def __call__(self, message: Any) -> None:
        """Returns at once, so that the parent's end is noticed whatever the device is doing."""
        work = self._compute if self._has_job else self._open
        self._has_job = True
        self._pool.submit(self._reply, work, message)

    def _reply(self, work: Callable[[Any], Any], message: Any) -> None:
        try:
            self._send(work(message))
        except MxinspectError as error:
            self._send(error)
        except BaseException as error:
            self._send(DeviceError(f"The process for a device failed: {error!r}"))

    def _open(self, message: tuple[bytes, Resources]) -> tuple[str, int]:
        job, resources = message
        engines, self._plan, self._source = pickle.loads(job)
        ENGINES.update(engines)
        self._session = Session(replace(resources, many_inputs=True))
        size = self._session.batch_size(self._plan)
        return self._session.engine, size

    def _compute(self, positions: Sequence[int]) -> tuple[list[Rows], Counter[str]]:
        with self._lock:
            inputs = list(self._source.inputs(positions))
        found = list(self._session.run(self._plan, inputs, stamps=True))
        return found, self._session.stopwatch.report()

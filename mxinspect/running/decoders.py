"""`Decoders`: decoding a Session's inputs in threads, or in processes when that is faster.

An interpreter runs one thread at a time. OpenCV lets the others run while it decodes, but the
Python around it still limits a process to a few thousand small images a second. So once the
threads are seen to wait for each other, each hands its inputs to a process of its own.
"""

import threading
import time
from collections.abc import Sequence

import numpy as np

from mxinspect.faces.detector import Forward
from mxinspect.inputs.types import Input
from mxinspect.planning.plan import Plan
from mxinspect.planning.stacks import Stacked, fill_block
from mxinspect.running.decoding_process import DecodingProcess, can_start_processes
from mxinspect.types import Array, Arrays

# Processes are started once the threads, taken together, have waited for a quarter of this time.
WATCHED_SECONDS, _WAITING_SHARE = 0.4, 0.25


class Decoders:
    """Turns inputs into stacks, for any number of threads. The rows are the same either way."""

    def __init__(self, cpus: int) -> None:
        self._may_start = cpus > 1 and can_start_processes()
        self._are_threads_waiting = False
        self._watched_since, self._waited = time.perf_counter(), 0.0
        self._processes: dict[int, DecodingProcess] = {}  # by thread

    def stack(self, plan: Plan, parts: Sequence[Input], forward: Forward) -> Stacked:
        """Split and stack some parts. The arrays are overwritten by this thread's next call."""
        if not (self._may_start and plan.splitter.suits_processes(parts)):
            return _stack_here(plan, parts, forward)
        if not self._are_threads_waiting:
            return self._stack_and_watch(plan, parts, forward)
        if not (process := self._processes.get(thread := threading.get_ident())) or process.is_lost:
            process = self._processes[thread] = DecodingProcess()
        if not process.is_ready_for(plan, len(parts)):
            return _stack_here(plan, parts, forward)
        return process.stack(plan, parts, forward)

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()

    def _stack_and_watch(self, plan: Plan, parts: Sequence[Input], forward: Forward) -> Stacked:
        """Stack the parts in this thread, and measure how long it waited for other threads."""
        start = _count_idle_seconds()

        def forward_unwatched(pixels: Array) -> Arrays:
            nonlocal start
            before = _count_idle_seconds()
            outputs = forward(pixels)
            start += _count_idle_seconds() - before
            return outputs

        stacked = _stack_here(plan, parts, forward_unwatched)
        self._waited += _count_idle_seconds() - start  # an estimate, so it needs no lock
        if (watched := time.perf_counter() - self._watched_since) >= WATCHED_SECONDS:
            self._are_threads_waiting |= self._waited > _WAITING_SHARE * watched
            self._watched_since, self._waited = time.perf_counter(), 0.0
        return stacked


def _stack_here(plan: Plan, parts: Sequence[Input], forward: Forward) -> Stacked:
    types = plan.piece_types.items()
    block = {name: np.empty((len(parts), *shape), dtype) for name, (shape, dtype) in types}
    return fill_block(block, plan.splitter, parts, forward).with_block(block)


def _count_idle_seconds() -> float:
    """Read a clock that advances only while this thread is not running."""
    return time.perf_counter() - time.thread_time()

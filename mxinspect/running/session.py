"""`Session`: running Plans on this machine. Decoding and computing overlap, and order is kept."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Self

import numpy as np

from mxinspect.engines.base import LONG_JOB, Goal
from mxinspect.engines.network import FP32, Network, Precision
from mxinspect.engines.resources import Resources
from mxinspect.errors import InputError, ShapeError
from mxinspect.inputs.batches import RowBatch, concatenate, end_failed_videos
from mxinspect.inputs.types import Input
from mxinspect.notices import log
from mxinspect.planning.plan import Plan
from mxinspect.planning.splitters import Piece, Split
from mxinspect.planning.stacks import Stack, Stacked
from mxinspect.planning.video_splitters import VideoSplitter
from mxinspect.running.decoders import Decoders
from mxinspect.running.engine_pool import EnginePool
from mxinspect.running.not_finite import explain_not_finite, fail_rows_not_finite
from mxinspect.running.pool_cache import PoolCache
from mxinspect.running.progress import RunStatus
from mxinspect.running.scheduling import collect_in_order, submit_batches
from mxinspect.running.video_reading import read_videos, read_with_cpu_limit
from mxinspect.types import Array, Arrays

# With fewer inputs, some CPUs would have no pass of their own, so all of them share each pass.
_INPUTS_PER_CPU = 4
_SHAPES_KEPT = 8
# Rows are saved one batch at a time, so a kill loses a whole batch. Faces and frames are slow to
# prepare, and a CPU gains nothing from larger passes.
_CPU_BATCH_FOR_FACES_AND_VIDEO = 8


class Session:
    """Keeps engines and threads open for any number of runs. Use it as a context manager."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.status = RunStatus(resources.engine, resources.devices)
        self._pools = PoolCache()
        # These two are by process, as a fork loses threads and children.
        self._threads: dict[int, ThreadPoolExecutor] = {}
        self._decoders: dict[int, Decoders] = {}
        self._rebind = lru_cache(_SHAPES_KEPT)(partial(Plan.rebind, engine=resources.engine))
        self._closing = ExitStack()
        self._first_not_finite = threading.Lock()  # never released, as only one row is explained

    def run(
        self,
        plan: Plan,
        inputs: Iterable[Input],
        begun: Mapping[int, float] | None = None,
        count: int = 0,
    ) -> Iterator[RowBatch]:
        """Yield the rows of the inputs in their order. A video in `begun` resumes at its time.

        `count` is the number of inputs, if that is known.
        """
        splitter, cpus = plan.splitter, self.resources.cpus
        if isinstance(splitter, VideoSplitter) and cpus > 1 and not splitter.detector:
            forward = partial(self._run_detector, plan, Goal.THROUGHPUT)
            parts = read_videos(splitter, inputs, begun or {}, forward, cpus)
        else:
            parts = self.expand(plan, inputs, begun or {})
        return end_failed_videos(self._run_parts(plan, parts, count))

    def expand(
        self, plan: Plan, inputs: Iterable[Input], begun: Mapping[int, float]
    ) -> Iterator[Input]:
        """Yield the parts of the inputs. Videos are decoded on no more than the Session's CPUs."""
        parts = plan.splitter.expand(inputs, begun)
        return read_with_cpu_limit(parts, self.resources.cpus) if plan.splitter.sampling else parts

    def split(self, plan: Plan, parts: Sequence[Input]) -> Split:
        """Turn parts into pieces in this thread. A face detector runs on the Session's devices."""
        self._pools.check_usable()
        with self.status.timing("decode"):
            return plan.splitter.split(parts, partial(self._run_detector, plan, Goal.LATENCY))

    def forward(self, network: Network, precision: Precision, fed: Arrays) -> Arrays:
        """Run one pass on the first device, and keep its engine open."""
        first = replace(self.resources, devices=self.resources.devices[:1])
        with self._pools.lease(network, precision, first, Goal.LATENCY) as pool:
            return pool.run(fed)

    def lease_engines(
        self, network: Network, precision: Precision, resources: Resources, goal: Goal
    ) -> AbstractContextManager[EnginePool]:
        """Lend a network's engines to a caller that runs its own passes. They stay open."""
        return self._pools.lease(network, precision, resources, goal)

    def open_engines(self, plan: Plan) -> tuple[int, int]:
        """Open the engines for a long run. Return the inputs in a batch, and the thread count."""
        if detector := plan.splitter.detector:
            with self._pools.lease(detector.network, FP32, self.resources, Goal.THROUGHPUT) as pool:
                pool.prepare_for(LONG_JOB)
        with self._lease_announced(plan, Goal.THROUGHPUT) as pool:
            pool.prepare_for(LONG_JOB)
            return self._choose_batch_size(plan, pool), pool.threads

    def call_on_close(self, function: Callable[[], None]) -> None:
        self._closing.callback(function)

    def close(self) -> None:
        with self._closing:
            self._pools.interrupt()
            if threads := self._threads.pop(os.getpid(), None):
                # The queued jobs now fail at once. Cancelling them would not wake who waits on one.
                threads.shutdown()
            if decoders := self._decoders.pop(os.getpid(), None):
                decoders.close()
            self._pools.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_parts(self, plan: Plan, parts: Iterator[Input], count: int) -> Iterator[RowBatch]:
        """Yield the batches in order, while the threads work on the next few."""
        head = list(islice(parts, many := _INPUTS_PER_CPU * self.resources.cpus))
        goal = Goal.THROUGHPUT if len(head) == many else Goal.LATENCY
        with self._lease_announced(plan, goal) as pool:
            pool.prepare_for(max(count, len(head)))
            size = self._choose_batch_size(plan, pool, count if goal is Goal.THROUGHPUT else 0)
            jobs = self._submit_batches(plan, chain(_drain(head), parts), pool, size, goal)
            with closing(collect_in_order(jobs, 2 * pool.threads)) as batches:
                for batch in batches:
                    yield batch
                    self._pools.check_usable()

    @contextmanager
    def _lease_announced(self, plan: Plan, goal: Goal) -> Iterator[EnginePool]:
        """Lease the plan's engines, and tell the user where they run."""
        with self._pools.lease(plan.network, plan.precision, self.resources, goal) as pool:
            self.status.engine = pool.kind.name
            pool.log_placement(list(plan.layouts))
            yield pool

    def _choose_batch_size(self, plan: Plan, pool: EnginePool, count: int = 0) -> int:
        """Return the inputs in a batch. If `count` inputs are few, every CPU still gets some."""
        resources, size = self.resources, pool.batch_size
        if resources.batch_size or set(resources.devices) != {"cpu"}:
            return size
        if plan.splitter.columns:
            return min(size, _CPU_BATCH_FOR_FACES_AND_VIDEO)
        return min(size, -(-count // pool.lanes)) if count and not plan.network.fixed_rows else size

    def _submit_batches(
        self, plan: Plan, parts: Iterator[Input], pool: EnginePool, size: int, goal: Goal
    ) -> Iterator[Future[RowBatch]]:
        """Read the parts, and yield a job for each batch of them."""
        threads = self._threads.setdefault(
            os.getpid(), ThreadPoolExecutor(pool.threads, "mxinspect")
        )
        decoders = self._decoders.setdefault(os.getpid(), Decoders(self.resources.cpus))

        def take_chunk(most: int) -> list[Input]:
            with self.status.timing("decode"):
                return plan.splitter.take_chunk(parts, most)

        def stack_chunk(chunk: list[Input]) -> Stacked:
            self._pools.check_usable()
            with self.status.timing("decode"):
                return decoders.stack(plan, chunk, partial(self._run_detector, plan, goal))

        add_features = partial(self._add_features, plan, goal)
        return submit_batches(threads, pool.threads, size, take_chunk, stack_chunk, add_features)

    def _add_features(self, plan: Plan, goal: Goal, stacked: Stacked) -> RowBatch:
        """Run the network on the stacks, and return their batch with its features."""
        stacks, batch = stacked
        if not (stacks and plan.layouts):
            shapes = plan.row_shapes
            batch.features = {name: np.empty((0, *shapes[name]), np.float32) for name in shapes}
            return batch
        batch.features = concatenate(
            [self._compute_rows(plan, x, stacked.get_piece(x.places[0]), goal) for x in stacks]
        )
        if (places := [*chain(*(stack.places for stack in stacks))]) != sorted(places):
            batch.features = {name: x[np.argsort(places)] for name, x in batch.features.items()}
        example = fail_rows_not_finite(stacked)
        if example and self._first_not_finite.acquire(blocking=False):
            log.warning("%s", explain_not_finite(plan, example, self.resources.engine))
        return batch

    def _compute_rows(self, plan: Plan, stack: Stack, first: Piece, goal: Goal) -> Arrays:
        """Return the features of a stack's rows. `first` is the piece in its first row."""
        if not plan.accepts(first):
            try:
                plan = self._rebind(plan, first.shapes)
            except ShapeError as error:
                found, usual = (
                    " and ".join(map(str, x)) for x in (first.shapes, plan.piece_shapes)
                )
                names = " and ".join(plan.network.feeds)
                raise InputError(
                    f"Input {first.input_id}: the shape of {names} is {found}, not {usual}. {error}"
                ) from None
        with self._pools.lease(plan.network, plan.precision, self.resources, goal) as pool:
            return pool.compute_rows(plan, stack, self.status)

    def _run_detector(self, plan: Plan, goal: Goal, image: Array) -> Arrays:
        """Run the plan's face detector on whichever device is free, always in fp32."""
        assert plan.splitter.detector
        network = plan.splitter.detector.network
        with (
            self.status.timing("network", within="decode"),
            self._pools.lease(network, FP32, self.resources, goal) as pool,
        ):
            return pool.run(dict.fromkeys(network.feeds, image[None]))


def _drain(items: list[Input]) -> Iterator[Input]:
    """Yield the items of a list and remove them from it, as they may hold whole frames."""
    while items:
        yield items.pop(0)

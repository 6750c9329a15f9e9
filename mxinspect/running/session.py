"""`Session`: running Plans on this machine. Decoding and computing overlap, and order is kept."""

import os
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Self

import numpy as np

from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.network import Network, Precision
from mxinspect.engines.placement import choose_engine
from mxinspect.engines.resources import Resources
from mxinspect.errors import InputError, ShapeError
from mxinspect.inputs.batches import Input, Piece, Rows, Span, concatenate, details_dtype
from mxinspect.inputs.checksums import Stamping, with_videos_stamped
from mxinspect.inputs.source import Source
from mxinspect.inputs.types import Reason
from mxinspect.notices import log
from mxinspect.ops.shapes import inserted
from mxinspect.planning.plan import Plan
from mxinspect.planning.row_layout import RowLayout, find_rows
from mxinspect.running.engine_pool import EnginePool
from mxinspect.running.pool_cache import PoolCache
from mxinspect.running.progress import Stopwatch
from mxinspect.types import Arrays, Shape

# With fewer, some CPUs would have no pass of their own, so all of them share each pass.
_INPUTS_PER_CPU = 4
_SHAPES_KEPT = 8
# A photograph or a frame costs far more than its row does, in time and in memory.
_PHOTOS_AT_ONCE, _FRAME_BYTES = 8, 16 << 20
_EXACT = Precision()


class Session:
    """The one place where engines are opened. Use it as a context manager, which closes them."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.stopwatch = Stopwatch()
        self.engine, self.devices = resources.engine, resources.devices
        """Once a run has begun, where it is."""
        self._crews = PoolCache()
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process: threads do not survive a fork
        self._replanned = lru_cache(_SHAPES_KEPT)(partial(_replanned, resources=resources))
        self._announced = weakref.WeakSet[EnginePool]()

    def run(
        self,
        plan: Plan,
        inputs: Iterable[Input],
        begun: Mapping[int, float] | None = None,
        *,
        stamps: bool = False,
    ) -> Iterator[Rows]:
        """The rows of all the inputs, in their order. A video that is `begun` goes on from then.

        Rows for an output to store need their inputs' `stamps`.
        """
        if stamps and plan.sampling:
            inputs = with_videos_stamped(inputs, begun or {})
        remaining, enough = (
            iter(plan.split(inputs, begun or {})),
            _INPUTS_PER_CPU * self.resources.cpus,
        )
        head = list(islice(remaining, enough))
        remaining, resources = chain(head, remaining), self.resources
        if len(head) == enough:
            resources = replace(resources, many_inputs=True)

        pending: deque[Future[Rows]] = deque()
        with self._crews.lease(plan.network, plan.precision, resources) as crew:
            self._announce(plan, crew)
            pool = self._pools.setdefault(
                os.getpid(), ThreadPoolExecutor(crew.threads, "mxinspect")
            )
            try:
                while (chunk := self._next_chunk(plan, remaining, crew)) or pending:
                    if chunk:
                        pending.append(pool.submit(self._process, plan, chunk, resources, stamps))
                    most = 2 * crew.threads if chunk else 1
                    while pending and (len(pending) >= most or pending[0].done()):
                        yield _oldest(pending)
                        self._crews.check_usable()
            finally:
                for future in pending:
                    future.cancel()

    def run_source(
        self,
        plan: Plan,
        source: Source,
        positions: Sequence[int],
        begun: Mapping[int, float] | None = None,
    ) -> Iterator[Rows]:
        """The rows of some of a source's inputs, in any order and with their stamps."""
        return self.run(plan, source.inputs(positions), begun, stamps=True)

    def pieces(
        self, plan: Plan, inputs: Sequence[Input], resources: Resources | None = None
    ) -> tuple[list[Piece], dict[int, Reason]]:
        """`Plan.pieces`, with this Session's devices to find faces on."""
        with self.stopwatch.timing("decode"):
            return plan.pieces(inputs, partial(self.detect, resources=resources))

    def detect(self, network: Network, fed: Arrays, resources: Resources | None = None) -> Arrays:
        """A detector's pass, on whichever device is free. Landmarks are always found in fp32."""
        with (
            self.stopwatch.timing("network", within="decode"),
            self._crews.lease(network, _EXACT, resources or self.resources) as crew,
            crew.free_engine() as engine,
        ):
            return engine.run(fed)

    def compute(
        self, plan: Plan, pieces: Sequence[Piece], resources: Resources | None = None
    ) -> Arrays:
        """A row for each of these pieces, which have one shape."""
        if not plan.takes(pieces[0]):
            shapes = pieces[0].shapes
            try:
                plan = self._replanned(plan, shapes)
            except ShapeError as error:
                found, usual = (" and ".join(map(str, s)) for s in (shapes, plan.piece_shapes))
                where = f"Input {pieces[0].input.id}: {' and '.join(plan.network.feeds)}"
                raise InputError(f"{where} is {found}, not {usual}. {error}") from None
        with self._crews.lease(plan.network, plan.precision, resources or self.resources) as crew:
            return crew.compute(plan, pieces, self.stopwatch)

    def batch_size(self, plan: Plan) -> int:
        with self._crews.lease(plan.network, plan.precision, self.resources) as crew:
            self._announce(plan, crew)
            return _inputs_at_once(plan, crew)

    def forward(self, network: Network, precision: Precision, fed: Arrays) -> Arrays:
        """One pass on the first device."""
        first = replace(self.resources, devices=self.resources.devices[:1])
        with self._crews.lease(network, precision, first) as crew, crew.free_engine() as engine:
            self.engine = engine.name
            return engine.run(fed)

    def close(self) -> None:
        self._crews.interrupt()
        if pool := self._pools.pop(os.getpid(), None):
            pool.shutdown(cancel_futures=True)
        self._crews.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _announce(self, plan: Plan, crew: EnginePool) -> None:
        self.engine = crew.kind.name
        if crew not in self._announced:
            self._announced.add(crew)
            layers = ", ".join(plan.layouts)
            log.info("Computing %s with %s in %s.", layers, crew, plan.precision.name)
            if self.resources.log_placement:
                log.warning("%s", "\n".join(crew.placement()))

    def _next_chunk(self, plan: Plan, inputs: Iterator[Input], crew: EnginePool) -> list[Input]:
        most = islice(inputs, _inputs_at_once(plan, crew))
        if not plan.sampling:
            return list(most)
        chunk, size = [], 0
        with self.stopwatch.timing("decode"):
            while size < _FRAME_BYTES and (each := next(most, None)):
                chunk.append(each)
                size += getattr(each.sample, "nbytes", 0)
        return chunk

    def _process(self, plan: Plan, inputs: list[Input], resources: Resources, stamps: bool) -> Rows:
        stamping = Stamping(inputs) if stamps else None
        pieces, failures = self.pieces(plan, stamping.inputs if stamping else inputs, resources)
        by_shape = defaultdict(list)
        for place, piece in enumerate(pieces):
            by_shape[piece.shapes].append(place)
        parts = [self.compute(plan, [pieces[p] for p in at], resources) for at in by_shape.values()]
        empty = {name: np.empty((0, *shape), np.float32) for name, shape in plan.row_shapes.items()}
        features = concatenate(parts or [empty])
        if len(parts) > 1:
            order = np.argsort([*chain(*by_shape.values())])
            features = {name: rows[order] for name, rows in features.items()}
        return Rows(
            {each.position: each.id for each in inputs},
            failures,
            [piece.input.position for piece in pieces],
            [piece.region for piece in pieces],
            features,
            {piece.input.position: piece.doubt for piece in pieces if piece.doubt},
            np.array([x.details for x in pieces], details_dtype(plan.details))
            if plan.details
            else None,
            _spans(inputs) if plan.sampling else {},
            stamping.stamps if stamping else {},
        )


def trial_session(network: Network, resources: Resources) -> Session:
    """A plain one on the CPU, for finding out how a network behaves."""
    plain = Resources(engine=resources.engine, winograd=False, cpus=resources.cpus)
    needs_mxnet = network.unsupported_reason or resources.engine == "mxnet"
    engine = choose_engine(network, "fp32", plain).name if needs_mxnet else "auto"
    return Session(replace(plain, engine=engine))


def probe_rows(network: Network, resources: Resources) -> dict[str, RowLayout]:
    """Where each output has its rows, which may take a trial run."""
    with trial_session(network, resources) as session:
        return find_rows(network, partial(session.forward, network, Precision()))


def _inputs_at_once(plan: Plan, crew: EnginePool) -> int:
    return min(crew.batch_size, _PHOTOS_AT_ONCE) if plan.details else crew.batch_size


def _spans(parts: Sequence[Input]) -> dict[int, Span]:
    """For each input, from its first part here to its last."""
    spans: dict[int, Span] = {}
    for part in parts:
        spans[part.position] = spans.get(part.position, part.span)._replace(until=part.span.until)
    return spans


def _replanned(plan: Plan, shapes: tuple[Shape, ...], resources: Resources) -> Plan:
    """The same Plan for pieces of other shapes, if they give rows of the same."""
    network = plan.network
    if isinstance(network, ElasticNetwork):
        network = network.at_its_size
    elif plan.recipe.shape is not None:
        raise ShapeError("--shape holds for every input.")
    feeds = {
        name: replace(feed, shape=inserted(shape, feed.batch_axis, feed.rows))
        for (name, feed), shape in zip(plan.network.feeds.items(), shapes, strict=True)
    }
    network = replace(network, feeds=feeds)
    network.shapes  # noqa: B018 (a misfit is reported here)
    other = replace(plan, network=network, layouts=probe_rows(network, resources))
    if other.row_shapes != plan.row_shapes:
        raise ShapeError("Its row would have another shape too. --pool avg makes maps alike.")
    return other


def _oldest(pending: deque[Future[Rows]]) -> Rows:
    """Wait for the oldest batch, but raise at once if a later one fails meanwhile."""
    while not pending[0].done():
        for future in pending:
            if future.done():
                future.result()
        wait([f for f in pending if f is pending[0] or not f.done()], return_when=FIRST_COMPLETED)
    return pending.popleft().result()

"""Spreading the batches of a run over threads, and collecting their results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.types import Input
from mxinspect.planning.stacks import Stacked


def submit_batches(
    threads: Executor,
    thread_count: int,
    size: int,
    take_chunk: Callable[[int], list[Input]],
    stack_chunk: Callable[[list[Input]], Stacked],
    add_features: Callable[[Stacked], RowBatch],
) -> Iterator[Future[RowBatch]]:
    """Take chunks of parts, and yield a job for each batch of `size` parts.

    Photos and frames come in several chunks to a batch, which are stacked as jobs of their own.
    So few whole frames are held at once, however large the batch is.
    """

    def compute_batch(earlier: list[Future[Stacked]], last_chunk: list[Input]) -> RowBatch:
        last = stack_chunk(last_chunk)
        return add_features(Stacked.join([*(job.result() for job in earlier), last]))

    stacking = deque[Future[Stacked]]()
    while chunk := take_chunk(size):
        earlier, room = [], size - len(chunk)
        while room and (following := take_chunk(room)):
            earlier.append(threads.submit(lambda parts: stack_chunk(parts).copy(), chunk))
            stacking.append(earlier[-1])
            if len(stacking) > thread_count:
                stacking.popleft().result()
            chunk, room = following, room - len(following)
        yield threads.submit(compute_batch, earlier, chunk)


def collect_in_order(
    jobs: Iterator[Future[RowBatch]], most_pending: int
) -> Generator[RowBatch, None, None]:
    """Yield the results of the jobs, while the next few are under way."""
    pending = deque[Future[RowBatch]]()
    try:
        for job in jobs:
            pending.append(job)
            while pending and (len(pending) >= most_pending or pending[0].done()):
                yield _wait_for_oldest(pending)
        while pending:
            yield _wait_for_oldest(pending)
    finally:
        for job in pending:
            job.cancel()


def _wait_for_oldest(pending: deque[Future[RowBatch]]) -> RowBatch:
    """Wait for the oldest batch, but raise at once if a later one fails meanwhile."""
    while not pending[0].done():
        for future in pending:
            if future.done():
                future.result()
        wait([f for f in pending if f is pending[0] or not f.done()], return_when=FIRST_COMPLETED)
    return pending.popleft().result()

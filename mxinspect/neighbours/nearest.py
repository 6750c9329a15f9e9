"""Exact nearest neighbours, in one pass over the rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mxinspect.neighbours.vectors import Vectors
from mxinspect.types import Array

# A block with this many times more hits than can be kept is partitioned before it is sorted.
_PARTITION_FACTOR = 4


class Hits(NamedTuple):
    """Matches as three arrays of one length: each one's query, stored row and cosine."""

    queries: Array
    rows: Array
    scores: Array


class InputKeys(NamedTuple):
    """A number for each row of two files, which is equal for rows that come from one input."""

    queries: Array
    stored: Array


class TooManyHits(Exception):
    """The queries have more matches together than should be held in memory."""


def find_nearest(
    vectors: Vectors,
    units: Array,
    top: int,
    least: float = -np.inf,
    own: Array | None = None,
    most: float = np.inf,
    inputs: InputKeys | None = None,
) -> Hits:
    """Return each query's `top` rows that score above `least`, by query and then best first.

    `own` has the row that each query is, which does not count as its neighbour. With `inputs`, it
    may be a row of another file, and no row of the same input counts. It raises TooManyHits once
    it holds more than `most` matches.
    """
    best = _TopMatches(len(units), top, least, most)
    for rows, scores in compute_cosines_to_others(vectors, units, own, inputs):
        best.add_block(rows, scores)
    return best.keep_best()


def compute_cosines_to_others(
    vectors: Vectors, units: Array, own: Array | None, inputs: InputKeys | None
) -> Iterator[tuple[Array, Array]]:
    """Yield the blocks of `Vectors.compute_cosines`, with minus infinity for excluded rows."""
    for rows, scores in vectors.compute_cosines(units):
        if own is not None and inputs:
            scores[inputs.queries[own, None] == inputs.stored[rows]] = -np.inf
        elif own is not None:
            places = np.minimum(np.searchsorted(rows, own), len(rows) - 1)
            met = np.flatnonzero(rows[places] == own)
            scores[met, places[met]] = -np.inf
        yield rows, scores


class _TopMatches:
    """The best matches so far. Most blocks cost only a comparison with each query's worst one."""

    def __init__(self, queries: int, top: int, least: float, most: float) -> None:
        self._top, self._room, self._most = top, queries * top, most
        self._floors = np.full((queries, 1), least, np.float32)
        self._held = [Hits(np.empty(0, int), np.empty(0, int), np.empty(0, np.float32))]
        self._unsorted = 0

    def add_block(self, rows: Array, scores: Array) -> None:
        passed = scores > self._floors
        if np.count_nonzero(passed) > _PARTITION_FACTOR * self._room:
            passed &= scores >= np.partition(scores, -self._top, axis=1)[:, -self._top, None]
        found = np.flatnonzero(passed)
        if len(self._held[0].rows) + self._unsorted + len(found) > self._most:
            raise TooManyHits
        queries, places = np.divmod(found, len(rows))
        self._held.append(Hits(queries, rows[places], scores[queries, places]))
        self._unsorted += len(queries)
        if self._unsorted >= self._room:
            self.keep_best()

    def keep_best(self) -> Hits:
        """Drop all but each query's best matches, and return those."""
        hits = Hits(*map(np.concatenate, zip(*self._held, strict=True)))
        order = np.lexsort((hits.rows, -hits.scores, hits.queries))
        queries = hits.queries[order]
        ranks = np.arange(len(order)) - np.searchsorted(queries, queries)
        last, kept = order[ranks == self._top - 1], order[ranks < self._top]
        self._floors[hits.queries[last], 0] = hits.scores[last]
        self._held, self._unsorted = [Hits(*(each[kept] for each in hits))], 0
        return self._held[0]

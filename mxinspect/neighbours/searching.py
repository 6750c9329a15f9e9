"""Searching the rows of an output, and describing the matches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np

from mxinspect.errors import InputError, UsageError, abridge
from mxinspect.neighbours.nearest import TooManyHits, find_nearest
from mxinspect.neighbours.records import Box, Description, Label, RowDescriber, iterate_ids
from mxinspect.neighbours.vectors import Vectors
from mxinspect.similarity import unit_length
from mxinspect.spelling import option
from mxinspect.store.reader import RowReader
from mxinspect.store.record import Status
from mxinspect.text import format_count
from mxinspect.types import Array

_DEFAULT_TOP = 5
_DECIMALS = 6  # the precision of float32, so that a copy scores 1
_HITS_AT_ONCE = 2**20


@dataclass(frozen=True, slots=True)
class Match:
    """A stored row, and its cosine to a query."""

    id: str
    score: float
    row: int
    label: Label = None
    """Its class, or its first number."""
    time: float | None = None
    """For a row of a video: the second at which it starts."""
    box: Box | None = None
    """For a face: its left, top, right and bottom."""


@dataclass(frozen=True)
class Neighbours:
    """A query and its matches, best first."""

    query: str
    matches: list[Match] = field(default_factory=list)
    row: int | None = None
    """The query's own row, if it is a stored one."""
    label: Label = None
    """The query's label, time and box, as for a Match."""
    time: float | None = None
    box: Box | None = None

    @classmethod
    def of(cls, query: Description, matches: Sequence[Match] = (), row: int | None = None) -> Self:
        return cls(query.id, list(matches), row, query.label, query.time, query.box)


def make_matches(describer: RowDescriber, rows: Array, cosines: Array) -> list[Match]:
    scores = cosines.astype(float).clip(-1, 1).round(_DECIMALS).tolist()
    found = zip(describer.describe(rows), scores, rows.tolist(), strict=True)
    return [Match(x.id, score, row, x.label, x.time, x.box) for x, score, row in found]


def _to_unit_vectors(values: Array) -> Array:
    """Scale finite rows to length 1, even float64 rows whose squares would overflow or be 0."""
    flat = values.reshape(len(values), -1).astype(np.float64)
    _, exponents = np.frexp(np.abs(flat).max(axis=1, keepdims=True, initial=0))
    return unit_length(np.ldexp(flat, -exponents))  # scaling by a power of two is exact


class Searcher:
    """Searches the finished rows of one layer of an open file."""

    def __init__(
        self, file: RowReader, layer: str, top: int | None, min_score: float | None
    ) -> None:
        if top is not None and top < 1:
            raise UsageError(f"{option('--top')} must be at least 1, not {top}.")
        if min_score is not None and not -1 <= min_score <= 1:
            raise UsageError(
                f"{option('--min-score')} must be a cosine from -1 to 1, not {min_score}."
            )
        self._file, self._layer, self._describer = file, layer, RowDescriber(file)
        self._vectors = Vectors(file.open_layer(layer), file.status == Status.DONE)
        count = max(1, len(self._vectors.usable))
        self._top = min(top or (_DEFAULT_TOP if min_score is None else count), count)
        self._least = -np.inf if min_score is None else min_score - 10.0**-_DECIMALS / 2
        self._step = self._vectors.queries_at_once
        if min_score is None:  # a threshold usually lets far fewer rows through than `top`
            self._step = max(1, min(self._step, _HITS_AT_ONCE // self._top))

    def search_values(self, names: Sequence[Description], values: Array) -> Iterator[Neighbours]:
        """Yield the matches of each of these named vectors."""
        width = self._vectors.width
        if values.dtype.kind not in "biuf":
            raise InputError(f"The queries must be real numbers, but their type is {values.dtype}.")
        if values.size != len(names) * width:
            raise InputError(
                f"Each stored row has {format_count(width, 'value')}, but the queries have the "
                f"shape {values.shape}."
            )
        finite = np.isfinite(values).reshape(len(names), width).all(axis=1)
        if unusable := [x.id for x, is_good in zip(names, finite, strict=True) if not is_good]:
            raise InputError(
                f"Cannot search with a query that holds NaN or infinity: {abridge(unusable)}."
            )
        for start in range(0, len(names), self._step):
            part = slice(start, start + self._step)
            yield from self._search_units(names[part], _to_unit_vectors(values[part]))

    def search_ids(self, ids: Sequence[str]) -> Iterator[Neighbours]:
        """Yield the matches of the stored rows that have these ids."""
        for part in self._split_rows(self._find_rows(ids)):
            found, units = self._vectors.read_unit_rows(part)
            if len(lacking := np.setdiff1d(part, found)):
                names = abridge(repr(x.id) for x in self._describer.describe(lacking))
                raise InputError(f"Cannot search with a row that failed or is pending: {names}.")
            yield from self._search_units(
                self._describer.describe(part), units[np.searchsorted(found, part)], part
            )

    def search_all_rows(self) -> Iterator[Neighbours]:
        for part in self._split_rows(np.flatnonzero(self._vectors.usable)):
            found, units = self._vectors.read_unit_rows(part)
            yield from self._search_units(self._describer.describe(found), units, found)

    def search_probes(self, probes: RowReader) -> Iterator[Neighbours]:
        """Yield the matches of each row of another output. A failed or pending row has none."""
        asked = Vectors(probes.open_layer(self._layer), probes.status == Status.DONE)
        describer = RowDescriber(probes)
        for part in self._split_rows(np.arange(len(asked.usable))):
            found, units = asked.read_unit_rows(part)
            queries = list(zip(describer.describe(part), np.isin(part, found), strict=True))
            results = self._search_units([x for x, is_usable in queries if is_usable], units)
            for query, is_usable in queries:
                yield next(results) if is_usable else Neighbours.of(query)

    def _split_rows(self, rows: Array) -> Iterator[Array]:
        return (rows[start : start + self._step] for start in range(0, len(rows), self._step))

    def _search_units(
        self, names: Sequence[Description], units: Array, own: Array | None = None
    ) -> Iterator[Neighbours]:
        """Yield the matches of unit vectors. `own` has the stored row that each of them is."""
        most = _HITS_AT_ONCE if len(names) > max(1, _HITS_AT_ONCE // self._top) else math.inf
        try:
            hits = find_nearest(self._vectors, units, self._top, self._least, own, most)
        except TooManyHits:
            hits = None
        if hits is None:
            for half in (slice(len(names) // 2), slice(len(names) // 2, None)):
                own_rows = None if own is None else own[half]
                yield from self._search_units(names[half], units[half], own_rows)
            return
        matches = make_matches(self._describer, hits.rows, hits.scores)
        bounds = pairwise(np.searchsorted(hits.queries, np.arange(len(names) + 1)))
        rows = [None] * len(names) if own is None else own.tolist()
        for name, row, (start, stop) in zip(names, rows, bounds, strict=True):
            yield Neighbours.of(name, matches[start:stop], row)

    def _find_rows(self, ids: Sequence[str]) -> Array:
        """Return the rows that have these ids. The id of an input selects all of its rows."""
        if not len(ids):
            return np.empty(0, int)
        found: dict[str, list[int]] = {name: [] for name in ids}
        file, count = self._file, len(self._vectors.usable)
        for row, name in enumerate(iterate_ids(file)):
            for key in {name, file.to_input_id(name)} & found.keys():
                found[key].append(row)
        if unknown := [repr(name) for name, rows in found.items() if not rows]:
            example = f" Its ids look like {file.read_ids(np.arange(1))[0]!r}." if count else ""
            raise InputError(f"{file.path} has no row {abridge(unknown)}.{example}")
        return np.array([row for name in ids for row in found[name]], int)

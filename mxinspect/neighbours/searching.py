"""From queries to their matches, by id."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from mxinspect.errors import InputError, UsageError, abridge
from mxinspect.neighbours.nearest import nearest
from mxinspect.neighbours.vectors import Vectors
from mxinspect.similarity import unit_length
from mxinspect.store.layout import Status
from mxinspect.store.output import Output
from mxinspect.types import Array

_DECIMALS = 6  # all that float32 vouches for, so that a copy scores 1
_IDS_AT_ONCE = 16_384
_HITS_AT_ONCE = 2**20


@dataclass(frozen=True, slots=True)
class Match:
    """A stored row, and its cosine to a query."""

    id: str
    score: float
    row: int


@dataclass(frozen=True)
class Neighbours:
    """A query and its matches, best first."""

    query: str
    matches: list[Match] = field(default_factory=list)
    row: int | None = None
    """If the query is a stored row."""


class Searcher:
    """Searches the finished rows of one layer of an open file."""

    def __init__(self, file: Output, layer: str, top: int, min_score: float | None) -> None:
        if top < 1:
            raise UsageError(f"top must be at least 1, not {top}.")
        if min_score is not None and not -1 <= min_score <= 1:
            raise UsageError(f"min_score is a cosine, from -1 to 1, unlike {min_score}.")
        self._file, self._vectors = file, Vectors(file.features(layer), file.status == Status.DONE)
        self._top = max(1, min(top, len(self._vectors.usable)))
        self._least = -np.inf if min_score is None else min_score - 10.0**-_DECIMALS / 2
        self._step = max(1, min(self._vectors.queries_at_once, _HITS_AT_ONCE // self._top))

    def of_values(self, names: Sequence[str], values: Array) -> Iterator[Neighbours]:
        width = self._vectors.width
        if values.size != len(names) * width:
            raise InputError(f"Stored rows have {width} values, unlike queries of {values.shape}.")
        finite = np.isfinite(values).reshape(len(names), width).all(axis=1)
        if spoilt := [name for name, is_good in zip(names, finite, strict=True) if not is_good]:
            raise InputError(f"Cannot search with {abridge(spoilt)}: its row is NaN or infinite.")
        for start in range(0, len(names), self._step):
            part = slice(start, start + self._step)
            yield from self._answer(names[part], unit_length(values[part]))

    def of_ids(self, ids: Sequence[str]) -> Iterator[Neighbours]:
        for part in self._in_parts(self._rows_named(ids)):
            found, units = self._vectors.units(part)
            if len(lacking := np.setdiff1d(part, found)):
                names = abridge(map(repr, self._ids(lacking)))
                raise InputError(f"Cannot search with {names}: its row failed, or is unfinished.")
            yield from self._answer(self._ids(part), units[np.searchsorted(found, part)], part)

    def of_every_row(self) -> Iterator[Neighbours]:
        for part in self._in_parts(np.flatnonzero(self._vectors.usable)):
            found, units = self._vectors.units(part)
            yield from self._answer(self._ids(found), units, found)

    def _in_parts(self, rows: Array) -> Iterator[Array]:
        return (rows[start : start + self._step] for start in range(0, len(rows), self._step))

    def _answer(
        self, names: Sequence[str], units: Array, own: Array | None = None
    ) -> Iterator[Neighbours]:
        hits = nearest(self._vectors, units, self._top, self._least, own)
        scores = hits.scores.astype(float).clip(-1, 1).round(_DECIMALS)
        matches = list(map(Match, self._ids(hits.rows), scores.tolist(), hits.rows.tolist()))
        bounds = pairwise(np.searchsorted(hits.queries, np.arange(len(names) + 1)))
        rows = [None] * len(names) if own is None else own.tolist()
        for name, row, (start, stop) in zip(names, rows, bounds, strict=True):
            yield Neighbours(name, matches[start:stop], row)

    def _ids(self, rows: Array) -> list[str]:
        """In any order, and without holding those of the other rows."""
        distinct, places = np.unique(rows, return_inverse=True)
        parts = np.split(distinct, np.flatnonzero(np.diff(distinct // _IDS_AT_ONCE)) + 1)
        names = [name for part in parts if len(part) for name in self._file.ids(part)]
        return [names[place] for place in places]

    def _rows_named(self, ids: Sequence[str]) -> Array:
        """Where inputs give several rows, an input's id stands for all of its rows."""
        found: dict[str, list[int]] = {name: [] for name in ids}
        file, count = self._file, len(self._vectors.usable)
        for start in range(0, count if found else 0, _IDS_AT_ONCE):
            stored = file.ids(np.arange(start, min(count, start + _IDS_AT_ONCE)))
            for row, name in enumerate(stored, start):
                if name in found:
                    found[name].append(row)
                if file.is_ragged and (whole := file.input_of(name)) in found:
                    found[whole].append(row)
        if unknown := [repr(name) for name, rows in found.items() if not rows]:
            example = f" Its ids are such as {file.ids(np.arange(1))[0]!r}." if count else ""
            raise InputError(f"{file.path} has no row {abridge(unknown)}.{example}")
        return np.array([row for name in ids for row in found[name]], int)

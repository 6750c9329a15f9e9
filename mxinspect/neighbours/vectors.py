"""`Vectors`: rows that stay on the disk, and their cosines to others, a block at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mxinspect.similarity import unit_length
from mxinspect.types import Array

_BLOCK_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**20, 32, 2048
_QUERY_VALUES, _MOST_QUERIES = 2**24, 4096
_SAFE_SQUARES = 1e-24, 1e24  # float32 loses nothing to overflow or underflow between these


class Vectors:
    """The `usable` rows of anything that can be sliced. One that is not finite is left out."""

    def __init__(self, stored: Any, usable: Array) -> None:
        self._stored, self.usable = stored, usable
        self.width = math.prod(stored.shape[1:])
        self._step = min(_MOST_ROWS, max(_FEWEST_ROWS, _BLOCK_VALUES // max(1, self.width)))
        self.queries_at_once = min(_MOST_QUERIES, max(1, _QUERY_VALUES // max(1, self.width)))

    def compute_cosines(self, units: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each block's row numbers, and its cosines to unit vectors as queries × rows."""
        for rows, values, inverse_lengths in self._read_blocks(self.usable):
            scores = units @ values.T
            scores *= inverse_lengths
            yield rows, scores

    def read_unit_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return the usable ones of these rows in order, and their values scaled to length 1."""
        wanted = np.zeros_like(self.usable)
        wanted[rows] = self.usable[rows]
        found, units, count = rows.copy(), np.empty((len(rows), self.width), np.float32), 0
        for numbers, values, inverse_lengths in self._read_blocks(wanted):
            place = slice(count, count + len(numbers))
            found[place], units[place] = numbers, values * inverse_lengths[:, None]
            count = place.stop
        return found[:count], units[:count]

    def read_unit_blocks(
        self, rows: Array, most: int = _MOST_QUERIES
    ) -> Iterator[tuple[Array, Array]]:
        """Yield `read_unit_rows` for as many of these rows at a time as can be queries."""
        step = min(most, self.queries_at_once)
        return (self.read_unit_rows(rows[x : x + step]) for x in range(0, len(rows), step))

    def list_finite_rows(self) -> Array:
        """Read all the usable rows, and return the numbers of those that are finite."""
        return np.concatenate([np.empty(0, int), *(x[0] for x in self._read_blocks(self.usable))])

    def _read_blocks(self, wanted: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Yield each block's row numbers, values (in a reused buffer) and inverse lengths."""
        buffer = np.empty((self._step, *self._stored.shape[1:]), self._stored.dtype)
        for start in range(0, len(wanted), self._step):
            rows = start + np.flatnonzero(wanted[start : start + self._step])
            if not len(rows):
                continue
            values = self._read_slice(rows[0], rows[-1] + 1, buffer).reshape(-1, self.width)
            if len(values) > len(rows):
                values = values[rows - rows[0]]
            values = values.astype(np.float32, copy=False)
            squares = np.einsum("ij,ij->i", values, values)
            is_safe = (squares > _SAFE_SQUARES[0]) & (squares < _SAFE_SQUARES[1])
            if not is_safe.all():
                finite = np.isfinite(values).all(axis=1)
                rows, values = rows[finite], unit_length(values[finite])
                squares = np.ones(len(rows), np.float32)
            if len(rows):
                yield rows, values, 1 / np.sqrt(squares)

    def _read_slice(self, start: int, stop: int, buffer: Array) -> Array:
        if not hasattr(self._stored, "read_direct"):
            return np.asarray(self._stored[start:stop])
        self._stored.read_direct(buffer[: stop - start], np.s_[start:stop])
        return buffer[: stop - start]

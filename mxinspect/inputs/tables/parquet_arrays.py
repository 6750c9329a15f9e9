"""A Parquet table whose rows hold the inputs themselves: numbers, vectors or encoded images."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from mxinspect.errors import InputError, abridge, did_you_mean
from mxinspect.inputs.names import Names, RowNumbers
from mxinspect.inputs.source import Container
from mxinspect.inputs.sources.arrays import find_changed_values, report_output_problem
from mxinspect.inputs.tables import headers
from mxinspect.inputs.tables.addresses import suggest_checking_root
from mxinspect.inputs.tables.cells import CELL_SEPARATOR
from mxinspect.inputs.tables.label_columns import parse_labels
from mxinspect.inputs.tables.parquet_table import (
    ParquetRecords,
    ParquetTable,
    holds_numbers,
    is_list,
)
from mxinspect.inputs.types import Reason, Sample, known_bad
from mxinspect.notices import log
from mxinspect.types import Array, Shape


class _Cursor(NamedTuple):
    """How far a row group has been read. Parquet can only be read onwards from a group's start."""

    rows: range
    samples: list[Sample]
    """Those of `rows`."""
    following: Iterator[Any]


class ParquetArrays(Container):
    """One input for each row. `name` picks the one column that is fed."""

    def __init__(self, table: ParquetTable, name: str | None = None) -> None:
        super().__init__(table.path, name or "")
        self._table, self._starts = table, list(accumulate(table.group_rows, initial=0))
        self._cursors: list[_Cursor] = []  # at most one, which `samples` takes while it reads
        titles = dict(enumerate(table.types))
        roles = headers.assign_roles(titles)
        labels = [titles[column] for column in roles.labels]
        ids = [titles[column] for column in roles.ids] or table.index_columns
        others = [titles[c] for c in roles.fed if titles[c] not in table.index_columns]
        self._fed = [_find_column(table, name)] if name else _choose_columns(table, others)
        self._shapes = {x: _find_row_shape(table, x) for x in self._fed if is_list(table.types[x])}
        self._holds_images = not holds_numbers(table.types[self._fed[0]])
        # Each layer of an output is fed only to the input of its own name, unless it is picked.
        self._is_named = bool(table.recipe and not name) or len(self._shapes) > 1
        if table.recipe:
            report_output_problem(table.path, find_changed_values(table.recipe["attrs"]), name)
        elif not name and not self._holds_images:
            log.warning("Feeding %s from %s.", abridge(self._fed), table.name)
        self.ids = self._read_cells(ids[-1:]) if ids else RowNumbers(self._starts[-1])
        if labels := [column for column in labels if column not in self._fed]:
            self.labels, self.classes = parse_labels(self._read_cells(labels), table.name, ",")

    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        # Workers ask for a few rows at a time, so the next call goes on where this one ends.
        cursor = self._cursors.pop() if self._cursors else None
        try:
            for row in rows:
                if cursor is None or row not in cursor.rows:
                    cursor = self._advance(cursor, row)
                yield cursor.samples[row - cursor.rows.start]
        finally:
            self._cursors = [cursor] if cursor else []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cursors": []}

    def _advance(self, cursor: _Cursor | None, row: int) -> _Cursor:
        """Read on to the batch that has this row, from the start of its group if need be."""
        group = bisect_right(self._starts, row) - 1
        stop = self._starts[group]
        if cursor and stop < cursor.rows.stop <= row:
            stop, batches = cursor.rows.stop, cursor.following
        else:
            batches = self._table.read_batches(self._fed, [group])
        for batch in batches:
            stop += len(batch)
            if row < stop:
                return _Cursor(range(stop - len(batch), stop), self._convert_batch(batch), batches)
        raise InputError(f"{self._table.name} is damaged or was changed: it has lost rows.")

    def _convert_batch(self, batch: Any) -> list[Sample]:
        if self._holds_images:
            values = (x["bytes"] if isinstance(x, dict) else x for x in batch[0].to_pylist())
            return [known_bad(Reason.MISSING) if data is None else data for data in values]
        if not self._shapes:
            return list(np.column_stack([_to_numbers(batch[name]) for name in self._fed]))
        try:
            columns = {name: _to_rows(batch[name], shape) for name, shape in self._shapes.items()}
        except ValueError:
            raise _make_ragged_error(self._table) from None
        if not self._is_named:
            return list(columns[self._fed[0]])
        if self._table.recipe:  # a lone array would be fed whatever its name
            columns["status"] = [np.ones((), np.uint8)] * len(batch)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _read_cells(self, columns: list[str]) -> Names:
        rows = ParquetRecords(self._table, columns).read_rows()
        return Names(CELL_SEPARATOR.join(cells) for _, cells in rows)


def _choose_columns(table: ParquetTable, others: list[str]) -> list[str]:
    """Return the columns to feed: an output's layers, images, vectors, or else all the others."""
    if table.recipe:
        return [_find_column(table, layer) for layer in table.recipe["shapes"]]
    if table.image_column:
        return [table.image_column]
    numeric = [name for name in others if holds_numbers(table.types[name])]
    if vectors := [name for name in numeric if is_list(table.types[name])]:
        return vectors
    if not numeric:
        raise InputError(
            f"{table.name} names no image files and has no numbers to feed. Its columns are "
            f"{abridge(table.types)}. If they name images without an extension, "
            f"{suggest_checking_root()}."
        )
    if text := [name for name in others if name not in numeric]:
        raise InputError(
            f"{table.name} has columns that hold no numbers: {abridge(text)}. Remove them, or "
            "rename a column to id or label, because those are not fed to the model."
        )
    return numeric


def _find_column(table: ParquetTable, name: str) -> str:
    usable = [x for x, kind in table.types.items() if holds_numbers(kind) or table.holds_images(x)]
    if (column := name.removeprefix("features/")) not in usable:
        hint = did_you_mean(column, usable) or f" It has {abridge(usable) or 'none'}."
        raise InputError(f"{table.name} has no column {column} of numbers or images.{hint}")
    return column


class _RowShape(NamedTuple):
    shape: Shape
    is_declared: bool
    """Whether the file stores each row flat, and its shape apart. Otherwise rows may differ."""


def _find_row_shape(table: ParquetTable, column: str) -> _RowShape:
    kind = table.types[column]
    permutation = getattr(kind, "permutation", None) or []
    if permutation != sorted(permutation):
        raise InputError(f"{table.name} has permuted tensors in {column}. Save them in C order.")
    declared = (table.recipe or {}).get("shapes", {}).get(column, getattr(kind, "shape", None))
    if declared is not None:
        return _RowShape(tuple(declared), is_declared=True)
    try:
        return _RowShape(np.shape(table.find_example(column)), is_declared=False)
    except ValueError:
        raise _make_ragged_error(table) from None


def _make_ragged_error(table: ParquetTable) -> InputError:
    return InputError(f"{table.name} has lists whose lengths do not form a rectangular array.")


def _to_rows(column: Any, usual: _RowShape) -> list[Array]:
    """Return an array for each list in an Arrow column. A null or empty one gives NaN."""
    rows = [x if x.size else np.full(usual.shape, np.nan, np.float32) for x in _split_lists(column)]
    return [row.reshape(usual.shape) for row in rows] if usual.is_declared else rows


def _split_lists(column: Any) -> Any:
    """Return the values of an Arrow column, indexable by row, with each list as an array."""
    column = getattr(column, "storage", column)
    if not is_list(column.type):
        return _to_numbers(column)
    items, lengths = _split_lists(column.flatten()), column.value_lengths().fill_null(0)
    bounds = accumulate(lengths.to_pylist(), initial=0)
    return [np.asarray(items[start:stop]) for start, stop in pairwise(bounds)]


def _to_numbers(column: Any) -> Array:
    """Return an Arrow column of numbers as an array, with NaN for null."""
    if hasattr(column, "dictionary_decode"):
        column = column.dictionary_decode()
    values = np.asarray(column.to_numpy(zero_copy_only=False))
    return values.astype(np.float64) if values.dtype == object else values

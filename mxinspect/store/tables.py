"""Parquet and CSV outputs. The run fills a record beside them, which is then converted."""

import csv
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mxinspect.errors import UsageError
from mxinspect.files import write_atomically, writing
from mxinspect.inputs.batches import DETAILS
from mxinspect.inputs.checksums import checksum
from mxinspect.inputs.stamps import NO_STAT, STAMP
from mxinspect.inputs.types import Reason
from mxinspect.store.companions import refuse_edited_copies, stat_new_file
from mxinspect.store.parquet import GROUP_VALUES, import_pyarrow, write_parquet
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import ADVICE, DRAFT, Status, StatusWriter, split_into_blocks
from mxinspect.store.table_state import TableState, describe_old_table, find_table_state
from mxinspect.store.writer import RowWriter
from mxinspect.types import Array, Arrays

_OWN_COLUMNS = {"id", "label", "status", "reason", "input", *DETAILS}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
_REASON_TEXTS = np.array([str(Reason(x)) if x else None for x in range(len(Reason))], object)
_CSV_VALUES, _MOST_ROWS = 2**17, 65_536


def check_table(writer: RowWriter) -> None:
    """Raise before a run if its rows could not be converted to the table afterwards."""
    if writer.paths.file_type == "parquet":
        import_pyarrow()
    if writer.paths.is_table and (clashes := _OWN_COLUMNS & writer.row_shapes.keys()):
        raise UsageError(
            f"The layer {min(clashes)} has the same name as a standard column of the table. "
            "Write that layer to an .h5 file."
        )


def mark_table_outdated(writer: RowWriter, old_table: Array) -> None:
    """Record that the table must be written again, and which file it may then replace."""
    with writer.open_statuses() as statuses:
        statuses.write("old_table", [0], old_table)
        statuses.write("table", [0], np.zeros(1, STAMP))


def write_table(file: RecordReader) -> None:
    """Convert a finished record to its table, unless that is up to date."""
    paths = file.paths
    if find_table_state(paths, file.record) is TableState.CURRENT:
        return
    with StatusWriter(paths.record) as statuses:
        with write_atomically(paths.path, DRAFT, ADVICE) as draft:
            _create_with_mode(draft, int(describe_old_table(paths)["mode"][0]))
            if paths.file_type == "parquet":
                write_parquet(draft, file, _read_columns(file, GROUP_VALUES))
            else:
                _write_csv(draft, _read_columns(file, _CSV_VALUES))
            written = checksum(draft)
            refuse_edited_copies(file)  # converting can take minutes
            # The record knows the new table first, so that a kill leaves none that looks edited.
            statuses.write("table", [0], np.array([(*NO_STAT, written)], STAMP))
        with writing(paths.path):
            statuses.write("table", [0], np.array([(*stat_new_file(paths.path), written)], STAMP))


def _create_with_mode(path: Path, mode: int) -> None:
    path.touch()
    if mode:
        with suppress(PermissionError):  # some file systems have no modes
            path.chmod(mode)


def _read_columns(file: RecordReader, values_at_once: int) -> Iterator[Arrays]:
    """Yield the table's columns for each block of rows, and for one block even if it has none."""
    columns = {"status": file.status}
    if file.paths.file_type == "parquet":
        reasons = np.where(file.status == Status.FAILED, file.input_reasons[file.owners], 0)
        columns["reason"] = _REASON_TEXTS[reasons]
    if (labels := file.labels) is not None and (classes := file.classes):
        columns = {"label": np.array([*classes, None], object)[labels]} | columns  # -1 picks None
    elif labels is not None:
        columns = {"label": labels.astype(labels.dtype.newbyteorder("="))} | columns
    if details := file.details:
        columns["input"] = file.owners
        columns |= {name: x if x.ndim == 1 else _flatten_rows(x) for name, x in details.items()}
    layers = {layer: file.open_layer(layer) for layer in file.info.layers}
    width = sum(math.prod(stored.shape[1:]) for stored in layers.values())
    step = max(1, min(_MOST_ROWS, values_at_once // max(1, width)))
    for rows in split_into_blocks(len(columns["status"]), step) or [slice(0, 0)]:
        block = {"id": np.array(file.read_ids(np.arange(rows.start, rows.stop)), object)}
        block |= {name: values[rows] for name, values in columns.items()}
        yield block | {name: _flatten_rows(x[rows]).astype("f4") for name, x in layers.items()}


def _flatten_rows(rows: Array) -> Array:
    return rows.reshape(len(rows), math.prod(rows.shape[1:]))


class _Unquoted(str):
    """Text that `csv.writer` does not quote."""

    def __float__(self) -> float:
        """Make `csv.writer` take this text for a number. The value itself is never used."""
        return math.nan


def _write_csv(path: Path, blocks: Iterable[Arrays]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        for number, block in enumerate(blocks):
            if not number:
                table.writerow(map(_escape_formula, _list_column_titles(block)))
            for cells in zip(*map(_format_cells, block.values()), strict=True):
                table.writerow(chain.from_iterable(cells))


def _list_column_titles(block: Arrays) -> Iterator[str]:
    for name, values in block.items():
        yield from [name] if values.ndim == 1 else (f"{name}_{i}" for i in range(values.shape[1]))


def _format_cells(values: Array) -> Iterable[Any]:
    """Return for each row its cells in one column, or in several if `values` has two axes."""
    if values.dtype == object:
        return ([_Unquoted() if text is None else _escape_formula(text)] for text in values)
    rows = values[:, None] if values.ndim == 1 else values
    return ([x if x == x else _Unquoted("NaN") for x in row] for row in rows)


def _escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip(" ").startswith(_FORMULA_STARTS) else text

"""Parquet and CSV outputs. The run fills an HDF5 file beside them, which is then converted.

That file has the stamp of the table as long as the table is up to date.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mxinspect.errors import OutputError, UsageError
from mxinspect.files import written_aside
from mxinspect.inputs.checksums import checksum, stamp_file
from mxinspect.inputs.stamps import NO_CHECKSUM, NO_STAT, STAMP, look_at
from mxinspect.store.columns import OWN_COLUMNS, Block, blocks_of
from mxinspect.store.create import DRAFT
from mxinspect.store.layout import Layout, is_parquet
from mxinspect.store.parquet import import_pyarrow, write_parquet
from mxinspect.store.reader import OutputFile
from mxinspect.store.writer import ADVICE, Ledger
from mxinspect.types import Array

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
_CSV_VALUES = 2**17


def check_table(layout: Layout) -> None:
    """Refuse before the run what would fail after it."""
    if layout.is_table and is_parquet(layout.path):
        import_pyarrow()
    if layout.is_table and (clashes := OWN_COLUMNS & layout.row_shapes.keys()):
        raise UsageError(f"A table has its own column {min(clashes)}. Write that layer to HDF5.")


def release_table(layout: Layout, overwrite: bool) -> None:
    """Before rows change: mark the table as one to write again, if no edits are lost by that."""
    if not layout.is_table:
        return
    with OutputFile(layout.path) as file:
        if is_edited(file) and not overwrite:
            raise OutputError(
                f"{layout.path} was edited since it was written. Move it away, and it is written "
                "anew from the rows that are kept beside it."
            )
    with Ledger(layout) as ledger:
        ledger.write("table", [0], np.zeros(1, STAMP))


def write_table(layout: Layout) -> None:
    """Convert a finished run, unless that is done."""
    if not layout.is_table:
        return
    with OutputFile(layout.path) as file:
        if layout.path.exists() and file.record["table"][0]["checksum"] != NO_CHECKSUM:
            return
        with written_aside(layout.path, DRAFT, ADVICE) as draft:
            (write_parquet if is_parquet(layout.path) else _write_csv)(draft, file)
    with Ledger(layout) as ledger:
        ledger.write("table", [0], np.array([stamp_file(layout.path)], STAMP))


def is_edited(file: OutputFile) -> bool:
    """Whether a table that was up to date has been changed by something else."""
    *look, written = file.record["table"][0].tolist()
    if written == NO_CHECKSUM or tuple(look) == look_at(file.path) != NO_STAT:
        return False
    return checksum(file.path) not in (written, NO_CHECKSUM)


def _write_csv(path: Path, file: OutputFile) -> None:
    with path.open("w", encoding="utf-8", newline="") as text:
        for number, block in enumerate(blocks_of(file, _CSV_VALUES)):
            if not number:
                text.write(",".join(map(_as_text, _titles(block))) + "\n")
            columns = [_cells(values) for values in block.values()]
            text.writelines(",".join(row) + "\n" for row in zip(*columns, strict=True))


def _titles(block: Block) -> Iterator[str]:
    for name, values in block.items():
        yield from [name] if values.ndim == 1 else (f"{name}_{i}" for i in range(values.shape[1]))


def _cells(values: Array) -> list[str]:
    """For each row, its cells in this column or columns. A float always looks like one."""
    if values.dtype == object:
        return ["" if text is None else _as_text(text) for text in values]
    rows = (values[:, None] if values.ndim == 1 else values).astype(str).tolist()
    return [",".join(row).replace("nan", "NaN") for row in rows]


def _as_text(text: str) -> str:
    """A spreadsheet would run some text as a formula, unless an apostrophe comes first."""
    text = "'" + text if text.lstrip(" ").startswith(_FORMULA_STARTS) else text
    return '"' + text.replace('"', '""') + '"'

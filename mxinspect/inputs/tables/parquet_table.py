"""Reading the columns of a Parquet input, a few megabytes at a time."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from mxinspect.errors import InputError, install_hint
from mxinspect.inputs.tables import headers
from mxinspect.inputs.tables.records import Records, flatten_record
from mxinspect.inputs.tables.text_table import LINES_EXAMINED
from mxinspect.signatures import has_image_signature

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError as error:
    raise InputError(
        f"Parquet needs pyarrow ({error}). To read it, {install_hint('parquet')}."
    ) from None

_BATCH_BYTES, _BATCH_ROWS = 2**22, 1024
_LONGEST_CELL = 32  # a longer list is a vector, and holds neither paths nor landmarks


class ParquetTable:
    """A Parquet file. It pickles, and holds the file open only while batches are taken."""

    def __init__(self, path: Path) -> None:
        self.name, self.path = str(path), path.absolute()
        with self._open() as file:
            schema, groups = file.schema_arrow, range(file.num_row_groups)
            self.group_rows = [file.metadata.row_group(group).num_rows for group in groups]
            about = schema.metadata or {}
            self.recipe = json.loads(about.get(b"mxinspect", "null"))
            """What `extract` stores about its output, or None for any other table."""
            index = json.loads(about.get(b"pandas", "{}")).get("index_columns", [])
        self.index_columns = [name for name in index if isinstance(name, str)]
        self.types = dict(zip(schema.names, schema.types, strict=True))
        if not sum(self.group_rows) or not self.types:
            raise InputError(f"{path} has no rows.")
        if len(self.types) < len(schema.names):
            raise InputError(f"Several columns of {path} have the same name.")

    def read_batches(
        self, columns: Sequence[str], groups: Sequence[int] | None = None
    ) -> Iterator[Any]:
        """Yield these columns as Arrow batches, from some row groups or from all."""
        with self._open() as file:
            for group in range(file.num_row_groups) if groups is None else groups:
                about = file.metadata.row_group(group)
                rows = _BATCH_BYTES * about.num_rows // max(1, about.total_byte_size)
                size = max(1, min(_BATCH_ROWS, rows))
                yield from file.iter_batches(size, [group], columns, use_threads=False)

    def find_example(self, column: str) -> Any:
        """Return the first list in a column that is neither null nor empty, or else None."""
        return next(filter(None, self._read_values(column)), None)

    def holds_images(self, column: str) -> bool:
        """Return whether a column has encoded images, as bytes or in Hugging Face's records."""
        kind = self.types[column]
        if not (pa.types.is_struct(kind) or kind in (pa.binary(), pa.large_binary())):
            return False
        first = islice(self._read_values(column), LINES_EXAMINED)
        values = (x.get("bytes") if isinstance(x, dict) else x for x in first)
        return any(isinstance(x, bytes) and has_image_signature(x) for x in values)

    @cached_property
    def image_column(self) -> str | None:
        """The column of encoded images. Among several, `image` goes before `mask`."""
        found = filter(self.holds_images, self.types)
        return max(found, key=headers.rank_image_title, default=None)

    def _read_values(self, column: str) -> Iterator[Any]:
        return (value.as_py() for batch in self.read_batches([column]) for value in batch[0])

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with pq.ParquetFile(self.path, buffer_size=2**20, pre_buffer=False) as file:
                yield file
        except (OSError, ValueError, pa.ArrowException) as error:
            cause = str(error).strip().rstrip(".")
            raise InputError(f"{self.name} is cut off, damaged or in use: {cause}.") from None


class ParquetRecords(Records):
    """The rows of a Parquet table as cells, without its vectors. `columns` may name only some."""

    unit = "row"

    def __init__(self, table: ParquetTable, columns: Sequence[str] | None = None) -> None:
        self._table = table
        self._columns = columns or [name for name in table.types if not self._is_vector(name)]
        kinds = (pa.field(name, table.types[name]) for name in self._columns)
        super().__init__(table.name, [title for kind in kinds for title in _list_titles(kind)])

    def read_records(self) -> Iterator[tuple[int, Mapping[str, str]]]:
        batches = self._table.read_batches(self._columns) if self._columns else ()
        records = (record for batch in batches for record in batch.to_pylist())
        return enumerate(map(flatten_record, records), 1)

    def _is_vector(self, column: str) -> bool:
        if not is_list(self._table.types[column]) or headers.find_label_columns({0: column}):
            return False
        return len(self._table.find_example(column) or ()) > _LONGEST_CELL


def is_list(kind: Any) -> bool:
    """Return whether an Arrow type holds lists, as one for tensors does too."""
    kind = getattr(kind, "storage_type", kind)
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def holds_numbers(kind: Any) -> bool:
    """Return whether an Arrow type holds numbers, on their own or in lists or categories."""
    kind = getattr(kind, "storage_type", kind)
    if hasattr(kind, "value_type"):
        return holds_numbers(kind.value_type)
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _list_titles(column: Any) -> list[str]:
    if not pa.types.is_struct(column.type):
        return [column.name]
    return [title for part in column.flatten() for title in _list_titles(part)]

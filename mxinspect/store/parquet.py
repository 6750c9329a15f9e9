"""Writing and reading Parquet. Its metadata has the recipe, so that the file stands alone."""

import json
import math
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mxinspect.errors import OutputError, install_hint
from mxinspect.inputs.batches import DETAILS
from mxinspect.inputs.labels import encode_classes
from mxinspect.store.migrate import read_run_info
from mxinspect.store.reader import Progress, RowReader
from mxinspect.store.record import Status, reading
from mxinspect.types import Array, Arrays, Shape

_KEY = b"mxinspect"
GROUP_VALUES = 2**22


def import_pyarrow() -> tuple[Any, Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise OutputError(
            f"Parquet needs pyarrow, which cannot be imported ({error}). "
            f"To use Parquet, {install_hint('parquet')}."
        ) from None
    return pyarrow, pyarrow.parquet


def write_parquet(path: Path, file: RowReader, blocks: Iterable[Arrays]) -> None:
    """Write each block of columns as a row group, with the file's RunInfo as metadata."""
    arrow, parquet = import_pyarrow()

    has_failures = (file.status != Status.DONE).any()

    def to_arrow(name: str, block: Arrays) -> Any:
        values = block[name]
        if name in file.info.layers and has_failures:
            # pyarrow cannot read back a list of fixed size that is null.
            is_done = block["status"] == Status.DONE
            offsets = np.append(0, np.cumsum(is_done * values.shape[1])).astype(np.int32)
            rows = values[is_done].ravel()
            return arrow.ListArray.from_arrays(offsets, rows, mask=arrow.array(~is_done))
        if values.ndim > 1:
            return arrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        return arrow.array(values, arrow.string() if values.dtype == object else None)

    about = {
        "attrs": file.info.to_attrs(),
        "shapes": {layer: file.open_layer(layer).shape[1:] for layer in file.info.layers},
        "progress": file.count_progress(),
        "without_faces": file.count_without_faces(),
        "classes": file.classes if file.info.part else [],  # a part's rows show only some of them
    }
    metadata = {
        _KEY: json.dumps(about, default=lambda x: x.tolist() if hasattr(x, "tolist") else repr(x))
    }
    tables = (
        arrow.table({name: to_arrow(name, block) for name in block}, metadata=metadata)
        for block in blocks
    )
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema, use_dictionary=["label", "reason"]) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


class ParquetReader(RowReader):
    """Reads a Parquet output, even after a tool that keeps metadata has filtered or sorted it."""

    def __init__(self, path: Path) -> None:
        self.path, (self._arrow, parquet) = path, import_pyarrow()
        try:
            self._file = parquet.ParquetFile(path)
        except (OSError, ValueError, self._arrow.ArrowException):
            fault = "is not a complete Parquet file" if path.exists() else "does not exist"
            raise OutputError(f"{path} {fault}.") from None
        with ExitStack() as on_error, reading(path):
            on_error.enter_context(self)
            schema = self._file.schema_arrow
            if _KEY not in (schema.metadata or ()):
                raise OutputError(
                    f"{path} has no recipe in its metadata. Either mxinspect did not write it, "
                    "or another program has saved it since."
                )
            about, self._columns = json.loads(schema.metadata[_KEY]), schema.names
            self.info, self._progress = read_run_info(about["attrs"]), Progress(*about["progress"])
            self._without_faces: int | None = about.get("without_faces")
            self._known_classes: list[str] = about.get("classes", [])
            self._shapes = {layer: tuple(about["shapes"][layer]) for layer in self.info.layers}
            groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
            self.bounds: Array = np.cumsum([0, *(group.num_rows for group in groups)])
            on_error.pop_all()

    @cached_property
    def status(self) -> Array:
        return self.read_column("status")

    @property
    def labels(self) -> Array | None:
        return self._labels_and_classes[0]

    @property
    def classes(self) -> list[str]:
        return self._labels_and_classes[1] or []

    @property
    def details(self) -> Arrays:
        present = (name for name in DETAILS if name in self._columns)
        with reading(self.path):
            return {x: self.read_column(x).reshape(-1, *DETAILS[x].shape) for x in present}

    def read_ids(self, rows: Array) -> list[str]:
        with reading(self.path):
            return list(self._ids.take(np.asarray(rows, np.int64)).to_pylist())

    def open_layer(self, layer: str) -> Any:
        return _ParquetLayer(self, layer, self._shapes[layer])

    def count_progress(self) -> Progress:
        return self._progress

    def count_without_faces(self) -> int:
        if self._without_faces is not None or not self.info.faces:
            return self._without_faces or 0
        # Earlier releases did not store the count.
        return max(0, self._progress.done - len(np.unique(self.read_column("input"))))

    def close(self) -> None:
        self._file.close()

    def read_column(self, name: str, group: int | None = None) -> Array:
        """Return a column of the whole file or of one row group. Lists make a second axis."""
        values = self._read_arrow(name, group).combine_chunks()
        with reading(self.path):
            if not hasattr(values, "flatten"):
                return np.asarray(values.to_numpy(zero_copy_only=False))
            flat = np.asarray(values.flatten().to_numpy(zero_copy_only=False))
            if name not in self._shapes:
                return flat.reshape(len(values), -1 if len(values) else 0)
            rows = flat.reshape(len(values) - values.null_count, math.prod(self._shapes[name]))
            if not values.null_count:
                return rows
            padded = np.full((len(values), rows.shape[1]), np.nan, np.float32)
            padded[values.is_valid().to_numpy(zero_copy_only=False)] = rows
            return padded

    @cached_property
    def _ids(self) -> Any:
        return self._read_arrow("id")

    @cached_property
    def _labels_and_classes(self) -> tuple[Array | None, list[str] | None]:
        if "label" not in self._columns:
            return None, None
        labels = self.read_column("label")
        if labels.dtype != object:
            return labels, None
        codes, classes = encode_classes(chain((x or "" for x in labels), self._known_classes))
        return None if codes is None else codes[: len(labels)], classes

    def _read_arrow(self, name: str, group: int | None = None) -> Any:
        if name not in self._columns:
            raise OutputError(f"{self.path} no longer has the column {name}.")
        try:
            groups = range(self._file.num_row_groups) if group is None else [group]
            column = self._file.read_row_groups(groups, [name])[name]
        except (KeyError, OSError, ValueError, self._arrow.ArrowException) as error:
            raise OutputError(f"{self.path} is damaged: {error}.") from None
        if len(column) != np.diff(self.bounds)[groups].sum():
            raise OutputError(f"{self.path} is damaged: its column {name} has lost rows.")
        return column


class _ParquetLayer:
    """A layer's rows, indexed like a dataset by a row or a slice. It holds one row group."""

    def __init__(self, file: ParquetReader, name: str, row_shape: Shape) -> None:
        self._file, self._name = file, name
        self.shape, self.dtype = (int(file.bounds[-1]), *row_shape), np.dtype(np.float32)
        self._held: dict[int, Array] = {}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> Array:
        if not isinstance(index, slice):
            return np.asarray(self[index : index + 1][0])
        (start, stop, _), bounds = index.indices(len(self)), self._file.bounds
        rows = np.empty((max(0, stop - start), *self.shape[1:]), self.dtype)
        for group in np.flatnonzero((bounds[:-1] < stop) & (bounds[1:] > start)).tolist():
            if group not in self._held:
                self._held = {group: self._file.read_column(self._name, group)}
            first = bounds[group]
            part = self._held[group][max(0, start - first) : stop - first]
            at = max(0, first - start)
            rows[at : at + len(part)] = part.reshape(len(part), *self.shape[1:])
        return rows

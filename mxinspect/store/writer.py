"""`RowWriter`: what the writers of both formats share, which is mostly creating an output."""

import math
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Protocol, Self

import h5py
import numpy as np
from rich.filesize import decimal

from mxinspect.errors import OutputError, UsageError
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.stamps import NO_STAT, STAMP
from mxinspect.inputs.types import Reason
from mxinspect.spelling import has_option, option
from mxinspect.store import npy, record
from mxinspect.store.paths import OutputPaths
from mxinspect.store.record import HEADER_BYTES, StatusWriter
from mxinspect.store.replacing import replace_output
from mxinspect.store.run_info import RunInfo
from mxinspect.store.table_state import describe_old_table
from mxinspect.types import Array, Arrays, Shape
from mxinspect.version import __version__

COMMIT_SECONDS = 0.5
_CHECKSUM_BYTES = 8


class Listing(Protocol):
    """What an output records of its list of inputs. A Source is one."""

    @property
    def ids(self) -> Sequence[str]: ...
    @property
    def labels(self) -> Array | None: ...
    @property
    def classes(self) -> Sequence[str] | None: ...


@dataclass
class RowWriter(ABC):
    """Creates an output and fills it. `write` works inside a block of `open`."""

    paths: OutputPaths
    count: int
    """The number of inputs."""
    row_shapes: Mapping[str, Shape]
    dtype: np.dtype[Any]
    details: tuple[str, ...] = ()

    version: ClassVar[int]
    group: ClassVar[str]
    """The prefix of the datasets that have an entry for each input."""
    unit: ClassVar[str]
    """The noun that progress messages count: "row" or "input"."""
    failure_note: ClassVar[str]
    """Tells users how the file shows a failed input."""

    def __post_init__(self) -> None:
        if not self.paths.is_npy:
            _refuse_nested_names(self.row_shapes)

    @property
    @abstractmethod
    def initial_rows(self) -> int:
        """The number of rows that a new output has room for."""

    @property
    @abstractmethod
    def open_paths(self) -> list[Path]:
        """The files that `write` writes to."""

    @abstractmethod
    def create_row_datasets(self, file: h5py.File) -> None:
        """Add to a new record the datasets that have an entry for each row."""

    @abstractmethod
    def open(self) -> AbstractContextManager[object]:
        """Open the files for writing. All that was written is on the disk when the block ends."""

    @abstractmethod
    def write(self, batch: RowBatch) -> None:
        """Store a batch's rows, and then the status of its inputs."""

    def finish(self) -> None:
        """Move any rows from the shards into the output. No input may be half finished."""

    @property
    def row_bytes(self) -> int:
        """The size of one row of all the layers together."""
        return sum(map(math.prod, self.row_shapes.values())) * self.dtype.itemsize

    def open_statuses(self) -> StatusWriter:
        return StatusWriter(self.paths.record)

    def moved_to(self, paths: OutputPaths) -> Self:
        """Return a writer for the same output under another name."""
        return replace(self, paths=paths)

    def convert_features(self, batch: RowBatch) -> Arrays:
        """Return a batch's features in the stored type. Raises OutputError if one overflows."""
        stored = {}
        for layer, features in batch.padded_features().items():
            try:
                with np.errstate(over="raise", under="ignore"):
                    stored[layer] = np.ascontiguousarray(features, self.dtype)
            except FloatingPointError:
                raise OutputError(
                    f"{layer} has values too large for float16. Start a new output with "
                    f"{option('--dtype', 'float32')} or {option('--l2', True)}."
                ) from None
        return stored

    def check_free_space(self, listing: Listing, copied_rows: int = 0) -> None:
        """Raise unless the disk has room for a new output. Call it with the output locked."""
        paths = self.paths
        # Rows that have no room from the start are written twice: as shards, and into the record.
        rows = self.initial_rows or 2 * copied_rows
        needed = rows * self.row_bytes * (2 if paths.is_table else 1)
        needed += record.count_text_bytes(listing.ids) * (2 if paths.is_npy else 1)
        needed += self.count * (record.BYTES_PER_ID + STAMP.itemsize) + _count_label_bytes(listing)
        if needed > (free := shutil.disk_usage(paths.path.parent).free):
            advice = "Write to another disk"
            if has_option("--pool"):
                smaller = f"{option('--pool', 'avg')} or {option('--dtype', 'float16')}"
                advice += f", or extract smaller rows with {smaller}"
            raise OutputError(
                f"{paths.path} needs {decimal(needed)}, and its disk has {decimal(free)} free. "
                f"{advice}."
            )

    def create(self, listing: Listing, info: RunInfo) -> None:
        """Create the output with every input pending, in place of any that exists."""
        with replace_output(self.paths) as staged:
            self.moved_to(staged).create_files(listing, info, describe_old_table(self.paths))
            if self.paths.is_table:
                self.paths.path.unlink(missing_ok=True)

    def create_files(self, listing: Listing, info: RunInfo, old_table: Array) -> None:
        """Write the files of an output that has every input pending. They must be drafts."""
        paths = self.paths
        attrs = replace(info, format_version=self.version, mxinspect_version=__version__).to_attrs()
        with record.create_record(
            paths.record, self._estimate_record_bytes(listing, attrs)
        ) as file:
            file.attrs.update(attrs)
            self._create_input_datasets(file, listing)
            self.create_row_datasets(file)
            file.update(make_companion_datasets(paths, old_table))
            if paths.is_npy:
                (row_shape,) = self.row_shapes.values()
                npy.write_nan_array(paths.path, (self.initial_rows, *row_shape), self.dtype)
                npy.write_ids(paths.ids, file)

    def _estimate_record_bytes(self, listing: Listing, attrs: Mapping[str, Any]) -> int:
        texts = listing.ids, listing.classes or (), [str(value) for value in attrs.values()]
        headers = 20 + sum(1 + layer.count("/") for layer in self.row_shapes)
        features = self.initial_rows * (_CHECKSUM_BYTES if self.paths.is_npy else self.row_bytes)
        others = headers * HEADER_BYTES + self.count * STAMP.itemsize + _count_label_bytes(listing)
        return sum(map(record.estimate_text_room, texts)) + features + others

    def _create_input_datasets(self, file: h5py.File, listing: Listing) -> None:
        inputs = file.require_group(f"/{self.group}")
        record.write_texts(inputs, "ids", listing.ids)
        if listing.labels is not None:
            inputs["labels"] = listing.labels
        if listing.classes is not None:
            record.write_texts(file, "classes", listing.classes)
        reasons = h5py.enum_dtype({each.name.lower(): each.value for each in Reason}, np.uint8)
        for name, dtype in (("status", np.uint8), ("reason", reasons), ("stamps", STAMP)):
            record.allocate(inputs, name, (self.count,), dtype)


def make_companion_datasets(paths: OutputPaths, old_table: Array) -> Arrays:
    """Return the datasets in which a new record tracks the other files of its output."""
    if paths.is_table:
        return {"table": np.zeros(1, STAMP), "old_table": old_table}
    return {"companion_stats": np.zeros((2, len(NO_STAT)), "<i8")} if paths.is_npy else {}


def _count_label_bytes(listing: Listing) -> int:
    return 0 if listing.labels is None else listing.labels.nbytes


def _refuse_nested_names(layers: Collection[str]) -> None:
    """Raise if one layer would lie inside another, as HDF5 takes a name with slashes for a path."""
    paths = {layer: PurePosixPath(f"features/{layer}") for layer in layers}
    owners = {path: layer for layer, path in paths.items()}
    for layer, path in paths.items():
        for other in filter(None, map(owners.get, (path, *path.parents))):
            if other != layer:
                raise UsageError(
                    f"One HDF5 file cannot hold both {other} and {layer}, since a slash in a "
                    "name makes an HDF5 group. Extract them to separate files."
                )

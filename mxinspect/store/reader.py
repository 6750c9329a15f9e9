"""What can be read from an output, whatever its format."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import h5py
import numpy as np

from mxinspect.errors import LayerError, OutputError, abridge
from mxinspect.inputs.batches import strip_row_number
from mxinspect.inputs.labels import find_class_numbers
from mxinspect.inputs.stamps import NO_STAMP, STAMP
from mxinspect.inputs.types import Reason
from mxinspect.spelling import option
from mxinspect.store.migrate import read_run_info
from mxinspect.store.paths import OutputPaths
from mxinspect.store.record import Status, describe_damage, read_rows, reading, split_into_blocks
from mxinspect.store.run_info import RunInfo
from mxinspect.types import Array, Arrays

NOT_FOUND = -1


class Progress(NamedTuple):
    """How many inputs are done and pending, and how many failed for each reason."""

    done: int
    pending: int
    failures: dict[str, int]


class RowReader(ABC):
    """Reads the rows of an output, finished or not. Use it as a context manager."""

    path: Path
    info: RunInfo

    @property
    @abstractmethod
    def status(self) -> Array:
        """The Status of each row."""

    @property
    @abstractmethod
    def labels(self) -> Array | None:
        """The label of each row: an index into `classes`, or else one or more numbers."""

    @property
    @abstractmethod
    def classes(self) -> list[str]: ...

    @property
    @abstractmethod
    def details(self) -> Arrays:
        """The rows' boxes, landmarks, scores and times, as far as it has them."""

    @abstractmethod
    def read_ids(self, rows: Array) -> list[str]:
        """Return the ids of these rows."""

    @abstractmethod
    def open_layer(self, layer: str) -> Any:
        """Return a layer's rows as an HDF5 dataset, or as another lazy object with slicing."""

    @abstractmethod
    def count_progress(self) -> Progress: ...

    @abstractmethod
    def count_without_faces(self) -> int:
        """Return the number of finished inputs in which a run for faces found none."""

    @abstractmethod
    def close(self) -> None: ...

    def find_layer(self, layer: str | None) -> str:
        """Return the full name of a stored layer, or with None that of the only one."""
        layers = self.info.layers
        matching = [name for name in layers if layer in (None, name, name.removesuffix("_output"))]
        if len(matching) != 1:
            problem = "has several layers" if matching else f"has no layer {layer}"
            raise LayerError(
                f"{self.path} {problem}. It holds {abridge(layers)}. "
                f"Choose one with {option('--layer', argument='layer')}."
            )
        return matching[0]

    def to_input_id(self, row_id: str) -> str:
        """Return the id of the input that gave a row."""
        return row_id if self.info.format_version == 1 else strip_row_number(row_id)

    def read_class_numbers(self) -> Array:
        """Return each row's first label if the labels are classes, and NaN for all other rows."""
        return find_class_numbers(self.labels, self.classes, len(self.status))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RecordReader(RowReader):
    """Reads an output through its record, which also has the status of each input."""

    group: ClassVar[str]
    """The prefix of the datasets that have an entry for each input."""

    def __init__(self, paths: OutputPaths, record: h5py.File) -> None:
        self.paths, self.path, self.record = paths, paths.path, record
        self.info = read_run_info(record.attrs)
        self.input_datasets = record[f"/{self.group}"]
        self._count = len(self.input_datasets["ids"])

    @property
    @abstractmethod
    def owners(self) -> Array:
        """For each row, the position of its input. They ascend."""

    @property
    def rows_path(self) -> Path:
        """The file from which the rows are read."""
        return self.paths.record

    @property
    def input_status(self) -> Array:
        return self.read_input_codes("status", max(Status))

    @property
    def input_reasons(self) -> Array:
        return self.read_input_codes("reason", max(Reason))

    @property
    def input_labels(self) -> Array | None:
        with reading(self.paths.record):
            if "labels" not in self.input_datasets:
                return None
            labels = np.asarray(self.input_datasets["labels"])
            fits = len(labels) == self._count
            self.require(fits and not ((names := self.classes) and (labels >= len(names)).any()))
        return labels

    @property
    def begun(self) -> dict[int, float]:
        """The second at which to continue each half-finished video."""
        return {}

    @cached_property
    def stamps(self) -> Array:
        """Each input's stamp as a row of int64, which is zeros if it has none."""
        return self.read_stamps()

    @property
    def labels(self) -> Array | None:
        labels = self.input_labels
        return None if labels is None else labels[self.owners]

    @property
    def classes(self) -> list[str]:
        with reading(self.paths.record):
            return list(self.record["classes"].asstr()[:]) if "classes" in self.record else []

    def check_record(self) -> None:
        """Raise if anything that a run needs from the record is unreadable."""
        with reading(self.paths.record):
            for block in split_into_blocks(self._count):
                self.input_datasets["ids"].asstr()[block]
            for layer in self.info.layers:
                self.open_layer(layer)
            self.require(len(self.stamps) == len(self.input_reasons))
            self.require(all(len(x) == len(self.owners) for x in self.details.values()))
            self.require(self.input_labels is None or self.input_labels.dtype.kind in "biuf")

    def check_rows(self) -> None:
        """Raise if the rows are in a separate `.npy` file that does not match the record."""

    def require(self, condition: object) -> None:
        """Raise an error that says the record is damaged, unless the condition is true."""
        if not condition:
            raise OutputError(describe_damage(self.paths.record))

    def open_stored_layer(self, layer: str, count: int) -> h5py.Dataset:
        """Return a layer's dataset, after checking that it has `count` readable rows."""
        with reading(self.paths.record):
            rows = self.record[f"features/{layer}"]
            self.require(len(rows) == count and rows.dtype.kind == "f")
            is_contiguous = rows.size and not (rows.chunks or rows.is_virtual)
            self.require(not is_contiguous or rows.id.get_storage_size() == rows.nbytes)
            self.require(len(rows[-1:]) == min(1, count))
        return rows

    def read_input_codes(self, name: str, highest: int) -> Array:
        """Return the statuses or the reasons that the record itself has for its inputs."""
        with reading(self.paths.record):
            self.require(self.input_datasets[name].shape == (self._count,))
            codes = np.asarray(self.input_datasets[name], np.uint8)
            self.require(codes.max(initial=0) <= highest)
        return codes

    def read_stamps(self) -> Array:
        with reading(self.paths.record):
            stamps = np.asarray(self.input_datasets["stamps"], STAMP)
            return stamps.view("<i8").reshape(self._count, len(NO_STAMP))

    def read_input_ids(self, positions: Array) -> list[str]:
        with reading(self.paths.record):
            ids = self.input_datasets["ids"].asstr()
            return list(read_rows(ids, np.asarray(positions, np.int64)))

    def find_inputs(self, ids: Iterable[str]) -> Array:
        """Return for each id the position of the last input that has it, or NOT_FOUND."""
        with reading(self.paths.record):
            stored = self.input_datasets["ids"].asstr()[:]
        positions = dict(zip(stored, range(len(stored)), strict=True))
        return np.fromiter((positions.get(name, NOT_FOUND) for name in ids), np.int64)

    def list_unfinished(self) -> Sequence[int]:
        """Return the positions of the inputs that are pending or failed."""
        left = np.flatnonzero(self.input_status != Status.DONE)
        return array("q", left.astype(np.int64).tobytes())

    def list_failures(self) -> dict[Reason, Array]:
        """Return the positions of the inputs that failed, by reason."""
        reasons = np.where(self.input_status == Status.FAILED, self.input_reasons, Reason.NONE)
        found = np.unique(reasons[reasons != Reason.NONE])
        return {Reason(code): np.flatnonzero(reasons == code) for code in found}

    def count_progress(self) -> Progress:
        counts = np.bincount(self.input_status, minlength=len(Status)).tolist()
        failures = {str(reason): len(inputs) for reason, inputs in self.list_failures().items()}
        return Progress(counts[Status.DONE], counts[Status.PENDING], failures)

    def find_rowless_inputs(self, status: Status) -> Array:
        """Return the positions of the inputs that have this status and no row, not even NaN."""
        is_rowless = self.input_status == status
        is_rowless[self.owners] = False
        return np.flatnonzero(is_rowless)

    def count_without_faces(self) -> int:
        return len(self.find_rowless_inputs(Status.DONE)) if self.info.faces else 0

    def close(self) -> None:
        self.record.close()

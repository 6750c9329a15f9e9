"""Reading an output file."""

import os
from array import array
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mxinspect.errors import OutputError
from mxinspect.inputs.hdf5_access import open_hdf5
from mxinspect.inputs.stamps import NO_STAMP, STAMP
from mxinspect.inputs.types import Reason
from mxinspect.store.layout import (
    RAGGED_VERSION,
    Status,
    is_npy,
    record_of,
    replacement_of,
    shards_of,
)
from mxinspect.store.output import Output, Progress
from mxinspect.store.ragged import RaggedRows, gather, take
from mxinspect.types import Array, Arrays


class Unavailable(OutputError):
    """An output cannot be read just now, which is no reason to replace it."""


class Foreign(OutputError):
    """An HDF5 file is another program's."""


class OutputFile(Output):
    """An output that this release understands, finished or not.

    Both formats read alike. Members speak of rows unless they name inputs; in format 1 the two
    are the same.
    """

    def __init__(self, path: Path) -> None:
        has_several_files = is_npy(path) or shards_of(path).exists()
        if has_several_files and replacement_of(path).exists():  # some may be new, and some old
            raise Unavailable(
                f"An update of {path} is unfinished. If it was cut off, run it again."
            )
        self.path, self.record = path, _open_record(record_of(path))
        self.attrs: dict[str, Any] = dict(self.record.attrs)
        self.is_ragged = bool(self.attrs["format_version"] == RAGGED_VERSION)
        self._inputs = self.record["inputs"] if self.is_ragged else self.record
        self._opened = ExitStack()

    @cached_property
    def ragged(self) -> RaggedRows:
        """For format 2 only. It reads the shards of an unfinished run."""
        shards = None
        try:
            with suppress(FileNotFoundError):
                shards = self._opened.enter_context(shards_of(self.path).open("rb"))
            return RaggedRows(self.path, self.record, shards)
        except OSError as error:
            raise Unavailable(f"Cannot read the rows of {self.path}: {error}.") from None
        except KeyError:
            raise OutputError(f"{self.path} was altered since its run.") from None

    @property
    def owners(self) -> Array:
        """For each row, the position of its input. They ascend."""
        return self.ragged.owners if self.is_ragged else np.arange(len(self.record["status"]))

    @property
    def details(self) -> Arrays:
        return self.ragged.details if self.is_ragged else {}

    @property
    def status(self) -> Array:
        if self.is_ragged:
            return np.full(len(self.owners), Status.DONE, np.uint8)
        return self.input_status

    @property
    def input_status(self) -> Array:
        return self.ragged.status if self.is_ragged else np.asarray(self.record["status"])

    @property
    def has_stamps(self) -> bool:
        return "stamps" in self._inputs

    @property
    def stamps(self) -> Array:
        """A row for each input, of zeros if it has none."""
        count = len(self._inputs["ids"])
        stored = self._inputs["stamps"][:] if self.has_stamps else np.zeros(count, STAMP)
        return np.asarray(stored, STAMP).view("<i8").reshape(count, len(NO_STAMP))

    @property
    def labels(self) -> Array | None:
        if "labels" not in self._inputs:
            return None
        labels = np.asarray(self._inputs["labels"])
        return labels[self.owners] if self.is_ragged else labels

    @property
    def classes(self) -> list[str]:
        return list(self.record["classes"].asstr()) if "classes" in self.record else []

    def ids(self, rows: Array) -> list[str]:
        if not self.is_ragged:
            return self.input_ids(rows)
        owners = self.owners[rows]
        numbers = rows - np.searchsorted(self.owners, owners)
        names = gather(self._inputs["ids"].asstr(), owners)
        return [f"{name}#{number}" for name, number in zip(names, numbers, strict=True)]

    def input_ids(self, positions: Array) -> list[str]:
        """Of some ascending inputs."""
        return list(take(self._inputs["ids"].asstr(), np.asarray(positions, np.int64)))

    def features(self, layer: str) -> Any:
        if self.is_ragged:
            return self.ragged.features(layer)
        return _map_npy(self.path) if is_npy(self.path) else self.record[f"features/{layer}"]

    def unfinished(self) -> Sequence[int]:
        """The inputs that are pending or failed."""
        left = np.flatnonzero(self.input_status != Status.DONE)
        return array("q", left.astype(np.int64).tobytes())

    def begun(self) -> dict[int, float]:
        """The videos that are half done, and the second from which each goes on."""
        return self.ragged.begun if self.is_ragged else {}

    def failures(self) -> dict[Reason, Array]:
        """The inputs that failed, by reason."""
        reasons = self.ragged.reasons if self.is_ragged else self.record["reason"][:]
        reasons = np.where(self.input_status == Status.FAILED, reasons, Reason.NONE)
        found = np.unique(reasons[reasons != Reason.NONE])
        return {Reason(code): np.flatnonzero(reasons == code) for code in found}

    def progress(self) -> Progress:
        counts = np.bincount(self.input_status, minlength=len(Status)).tolist()
        failures = {str(reason): len(inputs) for reason, inputs in self.failures().items()}
        return Progress(counts[Status.DONE], counts[Status.PENDING], failures)

    def close(self) -> None:
        self._opened.close()
        self.record.close()


def _open_record(path: Path) -> h5py.File:
    try:
        file = open_hdf5(path)
    except FileNotFoundError:
        raise OutputError(f"{path} does not exist.") from None
    except (BlockingIOError, PermissionError):
        raise Unavailable(
            f"{path} is unreadable, or open in a program that must close it."
        ) from None
    except OSError as error:
        if error.errno and not path.is_dir():  # the system's fault, not the file's
            raise Unavailable(f"Cannot read {path}: {os.strerror(error.errno)}.") from None
        raise OutputError(f"{path} is not a whole mxinspect output file.") from None
    if not {"format_version", "mxinspect_version"} <= file.attrs.keys():
        file.close()
        raise Foreign(f"{path} was not written by mxinspect.")
    if (version := file.attrs["format_version"]) > RAGGED_VERSION:
        fault = "written by a newer mxinspect, in a newer format"
    elif version == RAGGED_VERSION and "inputs" not in file:
        fault = "altered since its run"
    else:
        return file
    file.close()
    raise OutputError(f"{path} was {fault}.")


def _map_npy(path: Path) -> Array:
    """The rows of a .npy output, if they still lie as they were written."""
    try:
        rows: Array = np.load(path, mmap_mode="r")
    except (EOFError, OSError, ValueError):
        raise OutputError(f"{path} is missing or damaged.") from None
    if not rows.flags.c_contiguous:
        raise OutputError(f"{path} was altered since its run.")
    return rows

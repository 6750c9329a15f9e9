"""Format version 1, and reading it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mxinspect.errors import OutputError
from mxinspect.types import Shape

FORMAT_VERSION = 1


class Status(IntEnum):
    PENDING = 0
    DONE = 1
    FAILED = 2


@dataclass(frozen=True)
class Layout:
    """Where a run's results go, and their sizes.

    A `.npy` output keeps its features there and its ids in a text file. Everything else goes to
    an HDF5 file beside them, which is laid out as usual but has no /features.
    """

    path: Path
    count: int
    row_shapes: Mapping[str, Shape]
    dtype: np.dtype[Any]

    @property
    def is_npy(self) -> bool:
        return is_npy(self.path)

    @property
    def record_path(self) -> Path:
        return record_of(self.path)

    @property
    def ids_path(self) -> Path:
        return self.path.with_suffix(".ids.txt")

    @property
    def paths(self) -> list[Path]:
        return [self.record_path, self.path, self.ids_path] if self.is_npy else [self.path]

    def row_bytes(self, layer: str) -> int:
        return int(np.prod(self.row_shapes[layer])) * self.dtype.itemsize


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def record_of(path: Path) -> Path:
    """The HDF5 file that holds an output's ids, statuses and settings."""
    return path.with_suffix(".run.h5") if is_npy(path) else path


@contextmanager
def open_output(path: Path) -> Iterator[h5py.File]:
    """Open for reading a file that this release understands."""
    try:
        file = h5py.File(path, "r")
    except FileNotFoundError:
        raise OutputError(f"{path} does not exist.") from None
    except (BlockingIOError, PermissionError):
        raise OutputError(f"{path} is not readable, or is locked by another program.") from None
    except OSError:
        raise OutputError(f"{path} is not a whole mxinspect output file.") from None
    with file:
        if not {"format_version", "mxinspect_version"} <= file.attrs.keys():
            raise OutputError(f"{path} was not written by mxinspect.")
        if file.attrs["format_version"] > FORMAT_VERSION:
            raise OutputError(f"{path} was written by a newer mxinspect, in a newer format.")
        yield file

"""Format version 1, and reading it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mxinspect.errors import OutputError, UsageError
from mxinspect.types import Array, PathLike, Shape

FORMAT_VERSION = 1

_OTHER_FORMATS = ".csv .json .mat .npz .params .parquet .pkl .pt .tsv .txt".split()


class Unavailable(OutputError):
    """An output cannot be read just now, which is no reason to replace it."""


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


def output_path(output: PathLike) -> Path:
    """Where a run should write. A link's target is replaced, not the link."""
    path = Path(output).expanduser()
    if path.is_dir() or os.fspath(output).endswith(("/", os.sep)):
        raise UsageError(f"{path} is a folder. Name a file, such as {path / 'features.h5'}.")
    is_special = path.name == "-" or (path.exists() and not path.is_file())
    if is_special or path.suffix.lower() in _OTHER_FORMATS:
        raise UsageError(f"Features go to an HDF5 or .npy file, which {path} would not be.")
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def map_npy(path: Path) -> Array:
    """The rows of a .npy output, if they still lie as they were written."""
    try:
        rows: Array = np.load(path, mmap_mode="r")
    except (EOFError, OSError, ValueError):
        raise OutputError(f"{path} is missing or damaged.") from None
    if not rows.flags.c_contiguous:
        raise OutputError(f"{path} was altered since its run.")
    return rows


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
        raise Unavailable(
            f"{path} is unreadable, or open in a program that must close it."
        ) from None
    except OSError:
        raise OutputError(f"{path} is not a whole mxinspect output file.") from None
    with file:
        if not {"format_version", "mxinspect_version"} <= file.attrs.keys():
            raise OutputError(f"{path} was not written by mxinspect.")
        if file.attrs["format_version"] > FORMAT_VERSION:
            raise OutputError(f"{path} was written by a newer mxinspect, in a newer format.")
        yield file

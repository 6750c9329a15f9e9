"""The HDF5 file that every output has: opening one, making one, and changing it in place.

HDF5's own metadata is written only into a draft, which is then renamed. Every dataset is contiguous
and allocated at once, so a run overwrites only raw bytes, and a kill cannot damage the file.
"""

import errno
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Self

import h5py
import numpy as np

from mxinspect.errors import MxinspectError, OutputError
from mxinspect.files import reserve_disk_space, write_all, writing
from mxinspect.inputs.hdf5_access import open_hdf5
from mxinspect.inputs.stamps import NO_STAT, STAMP, Stamp
from mxinspect.spelling import option
from mxinspect.types import Array, Shape

ADVICE = " Finished rows are kept: run the same command again to continue."
DRAFT = "draft"
HEADER_BYTES = 2048  # more than a dataset or a group takes
BYTES_PER_ID = 48  # HDF5's own, besides the text
OLD_TABLE = np.dtype([("checksum", "<i8"), ("mode", "<i8")])
_IDS_AT_ONCE = 16_384
_BLOCK_BYTES = 8 << 20
# What h5py and NumPy raise for a damaged file, or for one whose datasets were deleted or replaced.
_DAMAGE = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class Status(IntEnum):
    PENDING = 0
    DONE = 1
    FAILED = 2


class Unavailable(OutputError):
    """An output cannot be read at the moment. It may be intact, so it must not be replaced."""


class ForeignFile(OutputError):
    """An HDF5 file was written by another program."""


def describe_damage(path: Path) -> str:
    """Return the message for a file of an output whose content is not as expected."""
    return f"{path} is damaged, or was changed after mxinspect wrote it."


def open_record(path: Path) -> h5py.File:
    """Open a record for reading. Raise an OutputError if the file is not a readable record."""
    try:
        file = open_hdf5(path)
    except FileNotFoundError:
        raise OutputError(f"{path} does not exist.") from None
    except (BlockingIOError, PermissionError):
        raise Unavailable(
            f"{path} is unreadable. Check its permissions, and close any program that has it open."
        ) from None
    except OSError as error:
        if error.errno not in (None, 0, errno.EINVAL) and not path.is_dir():
            # This is the system's fault, not the file's.
            raise Unavailable(f"Cannot read {path}: {os.strerror(error.errno or 0)}.") from None
        raise OutputError(f"{path} is not a complete mxinspect output file.") from None
    with ExitStack() as on_error, reading(path):
        on_error.enter_context(file)
        if not {"format_version", "mxinspect_version"} <= file.attrs.keys():
            raise ForeignFile(f"{path} was not written by mxinspect.")
        on_error.pop_all()
    return file


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report any failure to read one of an output's files as an OutputError."""
    try:
        yield
    except MxinspectError:
        raise
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.errno not in (None, 0, errno.EINVAL):
            raise Unavailable(f"Cannot read {path}: {os.strerror(error.errno or 0)}.") from None
        raise OutputError(describe_damage(path)) from error


@contextmanager
def create_record(draft: Path, most_bytes: int) -> Iterator[h5py.File]:
    """Open a new HDF5 file, after checking that the disk has room for it."""
    # HDF5 does not survive a failed write: it crashes the process as it closes the file.
    reserve_disk_space(draft, most_bytes)
    try:
        with h5py.File(draft, "w", locking=False) as file:  # no one else knows the draft
            yield file
    except RuntimeError as error:  # how h5py reports a failure to flush
        raise OSError(str(error)) from error


def allocate(group: h5py.Group, name: str, shape: Shape, dtype: Any, fill: Any = 0) -> None:
    """Create a contiguous dataset, and fill it at once."""
    at_once = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    at_once.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    value = np.full((), fill, dtype)
    group.create_dataset(name, shape, dtype, dcpl=at_once, fillvalue=value, fill_time="alloc")


def write_texts(group: h5py.Group, name: str, texts: Sequence[str]) -> None:
    """Create a dataset of strings, without holding all of them in memory."""
    dataset = group.create_dataset(name, (len(texts),), h5py.string_dtype())
    for block in split_into_blocks(len(texts)):
        dataset[block] = list(texts[block])


def count_text_bytes(texts: Sequence[str]) -> int:
    return sum(len("".join(texts[block]).encode()) for block in split_into_blocks(len(texts)))


def estimate_text_room(texts: Sequence[str]) -> int:
    """Return the most bytes that strings take in HDF5, which does not fill its blocks of text."""
    size = count_text_bytes(texts) + len(texts) * BYTES_PER_ID
    return size + min(size, 1 << 16) + size // 16


def split_into_blocks(count: int, most: int = _IDS_AT_ONCE) -> list[slice]:
    """Return the slices that divide `count` items into blocks of up to `most`."""
    return [slice(start, min(count, start + most)) for start in range(0, count, most)]


def split_into_row_blocks(rows: Any) -> list[slice]:
    """Return the slices that divide a dataset or an array into blocks of a few megabytes."""
    row_bytes = math.prod(rows.shape[1:]) * rows.dtype.itemsize
    return split_into_blocks(len(rows), math.ceil(_BLOCK_BYTES / max(512, row_bytes)))


def read_rows(dataset: Any, rows: Array) -> Array:
    """Read some rows of a dataset, in any order and with repeats."""
    ascending, places = np.unique(rows, return_inverse=True)
    if len(rows) and ascending[-1] - ascending[0] < 4 * len(ascending):
        # HDF5 reads a span far faster than a list.
        return np.asarray(dataset[ascending[0] : ascending[-1] + 1][rows - ascending[0]])
    return np.asarray(dataset[ascending][places])


class StatusWriter:
    """Overwrites a record's statuses, stamps and checksums in place, and syncs them at the end."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with open_record(path) as record, reading(path):
            group = "inputs/" if record.attrs["format_version"] == 2 else ""
            each = record[f"{group}ids"].shape
            self._offsets = {
                name: find_offset(record[group + name], each, np.uint8, path)
                for name in ("status", "reason")
            }
            for name, shape, dtype in (
                (f"{group}stamps", each, STAMP),
                ("row_checksums", each, "<u8"),
                ("companion_stats", (2, len(NO_STAT)), "<i8"),
                ("table", (1,), STAMP),
                ("old_table", (1,), OLD_TABLE),
            ):
                if name in record:
                    offset = find_offset(record[name], shape, dtype, path)
                    self._offsets[name.removeprefix(group)] = offset

    def __enter__(self) -> Self:
        with writing(self._path):
            self._file = self._path.open("r+b", buffering=0)
        return self

    def __exit__(self, *_: object) -> None:
        with writing(self._path, ADVICE), self._file:
            self.sync()

    def write(self, name: str, rows: Sequence[int], values: Array) -> None:
        """Overwrite rows of a dataset, unless the record is an old one that lacks it."""
        if name in self._offsets:
            with writing(self._path, ADVICE):
                write_raw_rows(self._file, self._offsets[name], rows, values)

    def write_stamps(self, stamps: Mapping[int, Stamp]) -> None:
        if stamps:
            positions = sorted(stamps)
            numbers = np.fromiter(chain.from_iterable(map(stamps.__getitem__, positions)), "<i8")
            self.write("stamps", positions, numbers.reshape(len(positions), -1))

    def sync(self) -> None:
        os.fsync(self._file.fileno())


def find_offset(dataset: Any, shape: Shape, dtype: Any, path: Path) -> int:
    """Return where a dataset's raw bytes start. Raises if a tool has repacked or edited it."""
    offset = dataset.offset if isinstance(dataset, np.memmap) else dataset.id.get_offset()
    if dataset.shape != shape or dataset.dtype != dtype or (offset is None and dataset.size):
        raise OutputError(
            f"{path} was changed after mxinspect wrote it, so its run cannot be continued. "
            f"To start again, pass {option('--overwrite', True)}."
        )
    return offset or 0


def write_raw_rows(file: BinaryIO, start: int, rows: Sequence[int], values: Array) -> None:
    """Write rows into the array that lies at `start`, with one write for each consecutive run."""
    gaps = np.flatnonzero(np.diff(rows) != 1) + 1
    for first, part in zip((0, *gaps), np.split(values, gaps), strict=True):
        file.seek(start + rows[first] * part[0].nbytes)
        write_all(file, part.reshape(-1).view(np.uint8).data)

"""The array and the text file of ids that a `.npy` output has beside its record."""

import math
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
from xxhash import xxh3_64_intdigest

from mxinspect.inputs.stamps import NO_STAT, stat_file
from mxinspect.store.paths import OutputPaths
from mxinspect.store.record import split_into_blocks, split_into_row_blocks
from mxinspect.types import Array, Shape

_FILL_VALUES = 1 << 20
_LINE_BREAKS = {ord(c): ascii(c)[1:-1] for c in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"}


def write_nan_array(path: Path, shape: Shape, dtype: np.dtype[Any]) -> None:
    """Write an array of NaN, so that an unfinished row cannot be mistaken for an embedding."""
    nans = np.full(_FILL_VALUES, np.nan, dtype)
    with path.open("wb") as file:
        _write_header(file, shape, dtype)
        for block in split_into_blocks(math.prod(shape), _FILL_VALUES):
            file.write(nans[: block.stop - block.start].data)


def write_array(path: Path, rows: h5py.Dataset) -> None:
    with path.open("wb") as file:
        _write_header(file, rows.shape, rows.dtype)
        for block in split_into_row_blocks(rows):
            file.write(rows[block].tobytes())


def write_ids(path: Path, record: h5py.File) -> None:
    """Write one id on each line, with any line break in it escaped. The record has it exactly."""
    with path.open("wb") as file:
        file.writelines(_encode_ids(record))


def has_same_rows(path: Path, rows: h5py.Dataset) -> bool:
    """Tell whether a file is a `.npy` of exactly these rows."""
    found = map_array(path)
    if found is None or (found.shape, found.dtype) != (rows.shape, rows.dtype):
        return False
    return all(found[x].tobytes() == rows[x].tobytes() for x in _walk_blocks(found))


def has_same_ids(path: Path, record: h5py.File) -> bool:
    """Tell whether a file is what `write_ids` would write."""
    with path.open("rb") as file:
        return all(file.read(len(x)) == x for x in _encode_ids(record)) and not file.read(1)


def is_known_unchanged(paths: OutputPaths, record: h5py.File, path: Path) -> bool:
    """Tell from its size, times and inode whether a file is unchanged since it was checked."""
    if "companion_stats" not in record:
        return False
    stored = record["companion_stats"][paths.created[1:].index(path)]
    return bool(tuple(stored) == stat_file(path) != NO_STAT)


def map_array(path: Path) -> Array | None:
    """Return a memory map of a `.npy`, or None if the file is missing or damaged."""
    try:
        rows: Array = np.lib.format.open_memmap(path, mode="r")
    except Exception:  # NumPy parses the header as Python, which can raise nearly anything
        return None
    return rows


def checksum_rows(rows: Array) -> Array:
    """Return a checksum of each row's bytes."""
    flat = np.ascontiguousarray(rows).reshape(len(rows), math.prod(rows.shape[1:]))
    return np.fromiter(map(xxh3_64_intdigest, flat), "<u8", len(rows))


def checksum_array(rows: Array) -> Array:
    """Return a checksum of each row of a mapped array, which is read a block at a time."""
    checksums = np.empty(len(rows), "<u8")
    for block in _walk_blocks(rows):
        checksums[block] = checksum_rows(rows[block])
    return checksums


def _walk_blocks(rows: Array) -> Iterator[slice]:
    """Yield the blocks of a mapped array, and release the memory of each one after its use."""
    for block in split_into_row_blocks(rows):
        yield block
        if isinstance(rows.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):  # not on Windows
            rows.base.madvise(mmap.MADV_DONTNEED)


def _write_header(file: BinaryIO, shape: Shape, dtype: np.dtype[Any]) -> None:
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def _encode_ids(record: h5py.File) -> Iterator[bytes]:
    ids = record["ids"].asstr()
    for block in split_into_blocks(len(ids)):
        yield "".join(f"{name.translate(_LINE_BREAKS)}\n" for name in ids[block]).encode()

"""Stored arrays, which can be listed without reading their values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mxinspect.errors import CheckpointError
from mxinspect.ndarrays.contents import File, expect
from mxinspect.types import Array, Shape

MAX_DIMENSIONS = 32
MAX_EXPANDED_BYTES = 16 * 2**30


@dataclass(frozen=True, eq=False)
class Stored:
    """One array of a file, read on first use.

    A sparse array is converted to a dense one, and bfloat16 is converted to float32.
    """

    shape: Shape
    dtype: str
    """The dtype in the file."""
    make: Callable[[], Array]
    storage: str = "dense"

    @classmethod
    def of(cls, array: Array) -> Stored:
        """Wrap an array that is already in memory."""
        return cls(array.shape, array.dtype.name, lambda: array)

    @cached_property
    def array(self) -> Array:
        return self.make()


class StoredArrays(Mapping[str, Array]):
    """Arrays by name. Each lookup returns a new copy, unaffected by later changes to the file."""

    def __init__(self, records: Mapping[str, Stored], file: File | None = None) -> None:
        self.records, self.file = records, file

    @classmethod
    def of(cls, *parts: Mapping[str, Array]) -> StoredArrays:
        """Merge several mappings of arrays into one, without reading any stored values."""
        records: dict[str, Stored] = {}
        file = None
        for part in parts:
            if isinstance(part, StoredArrays):
                records |= part.records
                file = part.file
            else:
                records |= {name: Stored.of(array) for name, array in part.items()}
        return cls(records, file)

    def __getitem__(self, name: str) -> Array:
        try:
            with self.file.unchanged() if self.file else nullcontext():
                return np.array(self.records[name].make(), order="C")
        except CheckpointError as error:
            raise CheckpointError(f"Cannot read {name} from {self.file}: {error}.") from None

    def __contains__(self, name: object) -> bool:
        return name in self.records

    def __iter__(self) -> Iterator[str]:
        return iter(self.records)

    def __len__(self) -> int:
        return len(self.records)


def check_shape(shape: Shape) -> Shape:
    """Return `shape`, or raise CheckpointError if no real array could have it."""
    # Zeros are left out of the product, as NumPy refuses huge sizes even beside a zero.
    plausible = len(shape) <= MAX_DIMENSIONS and min(shape, default=0) >= 0
    expect(plausible and math.prod(filter(None, shape)) < 2**59, "an array's shape is damaged")
    return shape


def byte_size(shape: Shape, dtype: str) -> int:
    return math.prod(shape) * _get_storage_dtype(dtype).itemsize


def make_dense(shape: Shape, dtype: str, data: Callable[[], memoryview | bytes]) -> Stored:
    """Describe a dense array whose bytes `data` returns. `dtype` is NumPy's, or "bfloat16"."""

    def make() -> Array:
        values = np.frombuffer(data(), _get_storage_dtype(dtype)).reshape(shape)
        if dtype == "bfloat16":
            return np.asarray(values.astype(np.uint32) << np.uint32(16), np.uint32).view(np.float32)
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    return Stored(shape, dtype if dtype == "bfloat16" else np.dtype(dtype).name, make)


def make_row_sparse(shape: Shape, values: Stored, rows: Stored) -> Stored:
    """Describe a row-sparse array, from its non-zero rows and their indices."""
    parts_agree = shape and len(rows.shape) == 1 and values.shape == (*rows.shape, *shape[1:])
    expect(parts_agree, "the parts of a sparse array do not agree")

    def make() -> Array:
        array = _allocate_zeros(shape, values.array.dtype)
        array[_load_checked_indices(rows, shape[0])] = values.array
        return array

    return Stored(shape, values.dtype, make, "row_sparse")


def make_csr(shape: Shape, values: Stored, starts: Stored, columns: Stored) -> Stored:
    """Describe a compressed sparse row matrix, from its values, row offsets and column indices."""
    expect(
        len(shape) == 2
        and len(values.shape) == 1
        and columns.shape == values.shape
        and (starts.shape == (shape[0] + 1,) or starts.shape == values.shape == (0,)),
        "the parts of a sparse array do not agree",
    )

    def make() -> Array:
        array = _allocate_zeros(shape, values.array.dtype)
        if count := values.shape[0]:
            lengths = np.diff(_load_checked_indices(starts, count + 1))
            expect((lengths >= 0).all() and lengths.sum() == count, "its row offsets are damaged")
            rows = np.repeat(np.arange(shape[0]), lengths)
            array[rows, _load_checked_indices(columns, shape[1])] = values.array
        return array

    return Stored(shape, values.dtype, make, "csr")


def _get_storage_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype("<u2" if dtype == "bfloat16" else dtype)


def _load_checked_indices(stored: Stored, bound: int) -> Array:
    indices = stored.array
    are_valid = indices.dtype.kind in "iu" and ((indices >= 0) & (indices < bound)).all()
    expect(are_valid, "its sparse indices are out of range")
    return indices.astype(np.int64)


def _allocate_zeros(shape: Shape, dtype: np.dtype[Any]) -> Array:
    problem = f"as a dense array of shape {shape} it is"
    is_within_limit = math.prod(shape) * dtype.itemsize <= MAX_EXPANDED_BYTES
    expect(is_within_limit, f"{problem} larger than the limit, {MAX_EXPANDED_BYTES // 2**30} GiB")
    try:
        return np.zeros(shape, dtype)
    except MemoryError:
        raise CheckpointError(f"{problem} too large for this machine's memory") from None

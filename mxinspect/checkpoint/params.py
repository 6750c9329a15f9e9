"""Reading `.params` files as views of the memory-mapped file."""

import math
import mmap
import struct
from pathlib import Path

import numpy as np

from mxinspect.errors import CheckpointError
from mxinspect.types import Array, Arrays

_FILE_MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DTYPES = dict(enumerate(["<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8", "?"]))


class _Cursor:
    """Reads forward through a file, checking each length against what is left."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._offset = 0

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self._data) - self._offset:
            raise CheckpointError(f"it is cut off after {len(self._data):,} bytes")
        self._offset += size
        return memoryview(self._data)[self._offset - size : self._offset]

    def numbers(self, code: str, count: int) -> tuple[int, ...]:
        data = self.take(count * struct.calcsize(f"<{code}"))
        return struct.unpack(f"<{count}{code}", data)

    def number(self, code: str) -> int:
        return self.numbers(code, 1)[0]


def read_params(path: Path) -> Arrays:
    """The arrays by their stored names, `arg:` and `aux:` prefixes included."""
    try:
        with path.open("rb") as file:
            cursor = _Cursor(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        magic, _reserved, count = cursor.numbers("Q", 3)
        if magic != _FILE_MAGIC:
            raise CheckpointError("it is not an MXNet parameter file")
        arrays = [_read_array(cursor) for _ in range(count)]
        names = [str(cursor.take(cursor.number("Q")), "utf-8") for _ in range(cursor.number("Q"))]
        return dict(zip(names, arrays, strict=True))
    except (CheckpointError, OSError, ValueError) as error:
        raise CheckpointError(f"Cannot read {path}: {error}.") from None


def _read_array(cursor: _Cursor) -> Array:
    version = cursor.number("I")
    if version in (_V2, _V3) and cursor.number("i") != 0:
        raise CheckpointError("it holds a sparse array")
    if version in (_V1, _V2, _V3):
        shape = cursor.numbers("q", cursor.number("i"))
    else:  # the oldest records start with the number of dimensions
        shape = cursor.numbers("I", version)
    _device_type, _device_id, flag = cursor.numbers("i", 3)
    if flag not in _DTYPES:
        raise CheckpointError(f"it holds an array of unknown type {flag}")
    dtype = np.dtype(_DTYPES[flag])
    return np.frombuffer(cursor.take(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)

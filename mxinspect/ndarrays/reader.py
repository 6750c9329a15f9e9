"""Reading the format of `mx.nd.save`, as views of the memory-mapped file."""

import struct

from mxinspect.errors import CheckpointError
from mxinspect.ndarrays.contents import cut_off, expect
from mxinspect.ndarrays.stored import (
    MAX_DIMENSIONS,
    Stored,
    byte_size,
    checked_shape,
    csr,
    dense,
    row_sparse,
)
from mxinspect.types import Shape

FILE_MAGIC = struct.pack("<Q", 0x112)
V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
DENSE, ROW_SPARSE, CSR = range(3)
DTYPES = "<f4 <f8 <f2 u1 <i4 i1 <i8 ? <i2 <u2 <u4 <u8 bfloat16".split()
MAX_ARRAYS = 1_000_000


def read_ndarrays(content: memoryview) -> dict[str, Stored]:
    """By their stored names; arr_0, arr_1, ... if they have none."""
    return _Reader(content).named_arrays()


class _Reader:
    """Reads forward through a file, checking each length against what is left."""

    def __init__(self, content: memoryview) -> None:
        self._content = content
        self._offset = 0

    def named_arrays(self) -> dict[str, Stored]:
        _magic, _reserved, count = self._numbers("Q", 3)
        expect(count <= MAX_ARRAYS, f"it claims {count:,} arrays; the limit is {MAX_ARRAYS:,}")
        arrays = [self._record() for _ in range(count)]
        name_count = self._number("Q")
        expect(name_count in (0, count), f"it has {count:,} arrays but {name_count:,} names")
        names = [self._name() if name_count else f"arr_{index}" for index in range(count)]
        return {name: array for name, array in zip(names, arrays, strict=True) if array}

    def _record(self) -> Stored | None:
        """None for a record that says there is no array."""
        version = self._number("I")
        storage = self._number("i") if version in (V2, V3) else DENSE
        if storage in (ROW_SPARSE, CSR):
            return self._sparse(storage)
        expect(storage in (DENSE, -1), f"it holds an array of unknown storage type {storage}")
        # The oldest records have no version, and start with the number of dimensions.
        rank, code = (self._number("i"), "q") if version in (V1, V2, V3) else (version, "I")
        if rank == (-1 if version == V3 else 0):
            return None
        shape = self._sizes(rank, code)
        _device = self._numbers("i", 2)
        return self._values(self._dtype(), shape)

    def _sparse(self, storage: int) -> Stored:
        _values_shape = self._shape()  # can be stale; the indices say how many values there are
        shape = self._shape()
        _device = self._numbers("i", 2)
        dtype = self._dtype()
        headers = [(self._dtype(), self._shape()) for _ in range(2 if storage == CSR else 1)]
        each = () if storage == CSR else shape[1:]
        values = self._values(dtype, checked_shape((*headers[-1][1], *each)))
        indices = [self._values(*header) for header in headers]
        if storage == CSR:
            return csr(shape, values, *indices)
        return row_sparse(shape, values, *indices)

    def _values(self, dtype: str, shape: Shape) -> Stored:
        data = self._take(byte_size(shape, dtype))
        return dense(shape, dtype, lambda: data)

    def _dtype(self) -> str:
        flag = self._number("i")
        expect(0 <= flag < len(DTYPES), f"it holds an array of unknown type {flag}")
        return DTYPES[flag]

    def _shape(self) -> Shape:
        return self._sizes(self._number("i"), "q")

    def _sizes(self, rank: int, code: str) -> Shape:
        expect(0 <= rank <= MAX_DIMENSIONS, f"it is damaged near byte {self._offset:,}")
        return checked_shape(self._numbers(code, rank))

    def _name(self) -> str:
        return str(self._take(self._number("Q")), "utf-8", "backslashreplace")

    def _number(self, code: str) -> int:
        return self._numbers(code, 1)[0]

    def _numbers(self, code: str, count: int) -> tuple[int, ...]:
        layout = f"<{count}{code}"
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def _take(self, size: int) -> memoryview:
        if size > len(self._content) - self._offset:
            raise CheckpointError(cut_off(len(self._content)))
        self._offset += size
        return self._content[self._offset - size : self._offset]

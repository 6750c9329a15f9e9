"""Reading the format of `mx.nd.save`, as views of the memory-mapped file."""

import struct

from mxinspect.errors import CheckpointError
from mxinspect.ndarrays import stored
from mxinspect.ndarrays.contents import describe_truncation, expect
from mxinspect.ndarrays.stored import Stored
from mxinspect.types import Shape

V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
DENSE, ROW_SPARSE, CSR = range(3)
DTYPES = "<f4 <f8 <f2 u1 <i4 i1 <i8 ? <i2 <u2 <u4 <u8 bfloat16".split()
MAX_ARRAYS = 1_000_000


def read_ndarrays(content: memoryview) -> dict[str, Stored]:
    """Return the arrays of a file by name. Unnamed arrays are called arr_0, arr_1, ..."""
    return _Reader(content).read_named_arrays()


class _Reader:
    """Reads forward through a file, checking each length against what is left."""

    def __init__(self, content: memoryview) -> None:
        self._content = content
        self._offset = 0

    def read_named_arrays(self) -> dict[str, Stored]:
        _magic, _reserved, count = self._read_numbers("Q", 3)
        expect(count <= MAX_ARRAYS, f"it claims {count:,} arrays; the limit is {MAX_ARRAYS:,}")
        arrays = [self._read_array() for _ in range(count)]
        name_count = self._read_number("Q")
        expect(name_count in (0, count), f"it has {count:,} arrays but {name_count:,} names")
        names = [self._read_name() if name_count else f"arr_{index}" for index in range(count)]
        return {name: array for name, array in zip(names, arrays, strict=True) if array}

    def _read_array(self) -> Stored | None:
        """Read one array, or return None for a record that says there is no array."""
        version = self._read_number("I")
        storage = self._read_number("i") if version in (V2, V3) else DENSE
        if storage in (ROW_SPARSE, CSR):
            return self._read_sparse_array(storage)
        expect(storage in (DENSE, -1), f"it holds an array of unknown storage type {storage}")
        # The oldest records have no version, and start with the number of dimensions.
        rank, code = (self._read_number("i"), "q") if version in (V1, V2, V3) else (version, "I")
        if rank == (-1 if version == V3 else 0):
            return None
        shape = self._read_sizes(rank, code)
        _device = self._read_numbers("i", 2)
        return self._read_values(self._read_dtype(), shape)

    def _read_sparse_array(self, storage: int) -> Stored:
        _values_shape = self._read_shape()  # may be out of date, so the indices decide
        shape = self._read_shape()
        _device = self._read_numbers("i", 2)
        dtype = self._read_dtype()
        index_count = 2 if storage == CSR else 1
        headers = [(self._read_dtype(), self._read_shape()) for _ in range(index_count)]
        row_shape = () if storage == CSR else shape[1:]
        values = self._read_values(dtype, stored.check_shape((*headers[-1][1], *row_shape)))
        indices = [self._read_values(*header) for header in headers]
        if storage == CSR:
            return stored.make_csr(shape, values, *indices)
        return stored.make_row_sparse(shape, values, *indices)

    def _read_values(self, dtype: str, shape: Shape) -> Stored:
        data = self._read_bytes(stored.byte_size(shape, dtype))
        return stored.make_dense(shape, dtype, lambda: data)

    def _read_dtype(self) -> str:
        flag = self._read_number("i")
        expect(0 <= flag < len(DTYPES), f"it holds an array of unknown type {flag}")
        return DTYPES[flag]

    def _read_shape(self) -> Shape:
        return self._read_sizes(self._read_number("i"), "q")

    def _read_sizes(self, rank: int, code: str) -> Shape:
        expect(0 <= rank <= stored.MAX_DIMENSIONS, f"it is damaged near byte {self._offset:,}")
        return stored.check_shape(self._read_numbers(code, rank))

    def _read_name(self) -> str:
        return str(self._read_bytes(self._read_number("Q")), "utf-8", "backslashreplace")

    def _read_number(self, code: str) -> int:
        return self._read_numbers(code, 1)[0]

    def _read_numbers(self, code: str, count: int) -> tuple[int, ...]:
        layout = f"<{count}{code}"
        return struct.unpack(layout, self._read_bytes(struct.calcsize(layout)))

    def _read_bytes(self, size: int) -> memoryview:
        if size > len(self._content) - self._offset:
            raise CheckpointError(describe_truncation(len(self._content)))
        self._offset += size
        return self._content[self._offset - size : self._offset]

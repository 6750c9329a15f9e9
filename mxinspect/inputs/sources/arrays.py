"""Arrays whose first axis counts the inputs: NumPy's and MXNet's, read a block at a time."""

import json
import math
import zipfile
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from mxinspect import signatures
from mxinspect.errors import CheckpointError, InputError, abridge, did_you_mean
from mxinspect.inputs.names import RowNumbers
from mxinspect.inputs.source import Container, LazyFile, open_binary
from mxinspect.inputs.sources.archives import ARCHIVE_ERRORS
from mxinspect.inputs.sources.folders import read_head
from mxinspect.inputs.types import Sample, is_label_name
from mxinspect.ndarrays.contents import File, reading
from mxinspect.ndarrays.reader import read_ndarrays
from mxinspect.notices import log
from mxinspect.spelling import format_flag
from mxinspect.types import Array, Arrays

Table: TypeAlias = Any
"""An array, or a reader of one. It has `shape` and `dtype`, and gives slices of rows."""

NUMERIC = "biuf"
_NPY: Any = np.lib.format  # only NumPy 2 has types for this module
_BLOCK_BYTES, _BLOCK_ROWS = 2**22, 1024


def count_rows(tables: Mapping[str, Table], where: object) -> int:
    """Return the length that all the arrays share, or raise InputError that names `where`."""
    counts = {name: table.shape[0] if table.shape else None for name, table in tables.items()}
    count, *others = set(counts.values()) or {None}
    if count is None or others:
        found = abridge(f"{name} {table.shape}" for name, table in tables.items()) or "none"
        raise InputError(
            f"{where} must have numeric arrays of the same length, with one row per input, but it "
            f"has {found}."
        )
    return int(count)


def find_labels(tables: Mapping[str, Table]) -> Array | None:
    """Return the array whose name marks it as labels, unless it is the only array."""
    for name, table in tables.items():
        if is_label_name(name) and len(table.shape) <= 2 and len(tables) > 1:
            return np.asarray(table[0 : table.shape[0]])
    return None


def read_rows(tables: Mapping[str, Table], rows: Sequence[int]) -> Iterator[Sample]:
    """Yield these ascending rows: as arrays if there is one table, or else as dicts of arrays."""
    row_bytes = sum(math.prod(t.shape[1:]) * t.dtype.itemsize for t in tables.values())
    step = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // max(1, row_bytes)))
    start = stop = 0
    blocks = {}
    for row in rows:
        if row >= stop:
            start, stop = row, min(row + step, rows[-1] + 1)
            blocks = {name: table[start:stop] for name, table in tables.items()}
        sample = {name: np.asarray(block[row - start]) for name, block in blocks.items()}
        yield sample if len(sample) > 1 else sample.popitem()[1]


def find_changed_values(attrs: Mapping[str, Any]) -> str | None:
    """Return how `extract` changed the layers' values in the output with these attributes."""
    steps = json.loads(attrs.get("postprocessing", "{}"))
    if flags := [format_flag(f"--{name}", value) for name, value in steps.items() if value]:
        command = f"`mxinspect extract {' '.join(flags)}`"
        return f"was made with {command}, which changed its layers' values"
    return None


def report_output_problem(path: Path, problem: str | None, name: str | None) -> None:
    """Refuse an output that does not hold its layers' values, or warn if one array is named."""
    if problem and not name:
        raise InputError(
            f"{path} {problem}. Extract the layers again. Or, to feed the stored rows as they "
            f"are, name their array, as in {path}:features/LAYER."
        )
    if problem:
        log.warning("%s %s.", path, problem)


class ArrayFile(Container):
    """Every numeric array of a file, or only the one called `name`."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        super().__init__(path, name or "")
        self._name = name
        with self._use_arrays() as tables:
            try:
                self.ids = RowNumbers(count_rows(tables, path))
            except InputError as error:
                if len(tables) < 2:
                    raise
                example = f"{path}:{next(iter(tables))}"
                raise InputError(f"{error} Pick one, as in {example}.") from None
            self.labels = find_labels(tables)

    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        with self._use_arrays() as tables:
            yield from read_rows(tables, rows)

    def read_all(self) -> Arrays:
        with self._use_arrays() as tables:
            return {name: table[0 : len(self)] for name, table in tables.items()}

    def sample_content(self) -> Iterator[bytes]:
        yield from super().sample_content()
        yield repr(self._name).encode()

    @abstractmethod
    def _open_arrays(self) -> AbstractContextManager[dict[str, Table]]:
        """Open the file, and give its numeric arrays by name."""

    @contextmanager
    def _use_arrays(self) -> Iterator[dict[str, Table]]:
        """Give the chosen arrays to a `with` block, and turn its read errors into InputError."""
        try:
            with self._open_arrays() as tables:
                if self._name is None:
                    yield tables
                elif self._name in tables:
                    yield {self._name: tables[self._name]}
                else:
                    hint = did_you_mean(self._name, tables) or f" It has {abridge(tables)}."
                    raise InputError(f"{self.path} has no numeric array {self._name}.{hint}")
        except (*ARCHIVE_ERRORS, ValueError) as error:
            raise InputError(f"{self.path} is cut off, damaged or in use: {error}.") from None


class NumpyFile(ArrayFile):
    """An .npy, or an .npz with a member for each array."""

    def _open_arrays(self) -> AbstractContextManager[dict[str, Table]]:
        return nullcontext(self._tables)

    @cached_property
    def _tables(self) -> dict[str, Table]:
        if read_head(self.path).startswith(signatures.NPY):
            tables = {"array": _NpyArray(partial(open_binary, self.path), self.path.stat().st_size)}
        else:
            with zipfile.ZipFile(self.path) as archive:
                tables = {
                    info.filename.removesuffix(".npy"): _NpyArray(
                        partial(_open_zip_member, self.path, info.filename), info.file_size
                    )
                    for info in archive.infolist()
                    if info.filename.endswith(".npy")
                }
        usable = {name: table for name, table in tables.items() if table.dtype.kind in NUMERIC}
        if tables and not usable:
            raise InputError(
                f"{self.path} holds only text or Python objects, and mxinspect never unpickles a "
                "file. Save numeric arrays, or list paths in a .txt file."
            )
        return usable


class NDArrayFile(ArrayFile):
    """A file that `mx.nd.save` wrote."""

    @contextmanager
    def _open_arrays(self) -> Iterator[dict[str, Table]]:
        file = File(self.path)
        try:
            with reading(file) as content:
                stored = read_ndarrays(content)
                if any(name.startswith(("arg:", "aux:")) for name in stored):
                    raise InputError(f"{self.path} holds a model's weights, not inputs.")
                tables = {name: _MappedArray(file, each.array) for name, each in stored.items()}
            yield tables
        except CheckpointError as error:
            raise InputError(str(error)) from None


def read_arrays(path: Path) -> Arrays:
    """Read all the arrays of a small file that NumPy or MXNet saved."""
    head = read_head(path)
    if not head.startswith((signatures.NDARRAYS, signatures.NPY, *signatures.ZIP)):
        raise InputError(f"{path} was not saved by mx.nd.save or numpy.save.")
    return (NDArrayFile if head.startswith(signatures.NDARRAYS) else NumpyFile)(path).read_all()


class _MappedArray:
    """An array in a memory-mapped file. Rows are copied out, so that used pages are released."""

    def __init__(self, file: File, array: Array) -> None:
        self._file, self._array = file, array
        self.shape, self.dtype = array.shape, array.dtype

    def __getitem__(self, rows: slice) -> Array:
        with reading(self._file), self._file.unchanged():
            return self._array[rows].copy()


class _NpyArray:
    """An array in NumPy's format. It is read instead of mapped, so that memory stays small."""

    def __init__(self, open_stream: Callable[[], IO[bytes]], file_size: int) -> None:
        with open_stream() as stream:
            is_old = _NPY.read_magic(stream) == (1, 0)
            read_header = _NPY.read_array_header_1_0 if is_old else _NPY.read_array_header_2_0
            self.shape, self._is_fortran, self.dtype = read_header(stream)
            self._start = stream.tell()
        self._bytes = math.prod(self.shape) * self.dtype.itemsize
        if self.dtype.kind in NUMERIC and self._start + self._bytes > file_size:
            raise EOFError(f"its {file_size} bytes are too few for an array of shape {self.shape}")
        self._file = LazyFile(open_stream)

    def __getitem__(self, rows: slice) -> Array:
        if self._is_fortran:
            return self._fortran_array[rows]
        row_bytes, count = self._bytes // max(1, self.shape[0]), rows.stop - rows.start
        data = self._file.read(self._start + rows.start * row_bytes, count * row_bytes)
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])

    @cached_property
    def _fortran_array(self) -> Array:
        """The whole array, which is read at once because each row is spread over the file."""
        data = self._file.read(self._start, self._bytes)
        return np.frombuffer(data, self.dtype).reshape(self.shape, order="F")

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the cached copy of a Fortran-ordered array."""
        return {key: value for key, value in vars(self).items() if key != "_fortran_array"}


def _open_zip_member(path: Path, name: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(name)  # the file stays open until this member is closed

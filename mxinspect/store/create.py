"""Creating an output in full, before any row is written.

All of HDF5's metadata is written here, under a temporary name. Every dataset is contiguous and
allocated at once, so that the run only overwrites raw bytes and a kill cannot damage the file.
An output of format 2 starts with its inputs and no rows.
"""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
from rich.filesize import decimal

from mxinspect.errors import OutputError
from mxinspect.files import draft_of, prove_room, writing, written_aside
from mxinspect.inputs.batches import DETAILS
from mxinspect.inputs.source import Source
from mxinspect.inputs.stamps import STAMP
from mxinspect.inputs.types import Reason
from mxinspect.store.layout import FORMAT_VERSION, RAGGED_VERSION, Layout
from mxinspect.types import Shape
from mxinspect.version import __version__

DRAFT = "draft"
_IDS_AT_ONCE = 16_384
_BYTES_PER_ID = 48  # HDF5's own, besides the text
_HEADER = 2048  # more than a dataset or a group takes
_FILL_VALUES = 1 << 20


def check_free_space(layout: Layout, source: Source, more_rows: int = 0) -> None:
    """Call it with the output locked: it first clears away what a killed run left."""
    with writing(layout.path):
        for path in layout.paths:
            draft_of(path, DRAFT).unlink(missing_ok=True)
    text = _text_bytes(source.ids)
    labels = 0 if source.labels is None else source.labels.nbytes
    features = (_rows(layout) + more_rows) * sum(map(layout.row_bytes, layout.row_shapes))
    features *= 1 + layout.is_table
    own = layout.count * (_BYTES_PER_ID + STAMP.itemsize)
    needed = features + own + text * (1 + layout.is_npy) + labels
    free = shutil.disk_usage(layout.path.parent).free
    if needed > free:
        raise OutputError(
            f"{layout.path} needs {decimal(needed)}, and its disk has {decimal(free)} "
            "free. Write elsewhere, or shrink the rows with --pool avg or --dtype float16."
        )


def create_output(layout: Layout, source: Source, attrs: Mapping[str, Any]) -> None:
    """Features start as NaN, so that an unfinished row cannot pass for an embedding."""
    with ExitStack() as stack:
        # The record is entered first and so renamed last: it vouches for the other files.
        record, *others = (stack.enter_context(written_aside(p, DRAFT)) for p in layout.paths)
        with new_record(record, _most_record_bytes(layout, source, attrs)) as file:
            _write_record(file, layout, source, attrs)
        if layout.is_npy:
            _write_npy(others[0], layout)
            write_ids(others[1], () if layout.is_ragged else source.ids)
            layout.record_path.unlink(missing_ok=True)
        layout.shards_path.unlink(missing_ok=True)


@contextmanager
def new_record(draft: Path, most_bytes: int) -> Iterator[h5py.File]:
    # HDF5 does not survive a failed write: it crashes the process as it closes the file.
    prove_room(draft, most_bytes)
    try:
        with h5py.File(draft, "w", locking=False) as file:  # no one else knows the draft
            yield file
    except RuntimeError as error:  # how h5py reports a failure to flush
        raise OSError(str(error)) from error


def add_stamps(layout: Layout, attrs: Mapping[str, Any]) -> None:
    """Make room for them in a copy of a record from before stamps, and put that in its place."""
    record = layout.record_path
    with written_aside(record, DRAFT) as draft:
        more = layout.count * STAMP.itemsize + id_room([*map(str, attrs.values())]) + 4 * _HEADER
        prove_room(draft, record.stat().st_size + more)
        shutil.copyfile(record, draft)
        with h5py.File(draft, "r+", locking=False) as file:
            file.attrs.update(attrs)
            _allocate(file, "stamps", (layout.count,), STAMP, np.zeros((), STAMP))
        shutil.copymode(record, draft)


def id_room(ids: Sequence[str]) -> int:
    """The most that these take in an HDF5 file, which does not fill its blocks of text."""
    text = _text_bytes(ids) + len(ids) * _BYTES_PER_ID
    return text + min(text, 1 << 16) + text // 16


def _rows(layout: Layout) -> int:
    """How many there are room for from the start."""
    return 0 if layout.is_ragged else layout.count


def _most_record_bytes(layout: Layout, source: Source, attrs: Mapping[str, Any]) -> int:
    texts = source.ids, source.classes or (), [str(value) for value in attrs.values()]
    labels = 0 if source.labels is None else source.labels.nbytes
    layers = () if layout.is_npy and not layout.is_ragged else layout.row_shapes
    features = sum(
        _rows(layout) * layout.row_bytes(x) + _HEADER * (1 + x.count("/")) for x in layers
    )
    headers = (18 if layout.is_ragged else 10) * _HEADER + layout.count * STAMP.itemsize
    return headers + sum(map(id_room, texts)) + labels + features


def _text_bytes(texts: Sequence[str]) -> int:
    return sum(len("".join(part).encode()) for _, part in _in_parts(texts))


def _write_record(
    file: h5py.File, layout: Layout, source: Source, attrs: Mapping[str, Any]
) -> None:
    version = RAGGED_VERSION if layout.is_ragged else FORMAT_VERSION
    file.attrs.update(attrs, format_version=version, mxinspect_version=__version__)
    inputs = file.create_group("inputs") if layout.is_ragged else file
    ids = inputs.create_dataset("ids", (layout.count,), h5py.string_dtype())
    for start, part in _in_parts(source.ids):
        ids[start : start + len(part)] = part
    if source.labels is not None:
        inputs["labels"] = source.labels
    if source.classes is not None:
        file.create_dataset("classes", data=list(source.classes), dtype=h5py.string_dtype())

    reasons = h5py.enum_dtype({reason.name.lower(): reason.value for reason in Reason}, np.uint8)
    _allocate(inputs, "status", (layout.count,), np.dtype(np.uint8), 0)
    _allocate(inputs, "reason", (layout.count,), reasons, 0)
    _allocate(inputs, "stamps", (layout.count,), STAMP, np.zeros((), STAMP))
    if layout.is_table:
        _allocate(file, "table", (1,), STAMP, np.zeros((), STAMP))
    if layout.is_ragged:
        _write_no_rows(file, layout)
    elif not layout.is_npy:
        for layer, shape in layout.row_shapes.items():
            _allocate(file, f"features/{layer}", (layout.count, *shape), layout.dtype, np.nan)


def _write_no_rows(file: h5py.File, layout: Layout) -> None:
    columns: dict[str, tuple[Any, Shape]] = {
        name: (DETAILS[name].base, DETAILS[name].shape) for name in layout.details
    }
    columns |= {f"features/{x}": (layout.dtype, shape) for x, shape in layout.row_shapes.items()}
    columns |= {"ids": (h5py.string_dtype(), ()), "status": ("u1", ()), "input": ("i8", ())}
    if labels := file.get("inputs/labels"):
        columns["labels"] = labels.dtype, labels.shape[1:]
    for name, (dtype, shape) in columns.items():
        file.create_dataset(name, (0, *shape), dtype)


def _allocate(file: h5py.Group, name: str, shape: Shape, dtype: np.dtype[Any], fill: Any) -> None:
    at_once = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    at_once.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    file.create_dataset(name, shape, dtype, dcpl=at_once, fillvalue=fill, fill_time="alloc")


def _write_npy(path: Path, layout: Layout) -> None:
    (row_shape,) = layout.row_shapes.values()
    shape = (_rows(layout), *row_shape)
    with path.open("wb") as file:
        write_npy_header(file, shape, layout.dtype)
        nans, total = np.full(_FILL_VALUES, np.nan, layout.dtype), int(np.prod(shape))
        for start in range(0, total, _FILL_VALUES):
            file.write(nans[: total - start].data)


def write_npy_header(file: BinaryIO, shape: Shape, dtype: np.dtype[Any]) -> None:
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def write_ids(path: Path, ids: Iterable[str]) -> None:
    """Line i is row i, so a line break inside an id is escaped. The record has it exactly."""
    breaks = {ord(c): ascii(c)[1:-1] for c in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"}
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{name.translate(breaks)}\n" for name in ids)


def _in_parts(ids: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    for start in range(0, len(ids), _IDS_AT_ONCE):
        yield start, list(ids[start : start + _IDS_AT_ONCE])

"""Creating an output in full, before any row is written.

All of HDF5's metadata is written here, under a temporary name. Every dataset is contiguous and
allocated at once, so that the run only overwrites raw bytes and a kill cannot damage the file.
"""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from rich.filesize import decimal

from mxinspect.data.samples import Reason
from mxinspect.data.source import Source
from mxinspect.errors import OutputError
from mxinspect.extraction.output.layout import FORMAT_VERSION, Layout
from mxinspect.files import draft_of, writing, written_aside
from mxinspect.types import Shape
from mxinspect.version import __version__

_DRAFT = "draft"
_IDS_AT_ONCE = 16_384
_BYTES_PER_ID = 48  # HDF5's own, besides the text
_FILL_VALUES = 1 << 20


def check_free_space(layout: Layout, source: Source) -> None:
    """Call it with the output locked: it first clears away what a killed run left."""
    with writing(layout.path):
        for path in layout.paths:
            draft_of(path, _DRAFT).unlink(missing_ok=True)
    text = sum(len("".join(ids).encode()) for _, ids in _in_parts(source.ids))
    labels = 0 if source.labels is None else source.labels.nbytes
    row = sum(map(layout.row_bytes, layout.row_shapes)) + _BYTES_PER_ID
    needed = layout.count * row + text * (1 + layout.is_npy) + labels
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
        record, *others = (stack.enter_context(written_aside(p, _DRAFT)) for p in layout.paths)
        try:
            with h5py.File(record, "w") as file:
                _write_record(file, layout, source, attrs)
        except RuntimeError as error:  # how h5py reports a failure to flush
            raise OSError(str(error)) from error
        if layout.is_npy:
            _write_npy(others[0], layout)
            _write_ids(others[1], source.ids)
            layout.record_path.unlink(missing_ok=True)


def _write_record(
    file: h5py.File, layout: Layout, source: Source, attrs: Mapping[str, Any]
) -> None:
    file.attrs.update(attrs, format_version=FORMAT_VERSION, mxinspect_version=__version__)
    ids = file.create_dataset("ids", (layout.count,), h5py.string_dtype())
    for start, part in _in_parts(source.ids):
        ids[start : start + len(part)] = part
    if source.labels is not None:
        file["labels"] = source.labels
    if source.classes is not None:
        file.create_dataset("classes", data=list(source.classes), dtype=h5py.string_dtype())

    reasons = h5py.enum_dtype({reason.name.lower(): reason.value for reason in Reason}, np.uint8)
    _allocate(file, "status", (layout.count,), np.dtype(np.uint8), 0)
    _allocate(file, "reason", (layout.count,), reasons, 0)
    if not layout.is_npy:
        for layer, shape in layout.row_shapes.items():
            _allocate(file, f"features/{layer}", (layout.count, *shape), layout.dtype, np.nan)


def _allocate(file: h5py.File, name: str, shape: Shape, dtype: np.dtype[Any], fill: float) -> None:
    at_once = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    at_once.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    file.create_dataset(name, shape, dtype, dcpl=at_once, fillvalue=fill, fill_time="alloc")


def _write_npy(path: Path, layout: Layout) -> None:
    (row_shape,) = layout.row_shapes.values()
    shape = (layout.count, *row_shape)
    with path.open("wb") as file:
        header = {"descr": layout.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        nans, total = np.full(_FILL_VALUES, np.nan, layout.dtype), int(np.prod(shape))
        for start in range(0, total, _FILL_VALUES):
            file.write(nans[: total - start].data)


def _write_ids(path: Path, ids: Sequence[str]) -> None:
    """Line i is row i, so a line break inside an id is escaped. The record has it exactly."""
    breaks = {ord(c): ascii(c)[1:-1] for c in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"}
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for _, part in _in_parts(ids):
            file.writelines(f"{name.translate(breaks)}\n" for name in part)


def _in_parts(ids: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    for start in range(0, len(ids), _IDS_AT_ONCE):
        yield start, list(ids[start : start + _IDS_AT_ONCE])

"""Arrays in an HDF5 file, or linked from it."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mxinspect.errors import InputError, abridge
from mxinspect.inputs.hdf5_access import open_hdf5
from mxinspect.inputs.source import sample_file_content
from mxinspect.inputs.sources.arrays import (
    NUMERIC,
    ArrayFile,
    Table,
    find_changed_values,
    report_output_problem,
)
from mxinspect.inputs.stamps import NO_STAT
from mxinspect.inputs.types import is_label_name


class Hdf5File(ArrayFile):
    def __init__(self, path: Path, name: str | None = None) -> None:
        super().__init__(path, name)
        with self._use_arrays() as tables:
            files = {Path(table.file.filename).absolute() for table in tables.values()}
            is_elsewhere = any(table.is_virtual or table.external for table in tables.values())
            problem = _find_output_problem(next(iter(tables.values())).file)
        report_output_problem(path, problem, name)
        self._linked = sorted(files - {self.path})
        if self._linked or is_elsewhere:  # the rows can change while this file stays as it is
            self._stat = NO_STAT

    def paths(self) -> list[Path]:
        return [self.path, *self._linked]

    def sample_content(self) -> Iterator[bytes]:
        yield from super().sample_content()
        for path in self._linked:
            yield from sample_file_content(path)

    @contextmanager
    def _open_arrays(self) -> Iterator[dict[str, Table]]:
        with open_hdf5(self.path) as file:
            if self._name and _is_usable_dataset(named := file.get(self._name)):
                yield {self._name: named}
                return
            found = dict(sorted(_walk_objects(file), key=lambda item: item[0].split("/")))
            tables = {name: each for name, each in found.items() if _is_usable_dataset(each)}
            broken = [name for name, each in found.items() if each is None]
            if broken and all(map(is_label_name, tables)):
                raise InputError(f"In {self.path}, a link is broken: {abridge(broken)}.")
            if _is_output(file):  # with faces or video, this group has no entry for each row
                tables = {name: x for name, x in tables.items() if not name.startswith("inputs/")}
            yield tables


def _is_output(file: Any) -> bool:
    """Return whether `extract` wrote this file."""
    return "mxinspect_version" in file.attrs and "status" in file


def _find_output_problem(file: Any) -> str | None:
    """Return why an output of `extract` does not hold its layers' values, or None if it does."""
    if not _is_output(file):
        return None
    if not np.all(file.get("inputs/status", file["status"])[:]):  # 0 is pending
        return "is unfinished, so it lacks some of its layers' values"
    return find_changed_values(file.attrs)


def _is_usable_dataset(found: Any) -> bool:
    """Return whether an HDF5 object is a dataset of numbers or of encoded images."""
    if not (isinstance(found, h5py.Dataset) and found.shape):
        return False
    return found.dtype.kind in NUMERIC or h5py.check_vlen_dtype(found.dtype) == np.uint8


def _walk_objects(file: Any) -> Iterator[tuple[str, Any]]:
    """Yield each object once, under its name nearest the root, or None for a broken link."""
    seen, groups = {file["/"]}, deque([("", file)])
    while groups:
        prefix, group = groups.popleft()
        is_alias = {n: not isinstance(group.get(n, getlink=True), h5py.HardLink) for n in group}
        for name in sorted(is_alias, key=is_alias.__getitem__):
            try:
                found = group[name]
            except (KeyError, RuntimeError):  # RuntimeError is for a loop of links
                yield prefix + name, None
                continue
            if found not in seen:
                seen.add(found)
                yield prefix + name, found
                if isinstance(found, h5py.Group):
                    groups.append((f"{prefix}{name}/", found))

"""Arrays in an HDF5 file, or linked from it."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mxinspect.errors import InputError, abridge
from mxinspect.inputs.source import sampled_content
from mxinspect.inputs.sources.arrays import NUMERIC, ArrayFile, Table
from mxinspect.inputs.stamps import NO_STAT
from mxinspect.inputs.types import is_label_name

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class Hdf5File(ArrayFile):
    def __init__(self, path: Path, name: str | None = None) -> None:
        super().__init__(path, name)
        with self._reading() as tables:
            files = {Path(table.file.filename).absolute() for table in tables.values()}
            is_elsewhere = any(table.is_virtual or table.external for table in tables.values())
        self._linked = sorted(files - {self.path})
        if self._linked or is_elsewhere:  # the rows can change while this file stays as it is
            self._look = NO_STAT

    def paths(self) -> list[Path]:
        return [self.path, *self._linked]

    def content(self) -> Iterator[bytes]:
        yield from super().content()
        for path in self._linked:
            yield from sampled_content(path)

    @contextmanager
    def _open(self) -> Iterator[dict[str, Table]]:
        from mxinspect.inputs.hdf5_access import open_hdf5

        with open_hdf5(self.path) as file:
            if self._name and _is_table(named := file.get(self._name)):
                yield {self._name: named}
                return
            found = dict(sorted(_walk(file), key=lambda item: item[0].split("/")))
            tables = {name: each for name, each in found.items() if _is_table(each)}
            broken = [name for name, each in found.items() if each is None]
            if broken and all(map(is_label_name, tables)):
                raise InputError(f"In {self.path}, the link {abridge(broken)} leads nowhere.")
            yield tables


def is_hdf5(path: Path) -> bool:
    """A user block, as MATLAB writes, puts the signature at 512 bytes times a power of two."""
    with path.open("rb") as file:
        offset = 0
        while (head := file.read(len(_SIGNATURE))) and head != _SIGNATURE:
            offset = file.seek(2 * offset or 512)
    return bool(head)


def _is_table(found: Any) -> bool:
    import h5py

    if not (isinstance(found, h5py.Dataset) and found.shape):
        return False
    return found.dtype.kind in NUMERIC or h5py.check_vlen_dtype(found.dtype) == np.uint8


def _walk(file: Any) -> Iterator[tuple[str, Any]]:
    """Each object once, by the name nearest the root; None for a broken link."""
    import h5py

    seen, groups = {file["/"]}, deque([("", file)])
    while groups:
        prefix, group = groups.popleft()
        is_alias = {n: not isinstance(group.get(n, getlink=True), h5py.HardLink) for n in group}
        for name in sorted(is_alias, key=is_alias.__getitem__):
            try:
                found = group[name]
            except (KeyError, RuntimeError):  # the second for a loop of links
                yield prefix + name, None
                continue
            if found not in seen:
                seen.add(found)
                yield prefix + name, found
                if isinstance(found, h5py.Group):
                    groups.append((f"{prefix}{name}/", found))

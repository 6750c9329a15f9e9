"""Image files on disk: those under a folder, or any that are named."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from mxinspect.data.formats import SIGNATURE_BYTES, Sieve, is_clutter
from mxinspect.data.labels import classify, top_folder
from mxinspect.data.names import Names
from mxinspect.data.samples import Sample
from mxinspect.data.source import Source

_FOLDERS_SHOWN = 8


class Files(Source):
    """Paths, each absolute or relative to `base`."""

    def __init__(self, base: Path, names: Names) -> None:
        self._base = base.absolute()
        self.ids = self._names = names

    def samples(self, rows: Sequence[int]) -> Iterator[Path]:
        return (self._base / self._names.exact(row) for row in rows)

    def files(self, rows: Sequence[int]) -> Iterator[tuple[int, Path]]:
        return zip(rows, self.samples(rows), strict=True)

    def paths(self) -> list[Path]:
        """The folders of a few files, from all over the list."""
        rows = range(0, len(self), len(self) // _FOLDERS_SHOWN + 1)
        return sorted({path.parent for path in self.samples(rows) if exists(path.parent)})


class Folder(Files):
    """All the images under a folder, sorted by path. The first subfolder is the class."""

    def __init__(self, folder: Path) -> None:
        sieve = Sieve()
        super().__init__(folder, Names(_walk(folder, "", sieve, ())))
        sieve.report(folder)
        self.labels, self.classes = classify(map(top_folder, self.ids))

    def paths(self) -> list[Path]:
        return [self._base]


def is_path(sample: Sample) -> bool:
    return isinstance(sample, str | os.PathLike)


def exists(path: Path) -> bool:
    """False too for text that cannot be a path, such as a line that is too long."""
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises for those)


def read_head(path: Path, size: int = SIGNATURE_BYTES) -> bytes:
    """The first bytes of a file; none if it is not a plain, readable one."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""


def _walk(root: Path, prefix: str, sieve: Sieve, ancestors: tuple[Path, ...]) -> Iterator[str]:
    folder = (root / prefix).resolve()
    if folder in ancestors:  # a link back to a folder above
        return
    with os.scandir(folder) as entries:
        # With its slash, a folder sorts where the paths inside it do.
        names = sorted(e.name + "/" * e.is_dir() for e in entries if not is_clutter(e.name))
    for name in names:
        if name.endswith("/"):
            yield from _walk(root, prefix + name, sieve, (*ancestors, folder))
        elif sieve.admits(prefix + name, partial(_head_of, folder, name)):
            yield prefix + name


def _head_of(folder: Path, name: str) -> bytes:
    return read_head(folder / name)

"""Image files on disk: those under a folder, or any that are named."""

import io
import os
import stat
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from mxinspect.inputs.file_names import ImageFilter, is_clutter
from mxinspect.inputs.labels import classify, get_top_folder
from mxinspect.inputs.names import Names
from mxinspect.inputs.source import Source
from mxinspect.inputs.stamps import looks_at
from mxinspect.inputs.types import MAX_BYTES, BadSample, Reason, Sample
from mxinspect.signatures import IMAGE_SIGNATURE_BYTES
from mxinspect.types import Array

_FOLDERS_SHOWN = 8


class ImageFiles(Source):
    """Paths, each absolute or relative to `base`."""

    def __init__(self, base: Path, names: Names) -> None:
        self._base = base.absolute()
        self.ids = self._names = names

    def samples(self, rows: Sequence[int]) -> Iterator[Path]:
        return (self._base / self._names.exact(row) for row in rows)

    def files(self, rows: Sequence[int]) -> Iterator[tuple[int, Path]]:
        return zip(rows, self.samples(rows), strict=True)

    def looks(self) -> Array:
        return looks_at(map(partial(os.path.join, self._base), self._names.all_exact()))

    def root(self) -> Path:
        return self._base

    def paths(self) -> list[Path]:
        """The folders of a few files, from all over the list."""
        rows = range(0, len(self), len(self) // _FOLDERS_SHOWN + 1)
        return sorted({path.parent for path in self.samples(rows) if exists(path.parent)})


class Folder(ImageFiles):
    """All the images under a folder, sorted by path. The first subfolder is the class."""

    def __init__(self, folder: Path, sieve: ImageFilter) -> None:
        super().__init__(folder, Names(walk(folder, sieve.admits)))
        self.labels, self.classes = classify(map(get_top_folder, self.ids))

    def looks(self) -> Array:
        """Its names are all relative, and joining them properly costs as much as the look."""
        return looks_at(map(f"{self._base}{os.sep}".__add__, self._names.all_exact()))

    def paths(self) -> list[Path]:
        return [self._base]


def is_path(sample: Sample) -> bool:
    return isinstance(sample, str | os.PathLike)


def exists(path: Path) -> bool:
    """False too for text that cannot be a path, such as a line that is too long."""
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises for those)


def find_file(path: str) -> str:
    """The spelling that opens it, if it is a plain file. Raises BadSample or OSError."""
    try:
        found = os.stat(path)  # noqa: PTH116 (pathlib costs as much as decoding a small image)
    except FileNotFoundError:
        # macOS and Windows spell an accented name with different code points.
        spellings = (unicodedata.normalize(form, path) for form in ("NFC", "NFD"))
        path = next(filter(os.path.exists, spellings), path)
        found = Path(path).stat()
    except ValueError:  # a NUL in the name
        raise BadSample(Reason.MISSING) from None
    if not stat.S_ISREG(found.st_mode):  # opening a pipe would wait for ever
        raise BadSample(Reason.NOT_AN_IMAGE)
    return path


def read_file(path: str) -> bytes:
    """An encoded image. Raises BadSample or OSError."""
    with io.FileIO(find_file(path)) as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise BadSample(Reason.TOO_LARGE)
        return file.readall()


def read_head(path: Path, size: int = IMAGE_SIGNATURE_BYTES) -> bytes:
    """The first bytes of a file; none if it is not a plain, readable one."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""


def walk(
    root: Path,
    admits: Callable[[str, Callable[[], bytes]], bool],
    prefix: str = "",
    ancestors: tuple[Path, ...] = (),
) -> Iterator[str]:
    """The sorted relative paths that pass a test of their name and their first bytes."""
    folder = (root / prefix).resolve()
    if folder in ancestors:  # a link back to a folder above
        return
    with os.scandir(folder) as entries:
        # With its slash, a folder sorts where the paths inside it do.
        names = sorted(e.name + "/" * e.is_dir() for e in entries if not is_clutter(e.name))
    for name in names:
        if name.endswith("/"):
            yield from walk(root, admits, prefix + name, (*ancestors, folder))
        elif admits(prefix + name, partial(_head_of, folder, name)):
            yield prefix + name


def _head_of(folder: Path, name: str) -> bytes:
    return read_head(folder / name)

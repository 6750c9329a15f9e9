"""Image files on disk: those under a folder, or any that are named."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from mxinspect.inputs.file_names import (
    ImageFilter,
    has_image_suffix,
    is_hidden_or_system_file,
    is_video,
)
from mxinspect.inputs.labels import encode_classes, get_top_folder
from mxinspect.inputs.names import Names
from mxinspect.inputs.source import Source
from mxinspect.inputs.stamps import stat_files
from mxinspect.signatures import IMAGE_SIGNATURE_BYTES
from mxinspect.types import Array

_FOLDERS_SHOWN = 8


class ImageFiles(Source):
    """Image files, whose paths are absolute or relative to `base`."""

    def __init__(self, base: Path, names: Names) -> None:
        self._base = base.absolute()
        self.ids = self._names = names

    def samples(self, rows: Sequence[int]) -> Iterator[str]:
        return map(partial(os.path.join, self._base), self._names.iterate_exact(rows))

    def files(self, rows: Sequence[int]) -> Iterator[tuple[int, Path]]:
        return zip(rows, map(Path, self.samples(rows)), strict=True)

    def stat_all(self) -> Array:
        return stat_files(self.samples(range(len(self))))

    def root(self) -> Path:
        return self._base

    def paths(self) -> list[Path]:
        """Return the folders of a few files that are spread over the list."""
        rows = range(0, len(self), len(self) // _FOLDERS_SHOWN + 1)
        return sorted(filter(exists, {Path(path).parent for path in self.samples(rows)}))


class FoundFiles(ImageFiles):
    """Files from a folder or glob. A run plans for their first image, not for an earlier video."""

    def find_typical_row(self) -> int:
        return next((row for row, name in enumerate(self.ids) if not is_video(name)), 0)


class Folder(FoundFiles):
    """All the images under a folder, sorted by path. The first subfolder is the class."""

    def __init__(self, folder: Path, images: ImageFilter) -> None:
        super().__init__(folder, Names(list_files(folder, images.accepts)))
        self.labels, self.classes = encode_classes(map(get_top_folder, self.ids))

    def samples(self, rows: Sequence[int]) -> Iterator[str]:
        """Yield each file's path, faster than with os.path.join, as all names are relative."""
        return map(f"{self._base}{os.sep}".__add__, self._names.iterate_exact(rows))

    def paths(self) -> list[Path]:
        return [self._base]


def is_path(sample: object) -> bool:
    return isinstance(sample, str | os.PathLike)


def exists(path: Path) -> bool:
    """Return whether a path exists, and False for text that cannot be a path."""
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises if it is too long)


def is_file(path: str | Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises if it may not look)


def is_broken_link(path: Path) -> bool:
    return os.path.islink(path) and not exists(path)  # noqa: PTH114 (as above)


def read_head(path: Path, size: int = IMAGE_SIGNATURE_BYTES) -> bytes:
    """Return the first bytes of a file, or none if it is not a regular, readable file."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""


def list_files(
    root: Path,
    admits: Callable[[str, Callable[[], bytes]], bool],
    prefix: str = "",
    ancestors: tuple[Path, ...] = (),
) -> Iterator[str]:
    """Yield the sorted relative paths under `root` whose name and first bytes pass `admits`."""
    folder = (root / prefix).resolve()
    if folder in ancestors:  # a link back to a folder above
        return
    with os.scandir(folder) as entries:
        # With its slash, a folder sorts where the paths inside it do.
        names = sorted(
            f"{entry.name}/" if entry.is_dir() else entry.name
            for entry in entries
            if not is_hidden_or_system_file(entry.name)
        )
    for name in names:
        if name.endswith("/"):
            yield from list_files(root, admits, prefix + name, (*ancestors, folder))
        elif admits(prefix + name, partial(_read_head_in_folder, folder, name)):
            yield prefix + name


def has_images(folder: Path) -> bool:
    """Return whether there is an image anywhere under a folder. It stops at the first."""
    with os.scandir(folder) as entries:  # a large folder is slow to sort
        names = (entry.name for entry in entries if not is_hidden_or_system_file(entry.name))
        if any(map(has_image_suffix, names)):
            return True
    return any(list_files(folder, ImageFilter().accepts))


def _read_head_in_folder(folder: Path, name: str) -> bytes:
    return read_head(folder / name)

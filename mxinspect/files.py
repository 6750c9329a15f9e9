"""Naming files, and writing one or a set of them so that it appears whole or not at all."""

import errno
import glob
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from mxinspect.errors import OutputError

# What flock gives on mounts that have none. The last is Linux's own ENOTSUPP.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, 524)

FORMAT_SUFFIXES = frozenset(
    """.7z .arrow .avi .avif .bmp .bz2 .csv .db .dot .feather .gif .gz .h5 .hdf5 .heic .heif .html
    .idx .jfif .jp2 .jpeg .jpg .json .jsonl .lst .mar .mat .md .mkv .mov .mp4 .nd .npy .npz .onnx
    .params .parquet .pb .pbm .pdf .pgm .pickle .pkl .png .pnm .ppm .pt .pth .py .rec .safetensors
    .sqlite .svg .tar .tflite .tgz .tif .tiff .tsv .txt .webp .xls .xlsx .xml .xz .yaml .yml
    .zip""".split()
)
"""The suffixes of well-known formats. A command refuses one whose format it does not write."""


def expand_home(name: str | os.PathLike[str]) -> Path:
    """Return a path with a leading `~` expanded. Unlike pathlib, accept a name such as `~a.png`."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


@contextmanager
def write_atomically(path: Path, tag: str = "draft", advice: str = "") -> Iterator[Path]:
    """Yield a temporary name beside `path`, and move it into place if the block succeeds.

    The name is always the same, so a draft that a kill left does not stay for ever.
    """
    draft = draft_path(path, tag)
    _refuse_special_file(path)
    with writing(path, advice):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.unlink(missing_ok=True)
            if path.exists():
                draft.touch(0o600)  # the file may be private
            yield draft
            _prepare_to_replace(draft, path)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def write_together(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield a temporary folder for a set of files, and move them into place if the block succeeds.

    The first file is the one that a reader opens. It is removed first and put in place last, so
    even a kill never leaves it beside the others of an earlier set.
    """
    main, prefix = paths[0], f".{paths[0].name}.mxinspect-draft-"
    for path in paths:
        _refuse_special_file(path)
    with writing(main):
        main.parent.mkdir(parents=True, exist_ok=True)
        for leftover in main.parent.glob(f"{glob.escape(prefix)}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        with TemporaryDirectory(prefix=prefix, dir=main.parent) as folder:
            new, old = Path(folder, "new"), Path(folder, "old")
            new.mkdir()
            old.mkdir()
            yield new
            for path in paths:
                _prepare_to_replace(new / path.name, path)
            moves = [(path, old / path.name) for path in paths if len(paths) > 1 and path.exists()]
            _move_all_or_none(moves + [(new / path.name, path) for path in reversed(paths)])


def _move_all_or_none(moves: Sequence[tuple[Path, Path]]) -> None:
    with ExitStack() as undo:
        for source, target in moves:
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()


def _refuse_special_file(path: Path) -> None:
    if path.exists() and not path.is_file():  # renaming over a device or a pipe would destroy it
        raise OutputError(f"Cannot write {path}: it is not a regular file.")


def _prepare_to_replace(draft: Path, path: Path) -> None:
    sync_file(draft)
    copy_permissions(path, draft)


def sync_file(path: Path) -> None:
    """Wait until a file's content is on the disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def copy_permissions(old: Path, new: Path) -> None:
    """Create `new` if it is missing, and give it the mode and group of `old`, if that exists."""
    new.touch()
    with suppress(FileNotFoundError):
        found = old.stat()
        with suppress(AttributeError, OSError):  # the user may not be in that group
            os.chown(new, -1, found.st_gid)
        with suppress(PermissionError):  # some file systems have no modes
            new.chmod(found.st_mode)


def draft_path(path: Path, tag: str) -> Path:
    """Return the hidden name under which a file is written before it is renamed."""
    return path.parent / f".{path.stem}.{tag}{path.suffix}"


@contextmanager
def writing(path: Path, advice: str = "") -> Iterator[None]:
    """Turn an OSError within the block into an OutputError about writing `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        if sys.platform == "win32" and isinstance(error, PermissionError):
            advice = f" If another program has the file open, close it there.{advice}"
        raise OutputError(f"Cannot write {path}: {cause}.{advice}") from error


def is_lock_unsupported(error: OSError) -> bool:
    return error.errno in _NO_LOCKS


def reserve_disk_space(path: Path, size: int) -> None:
    """Create a file of this size, so that a full disk or a quota raises now rather than later."""
    with path.open("wb") as file:
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except (AttributeError, OSError) as error:
            if getattr(error, "errno", None) in (errno.EFBIG, errno.ENOSPC, errno.EDQUOT):
                raise
            file.truncate(size)  # this system cannot reserve space


def write_all(file: BinaryIO, unwritten: memoryview) -> None:
    """Write all the bytes to an unbuffered file, which may take only some at a time."""
    while unwritten:
        unwritten = unwritten[file.write(unwritten) :]

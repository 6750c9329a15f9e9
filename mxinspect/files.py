"""Writing a file so that it appears whole or not at all."""

import errno
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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


@contextmanager
def write_atomically(path: Path, tag: str = "", advice: str = "") -> Iterator[Path]:
    """Yield a temporary name beside `path`, and move it into place if the block succeeds.

    A caller that holds a lock on `path` can fix `tag`, and so find a draft that a kill left.
    """
    draft = draft_path(path, tag or secrets.token_hex(4))
    if path.exists() and not path.is_file():  # renaming over a device or a pipe would destroy it
        raise OutputError(f"Cannot write {path}: it is not a plain file.")
    with writing(path, advice):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def draft_path(path: Path, tag: str) -> Path:
    """Return the hidden name under which a file is written before it is renamed."""
    return path.parent / f".{path.stem}.{tag}{path.suffix}"


@contextmanager
def writing(path: Path, advice: str = "") -> Iterator[None]:
    """Report the system's errors as failures to write `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        if sys.platform == "win32" and isinstance(error, PermissionError):
            advice = f" If another program has it open, close that.{advice}"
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
            file.truncate(size)  # all that this system offers


def refuse_existing(paths: list[Path], overwrite: bool) -> None:
    """Raise if any of the files exists, unless `overwrite` is set."""
    for path in paths:
        if path.exists() and not overwrite:
            raise OutputError(f"{path} exists. Choose another output, or pass --overwrite.")

"""Writing a file so that it appears whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mxinspect.errors import OutputError


@contextmanager
def written_aside(path: Path, tag: str = "") -> Iterator[Path]:
    """Yield a temporary name beside `path`, and move it into place if the block succeeds.

    A caller that holds a lock on `path` can fix `tag`, and so find a draft that a kill left.
    """
    draft = draft_of(path, tag or secrets.token_hex(4))
    if path.exists() and not path.is_file():  # renaming over a device or a pipe would destroy it
        raise OutputError(f"Cannot write {path}: it is not a plain file.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def draft_of(path: Path, tag: str) -> Path:
    return path.parent / f".{path.stem}.{tag}{path.suffix}"


@contextmanager
def writing(path: Path, advice: str = "") -> Iterator[None]:
    """Report the system's errors as failures to write `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise OutputError(f"Cannot write {path}: {cause}.{advice}") from error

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

    A caller that holds a lock on `path` can fix `tag`, and so reuse a draft that a kill left.
    """
    draft = path.parent / f".{path.stem}.{tag or secrets.token_hex(4)}{path.suffix}"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path, advice: str = "") -> Iterator[None]:
    """Report the system's errors as failures to write `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise OutputError(f"Cannot write {path}: {cause}.{advice}") from error

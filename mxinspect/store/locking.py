"""Locking an output against other runs, and noticing if its files are deleted during a run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mxinspect.errors import OutputError
from mxinspect.files import is_lock_unsupported, writing
from mxinspect.notices import log


class FileWatch:
    """Detects files that are deleted or replaced. They must be open, so that no inode is reused."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._inodes = {path: _find_inode(path) for path in paths}

    def list_replaced(self) -> list[Path]:
        """Return the names that lead to another file by now, or to none."""
        return [path for path, inode in self._inodes.items() if _find_inode(path) != inode]

    def check(self) -> None:
        """Raise if one of the files was deleted or replaced."""
        if replaced := self.list_replaced():
            raise OutputError(
                f"{replaced[0]} was deleted or replaced during the run. "
                "Run the same command again to continue."
            )


@contextmanager
def lock_output(path: Path) -> Iterator[FileWatch]:
    """Lock an output against other runs, and yield a FileWatch on the lock file.

    The lock is a separate file, so it does not block readers.
    """
    name = path.with_name(f".{path.name}.lock")
    lock = FileLock(name, timeout=0)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(
                f"Another run is writing {path}. Wait for it to end, or choose another output."
            ) from None
        except OSError as error:
            # FileLock copes only with ENOSYS. NFS and Lustre without locks give other errors.
            if not is_lock_unsupported(error):
                raise
            log.warning(
                "%s has no file locks. Make sure that no other run writes to this output.",
                name.parent,
            )
    watch = FileWatch([name] if lock.is_locked else [])
    try:
        yield watch
    finally:
        if not watch.list_replaced():  # or else it is another run's
            with suppress(OSError):
                name.unlink()
        lock.release()


def _find_inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None

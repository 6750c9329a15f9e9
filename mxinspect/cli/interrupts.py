"""Ctrl-C and SIGTERM end a command with status 130 and no traceback, whenever they arrive."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import machinery
from types import ModuleType

_STATUS = 130
_RETRY_SECONDS = 0.05
# `timeout` signals twice at once, and people press twice. Neither should cut the cleanup short.
_CLEANUP_SECONDS = 2.0
_LONGEST_IMPORT_SECONDS = 5.0

_imports_in_progress: set[str] = set()


@contextmanager
def exit_on_interrupt(is_whole_process: bool) -> Iterator[None]:
    """Turn a signal into KeyboardInterrupt within the block, and then exit with status 130."""
    handler = _Handler()
    # A background job starts with Ctrl-C ignored, and it stays ignored.
    ignores_ctrl_c = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    numbers = [signal.SIGTERM] if ignores_ctrl_c else [signal.SIGTERM, signal.SIGINT]
    earlier = {number: signal.signal(number, handler.handle_signal) for number in numbers}
    if is_whole_process:
        sys.unraisablehook = handler.handle_unraisable
        _track_imports()
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(_STATUS)
    finally:
        handler.is_finished = True
        if not is_whole_process:
            for number, previous in earlier.items():
                signal.signal(number, previous)
        if handler.received_at:  # a library may have turned the interrupt into another error
            sys.exit(_STATUS)


class _Handler:
    """Raises KeyboardInterrupt once, at a point where that is safe."""

    def __init__(self) -> None:
        self.received_at: float | None = None
        self.is_finished = False
        self._raised_at: float | None = None

    def handle_signal(self, number: int, frame: object) -> None:
        """Raise KeyboardInterrupt once no import is running, or exit if cleanup takes too long."""
        now = time.monotonic()
        self.received_at = self.received_at or now
        if self.is_finished or (self._raised_at and now > self._raised_at + _CLEANUP_SECONDS):
            os._exit(_STATUS)  # outputs are designed to survive a kill
        if self._raised_at:
            return
        # A compiled extension may abort the process if it is interrupted while it loads.
        if _imports_in_progress and now < self.received_at + _LONGEST_IMPORT_SECONDS:
            self._resend_signal_later()
            return
        self._raised_at = now
        raise KeyboardInterrupt

    def handle_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Repeat an interrupt that was raised in a finaliser, where Python discards exceptions."""
        if unraisable.exc_type is KeyboardInterrupt:
            self._resend_signal_later()
            self._raised_at = None
        else:
            sys.__unraisablehook__(unraisable)

    def _resend_signal_later(self) -> None:
        threading.Timer(_RETRY_SECONDS, self._resend_signal).start()

    def _resend_signal(self) -> None:
        if self.is_finished:
            return
        if sys.platform == "win32":  # there, os.kill ends a process at once
            signal.raise_signal(signal.SIGTERM)
        else:  # unlike raise_signal, this wakes a main thread that is waiting
            os.kill(os.getpid(), signal.SIGTERM)


class _TrackingLoader(machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        """Run a module, and list it in `_imports_in_progress` meanwhile."""
        _imports_in_progress.add(self.name)
        try:
            super().exec_module(module)
        finally:
            _imports_in_progress.discard(self.name)


def _track_imports() -> None:
    """Make Python list each module in `_imports_in_progress` while that module is imported."""
    hook = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_TrackingLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
    sys.path_hooks.insert(0, hook)
    sys.path_importer_cache.clear()

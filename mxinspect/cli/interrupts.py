"""Ctrl-C and SIGTERM end a command with status 130 and no traceback, whenever they come."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STATUS = 130
_RETRY_SECONDS = 0.05
# `timeout` signals twice at once, and people press twice. Neither means "do not tidy up".
_PATIENCE_SECONDS = 2.0
_LONGEST_IMPORT_SECONDS = 5.0


@contextmanager
def exiting_on_interrupt(is_whole_process: bool) -> Iterator[None]:
    handler = _Handler()
    # A background job starts deaf to Ctrl-C, and stays so.
    is_deaf = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    numbers = [signal.SIGTERM] if is_deaf else [signal.SIGTERM, signal.SIGINT]
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(_STATUS)
    finally:
        is_interrupted = handler.finish()
        if not is_whole_process:
            for number, previous in earlier.items():
                signal.signal(number, previous)
        if is_interrupted:  # whatever error a library has made of it
            sys.exit(_STATUS)


class _Handler:
    """Raises KeyboardInterrupt once, at a point where it is safe to."""

    def __init__(self) -> None:
        self._asked_at: float | None = None
        self._raised_at: float | None = None
        self._retry: threading.Timer | None = None
        self._is_finished = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        self._asked_at = self._asked_at or now
        if self._is_finished or (self._raised_at and now > self._raised_at + _PATIENCE_SECONDS):
            os._exit(_STATUS)  # outputs are made to survive a kill
        if self._raised_at:
            return
        if _is_delicate(frame) and now < self._asked_at + _LONGEST_IMPORT_SECONDS:
            self._cancel_retry()
            self._retry = threading.Timer(_RETRY_SECONDS, _signal_again, [number])
            self._retry.start()
            return
        self._raised_at = now
        raise KeyboardInterrupt

    def finish(self) -> bool:
        """Whether a signal came."""
        self._is_finished = True
        self._cancel_retry()
        return self._asked_at is not None

    def _cancel_retry(self) -> None:
        if self._retry:
            self._retry.cancel()


def _signal_again(number: int) -> None:
    if sys.platform == "win32":  # where os.kill ends a process outright
        signal.raise_signal(number)
    else:  # unlike that, this wakes a main thread that is waiting
        os.kill(os.getpid(), number)


def _is_delicate(frame: FrameType | None) -> bool:
    """An extension that is interrupted as it loads may abort, and a finaliser swallows errors."""
    while frame:
        code = frame.f_code
        if code.co_name == "__del__" or code.co_filename.endswith(("._bootstrap>", "weakref.py")):
            return True
        frame = frame.f_back
    return False

"""`ChildProcess`: a process that calls functions for its parent, and never outlives it.

multiprocessing would either fork, which CUDA forbids, or run the user's script again in each
child. loky does neither, but it replaces a worker whose memory has grown by 300 MB, cannot start
from a daemonic process, and prints tracebacks if Ctrl-C comes while its workers start.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

from mxinspect.errors import DeviceError, MxinspectError

_GREETING = b"mxinspect is listening\n"
_LAUNCH = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


class ChildProcess:
    """A new Python process that runs one call at a time. Error messages call it `name`."""

    def __init__(self, name: str) -> None:
        # In a group of its own: Ctrl-C is for the parent, which then ends it in good order.
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", _LAUNCH, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._name, self._has_greeted = name, False
        self._caller = ThreadPoolExecutor(1)

    def submit(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        """Call a function in the child, and return the future of its result."""
        return self._caller.submit(self._call, function, arguments)

    def kill(self) -> None:
        self._process.kill()
        self._caller.shutdown()
        with suppress(OSError), self._process:  # which closes its pipes and waits for it
            pass

    def _call(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
        process = self._process
        try:
            if not self._has_greeted:  # a site's own start-up code may print first
                self._has_greeted = any(line.endswith(_GREETING) for line in process.stdout)
            _send(process.stdin, (function, arguments))
            result = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            process.kill()
            ended = f"{self._name} ended with status {process.wait()}"
            raise DeviceError(f"{ended}. Finished rows are kept.") from None
        if isinstance(result, MxinspectError):
            raise result
        return result


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def _serve() -> None:
    """In the child: answer the parent's calls, and exit as soon as its pipe closes."""
    inbound, outbound = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for standard in 0, 1:  # so that no library reads or prints among the messages
        os.dup2(os.open(os.devnull, os.O_RDWR), standard)

    def answer_call(function: Callable[..., Any], arguments: tuple[object, ...]) -> None:
        try:
            result = function(*arguments)
        except MxinspectError as error:
            result = error
        except BaseException as error:
            result = DeviceError(f"The process for a device failed: {error!r}")
        with suppress(OSError):
            _send(outbound, result)

    with suppress(EOFError, OSError, pickle.UnpicklingError):
        outbound.write(_GREETING)
        outbound.flush()
        while True:  # calls run in a thread, so that the parent's end is noticed meanwhile
            threading.Thread(target=answer_call, args=pickle.load(inbound)).start()
    os._exit(0)  # without waiting for threads, which a device may hold for ever

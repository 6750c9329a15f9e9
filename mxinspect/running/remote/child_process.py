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
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

from mxinspect.errors import DeviceError, MxinspectError
from mxinspect.files import write_all
from mxinspect.spelling import get_command_flags, running_command

_GREETING = b"mxinspect is listening\n"
_LAUNCH = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"

_inbox: SimpleQueue[Any] = SimpleQueue()  # these two are the child's
_outbound: IO[bytes]


class _Callback(NamedTuple):
    """A call from the child to its parent."""

    name: str
    arguments: tuple[object, ...]


class _Crash(NamedTuple):
    """An unexpected error in the child, which may not be possible to pickle."""

    cause: str


class ChildProcess:
    """A new Python process that runs one call at a time. Error messages call it `name`.

    It inherits the open `files`, and gets `environment` on top of this process's variables. Its
    messages name flags or Python arguments, as this process's do when it is created.
    """

    def __init__(
        self, name: str, files: Sequence[int] = (), environment: Mapping[str, str] | None = None
    ) -> None:
        # In a group of its own: Ctrl-C is for the parent, which then ends it in good order.
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", _LAUNCH, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=files,
            env={**os.environ, **(environment or {})},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._name, self._has_greeted = name, False
        self._command_flags = get_command_flags()
        self._caller = ThreadPoolExecutor(1)

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def submit(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        """Start `call` in the background, and return the future of its result."""
        return self._caller.submit(self.call, function, *arguments)

    def call(
        self, function: Callable[..., Any], *arguments: object, **callbacks: Callable[..., Any]
    ) -> Any:
        """Call a function in the child, which may use the `callbacks` through `call_parent`."""
        result = self._exchange((function, arguments))
        while isinstance(result, _Callback):
            result = self._exchange(callbacks[result.name](*result.arguments))
        if isinstance(result, MxinspectError):
            raise result
        if isinstance(result, _Crash):
            raise DeviceError(f"{self._name} failed: {result.cause}")
        return result

    def kill(self) -> None:
        self._process.kill()
        self._caller.shutdown()
        with suppress(OSError), self._process:  # which closes its pipes and waits for it
            pass

    def _exchange(self, message: object) -> Any:
        """Send a message, and return the child's next one."""
        process = self._process
        try:
            if not self._has_greeted:  # a site's own start-up code may print first
                self._has_greeted = any(line.endswith(_GREETING) for line in process.stdout)
                _send(process.stdin, self._command_flags)
            _send(process.stdin, message)
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            process.kill()
            ended = f"{self._name} ended with status {process.wait()}"
            raise DeviceError(f"{ended}. Finished rows are kept.") from None


def call_parent(name: str, *arguments: object) -> Any:
    """In the child: call one of the callbacks of the present call."""
    _send(_outbound, _Callback(name, arguments))
    return _inbox.get()


def _send(pipe: Any, message: object) -> None:
    """Write a message past the pipe's buffer, which a forked process would flush again."""
    write_all(pipe.raw, memoryview(pickle.dumps(message, pickle.HIGHEST_PROTOCOL)))


def _serve() -> None:
    """In the child: receive the parent's messages, and exit as soon as its pipe closes."""
    global _outbound
    inbound, _outbound = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for standard in 0, 1:  # so that no library reads or prints among the messages
        os.dup2(os.open(os.devnull, os.O_RDWR), standard)
    # Calls run in a thread, so that the parent's end is noticed meanwhile.
    threading.Thread(target=_answer_calls, daemon=True).start()
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        _outbound.write(_GREETING)
        _outbound.flush()
        while True:
            _inbox.put(pickle.load(inbound))
    os._exit(0)  # without waiting for threads, which a device may hold for ever


def _answer_calls() -> None:
    """In the child: run the parent's calls. The first message holds its command's flags."""
    with suppress(OSError), running_command(_inbox.get()):
        while True:
            function, arguments = _inbox.get()
            try:
                _send(_outbound, function(*arguments))
            except MxinspectError as error:
                _send(_outbound, error)
            except BaseException as error:
                _send(_outbound, _Crash(repr(error)))

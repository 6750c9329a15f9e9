"""Child processes that trade messages with their parent, and never outlive it.

multiprocessing would either fork, which CUDA forbids, or run the user's script again in each
child. These start from a bare interpreter, and end as soon as the pipe from their parent does.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

_GREETING = b"mxinspect is listening\n"
_LAUNCH = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"

Send = Callable[[Any], None]


class Child:
    """`main(send)` runs in the child, and returns the function that is to take each message.

    What the child sends is passed to `receive`, in a thread, and None once it has ended.
    """

    def __init__(self, main: Callable[[Send], Send], receive: Callable[[Any], None]) -> None:
        # In a group of its own: Ctrl-C is for the parent, which then ends it in good order.
        self._process = subprocess.Popen(
            [sys.executable, "-c", _LAUNCH, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._listener = threading.Thread(target=self._listen, args=[receive], daemon=True)
        self._listener.start()
        self.send(main)

    def send(self, message: Any) -> None:
        assert self._process.stdin
        with suppress(OSError):  # it has ended, which `receive` is told
            _write(self._process.stdin, message)

    def end(self) -> int:
        """Returns its exit status."""
        assert self._process.stdin
        self._process.kill()
        with suppress(OSError):
            self._process.stdin.close()
        self._listener.join()
        return self._process.wait()

    def _listen(self, receive: Callable[[Any], None]) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as pipe, suppress(EOFError, pickle.UnpicklingError):
                # A site's own start-up code may print.
                if any(line.endswith(_GREETING) for line in pipe):
                    while True:
                        receive(pickle.load(pipe))
        finally:
            receive(None)


def _write(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def _serve() -> None:
    inbound, outbound = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for standard in 0, 1:  # so that no library reads or prints among the messages
        os.dup2(os.open(os.devnull, os.O_RDWR), standard)
    sending = threading.Lock()

    def send(message: Any) -> None:
        with sending, suppress(OSError):
            _write(outbound, message)

    with suppress(EOFError, OSError, pickle.UnpicklingError):
        outbound.write(_GREETING)
        take = pickle.load(inbound)(send)
        while True:
            take(pickle.load(inbound))
    os._exit(0)  # without waiting for threads, which a device may hold for ever

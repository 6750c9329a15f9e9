"""`DecodingProcess`: a child process that decodes inputs into memory which it shares with us."""

import io
import math
import mmap
import os
import pickle
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import numpy as np

from mxinspect.engines.network import Network
from mxinspect.faces.detector import Forward
from mxinspect.inputs.types import Input
from mxinspect.media.large_images import holding_image, reserve_memory, share_budget
from mxinspect.planning.plan import Plan
from mxinspect.planning.splitters import Splitter
from mxinspect.planning.stacks import Filling, PieceTypes, Stacked, fill_block
from mxinspect.running.remote.child_process import ChildProcess, call_parent
from mxinspect.types import Arrays

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")

_memory: "_SharedMemory"  # these two are the child's
_splitter: Splitter


def can_start_processes() -> bool:
    """Tell whether children can inherit files here, and `sys.executable` is an interpreter."""
    is_python = Path(sys.executable or "").name.lower().startswith(("python", "pypy"))
    return os.name == "posix" and is_python and not hasattr(sys, "frozen")


class DecodingProcess:
    """Decodes for one thread. It starts in the background, and is never ready if that fails."""

    def __init__(self) -> None:
        self._sent_splitter: Splitter | None = None
        self._started, resources = None, ExitStack()
        self.close = weakref.finalize(self, resources.close)
        with suppress(OSError):  # such as a limit on processes
            file = resources.enter_context(_open_memory_file()).fileno()
            self._memory = _SharedMemory(file)
            self._child = ChildProcess("A process that decodes images", [file], _ONE_THREAD)
            resources.callback(self._child.kill)
            self._started = self._child.submit(_start, file)

    @property
    def is_lost(self) -> bool:
        """Whether it was closed, as it is when a call fails, or has died since its last call."""
        return not self.close.alive or (self._has_started and self._child.has_ended)

    @property
    def _has_started(self) -> bool:
        return bool(self._started and self._started.done() and not self._started.exception())

    def is_ready_for(self, plan: Plan, rows: int) -> bool:
        """Tell whether it has started, and so many pieces have room in the shared memory."""
        if not self._has_started:
            return False
        try:
            self._memory.make_block(plan.piece_types, rows)
        except OSError:  # such as a limit on the size of files
            return False
        return True

    def stack(self, plan: Plan, parts: Sequence[Input], forward: Forward) -> Stacked:
        """Split and stack some parts. The arrays are overwritten by the next call."""
        block = self._memory.make_block(plan.piece_types, len(parts))
        try:
            if plan.splitter is not self._sent_splitter:
                self._child.call(_set_splitter, _pickle_without_networks(plan.splitter))
                self._sent_splitter = plan.splitter
            with holding_image:
                filling: Filling = self._child.call(
                    _fill, plan.piece_types, parts, forward=forward, reserve=reserve_memory
                )
        except BaseException:  # it may be in the middle of a call
            self.close()
            raise
        return filling.with_block(block)


class _SharedMemory:
    """An unnamed file that both processes map. It grows as needed."""

    def __init__(self, file: int) -> None:
        self._file = file
        self._mapped: Any = b""

    def make_block(self, types: PieceTypes, rows: int) -> Arrays:
        """Return arrays for so many pieces, which lie at the same place in both processes."""
        sizes = [rows * math.prod(shape) * dtype.itemsize for shape, dtype in types.values()]
        *offsets, size = accumulate((x + -x % mmap.PAGESIZE for x in sizes), initial=0)
        if size > len(self._mapped):
            _extend_file(self._file, size)
            self._mapped = mmap.mmap(self._file, size)
        return {
            name: np.ndarray((rows, *shape), dtype, self._mapped, offset)
            for offset, (name, (shape, dtype)) in zip(offsets, types.items(), strict=True)
        }


def _open_memory_file() -> IO[bytes]:
    """Open a file that ends with its last user. /dev/shm has only 64 MB in a usual container."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("mxinspect"), "r+b", 0)
    return tempfile.TemporaryFile(buffering=0)


def _extend_file(file: int, size: int) -> None:
    """Write zeros up to `size`. Using a mapped hole on a full disk would crash the process."""
    while (length := os.fstat(file).st_size) < size:
        os.pwrite(file, bytes(min(size - length, 1 << 20)), length)


def _pickle_without_networks(splitter: Splitter) -> bytes:
    """Pickle a splitter with None in place of its detector's network, which the parent runs."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: object) -> Any:
            return (type(None), ()) if isinstance(value, Network) else NotImplemented

    Pickler(pickled := io.BytesIO()).dump(splitter)
    return pickled.getvalue()


def _start(file: int) -> None:
    global _memory
    _memory = _SharedMemory(file)
    share_budget(partial(call_parent, "reserve"))


def _set_splitter(pickled: bytes) -> None:
    global _splitter
    _splitter = pickle.loads(pickled)


def _fill(types: PieceTypes, parts: Sequence[Input]) -> Filling:
    block = _memory.make_block(types, len(parts))
    return fill_block(block, _splitter, parts, partial(call_parent, "forward"))

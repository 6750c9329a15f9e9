"""Setting torch's process-wide flags during a pass, and restoring them afterwards."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_next_in_line = threading.Lock()
_changed = threading.Condition()
_passes: list[tuple[bool, bool]] = []
_restore = ExitStack()


@contextmanager
def set_math_flags(tf32: bool, autotune: bool) -> Iterator[None]:
    """Set torch's TF32 and cuDNN autotuning flags within a block.

    Passes that need the same flags may overlap. A pass that needs other flags waits for them, and
    later passes wait behind it, so that busy cards cannot keep it out for ever.
    """
    wanted = (tf32, autotune)
    with _next_in_line, _changed:
        _changed.wait_for(lambda: wanted in _passes or not _passes)
        if not _passes:
            for owner, name, value in _list_flags(tf32, autotune):
                if (before := getattr(owner, name)) != value:
                    _restore.callback(setattr, owner, name, before)
                    setattr(owner, name, value)
        _passes.append(wanted)
    try:
        yield
    finally:
        with _changed:
            _passes.pop()
            if not _passes:
                _restore.close()
                _changed.notify_all()


@contextmanager
def limit_cpu_threads(count: int) -> Iterator[None]:
    """Limit the work that this thread starts to `count` threads."""
    with ExitStack() as stack:
        if count < (before := torch.get_num_threads()):
            stack.callback(torch.set_num_threads, before)
            torch.set_num_threads(count)
        yield


def _list_flags(tf32: bool, autotune: bool) -> list[tuple[Any, str, object]]:
    """Return the object, attribute name and value of each flag to set, in order."""
    backends: Any = torch.backends
    cudnn, matmul, cpu = backends.cudnn, backends.cuda.matmul, backends.mkldnn
    flags: list[tuple[Any, str, object]] = [(cudnn, "benchmark", autotune)]
    # torch 2.9 replaced allow_tf32, and refuses to read the old flag once the new one is set.
    if not hasattr(cudnn, "conv"):
        return flags + [(owner, "allow_tf32", tf32) for owner in (cudnn, matmul)]
    # An unset flag reads as its parent's value, and restoring that value would detach it from its
    # parent. So parents are set first. A child that still differs then has a value of its own.
    on_gpu = [cudnn, cudnn.conv, cudnn.rnn, matmul]  # the first is the parent of all CUDA's
    precisions = [
        (backends, "none"),
        *((owner, "tf32" if tf32 else "ieee") for owner in on_gpu),
        *((owner, "ieee") for owner in (cpu.conv, cpu.rnn, cpu.matmul)),
    ]
    return flags + [(owner, "fp32_precision", value) for owner, value in precisions]

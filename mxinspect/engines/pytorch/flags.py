"""Setting torch's process-wide switches for the length of a pass, and putting them back."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_changed = threading.Condition()
_passes: list[tuple[bool, bool]] = []
_restore = ExitStack()


@contextmanager
def arithmetic(tf32: bool, autotune: bool) -> Iterator[None]:
    """Passes that want the same switches overlap; one that wants others waits for them."""
    wanted = (tf32, autotune)
    with _changed:
        _changed.wait_for(lambda: wanted in _passes or not _passes)
        if not _passes:
            for owner, name, value in _switches(tf32, autotune):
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
def cpu_threads(count: int) -> Iterator[None]:
    """At most `count` threads for the work that this thread starts."""
    with ExitStack() as stack:
        if count < (before := torch.get_num_threads()):
            stack.callback(torch.set_num_threads, before)
            torch.set_num_threads(count)
        yield


def _switches(tf32: bool, autotune: bool) -> list[tuple[Any, str, object]]:
    backends: Any = torch.backends
    cudnn, matmul, cpu = backends.cudnn, backends.cuda.matmul, backends.mkldnn
    switches: list[tuple[Any, str, object]] = [(cudnn, "benchmark", autotune)]
    # torch 2.9 replaced allow_tf32, and refuses to read the old switch once the new one is set.
    if not hasattr(cudnn, "conv"):
        return switches + [(owner, "allow_tf32", tf32) for owner in (cudnn, matmul)]
    # A switch that is unset reads as its parent, and putting that back would cut it off from its
    # parent for good. So parents go first, and a child that still differs has a value of its own.
    on_gpu = [cudnn, cudnn.conv, cudnn.rnn, matmul]  # the first is the parent of all CUDA's
    precisions = [
        (backends, "none"),
        *((owner, "tf32" if tf32 else "ieee") for owner in on_gpu),
        *((owner, "ieee") for owner in (cpu.conv, cpu.rnn, cpu.matmul)),
    ]
    return switches + [(owner, "fp32_precision", value) for owner, value in precisions]

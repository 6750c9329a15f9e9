"""The CUDA runner's bookkeeping, against a pretended `torch.cuda`. test_gpu.py needs a real one."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from mxinspect.engines.network import Precision
from mxinspect.engines.placement import ENGINES
from mxinspect.engines.resources import Resources
from mxinspect.errors import DeviceError, DeviceMemoryError
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from tests.networks import noise
from tests.support import assert_close

FULL = 4


@pytest.fixture
def cuda(torch, monkeypatch):
    """As in CUDA, a graph computes nothing when captured, and replays into the same memory."""
    from torch.utils._python_dispatch import TorchDispatchMode

    from mxinspect.engines.pytorch import cuda as module

    fake = Mock(spec=torch.cuda, graphs=[], replays=[], threads=set(), fraction=0.9, failure=None)
    fake.sound_captures = 0

    class Graph(TorchDispatchMode):
        def __init__(self):
            super().__init__()
            self.calls = []

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            inputs = [x.untyped_storage().data_ptr() for x in args if torch.is_tensor(x)]
            if result.untyped_storage().data_ptr() not in inputs:
                self.calls.append((function, args, kwargs or {}, result.zero_()))
            return result

        def replay(self):
            fake.replays.append(self)
            for function, args, kwargs, result in self.calls:
                result.copy_(function(*args, **kwargs))

    @contextmanager
    def capture(graph, stream, capture_error_mode):
        fake.graphs.append(graph)
        if fake.failure and len(fake.graphs) > fake.sound_captures:
            raise fake.failure
        with graph:
            yield

    fake.CUDAGraph, fake.graph = Graph, capture
    fake.device = lambda _: nullcontext()
    fake.stream = lambda _: nullcontext(fake.threads.add(threading.get_ident()))
    fake.Event = lambda blocking: SimpleNamespace(record=Mock(), synchronize=Mock())
    fake.get_per_process_memory_fraction = lambda _: fake.fraction
    fake.set_per_process_memory_fraction = lambda share, _: setattr(fake, "fraction", share)
    monkeypatch.setattr(module, "cuda", fake)
    fake.pinned = Mock(side_effect=lambda size, dtype: torch.empty(size, dtype=dtype))
    monkeypatch.setattr(module, "_allocate_pinned", fake.pinned)
    fake.runner = lambda fraction=None: module.CudaRunner(torch.device("cpu"), 2, fraction)
    return fake


@pytest.fixture
def check(cuda, demo):
    """`check(sizes)` runs batches of those sizes, two at a time, and compares them all."""
    network = Cut(view_of(demo), ["fc7", "pool1"]).bind()
    plain, engine = (
        ENGINES["torch"](network, Precision(), "cpu", Resources(batch_size=FULL)) for _ in range(2)
    )
    engine.executor._gpu = cuda.runner()

    def run(sizes):
        batches = [{"data": 80 * noise(n, 1, 28, 28, seed=i)} for i, n in enumerate(sizes)]
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(engine.run, batches))
        for batch, result in zip(batches, results, strict=True):
            for name, expected in plain.run(batch).items():
                assert np.abs(expected).max() > 0
                assert_close(result[name], expected)

    run.engine, run.runner = engine, engine.executor._gpu
    return run


def test_each_lane_captures_the_full_batch_once_and_replays_it(cuda, check):
    check([FULL] * 10 + [3, 3, 3, FULL])
    assert len(cuda.graphs) == 2
    assert len(cuda.replays) == 11 - 2  # each lane warms up once
    assert len(cuda.threads) == 1


def test_a_failed_capture_is_not_tried_again(cuda, check, caplog):
    caplog.set_level("INFO", "mxinspect")
    cuda.failure = RuntimeError("operation not permitted when stream is capturing")
    check([FULL] * 8)
    assert (len(cuda.graphs), cuda.replays) == (1, [])
    assert "without CUDA graphs" in caplog.text


def fail_while(monkeypatch, runner, condition, message):
    """Eager passes fail as long as the condition holds."""
    run = runner.run

    def failing(forward, inputs):
        if condition():
            raise RuntimeError(message)
        return forward(inputs)

    monkeypatch.setattr(runner, "run", lambda forward, *rest: run(partial(failing, forward), *rest))


def test_graphs_that_leave_no_memory_are_dropped_and_the_pass_is_repeated(cuda, check, monkeypatch):
    cuda.failure, cuda.sound_captures = RuntimeError("CUDA out of memory."), 1

    def is_full():
        return len(cuda.graphs) == 2 and any(lane.captured for lane in check.runner._lanes)

    fail_while(monkeypatch, check.runner, is_full, "CUDA out of memory.")
    check([FULL] * 8)
    assert len(cuda.graphs) == 2
    cuda.replays.clear()
    check([FULL] * 4)
    assert cuda.replays == []


@pytest.mark.parametrize(
    ("message", "told"),
    [
        (
            "FIND was unable to find an engine to execute this computation",
            "FIND was.*Either memory",
        ),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "ran out of memory"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`", "ran out of memory"),
    ],
)
def test_cudnns_words_for_no_memory_ask_for_a_smaller_batch(check, monkeypatch, message, told):
    fail_while(monkeypatch, check.runner, lambda: True, message)
    with pytest.raises(DeviceMemoryError, match=told):
        check([FULL])


def test_closing_after_a_sticky_error_leaves_that_error_standing(cuda, check):
    check.engine.executor._gpu = cuda.runner(0.5)
    broken = Mock(side_effect=RuntimeError("CUDA error: an illegal memory access was encountered"))
    cuda.stream = cuda.synchronize = cuda.set_per_process_memory_fraction = broken
    with pytest.raises(DeviceError, match="illegal memory access"), closing(check.engine):
        check([FULL])
    assert broken.call_count == 3


def test_each_lane_pins_its_memory_once(cuda, check):
    check([FULL] * 6 + [1, 3, FULL])
    assert cuda.pinned.call_count == 2 * 3  # lanes, and tensors in a pass


def test_callers_copy_without_torch_which_would_start_threads(cuda, torch):
    from torch.utils._python_dispatch import TorchDispatchMode

    called = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            called.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    runner, x = cuda.runner(), torch.arange(6.0).reshape(2, 3)
    with Watch():  # in this thread alone
        result = runner.run(lambda inputs: {"y": -inputs["x"]}, {"x": x}, repeatable=False)
    assert torch.equal(result["y"], -x)
    assert "empty" in called
    assert not [name for name in called if re.search("copy|clone|pin|contiguous", name)]


def test_the_tightest_cap_holds_until_the_hosts_own_returns(cuda):
    tight, loose = cuda.runner(0.25), cuda.runner(0.5)
    assert cuda.fraction == 0.25
    tight.close()
    tight.close()
    assert cuda.fraction == 0.5
    loose.close()
    assert cuda.fraction == 0.9


SWITCHES = """
import torch
from mxinspect.engines.pytorch.flags import set_math_flags

backends = torch.backends
gpu = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
def read():
    return [owner.fp32_precision for owner in (*gpu, backends.mkldnn.conv)]

followed = []
for ours in (False, True, None):
    for later in ("ieee", "tf32", "none"):
        backends.fp32_precision = later
        followed.append(read())
        if ours is not None and len(followed) > 2:
            with set_math_flags(tf32=ours, autotune=False):
                assert read() == ["tf32" if ours else "ieee"] * 3 + ["ieee"]
assert followed == followed[:3] * 3, followed
"""


def test_the_hosts_later_choice_of_precision_still_reaches_every_switch(torch):
    """In a process of its own, as torch cannot unset a switch that another test has set."""
    if not hasattr(torch.backends.cudnn, "conv"):
        pytest.skip("needs torch 2.9")
    subprocess.run([sys.executable, "-c", SWITCHES], check=True)

"""The CUDA runner's bookkeeping, against a pretended `torch.cuda`. test_gpu.py needs a real one."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from mxinspect.engines.base import EngineOptions
from mxinspect.engines.placement import engine_class
from mxinspect.extraction.binding import Cut
from tests.engines.models import noise
from tests.support import assert_close

FULL = 4


@pytest.fixture
def cuda(torch, monkeypatch):
    """As in CUDA, a graph computes nothing when captured, and replays into the same memory."""
    from torch.utils._python_dispatch import TorchDispatchMode

    from mxinspect.engines.pytorch import cuda as module

    fake = Mock(spec=torch.cuda, graphs=[], replays=[], threads=set(), fraction=0.9, failure=None)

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
        if fake.failure:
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
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    fake.runner = lambda fraction=None: module.CudaRunner(torch.device("cpu"), 2, fraction)
    return fake


@pytest.fixture
def check(cuda, demo):
    """`check(sizes)` runs batches of those sizes, two at a time, and compares them all."""
    network = Cut(demo, ["fc7", "pool1"]).bind()
    plain, engine = (
        engine_class("torch")(network, "cpu", EngineOptions(batch_size=FULL)) for _ in range(2)
    )
    engine._gpu = cuda.runner()

    def run(sizes):
        batches = [{"data": 80 * noise(n, 1, 28, 28, seed=i)} for i, n in enumerate(sizes)]
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(engine.run, batches))
        for batch, result in zip(batches, results, strict=True):
            for name, expected in plain.run(batch).items():
                assert np.abs(expected).max() > 0
                assert_close(result[name], expected)

    run.runner = engine._gpu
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


def test_releasing_memory_drops_the_graphs_for_good(cuda, check):
    check([FULL] * 6)
    check.runner.release_memory()
    cuda.replays.clear()
    check([FULL] * 6)
    assert cuda.replays == []


def test_the_tightest_cap_holds_until_the_hosts_own_returns(cuda):
    tight, loose = cuda.runner(0.25), cuda.runner(0.5)
    assert cuda.fraction == 0.25
    tight.close()
    tight.close()
    assert cuda.fraction == 0.5
    loose.close()
    assert cuda.fraction == 0.9

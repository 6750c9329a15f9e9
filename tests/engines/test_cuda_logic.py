"""The CUDA runner's bookkeeping, against a pretended `torch.cuda`. test_gpu.py needs a real one."""

import gc
import re
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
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
    """The cards are the devices cpu:0, cpu:1 and so on."""
    from mxinspect.engines.pytorch import cuda as module

    fake = Mock(spec=torch.cuda, threads=set(), fraction=0.9)
    fake.device = lambda _: nullcontext()
    fake.stream = lambda _: nullcontext(fake.threads.add(threading.get_ident()))
    fake.Event = lambda blocking: SimpleNamespace(record=Mock(), synchronize=Mock())
    fake.get_per_process_memory_fraction = lambda _: fake.fraction
    fake.set_per_process_memory_fraction = lambda share, _: setattr(fake, "fraction", share)
    monkeypatch.setattr(module, "cuda", fake)
    monkeypatch.setattr(module, "_cards", {})
    fake.pinned = Mock(side_effect=lambda size, dtype: torch.empty(size, dtype=dtype))
    monkeypatch.setattr(module, "_allocate_pinned", fake.pinned)

    def open_runner(fraction=None, card=0, weights=None):
        runner = module.CudaRunner(torch.device("cpu", card), 2)
        runner.load(weights or {}, fraction)
        return runner

    fake.runner = open_runner
    return fake


@pytest.fixture
def open_engine(cuda, demo):
    """`open_engine(card, precision)` returns an engine on a pretended card, or on None, the CPU."""
    network = Cut(view_of(demo), ["fc7", "pool1"]).bind()

    def open_on(card, precision="fp32"):
        engine = ENGINES["torch"](network, Precision(precision), "cpu", Resources(batch_size=FULL))
        if card is not None:
            engine.executor._gpu = cuda.runner(card=card, weights=engine.executor._constants)
        return engine

    return open_on


def digits(rows, seed=0):
    return {"data": 80 * noise(rows, 1, 28, 28, seed=seed)}


@pytest.fixture
def check(open_engine):
    """`check(sizes)` runs batches of those sizes, two at a time, and compares them all."""
    plain, engine = open_engine(None), open_engine(0)

    def run(sizes):
        batches = [digits(rows, seed) for seed, rows in enumerate(sizes)]
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(engine.run, batches))
        for batch, result in zip(batches, results, strict=True):
            for name, expected in plain.run(batch).items():
                assert np.abs(expected).max() > 0
                assert_close(result[name], expected)

    run.engine = engine
    return run


def test_only_the_first_full_batch_is_tuned(open_engine, functions, torch):
    engine, tuned = open_engine(0), []
    functions("Conv", lambda x, *_: tuned.append((len(x), torch.backends.cudnn.benchmark)))
    for rows in (3, FULL, FULL, 1):
        engine.run(digits(rows))
    assert tuned[::6] == [(3, False), (FULL, True), (FULL, False), (1, False)]


def test_a_card_that_waits_does_not_hold_up_another(open_engine, functions):
    engines, both_inside = [open_engine(0), open_engine(1)], threading.Barrier(2, timeout=20)
    for engine in engines:
        engine.run(digits(FULL))
    functions("Gemm", lambda *_: both_inside.wait())
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda engine, rows: engine.run(digits(rows)), engines, [FULL, 1])
    assert [len(result["fc7_output"]) for result in results] == [FULL, 1]


def test_cards_in_different_precisions_never_see_each_others_flags(open_engine, functions, torch):
    backends, seen = torch.backends, set()
    owners = backends.cudnn.conv, backends.cuda.matmul

    def read_flags():
        return tuple(owner.fp32_precision for owner in owners)

    def note_flags(x, *_):
        time.sleep(0.001)  # the other card's thread runs meanwhile
        seen.add((len(x), *read_flags()))

    before, engines = read_flags(), {1: open_engine(0), 2: open_engine(1, "tf32")}
    functions("Conv", note_flags)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: engines[rows].run(digits(rows)), [1, 2] * 8))
    assert seen == {(1, "ieee", "ieee"), (2, "tf32", "tf32")}
    assert read_flags() == before


def test_a_pass_that_waits_for_other_flags_is_not_overtaken(torch):
    from mxinspect.engines.pytorch import flags

    order = []

    def enter(tf32):
        with flags.set_math_flags(tf32, autotune=False):
            order.append(tf32)

    with ThreadPoolExecutor(2) as pool, flags.set_math_flags(tf32=False, autotune=False):
        waiting = pool.submit(enter, True)
        while not (flags._next_in_line.locked() or waiting.done()):
            time.sleep(0.001)
        pool.submit(enter, False)
        time.sleep(0.05)
    assert order == [True, False]


def test_any_number_of_engines_on_a_card_share_one_thread_and_two_streams(cuda):
    for number, runner in enumerate([cuda.runner() for _ in range(40)]):
        assert runner.run(dict, {"x": np.float32([number])})["x"] == number
    assert (len(cuda.threads), cuda.Stream.call_count) == (1, 2)


def test_nothing_keeps_the_inputs_or_overwrites_the_results(cuda):
    runner, x = cuda.runner(), noise(2, 3)
    kept, result = weakref.ref(x), runner.run(dict, {"x": x})["x"]
    x[:] = 0
    for _ in range(2):
        runner.run(dict, {"x": x})
    del x
    assert kept() is None
    assert np.array_equal(result, noise(2, 3))


def test_a_pass_that_runs_out_of_memory_frees_its_tensors_at_once(cuda, open_engine, functions):
    engine, activations = open_engine(0), []

    def fail(*tensors):
        activations.append(weakref.ref(tensors[0]))
        raise RuntimeError("CUDA out of memory.")

    functions("Gemm", fail)
    cuda.empty_cache.side_effect = lambda: activations.append(activations[0]())
    with pytest.raises(DeviceMemoryError):
        engine.run(digits(FULL))
    assert activations[1] is None


def test_closing_waits_for_the_card_and_then_frees_weights_and_buffers(cuda, torch):
    runner, held, alive = cuda.runner(weights={"w": torch.ones(3)}), [], []
    runner.run(lambda tensors: held.append(weakref.ref(tensors["w"])) or {}, {"x": noise(2)})
    held.append(weakref.ref(runner._lanes[0].inbound._buffers["x"]))

    def count_alive():
        gc.collect()
        alive.append(sum(ref() is not None for ref in held))

    cuda.synchronize = cuda.empty_cache = count_alive
    runner.close()
    assert alive == [2, 0]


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
def test_cudnns_words_for_no_memory_ask_for_a_smaller_batch(cuda, check, message, told):
    cuda.stream = Mock(side_effect=RuntimeError(message))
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

    runner, x = cuda.runner(), noise(2, 3)
    with Watch():  # in this thread alone
        result = runner.run(lambda inputs: {"y": -inputs["x"]}, {"x": x})
    assert np.array_equal(result["y"], -x)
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

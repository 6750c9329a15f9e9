"""A process for each card, with stand-ins for the cards."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import h5py
import numpy as np
import pytest

import mxinspect
from benchmarks.stand_in import StandIn, cards, start_worker
from mxinspect.engines import placement
from mxinspect.engines.onnx_engine import OnnxEngine
from mxinspect.errors import DeviceError, DeviceMemoryError
from mxinspect.running.remote import processes
from mxinspect.running.remote.child_process import ChildProcess
from mxinspect.spelling import option, running_command
from tests.support import ROOT, SAMPLES, assert_close, read_output, stop_after

PATIENCE = 60  # seconds; reached only when a test fails


class Real(OnnxEngine):
    """The true numbers, on a card with room for four rows."""

    availability, batch_size = StandIn.availability, 8

    def run(self, inputs):
        if len(inputs["data"]) > 4:
            raise DeviceMemoryError("full")
        print("a library's chatter", flush=True)
        return super().run(inputs)


class Telling(StandIn):
    def run(self, inputs):
        rows = np.full((len(inputs["data"]), 64), os.getpid(), np.float32)
        return {"fc7_output": rows}


class Crashing(StandIn):
    def run(self, inputs):
        return os._exit(7) if self.device == "cuda:1" else super().run(inputs)


class Taken(StandIn):
    def load(self):
        if self.device == "cuda:1":
            raise DeviceMemoryError("cuda:1 ran out of memory loading the weights.")


class Growing(StandIn):
    def run(self, inputs):
        self.held = getattr(self, "held", None) or bytearray(b"x") * (350 << 20)
        time.sleep(0.3)
        return super().run(inputs)


class Stuck(StandIn):
    def run(self, inputs):
        os.write(2, b"stuck\n")
        threading.Event().wait(2 * PATIENCE)


@pytest.fixture
def extract(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "FEWEST_INPUTS", 20)
    monkeypatch.setattr(placement, "list_cuda_gpus", cards)

    def run(engine, inputs=SAMPLES, **options):
        monkeypatch.setitem(placement.ENGINES, "stand-in", engine)
        monkeypatch.setattr(processes, "Worker", partial(start_worker, engine))
        options = {"engine": "stand-in", "gpus": [0, 1], "batch_size": 8} | options
        return mxinspect.extract(demo, inputs, "fc7", tmp_path / "f.h5", **options)

    return run


@pytest.mark.parametrize(("flags", "text"), [(None, "pool='avg'"), ({"--pool"}, "--pool avg")])
def test_a_child_process_names_options_as_its_parent_does(flags, text):
    with running_command(flags):
        child = ChildProcess("A child")
    try:
        assert child.call(option, "--pool", "avg") == text
    finally:
        child.kill()


def test_an_interrupted_run_ends_with_the_rows_of_one_process(
    extract, demo, tmp_path, monkeypatch, caplog
):
    inputs = sorted(SAMPLES.glob("*/*"))
    inputs[50] = tmp_path / "empty.png"
    inputs[50].touch()
    mxinspect.extract(demo, inputs, "fc7", tmp_path / "plain.h5", flip=True)
    with stop_after(monkeypatch, batches=3):
        extract(Real, inputs, flip=True)
    summary = extract(Real, inputs, flip=True)
    assert 70 <= summary.computed < 100
    assert summary.failed == 1
    for ours, plain in zip(*(read_output(tmp_path / n) for n in ("f.h5", "plain.h5")), strict=True):
        assert_close(ours, plain, 1e-5)
    assert "cuda:1 ran out of memory, so its batch size is now 4." in caplog.messages
    with h5py.File(tmp_path / "f.h5") as file:
        assert file.attrs["devices"] == '["cuda:0", "cuda:1"]'
        assert file["stamps"]["checksum"].all()


def test_each_card_has_a_process_of_its_own(extract, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome to the cluster', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    extract(Telling)
    assert len({*read_output(tmp_path / "f.h5")[0][:, 0]} - {os.getpid()}) == 2


@pytest.mark.parametrize(
    "case", [{"gpus": [0]}, {"inputs": SAMPLES / "0"}, {"inputs": np.ones((99, 28, 28), np.uint8)}]
)
def test_one_card_a_few_files_and_arrays_stay_in_this_process(extract, tmp_path, case):
    extract(Telling, **case)
    assert {*read_output(tmp_path / "f.h5")[0][:, 0]} == {os.getpid()}


def test_a_process_that_dies_ends_the_run_and_names_its_card(extract):
    with pytest.raises(DeviceError, match="process for cuda:1 ended with status 7"):
        extract(Crashing)


def test_a_worker_may_grow_and_its_parent_may_be_a_daemon(extract, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert extract(Growing).computed == 100


def test_a_card_that_cannot_start_leaves_no_file(extract, tmp_path):
    with pytest.raises(DeviceMemoryError, match="cuda:1 ran out of memory loading"):
        extract(Taken)
    assert not (tmp_path / "f.h5").exists()


UNGUARDED = """
import sys, mxinspect
from benchmarks.stand_in import install
from mxinspect.running.remote import processes
from tests.running.test_processes import Stuck

print("script", file=sys.stderr, flush=True)
install(Stuck)
processes.FEWEST_INPUTS = 20
model, options = mxinspect.load("models/model-0000"), {"engine": "stand-in", "batch_size": 8}
mxinspect.extract(model, "models/samples", "fc7", sys.argv[1], gpus=[0, 1], **options)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_a_script_runs_once_and_its_end_is_that_of_its_processes(tmp_path, how):
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    parent = subprocess.Popen(
        [sys.executable, script, tmp_path / "f.h5"],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    before = list(iter(lambda: parent.stderr.readline() or b"stuck\n", b"stuck\n"))
    assert parent.poll() is None, before
    (os.killpg if how == "SIGINT" else os.kill)(parent.pid, getattr(signal, how))  # as Ctrl-C does
    after = parent.communicate(timeout=PATIENCE)[1]  # until the children too have closed that pipe
    assert after.count(b"Traceback") == (how == "SIGINT")  # the script's own
    assert before.count(b"script\n") == 1

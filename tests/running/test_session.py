"""Several workers, with engines that stall, run out of memory or die on cue."""

import threading
from collections import Counter

import numpy as np
import pytest

import mxinspect
from mxinspect.engines.base import Engine
from mxinspect.engines.onnx_engine import OnnxEngine
from mxinspect.engines.placement import ENGINES
from mxinspect.errors import DeviceError, DeviceMemoryError
from tests.networks import apply, model_of, variable
from tests.support import SAMPLES, assert_close

PATIENCE = 30  # seconds; reached only when a test fails


class Workers:
    """Runs a model that returns its input. `cue(worker, rows)` is called before each pass."""

    def __init__(self, monkeypatch):
        self.opened, self.closed, self.batches = [], [], Counter()
        self.cue = self.on_open = lambda *_: None
        outer = self

        class Scripted(Engine):
            name, find_devices = OnnxEngine.name, OnnxEngine.find_devices

            def __init__(self, *arguments):
                super().__init__(*arguments)
                self.number = len(outer.opened)
                outer.on_open(self.number)
                outer.opened.append(self.number)

            def run(self, inputs):
                outer.cue(self.number, inputs["data"][:, 0])
                outer.batches[self.number] += 1
                return {"relu_output": inputs["data"].copy()}

            def close(self):
                outer.closed.append(self.number)

        monkeypatch.setitem(ENGINES, "onnxruntime", Scripted)

    def embed(self, count, devices=2, batch_size=2):
        model = model_of(apply("Activation", "relu", variable("data"), act_type="relu"))
        rows = (np.full(3, row, np.float32) for row in range(count))
        options = {"devices": ["cpu"] * devices, "batch_size": batch_size}
        with mxinspect.Extractor(model, "relu", **options) as extractor:
            return extractor.embed(rows)["relu_output"][:, 0].tolist()


@pytest.fixture
def workers(monkeypatch):
    return Workers(monkeypatch)


def test_rows_keep_their_order_while_a_faster_worker_takes_more(workers):
    overtaken = threading.Event()

    def cue(worker, rows):
        if rows[0] == 0:
            assert overtaken.wait(PATIENCE)
        elif rows[0] == 6:
            overtaken.set()

    workers.cue = cue
    assert workers.embed(8) == list(range(8))
    assert sorted(workers.batches.values()) == [1, 3]


def test_fewer_inputs_than_devices(workers):
    assert workers.embed(1, devices=4) == [0]
    assert sorted(workers.closed) == [0, 1, 2, 3]


def test_out_of_memory_halves_the_batch_and_goes_on(workers, caplog):
    def cue(worker, rows):
        if len(rows) > 2:
            raise DeviceMemoryError("full")

    workers.cue = cue
    assert workers.embed(21, devices=1, batch_size=8) == list(range(21))
    notices = [message for message in caplog.messages if "out of memory" in message]
    assert notices == [
        f"cpu ran out of memory, so its batch size is now {size}." for size in (4, 2)
    ]


def test_out_of_memory_on_a_single_row_is_an_error(workers):
    def cue(worker, rows):
        raise DeviceMemoryError("nothing fits")

    workers.cue = cue
    with pytest.raises(DeviceMemoryError, match="nothing fits"):
        workers.embed(8)


def test_a_dying_worker_ends_the_run_with_its_cause(workers):
    def cue(worker, rows):
        if worker == 1:
            raise OSError("fell off the bus")

    workers.cue = cue
    with pytest.raises(DeviceError, match=r"worker on cpu failed.*fell off the bus"):
        workers.embed(10**9)
    assert sorted(workers.closed) == [0, 1]


def test_a_device_that_cannot_start_releases_the_others(workers):
    def on_open(worker):
        if worker == 2:
            raise DeviceError("busy")

    workers.on_open = on_open
    with pytest.raises(DeviceError, match="busy"):
        workers.embed(8, devices=3)
    assert sorted(workers.closed) == [0, 1]


@pytest.mark.parametrize("engine", ["torch", "mxnet"])
def test_two_real_workers_give_the_rows_of_one(demo, request, engine):
    request.getfixturevalue({"torch": "torch", "mxnet": "mx"}[engine])
    with mxinspect.Extractor(demo, "fc7") as one:
        expected = one.embed(SAMPLES)["fc7_output"]
    with mxinspect.Extractor(demo, "fc7", engine=engine, devices=["cpu"] * 2, batch_size=7) as two:
        assert_close(two.embed(SAMPLES)["fc7_output"], expected)


@pytest.mark.parametrize("pattern", ["{}", "{}/*.png"])
def test_a_short_list_of_folders_or_globs_still_gets_full_batches(demo, pattern):
    inputs = [pattern.format(SAMPLES / name) for name in "12"]
    with mxinspect.Extractor(demo, "fc7", threads=1) as extractor:
        assert [len(batch.ids) for batch in extractor.batches(inputs)] == [20]

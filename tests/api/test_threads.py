"""One Extractor that several threads call at once, as in a web server."""

import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest

import mxinspect
from mxinspect.running import pool_cache, scheduling
from tests.faces.toys import detector, embedder, face, photo, rows_for
from tests.networks import apply, model_of, noise, variable
from tests.support import SAMPLES, assert_close, need_module

THREADS = 8
IMAGES = sorted(SAMPLES.glob("*/*.png"))


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


def call_at_once(function):
    """Call function(number) in each of several threads, which start together."""
    barrier = threading.Barrier(THREADS)

    def call(number):
        barrier.wait()
        return function(number)

    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(call, range(THREADS)))


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino", "torch", "mxnet"])
def test_each_thread_gets_the_rows_of_its_own_inputs_from_one_engine(demo, engine, monkeypatch):
    need_module(engine)
    with mxinspect.Extractor(demo, "fc7") as extractor:
        expected = extractor.embed(IMAGES)["fc7"]
    opened, open_pool = [], pool_cache.EnginePool
    monkeypatch.setattr(pool_cache, "EnginePool", lambda *x: opened.append(x) or open_pool(*x))

    with mxinspect.Extractor(demo, "fc7", engine=engine) as extractor:
        results = call_at_once(lambda n: extractor.embed(IMAGES[n :: n + 2])["fc7"])
    for number, rows in enumerate(results):
        assert_close(rows, expected[number :: number + 2])
    assert len(opened) == 1


def test_threads_may_pass_forward_more_shapes_than_it_keeps():
    total = model_of(apply("sum", "total", variable("data"), axis=1))

    def run(number):
        for turn in range(10):
            fed = noise(2, 1 + (number + turn) % 7, seed=number)
            assert_close(extractor.forward({"data": fed})["total"], fed.sum(axis=1))

    with mxinspect.Extractor(total, "total") as extractor:
        call_at_once(run)


def test_threads_share_a_face_detector():
    with mxinspect.Extractor(embedder(), "pre_fc1", faces=detector()) as extractor:
        results = call_at_once(lambda n: extractor.embed([photo((face(n), 32, 0))] * 3)["pre_fc1"])
    for number, rows in enumerate(results):
        assert_close(rows, rows_for([face(number)] * 3))


def test_threads_agree_on_one_int8_calibration(demo):
    with mxinspect.Extractor(demo, "fc7", precision="int8") as extractor:
        results = call_at_once(lambda n: extractor.embed(IMAGES[n:])["fc7"][-20:])
    for rows in results:
        np.testing.assert_array_equal(rows, results[0])


def test_an_error_in_one_thread_leaves_the_others_alone(demo):
    def run(number):
        if number % 2:
            return extractor.embed(IMAGES)["fc7"]
        with pytest.raises(mxinspect.InputError, match="not an image"):
            extractor.embed([*IMAGES, b"text"], strict=True)
        return None

    with mxinspect.Extractor(demo, "fc7") as extractor:
        results, expected = call_at_once(run), extractor.embed(IMAGES)["fc7"]
    for rows in results[1::2]:
        assert_close(rows, expected)


def test_closing_ends_a_call_whose_batches_are_still_queued(demo, monkeypatch):
    extractor = mxinspect.Extractor(demo, "fc7", threads=1)
    extractor.embed(IMAGES[:1])
    (workers,) = extractor._session._threads.values()
    is_waiting, release, wait, outcome = (
        threading.Event(),
        threading.Event(),
        scheduling.wait,
        Future(),
    )
    monkeypatch.setattr(scheduling, "wait", lambda *x, **y: is_waiting.set() or wait(*x, **y))
    workers.submit(release.wait)  # as if it were busy with another caller's batch

    def embed():
        try:
            outcome.set_result(extractor.embed(IMAGES[:1]))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=embed, daemon=True).start()
    assert is_waiting.wait(60)
    threading.Timer(0.1, release.set).start()
    extractor.close()
    with pytest.raises(mxinspect.DeviceError, match="was closed"):
        outcome.result(60)


@pytest.mark.parametrize("closes_first", [True, False])
def test_a_pass_that_overlaps_closing_gives_no_result(demo, monkeypatch, closes_first):
    extractor = mxinspect.Extractor(demo, "fc7", engine="onnxruntime")
    fed, run = extractor.prepare(IMAGES[:1]), pool_cache.EnginePool.run

    def run_and_close(pool, fed):
        if closes_first:
            extractor.close()
        result = run(pool, fed)
        extractor.close()
        return result

    monkeypatch.setattr(pool_cache.EnginePool, "run", run_and_close)
    with pytest.raises(mxinspect.DeviceError, match="was closed"):
        extractor.forward(fed)

"""An Extractor as a long-lived object in someone else's program."""

import inspect
import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pytest

import mxinspect
from mxinspect.engines.onnx_engine import OnnxEngine
from tests.networks import apply, model_of, noise, variable
from tests.support import ROOT, SAMPLES, assert_close, need_module, read_output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "bogus"}, "no engine bogus"),
        ({"precision": "fp64"}, "no precision fp64"),
        ({"preset": "vgg"}, "no preset vgg. Choose from raw"),
        ({"batch_size": 2.5}, "whole number"),
        ({"batch_size": "4"}, "whole number"),
        ({"gpu_memory_fraction": "half"}, "memory fraction"),
    ],
)
def test_a_bad_option_is_refused_when_the_extractor_is_made(demo, options, message):
    with pytest.raises(mxinspect.MxinspectError, match=message):
        mxinspect.Extractor(demo, "fc7", **options)


def test_options_lists_exactly_the_keywords_of_an_extractor():
    parameters = inspect.signature(mxinspect.Extractor).parameters.values()
    keywords = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
    assert keywords == mxinspect.ExtractOptions.__annotations__


def test_a_misspelt_option_is_caught_by_mypy_and_at_run_time(demo, tmp_path):
    need_module("mxnet")  # once is enough, in the full environment
    script = "import mxinspect\nmxinspect.extract(mxinspect.load('m'), 'x', l3=True)"
    command = (
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--follow-imports=silent",
        "--no-site-packages",  # reading torch would take most of the time
        f"--cache-dir={tmp_path}",
        "-c",
        script,
    )
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert 'Unexpected keyword argument "l3"' in found
    with pytest.raises(TypeError, match=r"no option l3\. Did you mean l2"):
        mxinspect.extract(demo, SAMPLES, "fc7", tmp_path / "f.h5", l3=True)


def test_it_shows_its_settings_and_its_preprocessing_can_be_reused(demo):
    chosen = mxinspect.Preprocess(mean=3, crop="center")
    with mxinspect.Extractor(demo, "fc7", l2=True, preprocess=chosen) as extractor:
        settled, rows = extractor.preprocess, extractor.embed(SAMPLES / "1")["fc7"]
    assert (settled.size, settled.resize, settled.mean, settled.std) == ((28, 28), 28, 3, 1)
    with mxinspect.Extractor(demo, "fc7", l2=True, preset="gluon", preprocess=settled) as again:
        assert np.array_equal(again.embed(SAMPLES / "1")["fc7"], rows)
    assert repr(mxinspect.Extractor(demo, "fc7", l2=True)).endswith("on cpu: fc7_output, l2=True>")


def test_results_answer_to_the_name_that_was_asked_for(demo):
    with mxinspect.Extractor(demo, "fc7") as extractor:
        results = [
            extractor.embed(SAMPLES / "1"),
            next(extractor.batches(SAMPLES / "1")).features,
            extractor.forward({"data": np.zeros((1, 1, 28, 28))}),
        ]
    for found in (*results, pickle.loads(pickle.dumps(results[0]))):
        assert list(found) == ["fc7_output"]
        assert found["fc7"] is found.get("fc7") is found["fc7_output"]
        assert ("fc7" in found, "fc6" in found, found.get("fc6")) == (True, False, None)
        with pytest.raises(KeyError):
            found["fc6"]


@pytest.mark.parametrize("wrap", [iter, list])
@pytest.mark.parametrize("names", [["1"], ["1", "2"], ["1/007.png", "2"], ["[1]"]])
def test_batches_and_extract_give_the_same_ids(demo, tmp_path, wrap, names):
    paths = [SAMPLES / name for name in names]
    mxinspect.extract(demo, wrap(paths), "fc7", tmp_path / "f.npy")
    with mxinspect.Extractor(demo, "fc7") as extractor:
        ids = [name for batch in extractor.batches(wrap(paths)) for name in batch.ids]
    assert ids == (tmp_path / "f.ids.txt").read_text().splitlines()


def test_batches_that_are_read_after_closing_say_so(demo):
    with mxinspect.Extractor(demo, "fc7", batch_size=2) as extractor:
        batches = extractor.batches(SAMPLES)
        next(batches)
    with pytest.raises(mxinspect.MxinspectError, match="was closed"):
        list(batches)
    with extractor:
        assert len(extractor.embed(SAMPLES)["fc7"]) == 100


@pytest.fixture
def total():
    return model_of(apply("sum", "total", variable("data"), axis=1, keepdims=True))


def test_only_a_few_engines_stay_open_however_many_shapes_come(total, monkeypatch):
    changes, start = [], OnnxEngine.__init__
    monkeypatch.setattr(OnnxEngine, "__init__", lambda *a: changes.append(1) or start(*a))
    monkeypatch.setattr(OnnxEngine, "close", lambda _: changes.append(-1))
    monkeypatch.setattr("mxinspect.running.pool_cache._WEIGHT_BYTES", 0)
    with mxinspect.Extractor(total, "total") as extractor:
        for width in (*range(1, 8), 1):
            assert extractor.embed(np.ones((3, width), "f"))["total"].tolist() == [[width]] * 3
        assert sum(changes) == 2
    assert sum(changes) == 0


def test_inputs_of_several_shapes_keep_their_order(total, tmp_path):
    inputs = [noise(2 + row % 3, seed=row) for row in range(50)]
    mxinspect.extract(total, inputs, "total", tmp_path / "f.h5", batch_size=7)
    rows, _ = read_output(tmp_path / "f.h5", "total_output")
    assert_close(rows[:, 0], np.float32([x.sum() for x in inputs]))


def test_an_input_whose_row_would_differ_in_shape_is_named():
    model = model_of(apply("relu", "relu", variable("data")))
    message = r"Input 1: the shape of data is \(3,\), not \(2,\)\. Its row would differ in shape"
    with (
        mxinspect.Extractor(model, "relu") as extractor,
        pytest.raises(mxinspect.MxinspectError, match=message),
    ):
        extractor.embed([noise(2), noise(3)])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("engine", ["onnxruntime", "torch"])
def test_a_used_extractor_works_in_a_forked_child_or_says_why_not(demo, engine):
    need_module(engine)
    context = multiprocessing.get_context("fork")
    answers = context.Queue()

    def child():
        with extractor:
            try:
                answer = extractor.embed(SAMPLES)["fc7"]
            except mxinspect.MxinspectError as error:
                answer = str(error)
        answers.put(answer)

    with mxinspect.Extractor(demo, "fc7", engine=engine) as extractor:
        expected = extractor.embed(SAMPLES)["fc7"]
        extractor.forward({"data": np.zeros((2, 1, 28, 28))})
        process = context.Process(target=child, daemon=True)
        process.start()
        answer = answers.get(timeout=60)
        process.join()
        assert_close(extractor.embed(SAMPLES)["fc7"], expected)
    if engine == "torch":
        assert "forked after using it" in answer
    else:
        assert_close(answer, expected)

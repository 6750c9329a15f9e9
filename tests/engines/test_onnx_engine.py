"""The CPU engine prepares large weights only for a job that repays it, with the same rows."""

import numpy as np
import pytest

import mxinspect
from benchmarks.networks import Net, seeded_weights
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.engines import onnx_engine, onnx_session
from mxinspect.engines.network import FP32
from mxinspect.engines.onnx_engine import OnnxEngine
from mxinspect.engines.resources import Resources
from mxinspect.engines.trials import open_engine
from mxinspect.graph.graph import Graph
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from tests.networks import apply, noise, variable
from tests.support import assert_close, read_output, stop_after

SHAPE = 3, 32, 32
IMAGES = noise(40, *SHAPE)


def residual(change=lambda x: x):
    """Large maps and then small ones, with Winograd's method worthwhile on both."""
    net = Net()
    x = change(net.conv_norm(net.relu(net.conv_norm(variable("data"), 64, 3)), 64, 3))
    x = net.conv_norm(x, 64, 3, 4)
    for _ in range(3):
        inner = net.add("LeakyReLU", net.conv_norm(net.norm(x), 64, 3), act_type="prelu")
        x = net.add("elemwise_add", net.conv_norm(inner, 64, 3), x)
    graph = Graph((apply("_copy", "out", x),))
    return mxinspect.Model(Checkpoint(graph, seeded_weights(graph, (1, *SHAPE))))


@pytest.fixture
def forms(monkeypatch):
    """The forms that are opened, when all weights count as large and 20 rows repay them."""
    opened, open_form = [], OnnxEngine._open
    monkeypatch.setattr(onnx_engine, "SMALL_WEIGHT_BYTES", 0)
    monkeypatch.setattr(onnx_engine, "STAGE_WEIGHT_BYTES", 300_000)
    monkeypatch.setattr(onnx_engine, "_MOST_ROWS_TO_REPAY", 20)
    monkeypatch.setattr(OnnxEngine, "_open", lambda x, y: opened.append(y.name) or open_form(x, y))
    return opened


def open_extractor(model=None, **options):
    options |= {"shape": (1, *SHAPE), "threads": 1}
    return mxinspect.Extractor(model or residual(), "out", **options)


@pytest.fixture(scope="module")
def expected(mx):
    with open_extractor(engine="mxnet") as extractor:
        return extractor.embed(IMAGES)["out"]


@pytest.mark.parametrize(
    ("calls", "opened"),
    [
        ([IMAGES[:19]], ["AS_LOWERED"]),
        ([IMAGES], ["FOR_BATCHES"]),
        ([list(IMAGES)], ["FOR_BATCHES"]),
        (np.split(IMAGES, 10), ["AS_LOWERED", "FOR_BATCHES"]),
        (
            [*np.split(IMAGES[:30], 30), IMAGES[30:]],
            ["AS_LOWERED", "FOR_SINGLE_ROWS", "FOR_BATCHES"],
        ),
    ],
)
def test_the_form_follows_the_work_and_the_rows_are_mxnets(expected, forms, calls, opened):
    with open_extractor() as extractor:
        rows = np.concatenate([extractor.embed(each)["out"] for each in calls])
    assert forms == opened
    assert_close(rows, expected[: len(rows)], 1e-5)


def test_a_stream_changes_form_on_the_way(expected, forms):
    with open_extractor(batch_size=4) as extractor:
        assert_close(extractor.embed(iter(IMAGES))["out"], expected, 1e-5)
    assert forms == ["AS_LOWERED", "FOR_BATCHES"]


def test_a_file_may_be_finished_in_another_form(expected, forms, tmp_path, monkeypatch):
    job = residual(), IMAGES, "out", tmp_path / "f.h5"
    options = {"shape": (1, *SHAPE), "threads": 1, "batch_size": 4}
    with stop_after(monkeypatch, batches=8):
        mxinspect.extract(*job, **options)
    assert mxinspect.extract(*job, **options).computed < 20
    assert forms == ["FOR_BATCHES", "AS_LOWERED"]
    assert_close(read_output(tmp_path / "f.h5", "out_output")[0], expected, 1e-5)


def test_verify_checks_the_form_of_a_long_run(mx, forms):
    mxinspect.verify(residual(), IMAGES[:2], shape=(1, *SHAPE))
    assert forms.count("FOR_BATCHES") == 2  # for every layer, and then as it is extracted


def test_a_trial_keeps_one_form_so_that_its_passes_compare_exactly(forms):
    network = Cut(view_of(residual()), "out", (1, *SHAPE)).bind()
    with open_engine(network, FP32, Resources(cpus=1)) as engine:
        first, *_, last = (engine.run({"data": IMAGES[:8]})["out_output"] for _ in range(4))
    assert forms == ["AS_LOWERED"]
    assert np.array_equal(first, last)


def test_large_maps_run_row_by_row_and_kernels_are_handed_over_in_stages(forms, monkeypatch):
    rows, open_stage = [], onnx_session._open_stage

    class Watched:
        def __init__(self, *arguments, **options):
            self.session = open_stage(*arguments, **options)

        def run(self, names, inputs, options):
            rows.append(len(next(iter(inputs.values()))))
            return self.session.run(names, inputs, options)

    with open_extractor(batch_size=20) as extractor:
        monkeypatch.setattr(onnx_session, "_open_stage", Watched)
        extractor.forward({"data": IMAGES[:20]})
    assert rows[:20] == [1] * 20
    assert rows[20:] == [20] * 4


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: apply("broadcast_sub", "mixed", x, apply("mean", "m", x, axis=0, keepdims=True)),
        lambda x: apply("reverse", "mixed", x, axis=0),
    ],
)
def test_rows_that_depend_on_each_other_are_not_run_apart(mx, mix):
    found = {}
    for engine in "onnxruntime", "mxnet":
        with open_extractor(residual(mix), engine=engine) as extractor:
            found[engine] = extractor.forward({"data": IMAGES[:3]})["out"]
    assert_close(*found.values(), 1e-5)


@pytest.mark.parametrize("winograd", [True, False])
def test_winograd_can_be_turned_off(expected, monkeypatch, winograd):
    used, open_stage = set(), onnx_session._open_stage

    def note_operators(program, **options):
        used.update(step.op for step in program.steps)
        return open_stage(program, **options)

    monkeypatch.setattr(onnx_session, "_open_stage", note_operators)
    with open_extractor(winograd=winograd) as extractor:
        assert_close(extractor.embed(IMAGES)["out"], expected, 1e-5)
    assert ("MatMul" in used) == winograd

"""Very large graphs are opened in stages, and drawn with a warning."""

from subprocess import CompletedProcess

import numpy as np
import pytest

import mxinspect
from mxinspect.engines import onnx_session
from tests.networks import apply, model_of, noise, variable
from tests.support import SAMPLES, assert_close


@pytest.fixture
def opened(monkeypatch):
    """The number of steps in each session."""
    lengths, open_one = [], onnx_session._open_stage

    def counting(program, **options):
        lengths.append(len(program.steps))
        return open_one(program, **options)

    monkeypatch.setattr(onnx_session, "_open_stage", counting)
    return lengths


def embed(model, layers, inputs, **options):
    with mxinspect.Extractor(model, layers, **options) as extractor:
        return extractor.embed(inputs)


@pytest.mark.parametrize("length", [1, 5])
def test_stages_give_the_same_rows(demo, length, opened, monkeypatch):
    run = demo, ["pool1", "fc7"], SAMPLES / "3"
    expected, whole = embed(*run, pool="avg"), len(opened) - 1  # trial sessions may come first
    monkeypatch.setattr(onnx_session, "LONGEST_STAGE", length)
    for layer, rows in embed(*run, pool="avg").items():
        assert_close(rows, expected[layer])
    assert max(opened[whole + 1 :]) < opened[whole]


def test_batch_size_reaches_every_stage(opened, monkeypatch):
    x = variable("data")
    for step in range(6):
        x = apply("elemwise_add", f"sum{step}", x, apply("_ones", f"ones{step}", shape=(0, 2)))
    monkeypatch.setattr(onnx_session, "LONGEST_STAGE", 3)
    assert_close(embed(model_of(x), "sum5", noise(7, 2))["sum5"], noise(7, 2) + np.float32(6))
    assert len(opened) > 2


def test_wait_for_graphviz_is_announced_beforehand(tmp_path, caplog, monkeypatch):
    x = variable("data")
    for step in range(1500):
        x = apply("relu", f"relu{step}", x)
    monkeypatch.setattr(
        "subprocess.run", lambda *_, **__: CompletedProcess([], 0, caplog.text.encode(), b"")
    )
    drawn = mxinspect.draw_graph(model_of(x), tmp_path / "x.svg", shape=(1, 2))
    assert "Graphviz is laying out" in drawn.read_text()

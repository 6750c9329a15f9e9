"""`verify` passes what is right, and names where a fault begins."""

import json
from dataclasses import replace

import pytest

import mxinspect
from mxinspect.checks import verify as verifying
from mxinspect.engines import onnx_engine
from mxinspect.ops.pooling import Pooling
from tests.support import SAMPLES, need_module


def test_the_demo_agrees_with_mxnet(mx, cli):
    outcome = cli("verify", "model-0000", SAMPLES)
    assert outcome.status == 0
    assert "with mxnet on cpu" in outcome.out
    assert "conv1_1_output" in outcome.out


def test_a_wrong_lowering_is_named_first(mx, cli, monkeypatch):
    lower = Pooling.lower
    monkeypatch.setattr(Pooling, "lower", lambda *arguments: lower(*arguments) * 1.001)
    outcome = cli("verify", "model-0000", "--json")
    assert outcome.status == 1
    assert json.loads(outcome.out)["first_divergence"] == "pool1_output"


def test_a_fault_that_only_fusion_shows_is_caught(demo, monkeypatch):
    optimise = onnx_engine.optimise

    def spoil_folded_weights(program):
        folded = optimise(program)
        new = {k: v * 1.01 for k, v in folded.constants.items() if k.endswith("/weight")}
        return replace(folded, constants={**folded.constants, **new})

    monkeypatch.setattr(onnx_engine, "optimise", spoil_folded_weights)
    first = mxinspect.verify(demo, layers="fc7").first_divergence
    assert (first.layer, first.optimised) == ("fc7_output", True)


def test_without_mxnet_it_says_what_it_compared(cli, monkeypatch):
    monkeypatch.setattr(verifying, "find_spec", lambda _: None)
    outcome = cli("verify", "model-0000")
    assert outcome.status == 0
    assert "not against MXNet" in outcome.err
    assert "with onnxruntime on cpu in fp32, unoptimised" in outcome.out


def test_the_tolerance_follows_the_precision(demo):
    assert not mxinspect.verify(demo, SAMPLES, precision="int8").first_divergence
    assert mxinspect.verify(demo, SAMPLES, precision="int8", tolerance=1e-4).first_divergence


def test_an_engine_is_not_compared_with_itself(demo):
    need_module("torch")
    with pytest.raises(mxinspect.MxinspectError, match="nothing to compare"):
        mxinspect.verify(demo, engine="torch", against="torch")


def test_it_stops_short_of_an_operator_that_nothing_can_run(corpus, caplog):
    result = mxinspect.verify(
        mxinspect.load(corpus / "trained/cnocr-densenet-gru"), shape=(1, 1, 32, 280)
    )
    assert "Checking up to" in caplog.text
    assert not result.first_divergence

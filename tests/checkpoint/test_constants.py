"""Inputs that the user fixes to constant values."""

import json

import numpy as np
import pytest

import mxinspect
from tests.faces.toys import saved
from tests.networks import apply, dense, model_of, noise, variable
from tests.support import SAMPLES, assert_close

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 2, 2, 3), np.uint8)
WEIGHT = noise(3, 12) / 100


def save_model(folder, op="broadcast_mul"):
    """Like SSR-Net, it weights its scores by a second input."""
    scores = dense("fc", variable("data0", __shape__="(1, 3, 2, 2)"), 3)
    total = apply(
        "sum", "age", apply(op, "weighted", scores, variable("data1")), axis=1, keepdims=1
    )
    return saved(model_of(total, fc_weight=WEIGHT), folder / "model")


def compute_ages(constant):
    return (IMAGES.transpose(0, 3, 1, 2).reshape(3, -1) @ WEIGHT.T * constant).sum(1, keepdims=True)


@pytest.mark.parametrize("op", ["broadcast_mul", "elemwise_mul"])
@pytest.mark.parametrize(("text", "values"), [("0,1,2", [0, 1, 2]), ("2", 2), ("c.npy", [3, 1, 2])])
def test_a_constant_is_given_on_the_command_line(cli, tmp_path, monkeypatch, op, text, values):
    monkeypatch.chdir(tmp_path)
    np.save("c.npy", [[3, 1, 2]])
    np.save("images.npy", IMAGES)
    arguments = "predict", save_model(tmp_path, op), "images.npy", "--preset", "raw", "--json"
    printed = cli(*arguments, "--constant", f"data1={text}").out.splitlines()
    assert_close(np.array([json.loads(line)["values"] for line in printed]), compute_ages(values))


def test_an_output_is_not_continued_with_another_constant(tmp_path):
    def extract(values):
        model = mxinspect.load(save_model(tmp_path), constants={"data1": values})
        return mxinspect.extract(model, IMAGES, "age", tmp_path / "out.h5", preset="raw")

    extract([0, 1, 2])
    with pytest.raises(mxinspect.OutputError, match="weights"):
        extract([0, 1, 3])


def test_an_exported_checkpoint_keeps_the_constant(tmp_path):
    model = mxinspect.load(save_model(tmp_path), constants={"data1": [0, 1, 2]})
    mxinspect.export(model, tmp_path / "fixed")
    found = mxinspect.predict(mxinspect.load(tmp_path / "fixed"), IMAGES, preset="raw")
    assert_close(np.array([x.values for x in found]), compute_ages([0, 1, 2]))


@pytest.mark.parametrize("text", ["data1", "data1=a", "data1=nan", "other=1", "data1=gone.npy"])
def test_a_bad_constant_is_a_usage_error(cli, tmp_path, text):
    outcome = cli("layers", save_model(tmp_path), "--constant", text)
    assert (outcome.status, outcome.err.startswith("Error")) == (2, True)


def test_search_restores_the_constant_and_an_error_names_the_flag(cli, tmp_path):
    np.save(images := tmp_path / "images.npy", IMAGES)
    arguments = "extract", save_model(tmp_path), images, "-l", "weighted", "--preset", "raw"
    assert "--constant data1=" in cli(*arguments, "-o", tmp_path / "out.h5").err
    cli(*arguments, "-o", tmp_path / "out.h5", "--constant", "data1=3,1,2")
    printed = cli("search", tmp_path / "out.h5", images, "--json").out.splitlines()
    assert [json.loads(line)["matches"][0]["id"] for line in printed] == ["0", "1", "2"]


@pytest.mark.parametrize("inputs", [IMAGES, SAMPLES], ids=["arrays", "files"])
def test_the_error_never_offers_to_make_the_image_a_constant(inputs):
    scores = dense("fc", variable("data1", __shape__="(1, 3, 2, 2)"), 3)
    model = model_of(apply("elemwise_mul", "out", variable("data0"), scores), fc_weight=WEIGHT)
    with pytest.raises(mxinspect.InputError, match=r"constants=\{'data0'"):
        mxinspect.predict(model, inputs, preset="raw")


def test_the_file_of_a_constant_is_never_replaced(tmp_path):
    np.save(path := tmp_path / "c.npy", [[3, 1, 2]])
    model = mxinspect.load(save_model(tmp_path), constants={"data1": path})
    with pytest.raises(mxinspect.UsageError, match="would replace one of the inputs"):
        mxinspect.params(model, match="fc_weight", output=path, overwrite=True)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("value", [1e50, 10**400], ids=["float", "integer"])
def test_a_constant_that_overflows_is_refused_without_a_warning(tmp_path, value):
    with pytest.raises(mxinspect.UsageError, match="The constant data1 must be"):
        mxinspect.load(save_model(tmp_path), constants={"data1": value})

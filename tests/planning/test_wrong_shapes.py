"""Inputs of a wrong shape are reported in terms of the input, not of an inner layer."""

import numpy as np
import pytest

import mxinspect
from mxinspect import Preprocess
from mxinspect.errors import InputError, ShapeError
from tests.networks import apply, dense, model_of, noise, variable
from tests.support import SAMPLES

DATA = variable("data")
CENTRED = apply("broadcast_sub", "centred", DATA, variable("mean"))
MODELS = {
    "dense": model_of(dense("fc", DATA, 2), fc_weight=noise(2, 3)),
    "dot": model_of(apply("dot", "fc", DATA, variable("w")), w=noise(3, 2)),
    "centred": model_of(
        apply("dot", "fc", CENTRED, variable("w")), w=noise(3, 2), mean=noise(1, 3)
    ),
}


def embed(model, inputs, **options):
    with mxinspect.Extractor(model, "fc", **options) as extractor:
        return extractor.embed(inputs)


def save_table(path, values):
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".csv":
        np.savetxt(path, values, delimiter=",")
    else:
        pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
        pq.write_table(pa.table(dict(zip("abcd", values.T, strict=True))), path)
    return path


@pytest.mark.parametrize("name", ["a.csv", "a.npy", "a.parquet"])
@pytest.mark.parametrize("kind", MODELS)
def test_an_extra_column_is_named_as_the_likely_cause(tmp_path, kind, name):
    with pytest.raises(
        ShapeError, match=r"has 4 values, .* takes 3\. .* a label or an id"
    ) as error:
        embed(MODELS[kind], save_table(tmp_path / name, noise(5, 4)))
    assert "fc" not in str(error.value)


@pytest.mark.parametrize("kind", MODELS)
def test_a_missing_column_is_reported(kind):
    with pytest.raises(ShapeError, match=r"has 2 values, .* takes 3\. .* column is missing"):
        embed(MODELS[kind], noise(5, 2))


def test_a_wrong_given_shape_is_blamed_instead_of_the_inputs():
    with pytest.raises(ShapeError, match=r"\(1, 4\) was given for data, but .* takes \(1, 3\)"):
        embed(MODELS["dot"], noise(5, 3), shape=(1, 4))


def test_a_later_input_of_another_shape_is_named():
    with pytest.raises(InputError, match=r"Input 1: .*\(4,\).*does not accept that shape"):
        embed(MODELS["dot"], [noise(3), noise(4)])


def test_a_wrong_image_size_is_set_beside_one_that_fits():
    weight = variable("c_weight")
    maps = apply("Convolution", "c", DATA, weight, kernel=(3, 3), num_filter=2, no_bias=True)
    model = model_of(dense("fc", maps, 2), c_weight=noise(2, 3, 3, 3), fc_weight=noise(2, 72))
    with pytest.raises(ShapeError, match="does not accept images of 12×12, but it accepts 8×8"):
        embed(model, SAMPLES / "0", preset="raw", preprocess=Preprocess(size=12))


def test_flattened_images_are_told_to_be_reshaped(demo):
    with pytest.raises(ShapeError, match=r"\(785,\), but data takes \(1, 28, 28\)\. .* reshape"):
        mxinspect.Extractor(demo, "fc7").embed(noise(2, 785))

"""Saturating functions keep their small values, which a logarithm or a ranking would expose."""

import numpy as np
import pytest

from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from mxinspect.program.passes.sigmoid import expand_sigmoid
from tests.networks import apply, dense, forward, model_of, noise, variable

X = np.array([[-80, -40, -20, -15, -1, 0, 1e-3, 20, 200]], np.float32)
WIDE = X.astype(np.float64)


@pytest.mark.parametrize(
    ("op", "attrs", "expected"),
    [
        ("sigmoid", {}, 1 / (1 + np.exp(-WIDE))),
        ("Activation", {"act_type": "sigmoid"}, 1 / (1 + np.exp(-WIDE))),
        ("Activation", {"act_type": "softrelu"}, np.logaddexp(0, WIDE)),
        ("Activation", {"act_type": "log_sigmoid"}, -np.logaddexp(0, -WIDE)),
        ("Activation", {"act_type": "tanh"}, np.tanh(WIDE)),
    ],
)
def test_tail_is_right_in_proportion(op, attrs, expected):
    (result,) = forward(model_of(apply(op, "f", variable("data"), **attrs)), {"data": X})
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-37)


def test_logarithm_of_a_sigmoid_before_a_learned_layer():
    head = dense("fc", apply("log", "log", apply("sigmoid", "p", variable("data"))), 9)
    (result,) = forward(model_of(head, fc_weight=np.eye(9, dtype=np.float32)), {"data": X})
    np.testing.assert_allclose(result, -np.logaddexp(0, -WIDE), rtol=1e-5, atol=1e-6)


def test_gate_before_a_learned_layer_keeps_the_fast_kernel():
    data = variable("data")
    head = dense("fc", apply("elemwise_mul", "swish", data, apply("sigmoid", "gate", data)), 2)
    program = Cut(view_of(model_of(head, fc_weight=noise(2, 9))), None).bind().program
    assert "Sigmoid" in [step.op for step in expand_sigmoid(program).steps]

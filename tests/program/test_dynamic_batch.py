"""Merging Programs lowered at fixed batch sizes. No test here needs MXNet."""

import numpy as np
import onnxruntime
import pytest

from mxinspect.engines.network import TRIAL_ROWS
from mxinspect.program.builder import Builder
from mxinspect.program.dynamic import with_dynamic_batch
from mxinspect.program.to_onnx import to_onnx


def merged(record, axis=0):
    """`record(data, rows)` builds on an input of 6 values a row, with its rows along `axis`."""
    programs = {}
    for rows in TRIAL_ROWS:
        builder = Builder()
        result = record(builder.input("data", np.float32, (6, rows) if axis else (rows, 6)), rows)
        programs[rows] = builder.finish({"out": builder.label(result, "out")})
    return with_dynamic_batch(programs, "data", axis)


def run(program, data):
    session = onnxruntime.InferenceSession(to_onnx(program, {}).SerializeToString())
    return session.run(None, {"data": data})[0]


@pytest.mark.parametrize("rows", [1, 4, 300])
@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (lambda x, n: x.reshape((2 * n, 3)), lambda x: x.reshape(-1, 3)),
        (lambda x, n: x.slice(0, None, None, -1), lambda x: x[::-1]),
        (lambda x, n: x.builder.arange(3 * n + 1), lambda x: np.arange(3 * len(x) + 1)),
        (lambda x, n: x.expand((n, n, 6)), lambda x: np.stack([x] * len(x))),
        (lambda x, n: x.builder.integers(x.shape), lambda x: np.array(x.shape)),
    ],
)
def test_constants_follow_the_batch(record, expected, rows):
    data = np.arange(rows * 6, dtype=np.float32).reshape(rows, 6)
    np.testing.assert_array_equal(run(merged(record), data), expected(data))


def test_batch_may_be_on_another_axis():
    program = merged(lambda x, n: x.builder.arange(n), axis=1)
    assert run(program, np.zeros((6, 4), np.float32)).tolist() == [0, 1, 2, 3]
    assert program.types["data"].shape == (6, None)


def test_plain_reshape_needs_no_arithmetic_on_shapes():
    program = merged(lambda x, n: x.reshape((n, 2, 3)))
    assert [step.op for step in program.steps] == ["Reshape"]
    assert program.types["out"].shape == (None, 2, 3)


@pytest.mark.parametrize(
    "record",
    [
        pytest.param(lambda x, n: x.builder.arange(n * n), id="not linear"),
        pytest.param(lambda x, n: x.builder.arange(min(n, 100)), id="bounded"),
        pytest.param(lambda x, n: x / n, id="a float"),
        pytest.param(lambda x, n: x + np.ones((n, 1), np.float32), id="a batch-sized constant"),
        pytest.param(lambda x, n: -x if n == 3 else abs(x), id="other steps"),
    ],
)
def test_programs_that_differ_in_any_other_way_are_not_merged(record):
    assert merged(record) is None

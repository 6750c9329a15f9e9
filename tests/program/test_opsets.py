"""Each operator at older opsets against opset 18, which the operator tests compare with MXNet.

A sample runs by default, and every case at every opset with `scripts/test --exhaustive`.
"""

import numpy as np
import onnx
import pytest

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.symbol import parse_symbol
from mxinspect.checkpoint.view import View
from mxinspect.engines.onnx_session import open_onnx_file
from mxinspect.errors import UnsupportedError
from mxinspect.exports.onnx_quantised import fold_quantised_weights
from mxinspect.planning.cut import Cut
from mxinspect.program.builder import Builder
from mxinspect.program.opsets import OPSETS, convert_to_opset
from mxinspect.program.passes.plain import use_plain_steps
from mxinspect.program.to_onnx import to_onnx
from tests.networks import noise
from tests.ops.cases import covered_operators, draw_cases
from tests.ops.test_control import WEIGHTS, branches, nested, recurrence, until_large
from tests.ops.test_operators import network_of, with_more_rows
from tests.support import EXHAUSTIVE, assert_close

DRAWS, OLDER = (12, OPSETS[:-1]) if EXHAUSTIVE else (1, (11, 13))
SAMPLING = """BilinearSampler SpatialTransformer _contrib_DeformableConvolution _contrib_RROIAlign
    _contrib_ModulatedDeformableConvolution _contrib_DeformablePSROIPooling _contrib_PSROIPooling"""


def find_oldest_opset(op, case, program):
    if op in SAMPLING.split() or (op == "_contrib_ROIAlign" and case.attrs.get("aligned")):
        return 16
    is_whole = any(program.types[x].dtype.kind != "f" for x in program.outputs.values())
    return 12 if "power" in op and is_whole else 11


def run_at(program, opset, fed):
    model = to_onnx(convert_to_opset(program, opset), {}, opset)
    onnx.checker.check_model(model, full_check=True)
    return open_onnx_file(model.SerializeToString())(fed)


def assert_same_at(program, opsets, fed, graph=None):
    expected = run_at(program, OPSETS[-1], fed)
    program = use_plain_steps(fold_quantised_weights(program, graph) if graph else program)
    for opset in opsets:
        for ours, theirs in zip(run_at(program, opset, fed), expected, strict=True):
            assert ours.dtype == theirs.dtype
            if theirs.dtype.kind == "f":
                assert_close(ours, theirs, 1e-5)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("op", covered_operators())
def test_an_operator_gives_the_same_at_older_opsets(op):
    for case in draw_cases(op, DRAWS):
        print(case.attrs, [(array.shape, array.dtype.name) for array in case.inputs])
        network = network_of(op, case)
        inputs = (with_more_rows(case, network) or case).inputs
        fed = {name: inputs[int(name[2:])].astype(x.dtype) for name, x in network.feeds.items()}
        if (oldest := find_oldest_opset(op, case, network.program)) > 11:
            with pytest.raises(UnsupportedError, match=f"layer node .* opset={oldest} or later"):
                convert_to_opset(network.program, 11)
        assert_same_at(network.program, {max(x, oldest) for x in OLDER}, fed, network.graph)


def softened(sym, data):
    """The values in a loop are no layers, so the Program does not record their ranks."""

    def step(item, state):
        return [], sym.broadcast_add(state, item.reshape((0, -1, 1))).softmax(axis=1)

    return [sym.contrib.foreach(step, data.swapaxes(0, 1), data.swapaxes(1, 2))[1]]


@pytest.mark.filterwarnings("ignore:Cannot decide type")
@pytest.mark.parametrize("build", [recurrence, until_large, branches, nested, softened])
def test_loops_and_branches_give_the_same_at_opset_11(mx, build):
    graph = parse_symbol(mx.sym.Group(list(build(mx.sym, mx.sym.var("data")))).tojson())
    network = Cut(View(Checkpoint(graph, WEIGHTS)), None, {"data": (2, 3, 4)}).bind()
    assert_same_at(network.program, [11], {"data": noise(network.fixed_rows or 5, 3, 4)})


def record(build, data):
    builder = Builder()
    result = build(builder.input("data", data.dtype, data.shape))
    return builder.finish({"result": builder.label(result.shaped([None] * data.ndim), "result")})


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("axis", [0, 1, -2, -1])
@pytest.mark.parametrize("is_rank_known", [True, False])
def test_softmax_keeps_to_its_one_axis(op, axis, is_rank_known, monkeypatch):
    if not is_rank_known:
        monkeypatch.setattr("mxinspect.program.opsets.infer_types", lambda _: {})
    data = 100 * noise(2, 3, 4, 5)
    assert_same_at(record(lambda x: x.op(op, axis=axis), data), [11, 12], {"data": data})


def test_large_integers_are_limited_exactly():
    data = 2**60 + np.arange(5)
    program = record(lambda x: x.op("Clip", 2**60 + 1, 2**60 + 3), data)
    assert (run_at(program, 11, {"data": data})[0] - 2**60).tolist() == [1, 1, 2, 3, 3]


def test_nan_is_neither_greater_nor_equal():
    data = np.float32([np.nan, -1, 0, 1])
    (result,) = run_at(record(lambda x: x >= 0, data), 11, {"data": data})
    assert result.tolist() == [False, False, True, True]

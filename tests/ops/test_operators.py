"""Each lowered operator against live MXNet, on each engine that runs Programs."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pytest

from mxinspect.checkpoint.symbol import parse_symbol
from mxinspect.engines.network import Feed, Network, Precision
from mxinspect.engines.openvino_engine import OPERATORS as OPENVINO_OPERATORS
from mxinspect.engines.placement import ENGINES
from mxinspect.engines.resources import Resources
from mxinspect.errors import MxinspectError
from mxinspect.graph.graph import Graph
from mxinspect.ops.base import REGISTRY
from mxinspect.program.builder import get_compute_dtype
from tests.mkldnn import assert_within_a_step, need_exact_int8, with_mkldnn
from tests.ops.cases import Random, covered_operators, draw_cases
from tests.ops.cases_convolution import transposed
from tests.support import EXHAUSTIVE, assert_close, need_module

DRAWS = 12
EXTRA_ROWS = 6
OPERATORS = covered_operators()


def mxnet_outputs(mx, op, case):
    """The visible outputs in order, with MXNet's names for them where MXNet can load the node."""
    if case.oracle:
        return None, case.oracle(mx, *case.inputs)
    if case.is_mkldnn:
        need_exact_int8()
        return with_mkldnn(mxnet_outputs, op, replace(case, is_mkldnn=False))
    with mx.np_shape(case.is_np_shape):
        internals = mx.sym.load_json(case.symbol_json(op)).get_internals()
        symbol = mx.sym.Group(list(internals)[len(case.inputs) :])
        arrays = {f"in{i}": mx.nd.array(x, dtype=x.dtype) for i, x in enumerate(case.inputs)}
        auxiliary = {name: arrays.pop(name) for name in symbol.list_auxiliary_states()}
        executor = symbol.bind(mx.cpu(), arrays, grad_req="null", aux_states=auxiliary)
        return symbol.list_outputs(), [output.asnumpy() for output in executor.forward()]


def network_of(op, case):
    parsed = parse_symbol(case.symbol_json(op))
    node = parsed.heads[0].node
    graph = Graph(tuple(node.visible), is_np_shape=parsed.is_np_shape)
    stored = {*case.weights, *node.inputs_named(node.operator.weights)}
    weights, feeds = {}, {}
    for index, array in enumerate(case.inputs):
        dtype = get_compute_dtype(array.dtype)
        if index in stored or array.ndim == 0:
            weights[f"in{index}"] = array.astype(dtype)
        elif node.inputs[index] in node.read_inputs:
            feeds[f"in{index}"] = Feed(array.shape, dtype=dtype)
    network = Network(graph, tuple(entry.name for entry in node.visible), weights, feeds)
    # As in Extractor.forward: a single row can change the rank, through squeeze for instance.
    head = graph.heads[0]
    ranks = {len(s.get(head, ())) for s in (network.shapes, *(network.trial_shapes or {}).values())}
    return replace(network, pinned=True) if len(ranks) > 1 else network


def with_more_rows(case, network):
    """The same case with further rows in front, or None if its batch size is fixed."""
    node = network.graph.heads[0].node
    if case.oracle or network.fixed_rows is not None or len(node.read_inputs) < len(node.inputs):
        return None
    random = Random(network.rows)

    def grown(array):
        extra = array[list(random.ints(EXTRA_ROWS, 0, len(array) - 1))]
        # Indices and lengths have to stay as they are.
        if array.ndim > 1 and array.dtype.kind == "f" and (array != array.round()).any():
            extra = extra * random.array(extra.shape, 0.8, 1).astype(array.dtype)
        return np.concatenate([extra, array])

    inputs = [grown(x) if f"in{i}" in network.feeds else x for i, x in enumerate(case.inputs)]
    return replace(case, inputs=inputs)


@lru_cache(maxsize=1)  # the engines take turns on one operator
def trials(mx, op):
    """For each drawn case its Network, and MXNet's outputs at one or two batch sizes."""
    found = []
    for case in draw_cases(op, DRAWS):
        print(case.attrs, [(array.shape, array.dtype.name) for array in case.inputs])
        network = network_of(op, case)
        names, expected = mxnet_outputs(mx, op, case)
        assert expected
        assert case.oracle or list(network.names) == names
        assert [network.shapes[e] for e in network.graph.heads] == [x.shape for x in expected]
        runs = [(case, expected)]
        if larger := with_more_rows(case, network):
            runs.append((larger, mxnet_outputs(mx, op, larger)[1]))
            if network.graph.heads[0].node.operator.is_row_wise_at(case.inputs[0].ndim):
                assert_rows_are_kept(network.rows, expected, runs[1][1])
        found.append((network, runs))
    return found


def assert_rows_are_kept(rows, outputs, larger_outputs):
    for alone, among_others in zip(outputs, larger_outputs, strict=True):
        if alone.shape[:1] == (rows,) and among_others.shape == (
            rows + EXTRA_ROWS,
            *alone.shape[1:],
        ):
            assert_close(among_others[EXTRA_ROWS:].astype(float), alone.astype(float))


def taken_by(engine, found):
    """OpenVINO takes some operators only, and is slow to compile them."""
    if engine == "openvino":
        found = [x for x in found if {step.op for step in x[0].program.steps} <= OPENVINO_OPERATORS]
        if not found:
            pytest.skip("not for this engine")
        return found if EXHAUSTIVE else found[:2]
    return found


@pytest.mark.parametrize("engine", [name for name in ENGINES if name != "mxnet"])
@pytest.mark.parametrize("op", OPERATORS)
def test_operator_equals_mxnet(mx, op, engine):
    need_module(engine)
    for network, runs in taken_by(engine, trials(mx, op)):
        opened = ENGINES[engine](network, Precision(), "cpu", Resources(cpus=1))
        for case, expected in runs:
            print(engine, case.attrs, [(array.shape, array.dtype.name) for array in case.inputs])
            arrays = {f"in{index}": array for index, array in enumerate(case.inputs)}
            fed = {name: arrays[name].astype(feed.dtype) for name, feed in network.feeds.items()}
            for ours, theirs in zip(opened.run(fed).values(), expected, strict=True):
                assert ours.dtype == get_compute_dtype(theirs.dtype)
                if theirs.dtype.kind == "f":
                    assert_close(ours, theirs)
                elif case.is_mkldnn:
                    assert_within_a_step(ours, theirs)
                else:
                    np.testing.assert_array_equal(ours, theirs, strict=True)
        opened.close()


def deconvolved(mx, cases):
    uses = [mx.nd.Deconvolution(*map(mx.nd.array, case.inputs), **case.attrs) for case in cases]
    return [use.asnumpy() for use in uses]


@pytest.mark.parametrize("engine", ["onnxruntime", "torch"])
def test_3d_deconvolution_equals_the_mkldnn_kernel(engine):
    need_module("mxnet")
    need_module(engine)
    cases = [transposed(Random(seed), 3) for seed in range(DRAWS)]
    for case in cases:
        del case.attrs["dilate"]  # which that kernel refuses in 3-D
    for case, theirs in zip(cases, with_mkldnn(deconvolved, cases), strict=True):
        opened = ENGINES[engine](network_of("Deconvolution", case), Precision(), "cpu", Resources())
        (ours,) = opened.run({"in0": case.inputs[0]}).values()
        assert_close(ours, theirs)


def test_every_lowered_operator_has_cases():
    lowered = {
        entry.name for entry in REGISTRY.values() if entry.kind.__new__(entry.kind).is_lowered
    }
    assert sorted(lowered - {"_cond", "_foreach", "_while_loop"}) == OPERATORS  # test_control.py


def test_senseless_settings_raise_nothing_but_our_own_errors():
    values = ["0", "-7", "4000000000000", "nan", "None", "()", "(0, 0)", "(-9, 99999999999)"]
    crashes = {}
    for op in OPERATORS:
        for case in draw_cases(op, 1):
            for attrs in ({key: value} for key in case.attrs for value in values):
                try:
                    with suppress(MxinspectError):
                        network = network_of(op, replace(case, attrs=case.attrs | attrs))
                        assert replace(network, pinned=True).program.outputs
                except Exception as error:
                    crashes[op] = attrs, error
    assert crashes == {}

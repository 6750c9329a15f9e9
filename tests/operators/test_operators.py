"""Each lowered operator against live MXNet, on each engine that runs Programs."""

import json
import zlib
from importlib import import_module
from pathlib import Path

import pytest

import mxinspect
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.symbol import parse_symbol
from mxinspect.engines.placement import ENGINES
from tests.operators.cases import GENERATORS, Random
from tests.support import assert_close, need_module

DRAWS = 12

for path in sorted(Path(__file__).parent.glob("cases_*.py")):
    import_module(f"tests.operators.{path.stem}")


def symbol_json(op, case):
    variables = [{"op": "null", "name": f"in{i}", "inputs": []} for i in range(len(case.inputs))]
    node = {
        "op": op,
        "name": "node",
        "attrs": {key: str(value) for key, value in case.attrs.items()},
        "inputs": [[i, 0, 0] for i in range(len(variables))],
    }
    mode = {"is_np_shape": ["int", 1]} if case.is_np_shape else {}
    document = {
        "nodes": [*variables, node],
        "arg_nodes": list(range(len(variables))),
        "heads": [[len(variables), 0, 0]],
        "attrs": {"mxnet_version": ["int", 10901], **mode},
    }
    return json.dumps(document)


def mxnet_outputs(mx, text, case):
    """The visible outputs in order, each with MXNet's name for it where MXNet can load the node."""
    if case.oracle:
        return None, case.oracle(mx, *case.inputs)
    with mx.np_shape(case.is_np_shape):
        internals = mx.sym.load_json(text).get_internals()
        symbol = mx.sym.Group(list(internals)[len(case.inputs) :])
        arrays = {f"in{i}": mx.nd.array(x, dtype=x.dtype) for i, x in enumerate(case.inputs)}
        auxiliary = {name: arrays.pop(name) for name in symbol.list_auxiliary_states()}
        executor = symbol.bind(mx.cpu(), arrays, grad_req="null", aux_states=auxiliary)
        return symbol.list_outputs(), [output.asnumpy() for output in executor.forward()]


def our_outputs(text, case, engine):
    graph = parse_symbol(text)
    node = graph.heads[0].node
    stored = {*case.weights, *node.inputs_named(node.operator.weights)}
    arrays = {f"in{i}": array for i, array in enumerate(case.inputs)}
    for entry, array in zip(node.inputs, case.inputs, strict=True):
        if array.dtype.kind in "iu":
            flags = {"uint8": "3", "int32": "4", "int8": "5", "int64": "6"}
            entry.node.attrs["__dtype__"] = flags[array.dtype.name]
    weights = {f"in{i}": case.inputs[i] for i in stored}
    model = mxinspect.Model(Checkpoint(graph, weights))
    layers = [entry.name for entry in node.visible]
    with mxinspect.Extractor(model, layers, engine=engine) as extractor:
        results = extractor.forward(arrays)
    shapes = {name: array.shape for name, array in arrays.items()}
    inferred = [model[layer].infer_shape(**shapes)[1][0] for layer in layers]
    assert inferred == [array.shape for array in results.values()]
    return layers, list(results.values())


@pytest.mark.parametrize("engine", [name for name in ENGINES if name != "mxnet"])
@pytest.mark.parametrize("op", sorted(GENERATORS))
def test_operator_equals_mxnet(mx, op, engine):
    need_module(engine)
    random = Random(zlib.crc32(op.encode()))
    for generate in GENERATORS[op] * DRAWS:
        case = generate(random, op)
        print(generate.__name__, case.attrs, [array.shape for array in case.inputs])
        text = symbol_json(op, case)
        expected_names, expected = mxnet_outputs(mx, text, case)
        names, actual = our_outputs(text, case, engine)
        assert names == (expected_names or names)
        for ours, theirs in zip(actual, expected, strict=True):
            assert ours.dtype == theirs.dtype
            assert_close(ours, theirs)

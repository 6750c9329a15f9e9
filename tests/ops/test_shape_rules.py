"""What tensor operators say besides their values: backward shapes, conflicts and costs."""

import pytest

from mxinspect.checkpoint.symbol import parse_symbol
from mxinspect.errors import ShapeError
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry, create_operator

# Each builds a (4, 6) tensor from `x`, whose shape is given in part (0 is unknown) or not at all.
BACKWARD = {
    "Reshape": ((0, 3), lambda sym, x: sym.reshape(x, (-1, 6))),
    "literal Reshape": ((2, 0), lambda sym, x: sym.reshape(x, (4, 6))),
    "expand_dims": ((0, 6), lambda sym, x: sym.split(sym.expand_dims(x, 0), 1, 0, True)),
    "transpose": ((0, 0), lambda sym, x: sym.transpose(x)),
    "Concat": ((0, 2), lambda sym, x: sym.concat(x, sym.var("y", shape=(0, 4)))),
    "SliceChannel": ((0, 12), lambda sym, x: sym.split(x, 2)[1]),
    "squeezing SliceChannel": ((0, 2, 6), lambda sym, x: sym.split(x, 2, squeeze_axis=True)[0]),
    "where": (
        None,
        lambda sym, x: sym.where(sym.var("rows", shape=(4,)), x, sym.var("y", shape=(4, 0))),
    ),
    "_zeros": (None, lambda sym, x: x * sym.zeros((0, 6))),
    "add_n": (None, lambda sym, x: sym.add_n(x, sym.clip(sym.var("y"), 0, 1))),
    "pick": (None, lambda sym, x: sym.pick(sym.var("y", shape=(4, 6, 2)), x)),
}


@pytest.mark.parametrize("name", BACKWARD)
def test_shapes_flow_backwards_as_in_mxnet(mx, name):
    shape, build = BACKWARD[name]
    symbol = build(mx.sym, mx.sym.var("x", shape=shape)) + mx.sym.var("known")
    expected = symbol.get_internals().infer_shape(known=(4, 6))[1]
    graph = parse_symbol(symbol.tojson())
    shapes = infer_shapes(graph, {"known": (4, 6)})
    assert [shapes.get(entry) for node in graph.nodes for entry in node.visible] == expected


def test_start_states_learn_their_batch_size_through_expand_dims_and_concat(mx):
    states = [mx.sym.expand_dims(mx.sym.zeros((0, 6), name=f"h{i}"), 0) for i in range(2)]
    graph = parse_symbol((mx.sym.concat(*states, dim=0) + mx.sym.var("known")).tojson())
    shapes = infer_shapes(graph, {"known": (2, 4, 6)})
    assert [shapes[Entry(node)] for node in graph.nodes if node.op == "_zeros"] == [(4, 6)] * 2


@pytest.mark.parametrize(
    ("op", "attrs", "shapes", "message"),
    [
        ("Reshape", {"shape": "(5, -1)"}, [(4, 6)], "24 elements do not fit"),
        ("Reshape", {"shape": "(0, 0, 0)"}, [(4, 6)], "runs out of sizes"),
        ("Reshape", {"shape": "(-1, -1)"}, [(4, 6)], "not a valid shape"),
        ("Concat", {"num_args": "2"}, [(4, 6), (3, 6)], "must be equal"),
        ("SliceChannel", {"num_outputs": "4"}, [(4, 6)], "6 is not 4 equal parts"),
        ("slice", {"begin": "0", "end": "2", "step": "0"}, [(4,)], "step cannot be 0"),
        ("slice_axis", {"axis": "0", "begin": "0", "end": "5"}, [(4,)], "outside a size of 4"),
        ("slice_like", {}, [(4,), (5,)], "image is too large"),
        ("transpose", {"axes": "(1, -1)"}, [(4, 6)], "named twice"),
        ("broadcast_add", {}, [(4, 6), (4,)], "do not broadcast"),
        ("topk", {"k": "7"}, [(4, 6)], "more than the 6 elements"),
        ("_arange", {"start": "1", "step": "0"}, [], "step must not be 0"),
        ("dot", {}, [(4, 6), (4, 6)], "must be equal"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(op, attrs, shapes, message):
    with pytest.raises(ShapeError, match=message):
        create_operator(op, attrs, len(shapes)).infer_shape(*shapes)


@pytest.mark.parametrize(
    ("op", "attrs", "shapes"),
    [
        ("dot", {"transpose_a": "1"}, [(5, 2, 3), (5, 7)]),
        ("batch_dot", {"transpose_b": "1"}, [(2, 3, 5), (2, 7, 5)]),
        ("_linalg_gemm2", {"transpose_a": "1"}, [(2, 5, 3), (2, 5, 7)]),
        ("_npi_matmul", {}, [(2, 3, 5), (5, 7)]),
        ("_npi_einsum", {"num_args": "2", "subscripts": "bik,kj->bij"}, [(2, 3, 5), (5, 7)]),
    ],
)
def test_product_costs_one_multiply_add_per_term(op, attrs, shapes):
    operator = create_operator(op, attrs, 2)
    assert operator.multiply_adds(shapes, operator.infer_shape(*shapes)) == 2 * 3 * 5 * 7

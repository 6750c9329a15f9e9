"""Reductions, ordering and products."""

import numpy as np

from tests.ops.cases import Case, case


def small(random, *dtypes):
    """Values whose sums and products stay in range."""
    shape, dtype = random.ints(random.int(1, 3), 1, 3), random.pick("float32", *dtypes)
    return random.array(shape) if dtype == "float32" else random.whole(shape, -2, 2, dtype)


@case("sum", "mean", "prod", "max", "min", "nansum", "nanprod")
def reduction(random, op):
    data = small(random, "float32", "int32", "int64")
    if op.startswith("nan") and data.dtype == "float32":
        data[data > 1] = np.nan
    axis = random.pick(random.axes(data.ndim), random.axis(data.ndim), (), None)
    return Case([data], {"axis": axis, **random.some(keepdims=True, exclude=random.flag())})


@case("_square_sum")
def square_sum(random, op):
    """MXNet computes it on sparse matrices alone."""
    axis = random.int(0, 1)
    attrs = {"axis": axis, "keepdims": bool(axis and random.flag())}

    def oracle(mx, data):
        sparse = mx.nd.array(data).tostype("row_sparse")
        return [mx.nd._internal._square_sum(sparse, **attrs).asnumpy()]

    return Case([random.array(random.ints(2, 1, 4))], attrs, oracle=oracle)


@case("_np_sum", "_np_prod", "_npi_mean", "_np_max", "_np_min", "_np_all", "_np_any")
def numpy_reduction(random, op):
    data = small(random, "float32", "int32", *(["bool"] if op in ("_np_sum", "_np_all") else []))
    axis = random.pick(random.axes(data.ndim), random.axis(data.ndim), (), None)
    dtype = {"dtype": "float32"} if op == "_npi_mean" else {}
    return Case([data], random.some(axis=axis, keepdims=True, **dtype))


@case("norm")
def norm(random, op):
    data = small(random)
    return Case([data], random.some(axis=random.axes(data.ndim), keepdims=True, ord=1))


@case("moments")
def moments(random, op):
    data = small(random)
    return Case([data], {"axes": random.axes(data.ndim), **random.some(keepdims=True)})


@case("_npi_var", "_npi_std")
def variance(random, op):
    data = random.array(random.ints(random.int(1, 3), 2, 4))
    return Case([data], random.some(axis=random.axes(data.ndim), keepdims=True, ddof=1))


@case("_np_cumsum")
def cumsum(random, op):
    data = small(random, "int32", "int8")
    return Case([data], random.some(axis=random.int(0, data.ndim - 1), dtype="float32"))


@case("argmax", "argmin", "_npi_argmax", "_npi_argmin")
def search_among_ties(random, op):
    data = random.whole(random.shape(), 0, 3, random.pick("float32", "int32"))
    axis = random.axis(data.ndim)
    return Case([data], random.some(axis=axis, keepdims=not op.startswith("_npi")))


@case("argmax_channel")
def argmax_channel(random, op):
    return Case([random.whole(random.shape(random.int(2, 4)))])


@case("sort", "argsort", "topk")
def ranking(random, op):
    data = random.array(random.ints(random.int(1, 3), 2, 4))
    axis = random.pick(random.axis(data.ndim), random.axis(data.ndim), None)
    attrs = random.some(axis=axis, is_ascend=random.flag())
    if op != "sort":
        attrs |= random.some(dtype=random.pick("int32", "float32"))
    if op == "topk":
        attrs |= random.some(k=random.int(0, 2), ret_typ=random.pick("value", "mask", "both"))
    return Case([data], attrs)


@case("sort", "argsort")
def ranking_among_ties(random, op):
    data = random.whole(random.shape(2), 0, 2, random.pick("float32", "int32"))
    return Case([data], {"is_ascend": random.flag()})


@case("dot")
def dot(random, op):
    depth, ranks = random.int(1, 4), random.pick((1, 1), (2, 1), (2, 2), (3, 2), (3, 3))
    lhs, rhs = (random.ints(rank - 1, 1, 4) for rank in ranks)
    attrs = random.some(transpose_a=random.flag(), transpose_b=random.flag()) if rhs else {}
    lhs = (depth, *lhs) if attrs.get("transpose_a") else (*lhs, depth)
    rhs = (*rhs, depth) if attrs.get("transpose_b") else (depth, *rhs)
    return Case([random.array(lhs), random.array(rhs)], attrs, weights=random.pick((), (1,)))


@case("_np_dot", "_npi_matmul")
def numpy_dot(random, op):
    depth, stack = random.int(1, 4), random.shape(2)
    lhs = random.pick((depth,), (3, depth), (*random.shrunk(stack), 3, depth))
    rhs = random.pick((depth,), (depth, 2), (stack[1], depth, 2), *[()] * (op == "_np_dot"))
    return Case([random.array(lhs), np.asarray(random.array(rhs))])


@case("_npi_tensordot", "_npi_tensordot_int_axes")
def tensordot(random, op):
    a, count = random.array(random.shape(3)), random.int(0, 2)
    if op.endswith("int_axes"):
        return Case([a, random.array((*a.shape[3 - count :], 2))], {"axes": count})
    axes = random.axes(3)
    b = random.array((2, *(a.shape[axis] for axis in axes[::-1])))
    return Case([a, b], {"a_axes_summed": axes, "b_axes_summed": [*range(len(axes), 0, -1)]})


@case("_npi_einsum")
def einsum(random, op):
    subscripts = random.pick(
        *"bnqd,bnkd->bnqk ij,jk bij->jb ...ij,jk->...ik i,j->ij ij,jk,kl->li ij,ij-> ba".split()
    )
    sizes = dict(zip("abdijklnq.", random.ints(10, 2, 4), strict=True))
    terms = subscripts.replace("...", "..").split("->")[0].split(",")
    operands = [random.array([sizes[label] for label in term]) for term in terms]
    return Case(operands, {"num_args": len(terms), "subscripts": subscripts})


@case("batch_dot", "_linalg_gemm2", "_linalg_gemm")
def batched(random, op):
    stack, (m, k, n) = random.ints(random.int(op == "batch_dot", 2), 1, 3), random.shape(3)
    attrs = random.some(transpose_a=random.flag(), transpose_b=random.flag())
    a = random.array(stack + ((k, m) if attrs.get("transpose_a") else (m, k)))
    b = random.array(stack + ((n, k) if attrs.get("transpose_b") else (k, n)))
    if op == "batch_dot":
        return Case([a, b], attrs)
    operands = [a, b, random.array((*stack, m, n))] if op == "_linalg_gemm" else [a, b]
    axis = random.int(0, len(stack))
    attrs |= {"axis": axis, **random.some(alpha=0.5, **{"beta": -2} if operands[2:] else {})}
    return Case([np.moveaxis(x, -2, axis).copy() for x in operands], attrs)

"""Indexing, selection and constants."""

import math

import numpy as np

from tests.ops.cases import Case, case


def wild_indices(random, shape):
    """Negative, too large and fractional ones included."""
    return random.pick(random.array(shape, -7, 7), random.whole(shape, -7, 7, "int32"))


@case("take")
def take(random, op):
    data = random.tensor()
    attrs = random.some(axis=random.axis(data.ndim), mode=random.pick("clip", "wrap", "raise"))
    shape, size = random.shape(random.int(1, 2)), data.shape[attrs.get("axis", 0)]
    is_strict = attrs.get("mode") == "raise"
    indices = random.whole(shape, 0, size - 1) if is_strict else wild_indices(random, shape)
    return Case([data, indices], attrs, weights=random.pick((), (0,)))


@case("pick")
def pick(random, op):
    data = random.tensor(random.shape(random.int(2, 4)))
    attrs = random.some(axis=random.axis(data.ndim), keepdims=True, mode="wrap")
    shape = data.sum(attrs.get("axis", -1), keepdims=random.flag()).shape
    return Case([data, wild_indices(random, shape)], attrs)


@case("batch_take")
def batch_take(random, op):
    data = random.tensor(random.shape(2))
    return Case([data, random.whole(len(data), -2, 6, "int32")])


def distinct_cells(random, shape):
    count = math.prod(shape)
    cells = random.generator.permutation(count)[: random.int(1, count)]
    return np.array(np.unravel_index(cells, shape), random.pick("float32", "int32"))


@case("gather_nd")
def gather_nd(random, op):
    data, shape = random.tensor(), random.shape(random.int(1, 2))
    sizes = data.shape[: random.int(1, data.ndim)]
    return Case([data, np.stack([random.whole(shape, -n, n - 1) for n in sizes])], weights=(1,))


@case("scatter_nd")
def scatter_nd(random, op):
    shape = random.shape()
    indices = distinct_cells(random, shape[: random.int(1, len(shape))])
    data = random.tensor((indices.shape[1], *shape[len(indices) :]))
    return Case([data, indices], {"shape": shape}, weights=(1,))


@case("_contrib_index_copy")
def index_copy(random, op):
    old = random.array(random.shape())
    (indices,) = distinct_cells(random, old.shape[:1])
    return Case([old, indices, random.array((len(indices), *old.shape[1:]))], weights=(1, 2))


@case("_contrib_index_array")
def index_array(random, op):
    data = random.tensor()
    return Case([data], random.some(axes=random.axes(data.ndim)))


@case("_ravel_multi_index", "_unravel_index")
def ravel(random, op):
    shape = random.shape()
    flat = random.whole(random.shape(1), 0, math.prod(shape) - 1, random.pick("float32", "int32"))
    return Case([flat if "unravel" in op else distinct_cells(random, shape)], {"shape": shape})


@case("one_hot")
def one_hot(random, op):
    attrs = random.some(on_value=22.4, off_value=1, dtype=random.dtype())
    return Case([wild_indices(random, random.shape())], {"depth": random.int(1, 6), **attrs})


@case("where")
def where(random, op):
    shape = random.shape()
    condition = random.whole(random.pick(shape, shape[:1]), -1, 1) / 2
    return Case([condition, *random.tensor((2, *shape))])


@case("_npi_where", "_npi_where_lscalar", "_npi_where_rscalar", "_npi_where_scalar2")
def numpy_where(random, op):
    shape, dtype = random.shape(), random.dtype()
    condition = random.whole(random.shrunk(shape), 0, 1, random.pick("bool", "float32"))
    x, y = (random.tensor(random.shrunk(shape), dtype) for _ in range(2))
    if op == "_npi_where":
        return Case([condition, x, y])
    if op == "_npi_where_scalar2":
        return Case([condition], random.some(x=1.5, y=-2))
    return Case([condition, x], random.some(scalar=2.5))


@case("_zeros", "_ones", "_full", "_npi_zeros", "_npi_ones")
def filled(random, op):
    shape = random.ints(random.int(0 if "npi" in op else 1, 3), 1, 4)
    value = {"value": 2.5} if op == "_full" else {}
    return Case([], {"shape": shape, **value, **random.some(dtype=random.dtype(), ctx="cpu(0)")})


@case("_npi_full_like")
def full_like(random, op):
    return Case([random.tensor()], {"fill_value": 3.5, **random.some(dtype=random.dtype())})


@case("_eye", "_npi_eye")
def eye(random, op):
    attrs = random.some(M=random.int(1, 5), k=random.int(-3, 3), dtype=random.dtype())
    return Case([], {"N": random.int(1, 5), **attrs})


@case("_arange", "_npi_arange")
def arange(random, op):
    start, stop, step = random.pick((5, None, 1), (2, 9, 2), (7, 1, -2), (0.5, 4, 1.5), (0, 1, 0.1))
    attrs = random.some(dtype=random.pick("float32", "int32", "int64"))
    repeat = random.some(repeat=2) if op == "_arange" else {}
    return Case([], {"start": start, "stop": stop, "step": step, **attrs, **repeat})


@case("_linspace")
def linspace(random, op):
    attrs = {"start": -1.5, "stop": random.int(-4, 4), "num": random.int(1, 7)}
    return Case([], attrs | random.some(endpoint=False))


@case("_contrib_arange_like")
def arange_like(random, op):
    data = random.tensor()
    return Case([data], random.some(start=1.5, step=2, repeat=2, axis=random.axis(data.ndim)))

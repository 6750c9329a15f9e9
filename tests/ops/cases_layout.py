"""Reshaping, reordering, enlarging, joining and slicing."""

import math

from tests.ops.cases import Case, case

RESHAPES = [
    *[(-1,), (0, -1), (-1, 0), (0, 0, -1), (-2,), (0, -3), (-3, -2), (0, -2, 1), (-1, 6), (24, -1)],
    *[(0, -4, 2, -1, 0), (0, -4, -1, 3, -2), (0, 1, -1), (-1, 2, 3, 4)],
]


@case("Reshape")
def reshape(random, op):
    data, codes = random.tensor((random.int(1, 3), 6, 4)), random.pick(*RESHAPES)
    if random.flag():
        return Case([data], {"shape": codes})
    return Case([data.T.copy()], {"shape": codes[::-1], "reverse": True})


@case("Reshape")
def reshape_to_target(random, op):
    attrs = random.pick(
        {"target_shape": (0, 12)},
        {"target_shape": (4, 12)},
        {"target_shape": (9, 3, 0), "keep_highest": True},
    )
    return Case([random.tensor((2, 6, 4))], attrs)


@case("_np_reshape")
def numpy_reshape(random, op):
    if random.flag():
        return Case([random.tensor((1, 1))], {"newshape": random.pick((), -1)})
    return Case([random.tensor((2, 6))], {"newshape": random.pick(12, (-1, 3), (2, -1, 2))})


@case("_npx_reshape")
def numpy_extension_reshape(random, op):
    codes = random.pick((-2, -1), (-2, -3, -4), (-5, -5), (-2, -2, -6, 2, -1, -2), (-1, -2, 24))
    data, reverse = random.tensor((random.int(1, 3), 1, 6, 4)), random.flag()
    attrs = {"newshape": codes[:: -1 if reverse else 1], "reverse": reverse}
    return Case([data.T.copy() if reverse else data], attrs, is_np_shape=True)


@case("reshape_like")
def reshape_like(random, op):
    rows = random.int(1, 3)
    like, attrs = random.pick(
        ((rows, 24), {}),
        ((5, 2, 3), {"lhs_begin": 1, "lhs_end": -1, "rhs_begin": -2}),
        ((8, 3, 7), {"lhs_begin": -2, "rhs_end": 2}),
    )
    return Case([random.tensor((rows, 6, 4)), random.array(like)], attrs)


@case("Flatten", "shape_array", "size_array", "zeros_like", "ones_like")
def without_settings(random, op):
    return Case([random.tensor()])


@case("expand_dims")
def expand_dims(random, op):
    data = random.tensor()
    return Case([data], {"axis": random.axis(data.ndim + 1)})


@case("squeeze", "_np_squeeze")
def squeeze(random, op):
    shape = random.shrunk(random.shape())
    ones = tuple(axis for axis in random.axes(len(shape)) if shape[axis] == 1)
    return Case([random.tensor(shape)], random.some(axis=ones or None))


@case("transpose", "_np_transpose")
def transpose(random, op):
    data = random.tensor()
    axes = tuple(axis % data.ndim for axis in random.axes(data.ndim, data.ndim))
    return Case([data], random.some(axes=axes))


@case("SwapAxis")
def swap_axis(random, op):
    data = random.tensor()
    return Case([data], random.some(dim1=random.axis(data.ndim), dim2=random.axis(data.ndim)))


@case("_np_moveaxis")
def moveaxis(random, op):
    source = random.axes(4)
    attrs = {"source": source, "destination": random.axes(4, len(source))}
    return Case([random.tensor(random.shape(4))], attrs)


@case("depth_to_space", "space_to_depth")
def blocks(random, op):
    block, (n, c, h, w) = random.int(1, 3), random.shape(4)
    shape = (n, c * block**2, h, w) if op == "depth_to_space" else (n, c, h * block, w * block)
    return Case([random.tensor(shape)], {"block_size": block})


@case("reverse", "_npi_flip")
def reverse(random, op):
    data = random.tensor()
    axes = tuple(axis % data.ndim for axis in random.axes(data.ndim))
    return Case([data], {"axis": axes if op == "reverse" else random.pick(axes, axes, None)})


@case("_np_roll")
def roll(random, op):
    data = random.tensor()
    axes = random.pick(random.axes(data.ndim), None)
    shift = random.ints(random.pick(1, len(axes or [0])), -7, 7)
    return Case([data], {"shift": shift, "axis": axes})


@case("diag", "_np_diag", "_npi_tril")
def diag(random, op):
    rank = random.int(1, 2 if op == "_np_diag" else 4)
    attrs = random.some(k=random.int(-2, 2))
    if op == "diag" and rank > 1:
        attrs["axis1"], attrs["axis2"] = random.axes(rank, 2)
    return Case([random.tensor(random.ints(rank, 3, 5))], attrs)


@case("_np_diagonal", "_np_trace")
def diagonal(random, op):
    rank = random.int(2, 4)
    first, second = random.axes(rank, 2)
    attrs = {"offset": random.int(-2, 2), "axis1": first, "axis2": second}
    return Case([random.array(random.ints(rank, 3, 5))], attrs)


@case("broadcast_axis", "broadcast_to", "_npi_broadcast_to", "broadcast_like")
def broadcasting(random, op):
    shape = random.shape()
    axes = tuple(axis % len(shape) for axis in random.axes(len(shape)))
    data = random.tensor([1 if axis in axes else size for axis, size in enumerate(shape)])
    sizes = tuple(shape[axis] for axis in axes)
    if op == "broadcast_axis":
        return Case([data], {"axis": axes, "size": sizes})
    if op == "broadcast_to":
        return Case([data], {"shape": [n * (axis in axes) for axis, n in enumerate(shape)]})
    if op == "_npi_broadcast_to":
        return Case([data], {"shape": random.ints(random.int(0, 1), 1, 3) + shape})
    if random.flag():
        return Case([data, random.array(shape)])
    return Case(
        [data, random.array(sizes)], {"lhs_axes": axes, "rhs_axes": [*range(-len(axes), 0)]}
    )


@case("tile")
def tile(random, op):
    data = random.tensor(random.shape(random.int(1, 2)))
    return Case([data], {"reps": random.ints(random.int(1, 3), 1, 3)})


@case("repeat")
def repeat(random, op):
    data = random.tensor()
    return Case([data], {"repeats": random.int(1, 3), **random.some(axis=random.axis(data.ndim))})


@case("Pad")
def pad(random, op):
    rank, mode = random.int(2, 3), random.pick("constant", "edge", "reflect")
    attrs = {"mode": mode, "pad_width": (0, 0, 0, 0, *random.ints(2 * rank, 0, 2))}
    data = random.array(random.shape(2) + random.ints(rank, 3, 5))
    return Case([data], attrs | random.some(constant_value=1.5))


@case("_npi_pad")
def numpy_pad(random, op):
    rank, mode = random.int(2, 3), random.pick("constant", "edge", "reflect")
    attrs = {
        "mode": mode,
        "pad_width": tuple(random.ints(2, 0, 2 if axis else 1) for axis in range(rank)),
    }
    return Case([random.array(random.ints(rank, 3, 5))], attrs | random.some(constant_value=1.5))


@case("Concat", "_npi_concatenate")
def concat(random, op):
    shape, count, dtype = list(random.shape()), random.int(1, 4), random.dtype()
    axis, parts = random.axis(len(shape)), []
    for _ in range(count):
        shape[axis] = random.int(1, 4)
        parts.append(random.tensor(shape, dtype))
    setting = {"dim": axis} if op == "Concat" else {"axis": random.pick(axis, axis, None)}
    return Case(parts, {"num_args": count, **setting})


@case("stack", "_npi_stack", "_npi_vstack", "_npi_hstack", "_npi_dstack", "_npi_column_stack")
def stack(random, op):
    count, rank = random.int(1, 3), random.int(1, 2 if "column" in op else 3)
    attrs = random.some(axis=random.axis(rank + 1)) if op in ("stack", "_npi_stack") else {}
    return Case(list(random.tensor((count, *random.shape(rank)))), {"num_args": count, **attrs})


@case("SliceChannel")
def slice_channel(random, op):
    shape, count, squeezed = list(random.shape(random.int(2, 4))), random.int(1, 3), random.flag()
    attrs = random.some(axis=random.axis(len(shape)))
    shape[attrs.get("axis", 1)] = count * (1 if squeezed else random.int(1, 3))
    return Case([random.tensor(shape)], {"num_outputs": count, "squeeze_axis": squeezed, **attrs})


@case("_split_v2", "_npi_hsplit", "_npi_dsplit")
def split(random, op):
    axis = {"_npi_hsplit": 1, "_npi_dsplit": 2}.get(op, random.axis(3))
    attrs = random.pick(
        {"indices": (0, 1, 3)},
        {"indices": (0,)},
        {"indices": (), "sections": random.int(1, 4)},
        {"indices": (), "sections": 4, "squeeze_axis": True},
    )
    return Case([random.tensor((4, 4, 4))], {"axis": axis, **attrs})


def cuts(random, shape):
    """Bounds of every kind, around at least one element."""
    found = []
    while len(found) < len(shape):
        size = shape[len(found)]
        begin = random.pick(None, random.axis(size))
        end = random.pick(None, random.int(-size, size + 2))
        cut = slice(begin, end, random.pick(None, 1, 2, -1, -2))
        found += [cut] if range(size)[cut] else []
    begin, end, step = zip(*((cut.start, cut.stop, cut.step) for cut in found), strict=True)
    return tuple(found), {"begin": begin, "end": end, "step": step if any(step) else ()}


@case("slice", "_slice_assign", "_slice_assign_scalar")
def slicing(random, op):
    data = random.tensor()
    index, attrs = cuts(random, data.shape[: random.int(1, data.ndim)])
    if op == "_slice_assign":
        return Case([data, random.tensor(data[index].shape, data.dtype)], attrs)
    return Case([data], attrs if op == "slice" else attrs | random.some(scalar=7))


@case("slice_axis")
def slice_axis(random, op):
    data = random.tensor()
    axis = random.axis(data.ndim)
    size = data.shape[axis]
    begin = random.axis(size)
    end = random.int(begin % size + 1, size)
    spelled = random.pick(end, end - size or None)
    return Case([data], {"axis": axis, "begin": begin, "end": spelled})


@case("slice_like")
def slice_like(random, op):
    data = random.tensor()
    like = random.array([math.ceil(size / random.int(1, 3)) for size in data.shape])
    return Case([data, like], random.some(axes=random.axes(data.ndim)))


@case("Crop")
def crop(random, op):
    data, size = random.array((2, 3, 7, 8)), random.ints(2, 1, 5)
    attrs = random.some(offset=random.ints(2, 0, 2), center_crop=random.flag())
    if random.flag():
        return Case([data], {"num_args": 1, "h_w": size, **attrs})
    return Case([data, random.array((2, 1, *size))], {"num_args": 2, **attrs})

import numpy as np

from tests.ops.cases import Case, case


def integers(r, shape, dtype=None):
    dtype = dtype or r.pick("int8", "uint8")
    return r.whole(shape, -127 * (dtype == "int8"), np.iinfo(dtype).max, dtype)


def bounds(r, *tensors):
    """A lowest and a highest value for each."""
    ends = [(r.array(1, -3, -1) * (x.dtype != np.uint8), r.array(1, 1, 3)) for x in tensors]
    return [end for pair in ends for end in pair]


def calibration(r, reach=3):
    low, high = (r.array(2, 0.5, 1) * reach).tolist()
    return {"min_calib_range": r.pick(0, -low), "max_calib_range": high}


def quantised(operands, ranges, attrs, subgraph=None):
    constant = range(len(operands), len(operands) + len(ranges))
    subgraphs = [subgraph] if subgraph else []
    return Case([*operands, *ranges], attrs, (*constant,), subgraphs=subgraphs, is_mkldnn=True)


def chain(*layers):
    """A subgraph. Each layer is an operator, its number of new variables, and its attributes."""
    nodes, last = [], []
    for op, count, attrs in layers:
        inputs = [*last, *([len(nodes) + index, 0, 0] for index in range(count))]
        nodes += [{"op": "null", "name": f"v{len(nodes) + i}", "inputs": []} for i in range(count)]
        written = {key: str(value) for key, value in attrs.items()}
        nodes.append({"op": op, "name": f"n{len(nodes)}", "attrs": written, "inputs": inputs})
        last = [[len(nodes) - 1, 0, 0]]
    variables = [index for index, node in enumerate(nodes) if node["op"] == "null"]
    return {"nodes": nodes, "arg_nodes": variables, "heads": last}


@case("_contrib_quantize")
def quantise(r, op):
    data = r.array(r.shape())
    return quantised([data], bounds(r, data), r.some(out_type=r.pick("int8", "uint8")))


@case("_contrib_quantize_v2", "_contrib_requantize")
def quantise_by_calibration(r, op):
    attrs = r.some(out_type=r.pick("auto", "int8", "uint8")) | r.pick({}, calibration(r, 2))
    if op == "_contrib_requantize":
        data = r.whole(r.shape(), -(2**30), 2**30, "int32")
        return quantised([data], bounds(r, data), attrs)
    if r.int(0, 3):
        return quantised([r.array(r.shape())], [], attrs)
    data = integers(r, r.shape())
    return quantised([data], [], attrs | {"out_type": data.dtype.name})


@case("_contrib_quantize_asym")
def asymmetric(r, op):
    return quantised([r.array(r.ints(3, 2, 5))], [], r.pick({}, calibration(r)))


@case("_contrib_dequantize", "_contrib_quantized_flatten", "_contrib_quantized_act")
def one_tensor(r, op):
    data = integers(r, r.shape(r.pick(2, 4)), "int8" if "act" in op else None)
    return quantised([data], bounds(r, data), {"act_type": "relu"} if "act" in op else {})


@case(*["_contrib_quantized_pooling"] * 2)
def pooling(r, op):
    data = integers(r, (*r.shape(2), *r.ints(2, 4, 9)))
    attrs = {"kernel": r.ints(2, 2, 3), "pool_type": r.pick("max", "avg")} | r.some(
        stride=r.ints(2, 1, 2),
        pad=r.ints(2, 0, 1),
        global_pool=r.pick(False, False, True),
        pooling_convention="full",
        count_include_pad=r.flag(),
    )
    return quantised([data], bounds(r, data), attrs)


def statistics(r, channels):
    return [r.array(channels, *span) for span in ((0.5, 2), (-1, 1), (-1, 1), (0.5, 2))]


@case("_contrib_quantized_batch_norm")
def batch_norm(r, op):
    data = integers(r, r.shape(4))
    attrs = calibration(r, 6) | r.some(eps=0.05, fix_gamma=False)
    return quantised([data, *statistics(r, data.shape[1])], bounds(r, data), attrs)


@case("_contrib_quantized_concat")
def concat(r, op):
    rows, size = r.shape(2)
    parts = [integers(r, (rows, r.int(1, 4), size, 3)) for _ in range(r.int(2, 3))]
    return quantised(parts, bounds(r, *parts), {"num_args": len(parts)})


@case(*["_contrib_quantized_elemwise_add", "_contrib_quantized_elemwise_mul"] * 2)
def pair(r, op):
    shape, is_product = r.shape(r.pick(2, 4)), "mul" in op
    sides = [integers(r, shape, "int8" if is_product else None) for _ in range(2)]
    attrs = r.pick({}, calibration(r, 5), *[{"enable_float_output": True}] * is_product)
    return quantised(sides, bounds(r, *sides), attrs)


@case("_contrib_quantized_embedding")
def embedding(r, op):
    table = integers(r, (7, r.int(1, 5)), "int8")
    attrs = {"input_dim": 7, "output_dim": table.shape[1]}
    return quantised([r.whole(r.shape(2), -1, 8), table], bounds(r, table), attrs)


def filters(r):
    """A convolution's attributes, and the shapes of its data and parameters."""
    groups, kernel, no_bias = r.pick(1, 1, 2, 8), r.pick((1, 1), (3, 3)), r.flag()
    attrs = {"kernel": kernel, "pad": (kernel[0] // 2,) * 2, "no_bias": no_bias}
    shapes = [(r.int(1, 3), 8, 5, 6), (8, 8 // groups, *kernel), (8,)]
    return attrs | {"num_filter": 8, "num_group": groups}, shapes[: 3 - no_bias]


def dense(r):
    data, hidden, no_bias = (r.int(1, 3), *r.ints(r.int(1, 2), 3, 9)), r.int(2, 9), r.flag()
    flatten = r.flag()
    shapes = [data, (hidden, np.prod(data[1:]) if flatten else data[-1]), (hidden,)]
    return {"num_hidden": hidden, "no_bias": no_bias, "flatten": flatten}, shapes[: 3 - no_bias]


@case("_contrib_quantized_conv", "_contrib_quantized_fully_connected")
def weighted(r, op):
    attrs, (data, *parameters) = filters(r) if "conv" in op else dense(r)
    if "conv" in op:
        # With fewer channels MXNet passes over the VNNI kernel, for one that may saturate.
        attrs |= {"num_group": 1, "num_filter": 16}
        data = data[0], 16, *data[2:]
        parameters = [(16, 16, *attrs["kernel"]), (16,)][: len(parameters)]
    operands = [integers(r, data, "uint8" if "conv" in op else None)]
    operands += [integers(r, shape, "int8") for shape in parameters]
    return quantised(operands, bounds(r, *operands), attrs)


RELU, RELU6 = ("Activation", 0, {"act_type": "relu"}), ("clip", 0, {"a_min": 0, "a_max": 6})
LEAKY, TANH = ("LeakyReLU", 0, {"slope": 0.1}), ("Activation", 0, {"act_type": "tanh"})
SIGMOID = ("Activation", 0, {"act_type": "sigmoid"})


@case(*["_sg_mkldnn_conv"] * 5)
def fused_convolution(r, op):
    settings, (shape, *parameters) = filters(r)
    is_quantised = r.pick(False, True, True, True)
    data = integers(r, shape) if is_quantised else r.array(shape)
    operands, fed = [data, *(r.array(each, -0.5, 0.5) for each in parameters)], [data]
    layers, attrs = [("Convolution", len(operands), settings)], {"quantized": is_quantised}
    if r.flag():
        layers.append(("BatchNorm", 4, r.some(eps=0.05, fix_gamma=False)))
        operands += statistics(r, 8)
        attrs["with_bn"] = True
    if r.flag():
        layers.append(("elemwise_add", 1, {}))
        fed.append(integers(r, shape) if is_quantised else r.array(shape))
        operands.append(fed[-1])
        attrs["with_sum"] = True
        if r.flag():
            layers.append(RELU)
            attrs[r.pick("with_postsum_act", "with_postsum_relu")] = True
    elif r.int(0, 2):
        layers.append(r.pick(RELU, RELU6, LEAKY, RELU if is_quantised else SIGMOID))
        attrs["with_act"] = True
    if is_quantised and r.int(0, 3):
        attrs |= calibration(r, 9)
    return quantised(operands, bounds(r, *fed) * is_quantised, attrs, chain(*layers))


@case(*["_sg_mkldnn_fully_connected"] * 4)
def fused_dense(r, op):
    settings, shapes = dense(r)
    operands, ranges = [r.array(shape, -0.5, 0.5) for shape in shapes], []
    after = r.pick([], [r.pick(RELU, RELU, RELU6, LEAKY, TANH, SIGMOID, ("abs", 0, {}))])
    attrs = {"with_eltwise": bool(after)}
    if r.int(0, 3):
        operands[0] = integers(r, shapes[0])
        attrs |= {"quantized": True} | r.pick(calibration(r, 9), {"enable_float_output": True})
        if r.flag():
            attrs["channel_wise_quantize"], ranges = True, bounds(r, operands[0])
        else:
            operands[1:] = [integers(r, shape, "int8") for shape in shapes[1:]]
            ranges = bounds(r, *operands)
            if not after and r.flag():
                attrs = {"quantized": True}
    subgraph = chain(("FullyConnected", len(shapes), settings), *after)
    return quantised(operands, ranges, attrs, subgraph)


@case("_sg_mkldnn_selfatt_qk", "_sg_mkldnn_selfatt_valatt")
def fused_attention(r, op):
    steps, rows, heads, width = r.ints(4, 2, 4)
    shapes = [(steps, rows, 3 * heads * width), *[(rows * heads, steps, steps)] * ("val" in op)]
    inner = op.replace("_sg_mkldnn", "_contrib_interleaved_matmul")
    attrs, ranges = {"heads": heads}, []
    subgraph = chain((inner, len(shapes), attrs))
    operands = [r.array(shape) for shape in shapes]
    if r.int(0, 3):
        operands = [integers(r, *each) for each in zip(shapes, ("int8", "uint8"), strict=False)]
        ends = calibration(r, 9), {"enable_float_output": True}, *[{}] * ("val" in op)
        attrs, ranges = attrs | {"quantized": True} | r.pick(*ends), bounds(r, *operands)
    return quantised(operands, ranges, attrs, subgraph)

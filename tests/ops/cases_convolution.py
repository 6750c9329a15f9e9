"""Convolution, dense and embedding layers."""

import math
from dataclasses import replace

import numpy as np

from tests.ops.cases import Case, case


def geometry(random, rank):
    """Settings that fit an input of size 5 or more."""
    return {
        "kernel": random.ints(rank, 1, 3),
        "stride": random.ints(rank, 1, 3),
        "pad": random.ints(rank, 0, 2),
        "dilate": random.ints(rank, 1, 2),
    }


def filtering(random, rank, groups, channels, filters, transposed=False):
    """`channels` and `filters` are per group."""
    attrs = geometry(random, rank)
    attrs |= {"num_filter": groups * filters, "num_group": groups, "no_bias": random.flag()}
    data = random.array((random.int(1, 3), groups * channels, *random.ints(rank, 5, 8)))
    leading = (groups * channels, filters) if transposed else (groups * filters, channels)
    bias = [] if attrs["no_bias"] else [random.array(groups * filters)]
    return Case([data, random.array((*leading, *attrs["kernel"])), *bias], attrs)


def computed_by(op, drawn):
    """The oracle for an operator that is another under a new name."""
    return lambda mx, *arrays: [
        getattr(mx.nd, op)(*map(mx.nd.array, arrays), **drawn.attrs).asnumpy()
    ]


@case("Convolution")
def convolution(random, op):
    return filtering(random, random.int(1, 3), *random.ints(3, 1, 3))


@case("Convolution")
def convolution_with_channels_last(random, op):
    rank = random.int(2, 3)
    first = filtering(random, rank, *random.ints(3, 1, 3))
    inputs = [np.moveaxis(x, 1, -1) if x.ndim > 1 else x for x in first.inputs]

    def oracle(mx, *_):
        return [np.moveaxis(computed_by(op, first)(mx, *first.inputs)[0], 1, -1)]

    return Case(inputs, {**first.attrs, "layout": "NHWC" if rank == 2 else "NDHWC"}, oracle=oracle)


@case("Convolution_v1")
def old_convolution(random, op):
    drawn = filtering(random, 2, *random.ints(3, 1, 3))
    del drawn.attrs["dilate"]
    return drawn


@case("ChannelwiseConvolution")
def channelwise_convolution(random, op):
    drawn = filtering(random, 2, random.int(1, 5), 1, 1)
    return replace(drawn, oracle=computed_by("Convolution", drawn))


def transposed(random, rank):
    drawn = filtering(random, rank, *random.ints(3, 1, 3), transposed=True)
    drawn.attrs["adj"] = tuple(random.int(0, stride - 1) for stride in drawn.attrs["stride"])
    axes = zip(drawn.attrs["stride"], drawn.attrs["dilate"], strict=True)
    drawn.attrs["dilate"] = tuple(dilate if stride == 1 else 1 for stride, dilate in axes)
    return drawn


@case("Deconvolution")
def deconvolution(random, op):
    return transposed(random, random.int(1, 2))


@case("Deconvolution")
def deconvolution_to_a_target_shape(random, op):
    drawn = transposed(random, 2)
    attrs = drawn.attrs
    attrs |= {"stride": random.ints(2, 2, 3), "adj": (0, 0), "dilate": (1, 1)}
    axes = zip(drawn.inputs[0].shape[2:], attrs["stride"], attrs["kernel"], strict=True)
    attrs["target_shape"] = tuple(s * (n - 1) + k - random.int(0, 3) for n, s, k in axes)
    return drawn


@case("Deconvolution")
def deconvolution_as_the_gradient_of_a_convolution(random, op):
    """The plain kernel refuses 3-D."""
    rank = 3
    drawn = transposed(random, rank)
    attrs = drawn.attrs

    def oracle(mx, data, weight, bias=None):
        settings = [attrs[key] for key in ("stride", "kernel", "dilate", "pad", "adj")]
        axes = zip(data.shape[2:], *settings, strict=True)
        sizes = [s * (n - 1) + d * (k - 1) + 1 - 2 * p + a for n, s, k, d, p, a in axes]
        image = mx.nd.zeros((len(data), attrs["num_filter"], *sizes))
        image.attach_grad()
        forward = {**attrs, "num_filter": data.shape[1], "no_bias": True}
        del forward["adj"]
        with mx.autograd.record():
            result = mx.nd.Convolution(image, mx.nd.array(weight), **forward)
        result.backward(mx.nd.array(data))
        return [image.grad.asnumpy() + (0 if bias is None else bias.reshape(-1, *[1] * rank))]

    return replace(drawn, oracle=oracle)


@case("im2col")
def image_to_columns(random, op):
    return Case([random.array((*random.shape(2), *random.ints(2, 5, 7)))], geometry(random, 2))


@case("col2im")
def columns_to_image(random, op):
    attrs, sizes = geometry(random, 2), random.ints(2, 5, 8)
    axes = zip(sizes, *attrs.values(), strict=True)
    columns = math.prod((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)
    shape = (random.int(1, 3), random.int(1, 3) * math.prod(attrs["kernel"]), columns)
    return Case([random.array(shape)], {**attrs, "output_size": sizes})


@case("Correlation")
def correlation(random, op):
    shape = (*random.shape(2), *random.ints(2, 7, 10))
    attrs = {
        "kernel_size": random.pick(1, 3),
        "max_displacement": random.int(0, 2),
        "stride1": random.int(1, 2),
        "stride2": random.int(1, 2),
        "pad_size": random.int(0, 2),
        "is_multiply": random.flag(),
    }
    return Case([random.array(shape), random.array(shape)], attrs)


@case("FullyConnected")
def fully_connected(random, op):
    data, hidden = random.array(random.shape()), random.int(1, 5)
    attrs = {"num_hidden": hidden, "no_bias": random.flag(), "flatten": random.flag()}
    width = math.prod(data.shape[1:]) if attrs["flatten"] else data.shape[-1]
    bias = [] if attrs["no_bias"] else [random.array(random.pick((hidden,), (hidden, 1)))]
    return Case([data, random.array((hidden, width)), *bias], attrs)


def lookup(random):
    words, width = random.shape(2)
    ids = random.array(random.shape(), -2, words + 2).astype(random.pick(np.float32, np.int32))
    return Case([ids, random.array((words, width))], {"input_dim": words, "output_dim": width})


@case("Embedding")
def embedding(random, op):
    return lookup(random)


@case("_contrib_SparseEmbedding")
def sparse_embedding(random, op):
    drawn = lookup(random)
    return replace(drawn, oracle=computed_by("Embedding", drawn))

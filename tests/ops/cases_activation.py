"""Activations, softmax, heads and operators that inference passes through."""

import math

import numpy as np

from tests.ops.cases import Case, case
from tests.ops.cases_normalisation import some_of


def tensor(random, lowest_rank=1):
    return random.array(random.shape(random.int(lowest_rank, 4)), -5, 5)


@case("relu", "sigmoid", "softsign", "_copy", "BlockGrad", "make_loss", "MakeLoss")
@case("_contrib_div_sqrt_dim")
def without_settings(random, op):
    return Case([tensor(random)])


@case("_npx_relu", "_npx_sigmoid")
def in_numpy_mode(random, op):
    return Case([tensor(random)], is_np_shape=True)


@case("Activation")
def activation(random, op):
    kind = random.pick("relu", "sigmoid", "tanh", "softrelu", "softsign")
    return Case([tensor(random) * random.pick(1, 30)], {"act_type": kind})


@case("Activation")
def activation_of_mxnet_2(random, op):
    kind = random.pick("log_sigmoid", "mish")

    def oracle(mx, data):
        x = mx.nd.array(data)
        mish = x * mx.nd.Activation(x, "softrelu").tanh()
        return [(mish if kind == "mish" else x.sigmoid().log()).asnumpy()]

    return Case([tensor(random)], {"act_type": kind}, oracle=oracle)


@case("hard_sigmoid")
def hard_sigmoid(random, op):
    return Case([tensor(random)], some_of(random, alpha=0.4, beta=0.1))


@case("LeakyReLU")
def leaky_relu(random, op):
    attrs = {"act_type": random.pick("leaky", "elu", "selu", "gelu"), **some_of(random, slope=1.5)}
    return Case([tensor(random)], attrs)


@case("LeakyReLU")
def parametric_relu(random, op):
    data = tensor(random, 2)
    shape = random.pick(data.shape[1:2], (1,), data.shape[:1], data.shape[:2])
    return Case([data, random.array(shape)], {"act_type": "prelu"})


@case("softmax", "softmin", "log_softmax")
def softmax(random, op):
    data = tensor(random)
    return Case([data], some_of(random, axis=random.axis(data.ndim), temperature=2.5))


@case("softmax")
def softmax_with_lengths(random, op):
    data = tensor(random, 2)
    axis = random.int(-1, data.ndim - 1)
    lengths = random.array(np.delete(data.shape, axis), 0, data.shape[axis] + 1).astype(np.int32)
    return Case([data, lengths], {"axis": axis, "use_length": True})


@case("SoftmaxActivation")
def softmax_activation(random, op):
    return Case([tensor(random, 3)], some_of(random, mode="channel"))


@case("SoftmaxOutput")
def softmax_output(random, op):
    data = tensor(random, 2)
    attrs = some_of(random, multi_output=True, preserve_shape=True, grad_scale=3)
    usual = (len(data), math.prod(data.shape[2:])) if "multi_output" in attrs else data.shape[:-1]
    return Case([data, random.array(random.pick(usual, data.shape))], attrs)


@case("LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput")
def regression_output(random, op):
    data = tensor(random)
    label = random.array(random.pick(data.shape, (len(data), data[0].size)))
    return Case([data, label], some_of(random, grad_scale=2))


@case("SVMOutput")
def svm_output(random, op):
    data = random.array(random.shape(2))
    return Case([data, random.array(len(data))], some_of(random, margin=2, use_linear=True))


@case("smooth_l1")
def smooth_l1(random, op):
    return Case([tensor(random) / 3], some_of(random, scalar=random.pick(0.8, 3)))


@case("softmax_cross_entropy")
def softmax_cross_entropy(random, op):
    rows, classes = random.shape(2)
    data = random.array((rows, classes)) * random.pick(1, 20)
    return Case([data, np.floor(random.array(rows, 0, classes))])


@case("Dropout")
def dropout(random, op):
    return Case([tensor(random)], random.pick({}, {"p": 0.9}, {"p": 0, "mode": "always"}))


@case("_contrib_gradientmultiplier")
def gradient_multiplier(random, op):
    return Case([tensor(random)], {"scalar": -2.0})


@case("cast_storage")
def cast_storage(random, op):
    return Case([random.array(random.shape(2))], {"stype": random.pick("csr", "row_sparse")})


@case("_identity_with_attr_like_rhs")
def identity_like(random, op):
    return Case(list(random.array((2, *random.shape()))))


@case("IdentityAttachKLSparseReg")
def sparseness_penalty(random, op):
    data = random.array(random.shape(2))
    return Case([data, random.array(data.shape[1])], some_of(random, penalty=0.1))


@case("Cast")
def cast(random, op):
    dtype = random.pick("float32", "int8", "int32", "int64", "uint8")
    data = (tensor(random) * 9).astype(random.pick(np.float32, np.int32))
    return Case([np.abs(data) if dtype == "uint8" else data], {"dtype": dtype})


@case("amp_cast")
def mixed_precision_cast(random, op):
    return Case([tensor(random).astype(random.pick(np.float32, np.int32))], {"dtype": "float32"})


@case("amp_multicast")
def common_precision_cast(random, op):
    count = random.int(1, 3)
    return Case([tensor(random) for _ in range(count)], {"num_outputs": count})

"""Normalisation layers."""

from dataclasses import replace

import numpy as np

from tests.ops.cases import Case, case
from tests.ops.cases_convolution import computed_by


def some_of(random, **attrs):
    """Leaving attributes out tests their defaults."""
    return {key: value for key, value in attrs.items() if random.flag()}


def batch_norm_case(random, rank, **attrs):
    data = random.array(random.shape(rank))
    channels = data.shape[attrs.get("axis", 1)]
    parameters = [*random.array((3, channels)), random.array(channels, 0.01, 0.5)]
    attrs |= some_of(random, eps=0.02, fix_gamma=False, use_global_stats=True)
    return Case([data, *parameters], attrs)


@case("BatchNorm")
def batch_norm(random, op):
    rank = random.int(2, 5)
    optional = some_of(random, axis=random.axis(rank), output_mean_var=True)
    return batch_norm_case(random, rank, **optional)


@case("BatchNorm_v1")
def old_batch_norm(random, op):
    return batch_norm_case(random, random.pick(2, 4), output_mean_var=random.flag())


@case("_contrib_SyncBatchNorm")
def synchronised_batch_norm(random, op):
    return batch_norm_case(random, random.pick(2, 4), key="shared", ndev=1)


@case("CuDNNBatchNorm")
def cudnn_batch_norm(random, op):
    drawn = batch_norm_case(random, 4)
    return replace(drawn, oracle=computed_by("BatchNorm", drawn))


@case("_contrib_BatchNormWithReLU")
def batch_norm_with_relu(random, op):
    """Only MKLDNN has a kernel for it."""
    drawn = batch_norm_case(random, 4)
    plain = computed_by("BatchNorm", drawn)
    return replace(drawn, oracle=lambda *arguments: [np.maximum(plain(*arguments)[0], 0)])


@case("LayerNorm")
def layer_norm(random, op):
    data = random.array(random.shape())
    attrs = some_of(random, axis=random.axis(data.ndim), eps=0.1, output_mean_var=True)
    return Case([data, *random.array((2, data.shape[attrs.get("axis", -1)]))], attrs)


@case("GroupNorm")
def group_norm(random, op):
    groups = random.int(1, 3)
    sizes = random.ints(random.int(1, 3), 2, 4)
    data = random.array((random.int(1, 3), groups * random.int(1, 3), *sizes))
    attrs = {"num_groups": groups, **some_of(random, eps=0.1, output_mean_var=True)}
    return Case([data, *random.array((2, groups))], attrs)


@case("GroupNorm")
def group_norm_of_mxnet_2(random, op):
    data = random.array((2, 6, *random.shape(2)))
    groups = random.pick(1, 2, 3)

    def oracle(mx, data, gamma, beta):
        neutral = mx.nd.ones(groups), mx.nd.zeros(groups)
        scores = mx.nd.GroupNorm(mx.nd.array(data), *neutral, num_groups=groups).asnumpy()
        return [scores * gamma[:, None, None] + beta[:, None, None]]

    return Case([data, *random.array((2, 6))], {"num_groups": groups}, oracle=oracle)


@case("InstanceNorm")
def instance_norm(random, op):
    data = random.array(random.shape(random.int(3, 5)), -0.2, 0.2)
    return Case([data, *random.array((2, data.shape[1]))], some_of(random, eps=0.1))


@case("L2Normalization")
def l2_normalisation(random, op):
    attrs = some_of(random, eps=0.5) | {"mode": random.pick("instance", "channel", "spatial")}
    return Case([random.array(random.shape(random.int(3, 4)))], attrs)


@case("LRN")
def local_response_norm(random, op):
    attrs = {"nsize": random.pick(1, 3, 5), **some_of(random, alpha=0.3, beta=0.6, knorm=1)}
    return Case([random.array((2, random.int(5, 8), *random.shape(2)), -20, 20)], attrs)

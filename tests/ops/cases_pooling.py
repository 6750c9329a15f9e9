"""Pooling, resizing and sampling."""

import numpy as np

from tests.ops.cases import Case, case


def images(random, low=1, high=7):
    return random.array((*random.ints(2, 1, 3), *random.ints(2, low, high)))


def windows(random, rank):
    return {
        "kernel": random.ints(rank, 1, 4),
        "stride": random.ints(rank, 1, 3),
        "pad": random.ints(rank, 0, 2),
        "pooling_convention": random.pick("valid", "full"),
        "global_pool": random.int(0, 5) == 0,
    }


def pooling(random, **kind):
    rank = random.int(1, 3)
    data = random.array((*random.ints(2, 1, 3), *random.ints(rank, 4, 7)))
    attrs = windows(random, rank) | kind
    if random.int(0, 3) == 0:
        data, attrs["layout"] = np.moveaxis(data, 1, -1), ("NWC", "NHWC", "NDHWC")[rank - 1]
    return Case([data], attrs)


def without_empty_windows(drawn):
    attrs = drawn.attrs
    kernel = np.array(attrs["kernel"])
    attrs["pad"] = tuple(np.minimum(attrs["pad"], kernel // 2).tolist())
    attrs["stride"] = tuple(np.minimum(attrs["stride"], (kernel + 1) // 2).tolist())
    return drawn


@case("Pooling")
def max_pooling(random, op):
    """An empty window's huge value would hide every other error."""
    return without_empty_windows(pooling(random, pool_type="max"))


@case("Pooling")
def max_pooling_with_empty_windows(random, op):
    return pooling(random, pool_type="max")


@case("Pooling")
def average_pooling(random, op):
    return pooling(random, pool_type="avg", count_include_pad=random.pick(None, True))


@case("Pooling")
def average_pooling_of_real_elements(random, op):
    return without_empty_windows(pooling(random, pool_type="avg", count_include_pad=False))


@case("Pooling")
def sum_and_norm_pooling(random, op):
    power = random.int(0, 3)
    return pooling(
        random, **{"pool_type": "lp", "p_value": power} if power else {"pool_type": "sum"}
    )


@case("Pooling")
def same_pooling(random, op):
    attrs = {"kernel": (random.int(1, 4),), "stride": (random.int(1, 3),), "pad": (0, 0, 0)}
    attrs |= {"pooling_convention": "same", "pool_type": random.pick("max", "avg", "sum")}
    return Case([random.array((2, 3, random.int(4, 9)))], attrs)


@case("Pooling_v1")
def old_pooling(random, op):
    attrs = windows(random, 2) | {"pool_type": random.pick("max", "avg", "sum")}
    return Case([images(random, 4)], attrs)


@case("_contrib_AdaptiveAvgPooling2D")
def adaptive_pooling(random, op):
    return Case([images(random)], {"output_size": random.ints(random.int(0, 2), 1, 8)})


@case("UpSampling")
def nearest_up_sampling(random, op):
    scale, count, mode = random.int(1, 7), random.int(1, 3), random.pick("concat", "sum")
    first = images(random)
    rows, channels, height, width = first.shape
    factors = [random.pick(1, scale) for _ in range(count - 1)]
    others = [random.array((rows, channels, height * f, width * f)) for f in factors]
    attrs = {"sample_type": "nearest", "scale": scale, "num_args": count, "multi_input_mode": mode}
    return Case([first, *others], attrs)


@case("UpSampling")
def bilinear_up_sampling(random, op):
    data, scale = images(random), random.int(1, 4)
    channels, kernel = data.shape[1], 2 * scale - scale % 2
    attrs = {"sample_type": "bilinear", "scale": scale, "num_filter": channels, "num_args": 2}
    return Case([data, random.array((channels, 1, kernel, kernel))], attrs)


@case("_contrib_BilinearResize2D")
def resize_to_a_size(random, op):
    attrs = {"height": random.int(1, 9), "width": random.int(1, 9), "align_corners": random.flag()}
    return Case([images(random)], attrs)


@case("_contrib_BilinearResize2D")
def resize_by_a_scale(random, op):
    attrs = {f"scale_{side}": random.pick(0.5, 0.7, 1.3, 2) for side in ("height", "width")}
    attrs |= {"mode": random.pick("size", "odd_scale"), "align_corners": random.flag()}
    return Case([images(random, 2, 10)], attrs)


@case("_contrib_BilinearResize2D")
def resize_by_a_rule(random, op):
    mode = random.pick("like", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up")
    data = images(random, 2)
    like = [random.array((*data.shape[:2], *random.shape(2)))] if mode == "like" else []
    return Case([data, *like], {"mode": mode, "align_corners": random.flag()})


@case("GridGenerator")
def grid_generator(random, op):
    rows, sizes = random.int(1, 3), random.ints(2, 2, 6)
    if random.flag():
        return Case([random.array((rows, 2, *sizes))], {"transform_type": "warp"})
    return Case([random.array((rows, 6))], {"transform_type": "affine", "target_shape": sizes})


@case("BilinearSampler")
def bilinear_sampler(random, op):
    data = images(random)
    return Case([data, random.array((len(data), 2, *random.shape(2)), -1.4, 1.4)])


@case("SpatialTransformer")
def spatial_transformer(random, op):
    data = images(random, 2)
    attrs = {"transform_type": "affine", "sampler_type": "bilinear"}
    attrs["target_shape"] = random.ints(2, 2, 6)
    return Case([data, random.array((len(data), 6), -1, 1)], attrs)

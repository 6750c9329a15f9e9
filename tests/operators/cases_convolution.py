from tests.operators.cases import Case, case


@case("Convolution")
def convolution(random, op):
    rank, groups, no_bias = random.int(1, 3), random.int(1, 2), random.flag()
    channels, filters = groups * random.int(1, 3), groups * random.int(1, 3)
    attrs = {
        "kernel": random.ints(rank, 1, 3),
        "stride": random.ints(rank, 1, 2),
        "pad": random.ints(rank, 0, 2),
        "dilate": random.ints(rank, 1, 2),
        "num_filter": filters,
        "num_group": groups,
        "no_bias": no_bias,
    }
    data = random.array((random.int(1, 3), channels, *random.ints(rank, 5, 8)))
    weight = random.array((filters, channels // groups, *attrs["kernel"]))
    return Case([data, weight] if no_bias else [data, weight, random.array(filters)], attrs)

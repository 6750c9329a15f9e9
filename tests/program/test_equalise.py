"""Scaling channels between convolutions changes no result."""

import numpy as np

from benchmarks.networks import Net
from mxinspect.program.passes import optimise
from mxinspect.program.passes.equalise import equalise, find_links
from tests.program.test_passes import DATA, assert_same_results, lowered


def test_any_gains_leave_the_results_as_they_were():
    net, shape = Net(), (1, 4, 8, 8)
    x = net.add("LeakyReLU", net.conv(DATA, 6, 3, name="by_prelu"), act_type="prelu")
    x = net.relu(net.conv(x, 12, 3, name="forked", num_group=6, no_bias=True))
    pooled = net.add("Pooling", x, kernel=(2, 2), stride=(2, 2), pool_type="max")
    returned = net.conv(net.conv(pooled, 6, 1, name="direct", num_group=3), 4, 1)
    clipped = net.add("clip", net.conv(x, 4, 1), a_min=0, a_max=1)
    before = optimise(lowered([returned, net.conv(returned, 4, 1), net.conv(clipped, 4, 1)], shape))

    links = find_links(before)
    assert list(links) == ["by_prelu_output", "forked_output", "direct_output"]
    random = np.random.default_rng(0)
    gains = {value: random.uniform(0.01, 1, before.types[value].shape[1]) for value in links}
    after = equalise(before, gains)
    assert "forked_weight" in before.constants.keys() - after.constants.keys()
    assert_same_results(before, after, shape)

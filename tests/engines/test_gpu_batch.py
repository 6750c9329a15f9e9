"""The default batch size on a GPU."""

import numpy as np
import pytest

from benchmarks.networks import Net
from mxinspect.engines import gpu_batch
from mxinspect.engines.base import Engine
from mxinspect.engines.devices import Gpu
from mxinspect.engines.network import FP32, Feed, Network
from mxinspect.engines.resources import Resources
from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry
from tests.networks import variable


class Idle(Engine):
    run = find_devices = None
    lanes = 2


def network_of(shape, *heads):
    """Its weights take no memory."""
    graph = Graph(heads)
    shapes = infer_shapes(graph, {"data": shape})
    weights = {
        node.name: np.broadcast_to(np.float32(0), shapes[Entry(node)])
        for node in graph.variables
        if node.name != "data"
    }
    return Network(graph, tuple(head.name for head in heads), weights, {"data": Feed(shape)})


def vgg19(rows):
    net, x = Net(), variable("data")
    for filters, count in ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4)):
        for _ in range(count):
            x = net.relu(net.conv(x, filters, 3))
        x = net.add("Pooling", x, kernel=(2, 2), stride=(2, 2), pool_type="max")
    for _ in range(2):
        x = net.relu(net.add("FullyConnected", x, num_hidden=4096))
    return network_of((rows, 3, 224, 224), x)


@pytest.fixture
def choose(monkeypatch):
    """`choose(network, *sizes)` returns the batch size for cards with these sizes in GiB."""

    def choose_on(network, *sizes, **options):
        cards = [Gpu(index, "", "", size and size << 30) for index, size in enumerate(sizes)]
        monkeypatch.setattr(gpu_batch, "list_cuda_gpus", lambda: cards)
        resources = Resources(devices=tuple(f"cuda:{card.index}" for card in cards), **options)
        return Idle(network, FP32, "cuda:0", resources).batch_size

    return choose_on


def test_vgg19_holds_two_of_its_widest_layers():
    assert gpu_batch.count_peak_activations(vgg19(128)) == 128 * 2 * 64 * 224 * 224  # 3.06 GiB


def test_shortcuts_and_outputs_are_held_until_they_are_needed():
    net = Net()
    early = net.relu(variable("data"))
    late = net.relu(net.relu(net.relu(early)))
    peaks = [
        gpu_batch.count_peak_activations(network_of((1, 10), *heads))
        for heads in ([late], [early, late], [net.add("elemwise_add", early, late)])
    ]
    assert peaks == [20, 30, 30]


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(
    ("sizes", "options", "expected"),
    [
        ([80], {}, 128),
        ([16], {}, 128),
        ([4], {}, 32),
        ([80, 4], {}, 32),
        ([None], {}, 64),
        ([80], {"gpu_memory_fraction": 0.05}, 32),
        ([80], {"gpu_memory_fraction": 0.001}, 1),
        ([4], {"batch_size": 500}, 500),
    ],
)
def test_the_batch_follows_the_cards_memory(choose, rows, sizes, options, expected):
    assert choose(vgg19(rows), *sizes, **options) == expected


@pytest.mark.parametrize(("size", "expected"), [(28, 256), (160, 128), (4000, 1)])
def test_the_batch_shrinks_as_inputs_and_outputs_grow(choose, size, expected):
    assert choose(network_of((1, 3, size, size), Net().relu(variable("data"))), 80) == expected


def test_no_layer_outgrows_32_bit_indices(choose):
    net = Net()
    wide = net.conv(variable("data"), 2**12, 1)
    assert choose(network_of((1, 1, 64, 64), net.conv(wide, 1, 1)), 180) == 64

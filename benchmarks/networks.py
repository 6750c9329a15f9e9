"""Well-known networks with seeded weights, and JPEGs to feed them. Only detectors need MXNet."""

import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mxinspect.checkpoint.write import get_symbol_and_params_paths, write_checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry, Node, create_operator
from mxinspect.types import Array, Shape


class Net:
    """Adds nodes as MXNet's symbol API does, naming them and creating their weights."""

    def __init__(self) -> None:
        self._counts = Counter[str]()

    def add(self, op: str, *inputs: Entry, name: str = "", **attrs: object) -> Entry:
        self._counts[op] += 1
        name = name or f"{op.strip('_').lower()}{self._counts[op]}"
        slots = create_operator(op, {key: str(value) for key, value in attrs.items()}, 0).inputs
        weights = [Entry(Node(f"{name}_{slot}")) for slot in slots[len(inputs) :]]
        return Node.apply(op, name, *inputs, *weights, **attrs)

    def conv(self, x: Entry, filters: int, size: int, stride: int = 1, **attrs: object) -> Entry:
        geometry = {"kernel": (size,) * 2, "stride": (stride,) * 2, "pad": (size // 2,) * 2}
        return self.add("Convolution", x, num_filter=filters, **geometry, **attrs)

    def norm(self, x: Entry, name: str = "") -> Entry:
        return self.add("BatchNorm", x, name=name, fix_gamma=False, eps=2e-5)

    def conv_norm(
        self, x: Entry, filters: int, size: int, stride: int = 1, groups: int = 1
    ) -> Entry:
        return self.norm(self.conv(x, filters, size, stride, num_group=groups, no_bias=True))

    def relu(self, x: Entry) -> Entry:
        return self.add("Activation", x, act_type="relu")

    def classify(self, x: Entry) -> Entry:
        pooled = self.add("Pooling", x, global_pool=True, pool_type="avg", kernel=(1, 1))
        return self.add(
            "FullyConnected", self.add("Flatten", pooled, name="flatten"), num_hidden=1000
        )


def arcface50(net: Net, x: Entry) -> Entry:
    x = net.add("_mul_scalar", net.add("_minus_scalar", x, scalar=127.5), scalar=0.0078125)
    x = net.add("LeakyReLU", net.conv_norm(x, 64, 3), act_type="prelu")
    for filters, units in ((64, 3), (128, 4), (256, 14), (512, 3)):
        for unit in range(units):
            y = net.add("LeakyReLU", net.conv_norm(net.norm(x), filters, 3), act_type="prelu")
            y = net.conv_norm(y, filters, 3, 1 if unit else 2)
            x = net.add("elemwise_add", y, x if unit else net.conv_norm(x, filters, 1, 2))
    x = net.add("Dropout", net.norm(x), p=0.4)
    return net.norm(net.add("FullyConnected", x, name="pre_fc1", num_hidden=512), "fc1")


def vgg16(net: Net, x: Entry) -> Entry:
    for filters, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(count):
            x = net.relu(net.conv(x, filters, 3))
        x = net.add("Pooling", x, kernel=(2, 2), stride=(2, 2), pool_type="max")
    x = net.add("Flatten", x)
    for name in ("fc6", "fc7"):
        x = net.add("Dropout", net.relu(net.add("FullyConnected", x, name=name, num_hidden=4096)))
    return net.add("FullyConnected", x, name="fc8", num_hidden=1000)


def resnet50(net: Net, x: Entry) -> Entry:
    x = net.relu(net.conv_norm(x, 64, 7, 2))
    x = net.add("Pooling", x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max")
    for filters, units in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for unit in range(units):
            stride = 1 if unit or filters == 64 else 2
            y = net.relu(net.conv_norm(x, filters, 1, stride))
            y = net.conv_norm(net.relu(net.conv_norm(y, filters, 3)), 4 * filters, 1)
            shortcut = x if unit else net.conv_norm(x, 4 * filters, 1, stride)
            x = net.relu(net.add("elemwise_add", y, shortcut))
    return net.classify(x)


def mobilenetv2(net: Net, x: Entry) -> Entry:
    def relu6(value: Entry) -> Entry:
        return net.add("clip", value, a_min=0, a_max=6)

    x, channels = relu6(net.conv_norm(x, 32, 3, 2)), 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for filters, units, stride in stages:
        for unit in range(units):
            wide = channels * (1 if filters == 16 else 6)
            y = relu6(net.conv_norm(x, wide, 1))
            y = relu6(net.conv_norm(y, wide, 3, 1 if unit else stride, groups=wide))
            y = net.conv_norm(y, filters, 1)
            x, channels = net.add("elemwise_add", y, x) if unit else y, filters
    return net.classify(relu6(net.conv_norm(x, 1280, 1)))


def mobilefacenet(net: Net, x: Entry) -> Entry:
    def active(value: Entry, filters: int, size: int, stride: int = 1, groups: int = 1) -> Entry:
        normal = net.conv_norm(value, filters, size, stride, groups)
        return net.add("LeakyReLU", normal, act_type="prelu")

    x = net.add("_mul_scalar", net.add("_minus_scalar", x, scalar=127.5), scalar=0.0078125)
    x = active(active(x, 64, 3, 2), 64, 3, groups=64)
    for filters, entry, inner, units in ((64, 128, 128, 4), (128, 256, 256, 6), (128, 512, 256, 2)):
        for unit in range(1 + units):
            wide = inner if unit else entry
            y = active(active(x, wide, 1), wide, 3, 1 if unit else 2, wide)
            y = net.conv_norm(y, filters, 1)
            x = net.add("elemwise_add", y, x) if unit else y
    whole = {"num_filter": 512, "num_group": 512, "kernel": (7, 7), "no_bias": True}
    x = net.norm(net.add("Convolution", active(x, 512, 1), **whole))
    return net.norm(net.add("FullyConnected", x, name="pre_fc1", num_hidden=128), "fc1")


@dataclass(frozen=True)
class Benchmarked:
    build: Callable[[Net, Entry], Entry] | str
    """Or its name in GluonCV."""
    size: int
    layer: str
    preset: str
    batch: int = 16
    """For MXNet."""


NETWORKS = {
    "arcface50": Benchmarked(arcface50, 112, "fc1_output", "insightface"),
    "vgg16": Benchmarked(vgg16, 224, "fc7_output", "gluon"),
    "resnet50": Benchmarked(resnet50, 224, "flatten_output", "gluon"),
    "mobilenetv2": Benchmarked(mobilenetv2, 224, "flatten_output", "gluon"),
    "mobilefacenet": Benchmarked(mobilefacenet, 112, "fc1_output", "insightface"),
    "ssd": Benchmarked("ssd_512_mobilenet1.0_voc", 512, "output1_output", "gluon", 4),
    "faster-rcnn": Benchmarked("faster_rcnn_resnet50_v1b_voc", 600, "output1_output", "gluon", 1),
}


def checkpoint(name: str, folder: Path) -> Path:
    """The prefix of this network's checkpoint, which is built on first use."""
    prefix = folder / name / name
    build, size = NETWORKS[name].build, NETWORKS[name].size
    if all(path.exists() for path in get_symbol_and_params_paths(prefix)):
        return prefix
    shape = 1, 3, size, size
    if isinstance(build, str):
        from benchmarks.gluoncv_networks import export

        export(build, prefix, [shape], pretrained_base=False)
    else:
        graph = Graph((build(Net(), Entry(Node("data"))),))
        save(prefix, graph, seeded_weights(graph, shape), {"data": shape})
    return prefix


def save(prefix: Path, graph: Graph, weights: dict[str, Array], inputs: dict[str, Shape]) -> None:
    write_checkpoint(prefix, graph, weights)
    sidecar = [{"name": name, "shape": shape} for name, shape in inputs.items()]
    prefix.with_name("model-shapes.json").write_text(json.dumps(sidecar))


def seeded_weights(graph: Graph, data: Shape, **others: Shape) -> dict[str, Array]:
    inputs = {"data": data, **others}
    shapes = infer_shapes(graph, inputs)
    random = np.random.default_rng(0)
    return {
        node.name: _seeded(node, graph, shapes[Entry(node)], random)
        for node in graph.variables
        if node.name not in inputs
    }


def _seeded(variable: Node, graph: Graph, shape: Shape, random: np.random.Generator) -> Array:
    """Scaled so that activations neither die nor explode on the way down."""
    layer = graph.readers[variable][0]
    noise = random.standard_normal(shape, np.float32)
    readers = {reader.op for reader in graph.readers[layer]}
    ends_a_branch = readers == {"elemwise_add"} or "broadcast_mul" in readers
    if variable.name.endswith("weight"):
        gain = 0.125 if ends_a_branch else 2
        return noise * np.float32(math.sqrt(gain / math.prod(shape[1:])))
    if variable.name.endswith(("gamma", "var")):
        damped = ends_a_branch or layer.op == "LeakyReLU"
        size = 0.25 if damped and variable.name.endswith("gamma") else 1
        return np.exp(noise / 10) * np.float32(size)
    return noise / 10


def jpeg_folder(folder: Path, count: int) -> Path:
    """A folder of exactly `count` JPEGs of 500×375, as large on disk as photographs are."""
    images = folder / f"jpegs-{count}"
    images.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        path = images / f"{index:07}.jpg"
        if not path.exists():
            path.write_bytes(make_jpeg(index, 500, 375))
    return images


def make_jpeg(seed: int, width: int, height: int) -> bytes:
    """A JPEG of noise at several scales, with as many bytes to a pixel as a photograph has."""
    random = np.random.default_rng(seed)
    octaves = (
        cv2.resize(random.normal(0, spread, (cells, cells, 3)).astype(np.float32), (width, height))
        for cells, spread in ((3, 60), (12, 30), (width // 10, 20), (width // 2, 14))
    )
    return cv2.imencode(".jpg", np.clip(128 + sum(octaves), 0, 255).astype(np.uint8))[1].tobytes()

"""Small checkpoints with seeded weights."""

import numpy as np

from mxinspect.checkpoint.symbol import dump_symbol
from mxinspect.checkpoint.write import write_checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry, Node

SHAPE = (1, 3, 16, 16)


def save_model(folder, heads, with_weights=True, changed=None):
    """Write a checkpoint whose inputs have names that start with `data`, and return its prefix."""
    graph, random = Graph(tuple(heads)), np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    (folder / "model-symbol.json").write_text(dump_symbol(graph))
    if with_weights:
        shapes = infer_shapes(graph, {"data": SHAPE})
        weights = {
            node.name: random.normal(0, 0.1, shapes[Entry(node)]).astype(np.float32)
            for node in graph.variables
            if not node.name.startswith("data")
        }
        kept = {name: x for name, x in (weights | (changed or {})).items() if x is not None}
        write_checkpoint(folder / "model", graph, kept)
        (folder / "model-shapes.json").write_text(f'[{{"name": "data", "shape": {list(SHAPE)}}}]')
    return folder / "model"


def convolve(name, entry):
    weight = Entry(Node(f"{name}_weight"))
    return Node.apply(
        "Convolution", name, entry, weight, kernel=(3, 3), pad=(1, 1), num_filter=8, no_bias=1
    )


def save_residual_network(folder):
    entry = convolve("stem", Entry(Node("data")))
    for unit in (f"unit{index}" for index in range(5)):
        branch = Node.apply(
            "Activation", f"{unit}_relu", convolve(f"{unit}_conv", entry), act_type="relu"
        )
        entry = Node.apply("elemwise_add", f"{unit}_add", entry, branch)
    entry = Node.apply("Pooling", "pool", entry, kernel=(1, 1), global_pool=1, pool_type="avg")
    weight = Entry(Node("fc_weight"))
    entry = Node.apply("FullyConnected", "fc", entry, weight, num_hidden=10, no_bias=1)
    return save_model(folder, [Node.apply("softmax", "scores", entry)])

"""Small models built in memory, so that these tests need neither MXNet nor the corpus."""

import numpy as np

import mxinspect
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node

apply = Node.apply


def variable(name, **attrs):
    return Entry(Node(name, attrs=attrs))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def dense(name, x, width):
    weight = variable(f"{name}_weight")
    return apply("FullyConnected", name, x, weight, num_hidden=width, no_bias=True)


def model_of(*heads, **weights):
    return mxinspect.Model(Checkpoint(Graph(heads), weights))


def forward(model, inputs, **options):
    """The model's outputs, as a list."""
    with mxinspect.Extractor(model, model.list_outputs(), **options) as extractor:
        return list(extractor.forward(inputs).values())

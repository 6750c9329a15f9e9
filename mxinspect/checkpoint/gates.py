"""Joining the arrays that `mx.rnn.save_rnn_checkpoint` stores for each gate of a cell."""

import math
import re
from collections.abc import Mapping

import numpy as np

from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Node
from mxinspect.ndarrays.stored import Stored
from mxinspect.types import Shape

# An LSTM's and a GRU's, in the order of their rows. A plain cell has one gate, with no suffix.
_GATES = (("_i", "_f", "_c", "_o"), ("_r", "_z", "_o"), ("",))


def with_gates_joined(stored: Mapping[str, Stored], graph: Graph) -> dict[str, Stored]:
    """The arrays as the graph's variables want them."""
    joined = dict(stored)
    for variable in graph.variables:
        if variable.name in stored:
            continue
        if names := _gates_of(variable.name, stored):
            rows, *rest = stored[names[0]].shape
            shape = (rows * len(names), *rest)
        elif names := _fused_parts(variable, graph, stored):
            shape = (sum(math.prod(stored[name].shape) for name in names),)
        else:
            continue
        joined[variable.name] = _end_to_end([stored[name] for name in names], shape)
        for name in names:
            joined.pop(name, None)
    return joined


def _gates_of(name: str, stored: Mapping[str, Stored]) -> list[str]:
    """`l0_i2h_weight` is `l0_i2h_i_weight`, `l0_i2h_f_weight` and so on, if all are there."""
    if match := re.fullmatch(r"(.*[ih]2h)(_weight|_bias)", name):
        for gates in _GATES:
            names = [match[1] + gate + match[2] for gate in gates]
            shapes = {stored[each].shape if each in stored else () for each in names}
            if len(shapes) == 1 and all(shapes):
                return names
    return []


def _fused_parts(variable: Node, graph: Graph, stored: Mapping[str, Stored]) -> list[str]:
    """The vector of a fused RNN holds every cell's matrices, and then every cell's biases."""
    rnn = next((node for node in graph.readers[variable] if node.op == "RNN"), None)
    if rnn is None or not variable.name.endswith("parameters"):
        return []
    prefix = variable.name.removesuffix("parameters")
    parts = [
        _gates_of(f"{prefix}{direction}{layer}_{source}_{kind}", stored)
        for kind in ("weight", "bias")
        for layer in range(min(rnn.setting("num_layers"), len(stored)))
        for direction in ("lr" if rnn.setting("bidirectional") else "l")
        for source in ("i2h", "h2h")
    ]
    return [name for part in parts for name in part] if all(parts) else []


def _end_to_end(parts: list[Stored], shape: Shape) -> Stored:
    return Stored(
        shape,
        parts[0].dtype,
        lambda: np.concatenate([part.make().ravel() for part in parts]).reshape(shape),
    )

"""Joining the arrays that `mx.rnn.save_rnn_checkpoint` stores for each gate of a cell."""

import math
import re
from collections.abc import Mapping

import numpy as np

from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Node
from mxinspect.ndarrays.stored import Stored
from mxinspect.types import Shape

# The gate suffixes of an LSTM, a GRU and a plain cell, in the order of their rows.
_GATES = (("_i", "_f", "_c", "_o"), ("_r", "_z", "_o"), ("",))


def join_gates(stored: Mapping[str, Stored], graph: Graph) -> dict[str, Stored]:
    """Return the arrays, with per-gate RNN weights joined into the variables of the graph."""
    joined = dict(stored)
    for variable in graph.variables:
        if variable.name in stored:
            continue
        if names := _find_gate_names(variable.name, stored):
            rows, *rest = stored[names[0]].shape
            shape = (rows * len(names), *rest)
        elif names := _find_fused_rnn_parts(variable, graph, stored):
            shape = (sum(math.prod(stored[name].shape) for name in names),)
        else:
            continue
        joined[variable.name] = _concatenate_lazily([stored[name] for name in names], shape)
        for name in names:
            joined.pop(name, None)
    return joined


def _find_gate_names(name: str, stored: Mapping[str, Stored]) -> list[str]:
    """Return a variable's per-gate names, such as `l0_i2h_f_weight`, if all are stored."""
    if match := re.fullmatch(r"(.*[ih]2h)(_weight|_bias)", name):
        for gates in _GATES:
            names = [match[1] + gate + match[2] for gate in gates]
            shapes = {stored[each].shape if each in stored else () for each in names}
            if len(shapes) == 1 and all(shapes):
                return names
    return []


def _find_fused_rnn_parts(variable: Node, graph: Graph, stored: Mapping[str, Stored]) -> list[str]:
    """Return the names of the arrays in a fused RNN's vector: all matrices, then all biases."""
    rnn = next((node for node in graph.readers[variable] if node.op == "RNN"), None)
    if rnn is None or not variable.name.endswith("parameters"):
        return []
    prefix = variable.name.removesuffix("parameters")
    parts = [
        _find_gate_names(f"{prefix}{direction}{layer}_{source}_{kind}", stored)
        for kind in ("weight", "bias")
        for layer in range(min(rnn.setting("num_layers"), len(stored)))
        for direction in ("lr" if rnn.setting("bidirectional") else "l")
        for source in ("i2h", "h2h")
    ]
    return [name for part in parts for name in part] if all(parts) else []


def _concatenate_lazily(parts: list[Stored], shape: Shape) -> Stored:
    return Stored(
        shape,
        parts[0].dtype,
        lambda: np.concatenate([part.make().ravel() for part in parts]).reshape(shape),
    )

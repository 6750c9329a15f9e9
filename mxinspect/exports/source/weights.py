"""The values of a Program that are known before it runs."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from mxinspect.engines.network import Network
from mxinspect.engines.pytorch.interpreter import fold_constants
from mxinspect.graph.node import Node
from mxinspect.program.program import Program
from mxinspect.types import Array

# A module may store the result of these steps in place of the weight, and it trains the same.
_REARRANGING = frozenset("Cast Concat Gather Identity Reshape Slice Transpose".split())


@dataclass(frozen=True, eq=False)
class Stored:
    """A weight or constant of the generated module."""

    array: Array
    key: Hashable
    """Values with equal keys are one shared tensor, and must stay shared in training."""
    source: str = ""
    """The checkpoint's name for this weight, or for the first weight that it is made from."""
    is_trainable: bool = False


def find_stored_values(network: Network, program: Program) -> dict[str, Stored]:
    """Return the constants, the values computed from them, and the rearranged trainable weights."""
    trainable = _find_trainable_weights(network)
    known = {
        name: Stored(array, name, name, name in trainable)
        if name in program.weights
        else Stored(array, (array.dtype.str, array.shape, array.tobytes()))
        for name, array in program.constants.items()
    }
    steps, firsts = [], dict[Hashable, str]()
    for step in program.steps:
        inputs = [known.get(name) for name in step.inputs if name]
        parts = list(filter(None, inputs))
        is_trainable = any(part.is_trainable for part in parts)
        if len(parts) == len(inputs) and (step.op in _REARRANGING or not is_trainable):
            steps.append(step)
            source = next((part.source for part in parts if part.source), "")
            for index, name in enumerate(step.outputs):
                signature = (step.op, str(step.attrs), index, *(part.key for part in parts))
                known[name] = Stored(
                    np.empty(0), firsts.setdefault(signature, name), source, is_trainable
                )
    results = {name: name for step in steps for name in step.outputs}
    arrays = fold_constants(replace(program, steps=tuple(steps), outputs=results)).constants
    return known | {name: replace(known[name], array=arrays[name]) for name in results}


def _find_trainable_weights(network: Network) -> set[str]:
    """Return the names of the trainable weights. Rounding leaves a quantised network with none."""
    graph = network.graph
    if any(node.operator.is_quantised for node in graph.nodes if node.operator):
        return set()
    floats = {name for name, array in network.weights.items() if array.dtype.kind == "f"}
    return floats & {node.name for node in graph.arguments if not _is_frozen(node)}


def _is_frozen(weight: Node) -> bool:
    rate = weight.attrs.get("__lr_mult__", weight.attrs.get("lr_mult"))
    return rate in ("0", "0.0") or weight.attrs.get("__init__", "").startswith("Constant_")

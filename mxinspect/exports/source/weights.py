"""The values of a Program that are known before it runs."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from mxinspect.engines.network import Network
from mxinspect.engines.pytorch.interpreter import fold_constants
from mxinspect.graph.node import Node
from mxinspect.program.program import Program
from mxinspect.types import Array

# A module may hold the result of these in place of the weight, and trains just the same.
_REARRANGING = frozenset("Cast Concat Gather Identity Reshape Slice Transpose".split())


@dataclass(frozen=True, eq=False)
class Stored:
    array: Array
    key: Hashable
    """Equal for the values that are the same thing, which training must keep so."""
    source: str = ""
    """The checkpoint's name for it, or for the first weight that it is made of."""
    trains: bool = False


def stored_values(network: Network, program: Program) -> dict[str, Stored]:
    """The constants, all that follows from them, and the rearrangements of trained weights."""
    trained = _trained(network)
    known = {
        name: Stored(array, name, name, name in trained)
        if name in program.weights
        else Stored(array, (array.dtype.str, array.shape, array.tobytes()))
        for name, array in program.constants.items()
    }
    steps, firsts = [], dict[Hashable, str]()
    for step in program.steps:
        inputs = [known.get(name) for name in step.inputs if name]
        parts = list(filter(None, inputs))
        trains = any(part.trains for part in parts)
        if len(parts) == len(inputs) and (step.op in _REARRANGING or not trains):
            steps.append(step)
            source = next((part.source for part in parts if part.source), "")
            for index, name in enumerate(step.outputs):
                recipe = (step.op, str(step.attrs), index, *(part.key for part in parts))
                known[name] = Stored(np.empty(0), firsts.setdefault(recipe, name), source, trains)
    results = {name: name for step in steps for name in step.outputs}
    arrays = fold_constants(replace(program, steps=tuple(steps), outputs=results)).constants
    return known | {name: replace(known[name], array=arrays[name]) for name in results}


def _trained(network: Network) -> set[str]:
    """No gradient passes a quantised layer's rounding, so such a network has none."""
    graph = network.graph
    if any(node.operator.is_quantised for node in graph.nodes if node.operator):
        return set()
    floats = {name for name, array in network.weights.items() if array.dtype.kind == "f"}
    return floats & {node.name for node in graph.arguments if not _is_frozen(node)}


def _is_frozen(weight: Node) -> bool:
    rate = weight.attrs.get("__lr_mult__", weight.attrs.get("lr_mult"))
    return rate in ("0", "0.0") or weight.attrs.get("__init__", "").startswith("Constant_")

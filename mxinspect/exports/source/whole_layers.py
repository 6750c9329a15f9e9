"""Translating the layers that lower to many steps, but that torch has one module for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mxinspect.engines.pytorch.recurrent import GATE_ORDERS
from mxinspect.exports.source.literals import call, unless
from mxinspect.exports.source.modules import collect_state, parse_fraction, shorten_epsilon
from mxinspect.exports.source.scope import Scope
from mxinspect.exports.source.statements import Statement
from mxinspect.exports.source.weights import Stored
from mxinspect.graph.node import Node
from mxinspect.program.program import Step


def _translate_rnn(scope: Scope, node: Node, steps: Sequence[Step]) -> Statement | None:
    cells = [step for step in steps if step.op in GATE_ORDERS]
    weights = [scope.stored.get(value) for cell in cells for value in cell.inputs[1:4]]
    if len(cells) != node.setting("num_layers") or None in weights:
        return None
    state = {
        key: x
        for depth, cell in enumerate(cells)
        for key, x in _convert_cell_weights(scope, cell, depth)
    }
    first = cells[0]
    constructor = call(
        f"nn.{first.op}",
        str(state["weight_ih_l0"].array.shape[1]),
        str(first.attrs["hidden_size"]),
        num_layers=unless(1, len(cells)),
        nonlinearity="relu" if node.setting("mode") == "rnn_relu" else None,
        dropout=unless(0, parse_fraction(node.attrs.get("p"), 0)) if len(cells) > 1 else None,
        bidirectional=unless(False, node.setting("bidirectional")),
    )
    arguments = [scope.tensor(first.inputs[0])]
    starts = [_find_stacked_state(scope, value, node) for value in first.inputs[5:]]
    if not all(_is_zero(scope, value) for value in starts):
        arguments.append(_parenthesise([f"{scope.tensor(value)}.contiguous()" for value in starts]))
    output, *finals = (scope.variable(scope.graph.labels[entry]) for entry in node.visible)
    applied = call(scope.add_module(node.name, constructor, state), *arguments)
    return Statement(f"{output}, {_parenthesise(finals or ['_'])}", applied, node.name)


def _convert_cell_weights(scope: Scope, cell: Step, depth: int) -> list[tuple[str, Stored]]:
    """Return one recurrent layer's weights under torch's names, with the gates in torch's order."""
    incoming, recurrent, biases = (scope.stored[value] for value in cell.inputs[1:4])
    halves = [replace(biases, array=half) for half in np.split(biases.array, 2, axis=1)]
    slots = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    order, found = list(GATE_ORDERS[cell.op]), []
    for slot, stored in zip(slots, (incoming, recurrent, *halves), strict=True):
        for way, array in zip(("", "_reverse"), stored.array, strict=False):
            gates = array.reshape(len(order), -1)[order].reshape(array.shape)
            part = replace(stored, array=gates, key=(stored.key, slot, way))
            found.append((f"{slot}_l{depth}{way}", part))
    return found


def _find_stacked_state(scope: Scope, value: str, node: Node) -> str:
    """Return the start state of the whole stack of layers, given that of the first layer."""
    step = scope.program.producers.get(value)
    return step.inputs[0] if step and (step.op, step.layer) == ("Slice", node.name) else value


def _is_zero(scope: Scope, value: str) -> bool:
    step = scope.program.producers.get(value)
    if step and step.op in ("Expand", "Reshape", "Tile"):
        return _is_zero(scope, step.inputs[0])
    numbers = scope.get_numbers(value)
    return numbers is not None and not numbers.any()


def _parenthesise(parts: Sequence[str]) -> str:
    return f"({', '.join(parts)})"


def _translate_group_norm(scope: Scope, node: Node, steps: Sequence[Step]) -> Statement | None:
    data = steps[0].inputs[0]
    state = collect_state(scope, "weight bias", [scope.graph.labels[x] for x in node.inputs[1:]])
    _, channels, *sides = scope.shape(data) or (None, None)
    if not (state and channels and len(node.visible) == 1):
        return None
    groups, eps = node.setting("num_groups") or channels, shorten_epsilon(node.setting("eps"))
    if math.prod(side or 2 for side in sides) * channels == groups:
        return None  # torch refuses to normalise a single number
    if node.op == "InstanceNorm" and 1 <= len(sides) <= 3:
        constructor = call(f"nn.InstanceNorm{len(sides)}d", str(channels), eps=eps, affine=True)
    else:
        constructor = call("nn.GroupNorm", str(groups), str(channels), eps=eps)
    # MXNet 1 has a gamma and a beta for each group, and torch for each channel.
    for slot, stored in state.items():
        array = stored.array.repeat(channels // stored.array.size)
        state[slot] = replace(stored, array=array, key=(stored.key, channels))
    applied = f"{scope.add_module(node.name, constructor, state)}({scope.tensor(data)})"
    return Statement(scope.variable(scope.graph.labels[node.visible[0]]), applied, node.name)


WHOLE_LAYERS: dict[str, Callable[[Scope, Node, Sequence[Step]], Statement | None]] = {
    "GroupNorm": _translate_group_norm,
    "InstanceNorm": _translate_group_norm,
    "RNN": _translate_rnn,
}

"""Translating steps and whole layers into `nn` modules.

A translator returns None if no module suits its step or layer.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mxinspect.engines.pytorch.layers import GATE_ORDERS
from mxinspect.exports.source.literals import call, compact, literal, unless
from mxinspect.exports.source.scope import Scope, are_same_shape
from mxinspect.exports.source.statements import Statement
from mxinspect.exports.source.weights import Stored
from mxinspect.graph.node import Node
from mxinspect.ops.normalisation import BatchNorm
from mxinspect.program.program import Step

_TORCH_EPSILON, _TORCH_MOMENTUM, _MXNET_MOMENTUM = 1e-5, 0.1, 0.9
_NO_BATCHES = Stored(np.zeros((), np.int64), "no batches")


def _collect_state_dict(
    scope: Scope, slots: str, values: Sequence[str]
) -> dict[str, Stored] | None:
    """Return the weights under the `state_dict` keys in `slots`, or None if one is computed."""
    if any(value not in scope.stored for value in values):
        return None
    return {slot: scope.stored[value] for slot, value in zip(slots.split(), values, strict=False)}


def _translate_convolution(scope: Scope, step: Step) -> str | None:
    state, attrs = _collect_state_dict(scope, "weight bias", step.inputs[1:]), step.attrs
    if not state:
        return None
    filters, per_group, *kernel = state["weight"].array.shape
    rank, groups = len(kernel), attrs.get("group", 1)
    pads = attrs.get("pads", (0,) * 2 * rank)
    if pads[:rank] != pads[rank:]:
        return None
    channels = (per_group * groups, filters) if step.op == "Conv" else (filters, per_group * groups)
    constructor = call(
        f"nn.{step.op}{rank}d",
        *map(literal, (*channels, compact(kernel))),
        stride=unless(1, compact(attrs.get("strides", [1]))),
        padding=unless(0, compact(pads[:rank])),
        output_padding=unless(0, compact(attrs.get("output_padding", [0]))),
        dilation=unless(1, compact(attrs.get("dilations", [1]))),
        groups=unless(1, groups),
        bias=unless(True, "bias" in state),
    )
    return _call_module(scope, step, constructor, state)


def _translate_linear(scope: Scope, step: Step) -> str | None:
    state = _collect_state_dict(scope, "weight bias", step.inputs[1:])
    if not state or step.attrs != {"transB": 1}:
        return None
    outputs, inputs = state["weight"].array.shape
    if "bias" in state and state["bias"].array.shape != (outputs,):
        return None
    constructor = call("nn.Linear", str(inputs), str(outputs), bias=unless(True, "bias" in state))
    return _call_module(scope, step, constructor, state)


def _translate_linear_on_last_axis(scope: Scope, step: Step) -> str | None:
    """Translate the Reshape, Gemm and Reshape of a dense layer on the last axis into nn.Linear."""
    product = scope.get_producer(step, "Gemm")
    folding = product and scope.get_producer(product, "Reshape")
    if not (product and folding):
        return None
    before, after = scope.shape(folding.inputs[0]), scope.shape(step.output)
    if not (before and after and are_same_shape(before[:-1], after[:-1])):
        return None
    if after[-1] != (scope.shape(product.inputs[1]) or [0])[0]:
        return None
    unfolded = replace(product, inputs=(folding.inputs[0], *product.inputs[1:]))
    return _translate_linear(scope, unfolded)


def _translate_batch_norm(scope: Scope, step: Step) -> str | None:
    state = _collect_state_dict(scope, "weight bias running_mean running_var", step.inputs[1:])
    rank, node = scope.rank(step.inputs[0]), scope.nodes[step.layer]
    if not state or not rank or rank > 5 or step.attrs["epsilon"] <= 0:
        return None
    # In a loop or a fused layer, the node that holds these weights lies in a subgraph.
    inner = (x for body in node.subgraphs for x in body.nodes if isinstance(x.operator, BatchNorm))
    mean = state["running_mean"].source
    written = next((x for x in inner if x.inputs[3].node.name == mean), node).attrs
    # MXNet's momentum is the share of the old statistics, and torch's that of the new.
    momentum = round(1 - _parse_fraction(written.get("momentum"), _MXNET_MOMENTUM), 9)
    constructor = call(
        f"nn.BatchNorm{max(rank - 2, 1)}d",
        str(state["bias"].array.size),
        eps=_shorten_epsilon(step.attrs["epsilon"]),
        momentum=unless(_TORCH_MOMENTUM, momentum),
    )
    is_frozen = written.get("use_global_stats", "").lower() in ("true", "1")
    state |= {"num_batches_tracked": _NO_BATCHES}
    module = scope.add_module(step.layer, constructor, state, is_frozen)
    return f"{module}({scope.tensor(step.inputs[0])})"


def _translate_layer_norm(scope: Scope, step: Step) -> str | None:
    state = _collect_state_dict(scope, "weight bias", step.inputs[1:])
    if not state or step.attrs["axis"] != -1 or len(step.outputs) > 1:
        return None
    width = str(state["weight"].array.size)
    constructor = call("nn.LayerNorm", width, eps=_shorten_epsilon(step.attrs["epsilon"]))
    return _call_module(scope, step, constructor, state)


def _translate_lrn(scope: Scope, step: Step) -> str:
    size, alpha, beta, k = (step.attrs[key] for key in ("size", "alpha", "beta", "bias"))
    constructor = call("nn.LocalResponseNorm", str(size), alpha=alpha, beta=beta, k=k)
    return _call_module(scope, step, constructor, {})


def _translate_prelu(scope: Scope, step: Step) -> str | None:
    slopes, rank = scope.stored.get(step.inputs[1]), scope.rank(step.inputs[0])
    if not slopes or not rank:
        return None
    count = slopes.array.size
    if count > 1 and slopes.array.shape[1 - rank :] != (count, *[1] * (rank - 2)):
        return None
    flat = replace(slopes, array=slopes.array.reshape(count), key=(slopes.key, "flat"))
    return _call_module(scope, step, f"nn.PReLU({count})", {"weight": flat})


def _translate_embedding(scope: Scope, step: Step) -> str | None:
    table, node = scope.stored.get(step.inputs[0]), scope.nodes[step.layer]
    clipped = scope.program.producers.get(step.inputs[1])  # nn.Embedding takes no negative index
    if not (table and clipped and clipped.op == "Clip" and "embedding" in node.op.lower()):
        return None
    if table.array.dtype.kind != "f":
        return None
    constructor = call("nn.Embedding", *map(str, table.array.shape))
    module = scope.add_module(step.layer, constructor, {"weight": table})
    return f"{module}({scope.tensor(step.inputs[1])})"


def _translate_dropout(scope: Scope, step: Step) -> str | None:
    node = scope.nodes[step.layer]
    share = node.setting("p") if node.op == "Dropout" else 0
    if not 0 < share <= 1 or node.attrs.get("axes", "").strip("()[] "):
        return None
    return _call_module(scope, step, f"nn.Dropout({literal(np.float32(share))})", {})


def _shorten_epsilon(value: float) -> np.float32 | None:
    """Return an epsilon as float32, or None for torch's default. Gluon writes too many digits."""
    return None if np.float32(value) == np.float32(_TORCH_EPSILON) else np.float32(value)


def _parse_fraction(written: str | None, default: float) -> float:
    """Parse an attribute between 0 and 1 that only training uses, and so was never checked."""
    try:
        number = float(str(np.float32(written or default)))
    except ValueError:
        return default
    return number if 0 <= number <= 1 else default


def _call_module(scope: Scope, step: Step, constructor: str, state: dict[str, Stored]) -> str:
    """Register a module for a step, and return the code that calls it on the step's input."""
    return f"{scope.add_module(step.layer, constructor, state)}({scope.tensor(step.inputs[0])})"


def _translate_rnn(scope: Scope, node: Node, steps: Sequence[Step]) -> Statement | None:
    cells = [step for step in steps if step.op in GATE_ORDERS]
    weights = [scope.stored.get(value) for cell in cells for value in cell.inputs[1:4]]
    if len(cells) != node.setting("num_layers") or None in weights:
        return None
    state: dict[str, Stored] = {}
    for depth, cell in enumerate(cells):
        state |= _convert_cell_weights(scope, cell, depth)
    first = cells[0]
    constructor = call(
        f"nn.{first.op}",
        str(state["weight_ih_l0"].array.shape[1]),
        str(first.attrs["hidden_size"]),
        num_layers=unless(1, len(cells)),
        nonlinearity="relu" if node.setting("mode") == "rnn_relu" else None,
        dropout=unless(0, _parse_fraction(node.attrs.get("p"), 0)) if len(cells) > 1 else None,
        bidirectional=unless(False, node.setting("bidirectional")),
    )
    arguments = [scope.tensor(first.inputs[0])]
    starts = [_find_stacked_state(scope, value, node) for value in first.inputs[5:]]
    if not all(_is_constant_zeros(scope, value) for value in starts):
        arguments.append(_parenthesise([f"{scope.tensor(value)}.contiguous()" for value in starts]))
    output, *finals = (scope.variable(scope.graph.labels[entry]) for entry in node.visible)
    applied = call(scope.add_module(node.name, constructor, state), *arguments)
    return Statement(f"{output}, {_parenthesise(finals or ['_'])}", applied, node.name)


def _convert_cell_weights(scope: Scope, cell: Step, depth: int) -> dict[str, Stored]:
    """Return one recurrent layer's weights under torch's names, with the gates in torch's order."""
    incoming, recurrent, biases = (scope.stored[value] for value in cell.inputs[1:4])
    halves = [replace(biases, array=half) for half in np.split(biases.array, 2, axis=1)]
    slots = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    order, found = list(GATE_ORDERS[cell.op]), {}
    for slot, stored in zip(slots, (incoming, recurrent, *halves), strict=True):
        for way, array in zip(("", "_reverse"), stored.array, strict=False):
            gates = array.reshape(len(order), -1)[order].reshape(array.shape)
            key = (stored.key, slot, way)
            found[f"{slot}_l{depth}{way}"] = replace(stored, array=gates, key=key)
    return found


def _find_stacked_state(scope: Scope, value: str, node: Node) -> str:
    """Return the start state of the whole stack of layers, given that of the first layer."""
    step = scope.program.producers.get(value)
    return step.inputs[0] if step and (step.op, step.layer) == ("Slice", node.name) else value


def _is_constant_zeros(scope: Scope, value: str) -> bool:
    """Return whether a value is known to be constant zeros, even if broadcast or reshaped."""
    step = scope.program.producers.get(value)
    if step and step.op in ("Expand", "Reshape", "Tile"):
        return _is_constant_zeros(scope, step.inputs[0])
    numbers = scope.get_numbers(value)
    return numbers is not None and not numbers.any()


def _parenthesise(parts: Sequence[str]) -> str:
    return f"({', '.join(parts)})"


def _translate_group_or_instance_norm(
    scope: Scope, node: Node, steps: Sequence[Step]
) -> Statement | None:
    data = steps[0].inputs[0]
    state = _collect_state_dict(
        scope, "weight bias", [scope.graph.labels[x] for x in node.inputs[1:]]
    )
    _, channels, *sides = scope.shape(data) or (None, None)
    if not (state and channels and len(node.visible) == 1):
        return None
    groups, eps = node.setting("num_groups") or channels, _shorten_epsilon(node.setting("eps"))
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


AS_MODULES: dict[str, Callable[[Scope, Step], str | None]] = {
    "BatchNormalization": _translate_batch_norm,
    "Conv": _translate_convolution,
    "ConvTranspose": _translate_convolution,
    "Gather": _translate_embedding,
    "Gemm": _translate_linear,
    "Identity": _translate_dropout,
    "LRN": _translate_lrn,
    "LayerNormalization": _translate_layer_norm,
    "PRelu": _translate_prelu,
    "Reshape": _translate_linear_on_last_axis,
}
# The layers that lower to many steps, but that torch has one module for.
WHOLE_LAYERS: dict[str, Callable[[Scope, Node, Sequence[Step]], Statement | None]] = {
    "GroupNorm": _translate_group_or_instance_norm,
    "InstanceNorm": _translate_group_or_instance_norm,
    "RNN": _translate_rnn,
}

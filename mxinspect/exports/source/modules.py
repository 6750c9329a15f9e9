"""The steps that become `nn` modules. Each function gives None for one that cannot."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mxinspect.exports.source.literals import call, compact, literal, unless
from mxinspect.exports.source.scope import Scope, are_alike
from mxinspect.exports.source.weights import Stored
from mxinspect.ops.normalisation import BatchNorm
from mxinspect.program.program import Step

_TORCH_EPSILON, _TORCH_MOMENTUM, _MXNET_MOMENTUM = 1e-5, 0.1, 0.9
_NO_BATCHES = Stored(np.zeros((), np.int64), "no batches")


def state_of(scope: Scope, slots: str, values: Sequence[str]) -> dict[str, Stored] | None:
    """None if the network computes one of the values."""
    if any(value not in scope.stored for value in values):
        return None
    return {slot: scope.stored[value] for slot, value in zip(slots.split(), values, strict=False)}


def _convolution(scope: Scope, step: Step) -> str | None:
    state, attrs = state_of(scope, "weight bias", step.inputs[1:]), step.attrs
    if not state:
        return None
    many, per_group, *kernel = state["weight"].array.shape
    rank, groups = len(kernel), attrs.get("group", 1)
    pads = attrs.get("pads", (0,) * 2 * rank)
    if pads[:rank] != pads[rank:]:
        return None
    channels = (per_group * groups, many)[:: 1 if step.op == "Conv" else -1]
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
    return _applied(scope, step, constructor, state)


def _linear(scope: Scope, step: Step) -> str | None:
    state = state_of(scope, "weight bias", step.inputs[1:])
    if not state or step.attrs != {"transB": 1}:
        return None
    outputs, inputs = state["weight"].array.shape
    if "bias" in state and state["bias"].array.shape != (outputs,):
        return None
    constructor = call("nn.Linear", str(inputs), str(outputs), bias=unless(True, "bias" in state))
    return _applied(scope, step, constructor, state)


def _linear_on_last_axis(scope: Scope, step: Step) -> str | None:
    """Lowering folds the other axes into rows, and unfolds them in this Reshape."""
    product = scope.producer(step, "Gemm")
    folding = product and scope.producer(product, "Reshape")
    if not (product and folding):
        return None
    before, after = scope.shape(folding.inputs[0]), scope.shape(step.output)
    if not (before and after and are_alike(before[:-1], after[:-1])):
        return None
    if after[-1] != (scope.shape(product.inputs[1]) or [0])[0]:
        return None
    return _linear(scope, replace(product, inputs=(folding.inputs[0], *product.inputs[1:])))


def _batch_norm(scope: Scope, step: Step) -> str | None:
    state = state_of(scope, "weight bias running_mean running_var", step.inputs[1:])
    rank, node = scope.rank(step.inputs[0]), scope.nodes[step.layer]
    if not state or not rank or rank > 5 or step.attrs["epsilon"] <= 0:
        return None
    # In a loop or a fused layer, the node that holds these weights lies in a subgraph.
    inner = (x for body in node.subgraphs for x in body.nodes if isinstance(x.operator, BatchNorm))
    mean = state["running_mean"].source
    written = next((x for x in inner if x.inputs[3].node.name == mean), node).attrs
    # MXNet's momentum is the share of the old statistics, and torch's that of the new.
    momentum = round(1 - written_share(written.get("momentum"), _MXNET_MOMENTUM), 9)
    constructor = call(
        f"nn.BatchNorm{max(rank - 2, 1)}d",
        str(state["bias"].array.size),
        eps=epsilon(step.attrs["epsilon"]),
        momentum=unless(_TORCH_MOMENTUM, momentum),
    )
    is_frozen = written.get("use_global_stats", "").lower() in ("true", "1")
    state |= {"num_batches_tracked": _NO_BATCHES}
    module = scope.module(step.layer, constructor, state, is_frozen)
    return f"{module}({scope.tensor(step.inputs[0])})"


def _layer_norm(scope: Scope, step: Step) -> str | None:
    state = state_of(scope, "weight bias", step.inputs[1:])
    if not state or step.attrs["axis"] != -1 or len(step.outputs) > 1:
        return None
    width = str(state["weight"].array.size)
    constructor = call("nn.LayerNorm", width, eps=epsilon(step.attrs["epsilon"]))
    return _applied(scope, step, constructor, state)


def _response_norm(scope: Scope, step: Step) -> str:
    size, alpha, beta, k = (step.attrs[key] for key in ("size", "alpha", "beta", "bias"))
    constructor = call("nn.LocalResponseNorm", str(size), alpha=alpha, beta=beta, k=k)
    return _applied(scope, step, constructor, {})


def _prelu(scope: Scope, step: Step) -> str | None:
    slopes, rank = scope.stored.get(step.inputs[1]), scope.rank(step.inputs[0])
    if not slopes or not rank:
        return None
    count = slopes.array.size
    if count > 1 and slopes.array.shape[1 - rank :] != (count, *[1] * (rank - 2)):
        return None
    flat = replace(slopes, array=slopes.array.reshape(count), key=(slopes.key, "flat"))
    return _applied(scope, step, f"nn.PReLU({count})", {"weight": flat})


def _embedding(scope: Scope, step: Step) -> str | None:
    table, node = scope.stored.get(step.inputs[0]), scope.nodes[step.layer]
    clipped = scope.program.producers.get(step.inputs[1])  # nn.Embedding takes no negative index
    if not (table and clipped and clipped.op == "Clip" and "embedding" in node.op.lower()):
        return None
    if table.array.dtype.kind != "f":
        return None
    constructor = call("nn.Embedding", *map(str, table.array.shape))
    module = scope.module(step.layer, constructor, {"weight": table})
    return f"{module}({scope.tensor(step.inputs[1])})"


def _dropout(scope: Scope, step: Step) -> str | None:
    node = scope.nodes[step.layer]
    share = node.setting("p") if node.op == "Dropout" else 0
    if not 0 < share <= 1 or node.attrs.get("axes", "").strip("()[] "):
        return None
    return _applied(scope, step, f"nn.Dropout({literal(np.float32(share))})", {})


def epsilon(value: float) -> np.float32 | None:
    """Gluon writes a float32 with all the digits of a double."""
    return None if np.float32(value) == np.float32(_TORCH_EPSILON) else np.float32(value)


def written_share(written: str | None, default: float) -> float:
    """An attribute that inference ignores was never checked."""
    try:
        number = float(str(np.float32(written or default)))
    except ValueError:
        return default
    return number if 0 <= number <= 1 else default


def _applied(scope: Scope, step: Step, constructor: str, state: dict[str, Stored]) -> str:
    return f"{scope.module(step.layer, constructor, state)}({scope.tensor(step.inputs[0])})"


AS_MODULES: dict[str, Callable[[Scope, Step], str | None]] = {
    "BatchNormalization": _batch_norm,
    "Conv": _convolution,
    "ConvTranspose": _convolution,
    "Gather": _embedding,
    "Gemm": _linear,
    "Identity": _dropout,
    "LRN": _response_norm,
    "LayerNormalization": _layer_norm,
    "PRelu": _prelu,
    "Reshape": _linear_on_last_axis,
}

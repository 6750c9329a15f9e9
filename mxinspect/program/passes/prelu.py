"""Replacing PReLU with operators that ONNX Runtime computes quickly.

Its own PRelu branches on every element. It also has no kernel for the blocked memory layout, so the
feature map is reordered before and after each one.
"""

from dataclasses import replace

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step
from mxinspect.types import Array

_NEGLIGIBLE = np.float32(2**-26)  # too small to change a sum with 1 in float32


def expand_prelu(program: Program, blocked: bool) -> Program:
    """Replace each per-channel PRelu with faster operators."""
    # With `blocked`, the products are depthwise 1×1 convolutions, which keep the blocked layout.
    rewrite = Rewrite(program)
    rescaled: dict[Step, Step] = {}
    for step in program.steps:
        slopes, name = find_channel_slopes(step, rewrite), step.output
        conv = program.only_reader(name)
        if slopes is None:
            rewrite.steps.append(rescaled.get(step, step))
        elif not blocked:
            emit_prelu(rewrite, name, step.inputs[0], slopes.reshape(-1, 1, 1))
        elif conv and conv.op == "Conv" and rewrite.get_parameters(conv):
            rescaled[conv] = _fold_into_convolution(rewrite, conv, step.inputs[0], slopes)
        else:
            kernel = slopes.reshape(-1, 1, 1, 1)
            _emit_as_sum(rewrite, name, step.inputs[0], kernel, "Conv", group=len(slopes))
    return rewrite.finish()


def find_channel_slopes(step: Step, rewrite: Rewrite) -> Array | None:
    """Return one slope for each channel, if the step is a PRelu over a batch of images."""
    if step.op != "PRelu" or not (given := rewrite.get_parameters(step)):
        return None
    kind, slopes = rewrite.program.types.get(step.inputs[0]), given[0]
    channels = kind.shape[1] if kind and len(kind.shape) == 4 else None
    if channels is None or slopes.shape[-3:] != (slopes.size, 1, 1):
        return None
    return np.broadcast_to(slopes.ravel(), channels)


def emit_prelu(rewrite: Rewrite, name: str, x: str, slopes: Array) -> None:
    """Emit PReLU as element-wise steps. `slopes` must broadcast against `x`."""
    if slopes.max() <= 1:
        rewrite.emit("Max", name, x, rewrite.emit("Mul", f"{name}/scaled", x, slopes))
    else:
        _emit_as_sum(rewrite, name, x, slopes, "Mul")


def _emit_as_sum(rewrite: Rewrite, name: str, x: str, slopes: Array, op: str, **attrs: int) -> None:
    """Emit PReLU as slope × x + (1 − slope) × relu(x), multiplying with the operator `op`."""
    positive = rewrite.emit("Relu", f"{name}/positive", x)
    rest = rewrite.emit(op, f"{name}/rest", positive, 1 - slopes, **attrs)
    rewrite.emit("Add", name, rewrite.emit(op, f"{name}/scaled", x, slopes, **attrs), rest)


def _fold_into_convolution(rewrite: Rewrite, conv: Step, x: str, slopes: Array) -> Step:
    """Emit PReLU divided by (1 − slope), and return `conv` with that factor in its weights."""
    # This needs one product fewer than `_emit_as_sum`.
    name, weight = conv.inputs[0], rewrite.constants[conv.inputs[1]]
    factors = np.where(slopes == 1, _NEGLIGIBLE, 1 - slopes)
    kernel = (slopes / factors).reshape(-1, 1, 1, 1)
    scaled = rewrite.emit("Conv", f"{name}/scaled", x, kernel, group=len(slopes))
    rewrite.emit("Add", name, scaled, rewrite.emit("Relu", f"{name}/positive", x))
    by_group = factors.reshape(-1, weight.shape[1], 1, 1)
    rewrite.constants[f"{name}/weight"] = weight * by_group.repeat(len(weight) // len(by_group), 0)
    return replace(conv, inputs=(name, f"{name}/weight", *conv.inputs[2:]))

"""Spelling PReLU with operators that ONNX Runtime computes quickly.

Its own PRelu branches on every element, and has no kernel in the blocked layout, so each one also
costs a reordering of the map before and after.
"""

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step
from mxinspect.types import Array


def expand_prelu(program: Program, blocked: bool) -> Program:
    """With `blocked`, the products are depthwise 1×1 convolutions, which keep that layout."""
    rewrite = Rewrite(program)
    for step in program.steps:
        slopes = channel_slopes(step, rewrite)
        if slopes is None:
            rewrite.steps.append(step)
        elif blocked:
            kernel = slopes.reshape(-1, 1, 1, 1)
            _emit_sum(rewrite, step.output, step.inputs[0], kernel, "Conv", group=len(slopes))
        else:
            emit_prelu(rewrite, step.output, step.inputs[0], slopes.reshape(-1, 1, 1))
    return rewrite.finish()


def channel_slopes(step: Step, rewrite: Rewrite) -> Array | None:
    """One slope for each channel, if the step is a PRelu over a batch of images."""
    if step.op != "PRelu" or not (given := rewrite.parameters(step)):
        return None
    shape, slopes = rewrite.image_shape(step.inputs[0]), given[0]
    if shape is None or slopes.shape[-3:] != (slopes.size, 1, 1):
        return None
    return np.broadcast_to(slopes.ravel(), shape[0])


def emit_prelu(rewrite: Rewrite, name: str, x: str, slopes: Array) -> None:
    """`slopes` broadcast against `x`."""
    if slopes.max() <= 1:
        rewrite.emit("Max", name, x, rewrite.emit("Mul", f"{name}/scaled", x, slopes))
    else:
        _emit_sum(rewrite, name, x, slopes, "Mul")


def _emit_sum(rewrite: Rewrite, name: str, x: str, slopes: Array, times: str, **attrs: int) -> None:
    """slope × x + (1 − slope) × relu(x)."""
    positive = rewrite.emit("Relu", f"{name}/positive", x)
    rest = rewrite.emit(times, f"{name}/rest", positive, 1 - slopes, **attrs)
    rewrite.emit("Add", name, rewrite.emit(times, f"{name}/scaled", x, slopes, **attrs), rest)

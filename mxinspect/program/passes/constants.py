"""Evaluating ahead of time the steps that only rearrange or rescale weights."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program

# Enough to expose weights to the other passes. The engines fold whatever else is constant.
_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Cast": lambda x, to: x.astype(to),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Identity": lambda x: x,
    "Mul": np.multiply,
    "Reshape": np.reshape,
    "Sub": np.subtract,
    "Transpose": lambda x, perm: x.transpose(perm),
}


def fold_constants(program: Program) -> Program:
    rewrite = Rewrite(program)
    for step in program.steps:
        if step.op in _FOLDS and rewrite.constants.keys() >= set(step.inputs):
            operands = [rewrite.constants[name] for name in step.inputs]
            rewrite.constants[step.output] = np.asarray(_FOLDS[step.op](*operands, **step.attrs))
        else:
            rewrite.steps.append(step)
    return rewrite.finish()

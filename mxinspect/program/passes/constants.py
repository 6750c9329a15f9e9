"""Evaluating ahead of time the steps that only rearrange or rescale weights."""

import numpy as np

from mxinspect.program.evaluate import NUMPY_FUNCTIONS
from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program

# These are enough to expose weights to the other passes. The engines fold all other constants.
_FOLDS = {op: NUMPY_FUNCTIONS[op] for op in "Add Concat Identity Mul Reshape Sub Transpose".split()}
_FOLDS["Cast"] = lambda x, to: x.astype(to)


def fold_constants(program: Program) -> Program:
    """Replace the steps that only rearrange or rescale constants with their results."""
    rewrite = Rewrite(program)
    for step in program.steps:
        if step.op in _FOLDS and rewrite.constants.keys() >= set(step.inputs):
            operands = [rewrite.constants[name] for name in step.inputs]
            rewrite.constants[step.output] = np.asarray(_FOLDS[step.op](*operands, **step.attrs))
        else:
            rewrite.steps.append(step)
    return rewrite.finish()

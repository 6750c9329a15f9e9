"""Computing Sigmoid as 1 / (1 + exp(−x)) where its smallest values matter.

ONNX Runtime's kernel has an absolute error of about 1e-7, and so gives 0 below -18. That error is
lost in the sum of the next learned layer, but not in a logarithm, a quotient or a ranked score.
"""

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program

_MAGNIFYING = frozenset({"Div", "Log", "Pow", "Sqrt"})
_SUMMING = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "GRU", "LSTM", "RNN"})


def expand_sigmoid(program: Program) -> Program:
    """Replace each Sigmoid whose small values matter. Ordinary gates keep the fast kernel."""
    sensitive = set(program.outputs.values())
    for step in reversed(program.steps):
        if step.op in _MAGNIFYING or (step.op not in _SUMMING and sensitive & set(step.outputs)):
            sensitive.update(step.inputs)

    rewrite = Rewrite(program)
    for step in program.steps:
        if step.op == "Sigmoid" and (name := step.output) in sensitive:
            one = np.ones((), np.float32)
            negated = rewrite.emit("Neg", f"{name}/-", *step.inputs)
            odds = rewrite.emit("Exp", f"{name}/odds", negated)
            rewrite.emit("Div", name, one, rewrite.emit("Add", f"{name}/total", odds, one))
        else:
            rewrite.steps.append(step)
    return rewrite.finish()

"""Spelling out Sigmoid where its smallest values matter.

ONNX Runtime's kernel is right to about 1e-7 of 1, and so gives 0 below -18. That is lost in the
sum of the next learned layer, but not in a logarithm, a quotient or a score to be ranked.
"""

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program

_MAGNIFYING = frozenset({"Div", "Log", "Pow", "Sqrt"})
_SUMMING = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "GRU", "LSTM", "RNN"})


def expand_sigmoid(program: Program) -> Program:
    """The gates inside an ordinary network keep the fast kernel."""
    exposed = set(program.outputs.values())
    for step in reversed(program.steps):
        if step.op in _MAGNIFYING or (step.op not in _SUMMING and exposed & set(step.outputs)):
            exposed.update(step.inputs)

    rewrite = Rewrite(program)
    for step in program.steps:
        if step.op == "Sigmoid" and (name := step.output) in exposed:
            one = np.ones((), np.float32)
            odds = rewrite.emit(
                "Exp", f"{name}/odds", rewrite.emit("Neg", f"{name}/-", *step.inputs)
            )
            rewrite.emit("Div", name, one, rewrite.emit("Add", f"{name}/total", odds, one))
        else:
            rewrite.steps.append(step)
    return rewrite.finish()

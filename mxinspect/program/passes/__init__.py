"""Rewrites that make a Program faster without changing its results."""

from mxinspect.program.passes.batch_norm import fold_batch_norm
from mxinspect.program.passes.constants import fold_constants
from mxinspect.program.passes.denormals import flush_denormals
from mxinspect.program.program import Program


def optimise(program: Program) -> Program:
    """Apply the rewrites that help on every device. The result uses only standard operators."""
    return flush_denormals(fold_batch_norm(fold_constants(program)))

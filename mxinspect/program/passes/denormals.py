"""Zeroing weights that have decayed to almost nothing.

Arithmetic on denormal numbers is many times slower on some processors. The processor's own
flush-to-zero flag is not used, because it would stay set in the calling program's threads.
"""

from dataclasses import replace

import numpy as np

from mxinspect.program.program import Program
from mxinspect.types import Array

# This is well above the denormals, which start at 1e-38, so that products avoid them too.
_NEGLIGIBLE = np.float32(1e-30)
_WEIGHTED = ("BatchNormalization", "Conv", "ConvTranspose", "Gemm", "PRelu")
_CHUNK = 1 << 16


def flush_denormals(program: Program) -> Program:
    """Zero the weights that are so small that their products could be denormal."""
    constants = dict(program.constants)
    weights = {name for step in program.steps if step.op in _WEIGHTED for name in step.inputs[1:]}
    for name in weights & constants.keys():
        if _has_negligible_values(array := constants[name]):
            constants[name] = np.where(np.abs(array) < _NEGLIGIBLE, array.dtype.type(0), array)
    return replace(program, constants=constants)


def _has_negligible_values(array: Array) -> bool:
    """Return whether an array has tiny non-zero values. Read it in chunks, to avoid a full copy."""
    flat = array.reshape(-1)
    pieces = (np.abs(flat[start : start + _CHUNK]) for start in range(0, flat.size, _CHUNK))
    return any(p.min() < _NEGLIGIBLE and p[p < _NEGLIGIBLE].any() for p in pieces)

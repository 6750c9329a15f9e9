"""Replacing valid steps that OpenCV's DNN module cannot run with plainer ones."""

from dataclasses import replace

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program


def use_plain_steps(program: Program) -> Program:
    """Turn backward slices into Gather, and leave out the axes of a reduction over all of them."""
    rewrite = Rewrite(program)
    for step in program.steps:
        data, numbers = step.inputs[0], rewrite.get_parameters(step) or []
        if step.op == "Slice" and len(numbers) == 4 and numbers[3].item() < 0:
            start, stop, axis, stride = (x.item() for x in numbers)
            positions = np.arange(start, max(stop, -1), stride, np.int64)
            rewrite.emit("Gather", step.output, data, positions, axis=axis)
            continue
        kind = program.types.get(data)
        if step.op.startswith("Reduce") and numbers and kind and len(kind.shape) == numbers[0].size:
            step = replace(step, inputs=(data,))
        rewrite.steps.append(step)
    return rewrite.finish()

"""Folding BatchNorm into the convolution before it."""

from dataclasses import replace

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step
from mxinspect.types import Array


def fold_batch_norm(program: Program) -> Program:
    rewrite = Rewrite(program)
    for step in program.steps:
        conv = program.producers.get(step.inputs[0])
        if (
            conv
            and conv.op == "Conv"
            and program.only_reader(conv.output) is step
            and (affine := find_scale_and_shift(step, rewrite))
            and (parameters := rewrite.get_parameters(conv))
        ):
            (scale, shift), (weight, *bias) = affine, parameters
            names = f"{step.output}/weight", f"{step.output}/bias"
            rewrite.constants[names[0]] = (weight.T * scale).T
            rewrite.constants[names[1]] = sum(bias) * scale + shift
            step = replace(conv, inputs=(conv.inputs[0], *names), outputs=step.outputs)
        rewrite.steps.append(step)
    return rewrite.finish()


def find_scale_and_shift(step: Step, rewrite: Rewrite) -> tuple[Array, Array] | None:
    """Return the per-channel scale and shift of a BatchNorm step with constant parameters."""
    if step.op != "BatchNormalization" or not (parameters := rewrite.get_parameters(step)):
        return None
    gamma, beta, mean, variance = parameters
    with np.errstate(all="ignore"):  # a negative variance gives NaN, as it does in MXNet
        scale = gamma / np.sqrt(variance + np.float32(step.attrs["epsilon"]))
        return scale, beta - mean * scale

"""Folding BatchNorm into the convolution before it."""

from dataclasses import replace

import numpy as np

from mxinspect.program.program import Program


def fold_batch_norm(program: Program) -> Program:
    constants = dict(program.constants)
    steps = dict.fromkeys(program.steps)
    merged = {}
    for conv in program.steps:
        norm = program.only_reader(conv.output)
        if conv.op != "Conv" or norm is None or norm.op != "BatchNormalization":
            continue
        if not all(name in constants for name in (*conv.inputs[1:], *norm.inputs[1:])):
            continue
        weight, *bias = (constants[name] for name in conv.inputs[1:])
        gamma, beta, mean, variance = (constants[name] for name in norm.inputs[1:])
        scale = gamma / np.sqrt(variance + np.float32(norm.attrs["epsilon"]))
        names = (f"{norm.output}/weight", f"{norm.output}/bias")
        constants[names[0]] = (weight.T * scale).T
        constants[names[1]] = (sum(bias) - mean) * scale + beta
        merged[norm] = replace(conv, inputs=(conv.inputs[0], *names), outputs=norm.outputs)
    rewritten = tuple(merged.get(step, step) for step in steps)
    return replace(program, steps=rewritten, constants=constants).pruned()

"""Choosing the steps of a Program that run in 16 bits.

Products do, with the cheap steps between them. Inputs, sums, normalisations and whatever
becomes an index keep 32 bits: fp16 would turn the token id 2049 into 2048.
"""

from dataclasses import replace
from typing import NamedTuple

import torch

from mxinspect.engines.pytorch.interpreter import data_inputs
from mxinspect.program.program import COMPARISONS, Program, Step
from mxinspect.types import Array

_PRODUCTS = frozenset("Conv ConvTranspose GRU Gemm LSTM MatMul RNN".split())
_FOLLOWERS = frozenset(
    """Add BatchNormalization Clip Concat Elu GlobalMaxPool Identity LeakyRelu Max MaxPool Min Mul
    PRelu Relu Reshape Sigmoid Slice Sub Tanh Transpose""".split()
)


class Narrowed(NamedTuple):
    program: Program
    """With casts where the precision changes."""
    constants: set[str]
    """Those to hold in 16 bits."""
    layers: set[str]
    """Those with a step in 16 bits."""


def narrowed(program: Program, dtype: torch.dtype) -> Narrowed:
    constants, exact = dict(program.constants), _becoming_positions(program)
    steps: list[Step] = []
    narrow: set[str] = set()
    converted: set[str] = set()

    def convert(value: str, to: torch.dtype, layer: str) -> str:
        if (value in narrow) == (to == dtype):
            return value
        name = f"{value}/{to}"
        if name not in converted:
            converted.add(name)
            if value in constants:
                constants[name] = constants[value]
            else:
                steps.append(Step("Cast", (value,), (name,), {"to": to}, layer))
        return name

    for step in program.steps:
        # BatchNorm's kernels take 16-bit data with 32-bit statistics.
        data = data_inputs(step)[: 1 if step.op == "BatchNormalization" else None]
        computed = [name for name in data if name not in program.constants]
        is_square = step.op == "Mul" and data[0] == data[1]  # overflows fp16 from 256 on
        follows = step.op in _FOLLOWERS and narrow.issuperset(computed) and not is_square
        is_narrow = (
            (step.op in _PRODUCTS or (follows and bool(computed)))
            and exact.isdisjoint(step.outputs)
            and all(_fits(constants[name], dtype) for name in step.inputs if name in constants)
        )
        inputs = tuple(
            convert(name, dtype if is_narrow and name in data else torch.float32, step.layer)
            if name in data or name in narrow
            else name
            for name in step.inputs
        )
        steps.append(replace(step, inputs=inputs))
        narrow.update(step.outputs if is_narrow else ())

    outputs = {name: convert(value, torch.float32, name) for name, value in program.outputs.items()}
    rewritten = replace(program, steps=tuple(steps), constants=constants, outputs=outputs)
    layers = {step.layer for step in steps if step.output in narrow}
    return Narrowed(rewritten.pruned(), converted & constants.keys(), layers)


def _fits(array: Array, dtype: torch.dtype) -> bool:
    """Whether a constant neither overflows nor, as an epsilon would, vanishes altogether."""
    if array.dtype.kind != "f":
        return True
    largest, limits = max(array.max(initial=0), -array.min(initial=0)), torch.finfo(dtype)
    return bool(largest == 0 or limits.tiny <= largest <= limits.max)


def _becoming_positions(program: Program) -> set[str]:
    """The values from which integers or sampling coordinates are calculated."""
    exact: set[str] = set()
    for step in reversed(program.steps):
        only_orders = step.op in (*COMPARISONS, "ArgMax", "ArgMin", "Shape")
        makes_integers = step.op == "Cast" and step.attrs["to"].kind in "iu"
        passed_on = step.outputs[:1] if step.op == "TopK" else step.outputs
        if makes_integers or (exact.intersection(passed_on) and not only_orders):
            exact.update(filter(None, step.inputs))
        elif step.op == "GridSample":
            exact.add(step.inputs[1])
    return exact

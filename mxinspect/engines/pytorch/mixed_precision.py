"""Choosing the steps of a Program that run in 16 bits.

Matrix products and convolutions do, with the cheap steps between them. Inputs, reductions,
normalisations and values that become indices keep 32 bits: fp16 would round the id 2049.
"""

from dataclasses import replace
from typing import NamedTuple

import torch

from mxinspect.engines.pytorch.interpreter import list_tensor_inputs
from mxinspect.program.program import COMPARISONS, Program, Step
from mxinspect.types import Array

_PRODUCTS = frozenset("Conv ConvTranspose GRU Gemm LSTM MatMul RNN".split())
_CHEAP_OPS = frozenset(
    """Add BatchNormalization Clip Concat Elu GlobalMaxPool Identity LeakyRelu Max MaxPool Min Mul
    PRelu Relu Reshape Sigmoid Slice Sub Tanh Transpose""".split()
)


class MixedPrecision(NamedTuple):
    program: Program
    """The Program with a Cast wherever the precision changes."""
    constants: set[str]
    """The constants to store in 16 bits."""
    layers: set[str]
    """The layers that have a step in 16 bits."""


def to_mixed_precision(program: Program, dtype: torch.dtype) -> MixedPrecision:
    """Rewrite a Program so that the steps that are safe in 16 bits run in `dtype`."""
    constants, exact = dict(program.constants), _find_index_sources(program)
    steps: list[Step] = []
    narrow: set[str] = set()
    converted: set[str] = set()

    def convert(value: str, to: torch.dtype, layer: str) -> str:
        """Return the name of `value` in the dtype `to`, adding a Cast if one is needed."""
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
        data = list_tensor_inputs(step)[: 1 if step.op == "BatchNormalization" else None]
        computed = [name for name in data if name not in program.constants]
        is_square = step.op == "Mul" and data[0] == data[1]  # overflows fp16 from 256 on
        follows = step.op in _CHEAP_OPS and narrow.issuperset(computed) and not is_square
        is_narrow = (
            (step.op in _PRODUCTS or (follows and bool(computed)))
            and exact.isdisjoint(step.outputs)
            and all(_is_representable(constants[x], dtype) for x in step.inputs if x in constants)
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
    return MixedPrecision(rewritten.pruned(), converted & constants.keys(), layers)


def _is_representable(array: Array, dtype: torch.dtype) -> bool:
    """Return whether a constant neither overflows nor underflows to all zeros in `dtype`."""
    if array.dtype.kind != "f":
        return True
    largest, limits = max(array.max(initial=0), -array.min(initial=0)), torch.finfo(dtype)
    return bool(largest == 0 or limits.tiny <= largest <= limits.max)


def _find_index_sources(program: Program) -> set[str]:
    """Return the values from which integers or sampling coordinates are computed."""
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

"""Turning Programs lowered at several image sizes into one that takes any.

An operator's integer constants follow from the shapes of its own inputs. Comparing the lowerings
shows how, and steps that work them out while the network runs then take their place.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mxinspect.program.builder import Builder, Value
from mxinspect.program.dynamic import are_alike, is_reshape_target, merged_types, varies
from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program
from mxinspect.types import Array, Shape

_Axis = tuple[str, int]
"""A value, and one of its axes."""


class ElasticBuilder(Builder):
    """Leaves out no step for being needless at this size, and notes whence each constant came."""

    is_elastic = True

    def __init__(self) -> None:
        super().__init__()
        self._contexts: dict[str, Sequence[Value]] = {}
        self._fed: list[Value] = []

    def constant(self, array: Array) -> Value:
        value = super().constant(array)
        # A layer with no inputs, such as a start state of zeros, follows the network's.
        self._contexts[value.name] = self.sources or self._fed
        return value

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> Value:
        self._fed.append(super().input(name, dtype, shape))
        return self._fed[-1]

    def finish(self, outputs: Mapping[str, Value]) -> Program:
        """A layer may be needed for its shape alone, so none is pruned yet."""
        return self.whole_program(outputs)

    def sizes_behind(self, constant: str) -> dict[_Axis, int]:
        return {
            (self.final_name(value.name), axis): size
            for value in self._contexts.get(constant, ())
            for axis, size in enumerate(value.shape)
        }


class _Formula(NamedTuple):
    """(factor × the product of `axes`, less the size of `less`) // divisor + offset."""

    axes: tuple[_Axis, ...] = ()
    factor: int = 1
    offset: int = 0
    less: _Axis | None = None
    divisor: int = 1


def with_any_size(trials: Sequence[tuple[ElasticBuilder, Program]]) -> Program | None:
    """None when the Programs differ by more than such constants."""
    programs = [program for _, program in trials]
    first = programs[0]
    if not are_alike(programs):
        return None
    formulas = {}
    for name, array in first.constants.items():
        if not varies(name, programs):
            continue
        samples = [program.constants[name] for program in programs]
        if array.dtype != np.int64 or array.ndim > 1 or len({x.shape for x in samples}) > 1:
            return None
        seen = [builder.sizes_behind(name) for builder, _ in trials]
        sizes = {axis: np.array([each[axis] for each in seen]) for axis in seen[0]}
        found = [next(_explain(x, sizes), None) for x in np.reshape(samples, (len(seen), -1)).T]
        if found.count(None) == 1 and is_reshape_target(first, name):
            found[found.index(None)] = _Formula(factor=-1)  # Reshape works it out
        if None in found or name in first.outputs.values():
            return None
        formulas[name] = [formula for formula in found if formula]

    rewrite = Rewrite(replace(first, types=merged_types(programs)))
    for step in first.steps:
        for name in formulas.keys() & set(step.inputs):
            _emit(rewrite, name, formulas.pop(name))
        rewrite.steps.append(step)
    return rewrite.finish()


def _explain(numbers: Array, sizes: Mapping[_Axis, Array]) -> Iterator[_Formula]:
    """The formulas that give these numbers, one for each trial, simplest first."""
    if not np.ptp(numbers):
        yield _Formula(factor=int(numbers[0]))
    moving = [axis for axis, values in sizes.items() if np.ptp(values)]
    for axes in chain(*(combinations(moving, count) for count in (1, 2, 3))):
        product = math.prod(sizes[axis] for axis in axes)
        factor, offset = (round(x) for x in np.polyfit(product, numbers, 1))
        if np.array_equal(factor * product + offset, numbers):
            yield _Formula(axes, factor, offset)
        for divisor in (2, 4, 8):
            if np.array_equal(product // divisor, numbers):
                yield _Formula(axes, divisor=divisor)
    # A centre crop starts at half the difference of two sizes, and ends at half their sum.
    for one, other in combinations(moving, 2):
        if np.array_equal((sizes[one] - sizes[other]) // 2, numbers):
            yield _Formula((one,), less=other, divisor=2)
        if np.array_equal((sizes[one] + sizes[other]) // 2, numbers):
            yield _Formula((one,), -1, less=other, divisor=-2)


def _emit(rewrite: Rewrite, name: str, formulas: Sequence[_Formula]) -> None:
    shape = rewrite.constants.pop(name).shape
    names = (f"{name}/part{number}" for number in range(1000))

    def step(op: str, *operands: str | Sequence[int]) -> str:
        return rewrite.emit(op, next(names), *operands)

    def size(axis: _Axis) -> str:
        return rewrite.emit("Gather", next(names), step("Shape", axis[0]), [axis[1]], axis=0)

    parts: list[str | Sequence[int]] = []
    for axes, factor, offset, less, divisor in formulas:
        value: str | Sequence[int] = [factor]
        for axis in axes:
            value = step("Mul", value, size(axis))
        value = step("Sub", value, size(less)) if less else value
        value = step("Div", value, [divisor]) if divisor != 1 else value
        parts.append(step("Add", value, [offset]) if offset else value)
    joined = rewrite.emit("Concat", next(names) if not shape else name, *parts, axis=0)
    if not shape:
        rewrite.emit("Gather", name, joined, np.array(0, np.int64), axis=0)

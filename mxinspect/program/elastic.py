"""Turning Programs lowered at several image sizes or sequence lengths into one for all.

An operator's integer constants depend on the shapes of its inputs. Comparing the Programs gives a
formula for each constant, and steps that compute the formula at run time replace the constant.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from mxinspect.errors import UnsupportedError
from mxinspect.program.builder import Builder, Value
from mxinspect.program.dynamic import have_same_steps, is_reshape_target, is_varying, merge_types
from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program
from mxinspect.types import Array

_Axis = tuple[str, int]
"""The name of a value, and one of its axes."""


class ElasticBuilder(Builder):
    """Records the same steps at every size, and notes which inputs each constant may depend on."""

    is_elastic = True

    def __init__(self) -> None:
        super().__init__()
        self._sources_by_constant: dict[str, Sequence[Value]] = {}

    def constant(self, array: Array) -> Value:
        """Add a constant, and note the values whose sizes it may depend on."""
        value = super().constant(array)
        # A layer with no inputs, such as a start state of zeros, depends on the network's inputs.
        self._sources_by_constant[value.name] = self.sources or self._inputs
        return value

    def finish(self, outputs: Mapping[str, Value]) -> Program:
        """Return the Program unpruned, since a layer may be needed for its shape alone."""
        return self.finish_unpruned(outputs)

    def get_source_sizes(self, constant: str) -> dict[_Axis, int]:
        """Return the axis sizes of the inputs of the layer that created a constant."""
        return {
            (self.get_final_name(value.name), axis): size
            for value in self._sources_by_constant.get(constant, ())
            for axis, size in enumerate(value.shape)
        }


class _Formula(NamedTuple):
    """(factor × the product of `axes` − the size of `subtracted`) // divisor + offset."""

    axes: tuple[_Axis, ...] = ()
    factor: int = 1
    offset: int = 0
    subtracted: _Axis | None = None
    divisor: int = 1


def check_same_steps(first: Program, other: Program) -> None:
    """Raise UnsupportedError if two Programs differ by more than the values of integer vectors."""
    if not have_same_steps([first, other]):
        # Names are numbered in order, so the first step that differs is at or after the cause.
        pairs = zip(first.steps, other.steps, strict=False)
        step = next((x for x, y in pairs if vars(x) != vars(y)), first.steps[-1])
        raise _build_varying_error(first, step.output)
    for name, array in first.constants.items():
        is_vector = array.dtype == np.int64 and array.ndim <= 1
        has_formula = is_vector and array.shape == other.constants[name].shape
        if not has_formula and is_varying(name, [first, other]):
            raise _build_varying_error(first, name)


def _build_varying_error(program: Program, value: str) -> UnsupportedError:
    steps = [program.producers[value]] if value in program.producers else program.readers[value]
    layer = steps[0].layer if steps else value
    return UnsupportedError(f"The layer {layer} needs different operators for different sizes.")


def with_any_size(trials: Sequence[tuple[ElasticBuilder, Program]]) -> Program:
    """Merge Programs that `check_same_steps` accepts, lowered at several sizes, into one for all.

    Raise UnsupportedError if no formula is found for a constant that differs.
    """
    programs = [program for _, program in trials]
    first = programs[0]
    formulas = {}
    for name in first.constants:
        if not is_varying(name, programs):
            continue
        samples = [program.constants[name] for program in programs]
        seen = [builder.get_source_sizes(name) for builder, _ in trials]
        sizes = {axis: np.array([each[axis] for each in seen]) for axis in seen[0]}
        elements = np.reshape(samples, (len(seen), -1)).T
        found = [next(_find_formulas(numbers, sizes), None) for numbers in elements]
        if found.count(None) == 1 and is_reshape_target(first, name):
            found[found.index(None)] = _Formula(factor=-1)  # Reshape computes this size
        if None in found or name in first.outputs.values():
            raise _build_varying_error(first, name)
        formulas[name] = [formula for formula in found if formula]

    rewrite = Rewrite(replace(first, types=merge_types(programs)))
    for step in first.steps:
        for name in formulas.keys() & set(step.inputs):
            _emit_formulas(rewrite, name, formulas.pop(name))
        rewrite.steps.append(step)
    return rewrite.finish()


def _find_formulas(numbers: Array, sizes: Mapping[_Axis, Array]) -> Iterator[_Formula]:
    """Yield the formulas that give `numbers`, one per trial, from `sizes`, simplest first."""
    if not np.ptp(numbers):
        yield _Formula(factor=int(numbers[0]))
    varying = [axis for axis, values in sizes.items() if np.ptp(values)]
    for axes in chain(*(combinations(varying, count) for count in (1, 2, 3))):
        product = math.prod(sizes[axis] for axis in axes)
        factor, offset = (round(x) for x in np.polyfit(product, numbers, 1))
        if np.array_equal(factor * product + offset, numbers):
            yield _Formula(axes, factor, offset)
        for divisor in (2, 4, 8):
            if np.array_equal(product // divisor, numbers):
                yield _Formula(axes, divisor=divisor)
    # A centre crop starts at half the difference of two sizes, and ends at half their sum.
    for one, other in combinations(varying, 2):
        if np.array_equal((sizes[one] - sizes[other]) // 2, numbers):
            yield _Formula((one,), subtracted=other, divisor=2)
        if np.array_equal((sizes[one] + sizes[other]) // 2, numbers):
            yield _Formula((one,), -1, subtracted=other, divisor=-2)


def _emit_formulas(rewrite: Rewrite, name: str, formulas: Sequence[_Formula]) -> None:
    """Replace the constant `name` with steps that compute it, one formula per element."""
    shape = rewrite.constants.pop(name).shape
    names = (f"{name}/part{number}" for number in range(1000))

    def emit(op: str, *operands: str | Sequence[int]) -> str:
        return rewrite.emit(op, next(names), *operands)

    def emit_size(axis: _Axis) -> str:
        return rewrite.emit("Gather", next(names), emit("Shape", axis[0]), [axis[1]], axis=0)

    parts: list[str | Sequence[int]] = []
    for formula in formulas:
        value: str | Sequence[int] = [formula.factor]
        for axis in formula.axes:
            value = emit("Mul", value, emit_size(axis))
        value = emit("Sub", value, emit_size(formula.subtracted)) if formula.subtracted else value
        value = emit("Div", value, [formula.divisor]) if formula.divisor != 1 else value
        parts.append(emit("Add", value, [formula.offset]) if formula.offset else value)
    joined = rewrite.emit("Concat", next(names) if not shape else name, *parts, axis=0)
    if not shape:
        rewrite.emit("Gather", name, joined, np.array(0, np.int64), axis=0)

"""Turning Programs lowered at fixed batch sizes into one that takes any batch size.

Lowerings work with plain numbers. Comparing their results at several batch sizes shows which
integer constants follow the batch, so no operator has to know that the batch is dynamic.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mxinspect.program.program import Program, Step, TensorType
from mxinspect.types import Array

_BATCH = "/batch_size"


def with_dynamic_batch(programs: Mapping[int, Program], data: str, axis: int) -> Program | None:
    """Merge three or more Programs, keyed by batch size, into one that takes any batch size.

    The batch size is the size of `axis` of the input `data`. Return None if the Programs differ by
    more than integer constants that are linear in the batch size.
    """
    trials = list(programs.values())
    first = trials[0]
    if not have_same_steps(trials):
        return None

    constants = dict(first.constants)
    prologue: list[Step] = []
    for name in first.constants:
        if not is_varying(name, trials):
            continue
        line = _fit_line({rows: program.constants[name] for rows, program in programs.items()})
        if line is None:
            return None
        slope, offset = line
        if np.count_nonzero(slope) == 1 and is_reshape_target(first, name):
            constants[name] = np.where(slope, -1, offset)
            continue
        del constants[name]
        constants |= {f"{name}/slope": slope, f"{name}/offset": offset}
        prologue += [
            Step("Mul", (_BATCH, f"{name}/slope"), (f"{name}/scaled",)),
            Step("Add", (f"{name}/scaled", f"{name}/offset"), (name,)),
        ]

    constants[f"{_BATCH}/axis"] = np.array(axis, dtype=np.int64)
    measure = (
        Step("Shape", (data,), (f"{_BATCH}/shape",)),
        Step("Gather", (f"{_BATCH}/shape", f"{_BATCH}/axis"), (_BATCH,), {"axis": 0}),
    )
    steps = (*measure, *prologue, *first.steps)
    return replace(first, steps=steps, constants=constants, types=merge_types(trials)).pruned()


def have_same_steps(programs: Sequence[Program]) -> bool:
    """Return whether the Programs differ only in their constants and sizes."""
    first, *others = map(_describe_structure, programs)
    return all(other == first for other in others)


def is_varying(constant: str, programs: Sequence[Program]) -> bool:
    """Return whether a constant differs between the Programs."""
    first, *others = (program.constants[constant] for program in programs)
    return not all(_is_identical(first, other) for other in others)


def merge_types(programs: Sequence[Program]) -> dict[str, TensorType]:
    """Return the type of each value, with None for sizes that differ between the Programs."""
    merged = {}
    for name, kind in programs[0].types.items():
        axes = zip(*(program.types[name].shape for program in programs), strict=True)
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)
        merged[name] = TensorType(kind.dtype, shape)
    return merged


def _describe_structure(program: Program) -> object:
    """Return a Program's steps, outputs and ranks in a form that can be compared."""
    steps = [(step.op, step.inputs, step.outputs, step.attrs) for step in program.steps]
    return steps, program.outputs, {name: len(kind.shape) for name, kind in program.types.items()}


def _is_identical(left: Array, right: Array) -> bool:
    return left is right or (left.shape == right.shape and left.tobytes() == right.tobytes())


def _fit_line(samples: Mapping[int, Array]) -> tuple[Array, Array] | None:
    """Return the slope and offset that give a constant from the batch size, if they exist."""
    (rows, array), (next_rows, next_array), *_ = samples.items()
    if array.dtype != np.int64 or any(other.shape != array.shape for other in samples.values()):
        return None
    slope = np.asarray((next_array - array) // (next_rows - rows))
    offset = np.asarray(array - slope * rows)
    fits = all(np.array_equal(slope * size + offset, seen) for size, seen in samples.items())
    return (slope, offset) if fits else None


def is_reshape_target(program: Program, name: str) -> bool:
    """Return whether a constant is used only as a Reshape's shape, so that it may hold a -1."""
    as_target = all(s.op == "Reshape" and s.inputs[0] != name for s in program.readers[name])
    is_result = name in program.outputs.values()
    return as_target and not is_result and bool((program.constants[name] > 0).all())

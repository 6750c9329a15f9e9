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
    """Merge three or more Programs keyed by batch size, the size of `axis` of the input `data`.

    Returns None when they differ by more than integer constants that are linear in the batch.
    """
    first, *_ = trials = list(programs.values())
    if not are_alike(trials):
        return None

    constants = dict(first.constants)
    prologue: list[Step] = []
    for name in first.constants:
        if not varies(name, trials):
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
    return replace(first, steps=steps, constants=constants, types=merged_types(trials)).pruned()


def are_alike(programs: Sequence[Program]) -> bool:
    """Whether they differ in nothing but their constants and sizes."""
    first, *others = map(_outline, programs)
    return all(other == first for other in others)


def varies(constant: str, programs: Sequence[Program]) -> bool:
    first, *others = (program.constants[constant] for program in programs)
    return not all(_same(first, other) for other in others)


def merged_types(programs: Sequence[Program]) -> dict[str, TensorType]:
    return {name: _merge_types([p.types[name] for p in programs]) for name in programs[0].types}


def _outline(program: Program) -> object:
    steps = [(step.op, step.inputs, step.outputs, step.attrs) for step in program.steps]
    return steps, program.outputs, {name: len(kind.shape) for name, kind in program.types.items()}


def _same(left: Array, right: Array) -> bool:
    return left is right or (left.shape == right.shape and left.tobytes() == right.tobytes())


def _fit_line(samples: Mapping[int, Array]) -> tuple[Array, Array] | None:
    (rows, array), (next_rows, next_array), *_ = samples.items()
    if array.dtype != np.int64 or any(other.shape != array.shape for other in samples.values()):
        return None
    slope = np.asarray((next_array - array) // (next_rows - rows))
    offset = np.asarray(array - slope * rows)
    fits = all(np.array_equal(slope * size + offset, seen) for size, seen in samples.items())
    return (slope, offset) if fits else None


def is_reshape_target(program: Program, name: str) -> bool:
    """Whether nothing else sees the constant, so that -1 can stand for one of its sizes."""
    as_target = all(s.op == "Reshape" and s.inputs[0] != name for s in program.readers[name])
    is_result = name in program.outputs.values()
    return as_target and not is_result and bool((program.constants[name] > 0).all())


def _merge_types(types: list[TensorType]) -> TensorType:
    axes = zip(*(kind.shape for kind in types), strict=True)
    return TensorType(types[0].dtype, tuple(s[0] if len(set(s)) == 1 else None for s in axes))

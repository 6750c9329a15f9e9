"""The helper with which every pass copies and changes a Program."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mxinspect.program.builder import Value
from mxinspect.program.program import Program, Step
from mxinspect.types import Array


class Rewrite:
    """A Program being copied step by step. A value redefined under its name keeps its readers."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.constants = dict(program.constants)
        self.steps: list[Step] = []

    def emit(
        self, op: str, output: str, *operands: str | Array | Sequence[int], **attrs: Any
    ) -> str:
        """Append a step. An operand that is not a value's name becomes a constant."""
        inputs = []
        for index, operand in enumerate(operands):
            if not isinstance(operand, str):
                array = operand if isinstance(operand, np.ndarray) else np.array(operand, np.int64)
                operand = f"{output}/{index}"
                self.constants[operand] = array
            inputs.append(operand)
        self.steps.append(Step(op, tuple(inputs), (output,), attrs))
        return output

    def get_parameters(self, step: Step) -> list[Array] | None:
        """Return a step's inputs after the first, if all of them are constants."""
        names = step.inputs[1:]
        return [self.constants[n] for n in names] if self.constants.keys() >= set(names) else None

    def finish(self) -> Program:
        """Return the rewritten Program, without unused steps and constants."""
        return replace(self.program, steps=tuple(self.steps), constants=self.constants).pruned()


def insert_after_input(program: Program, name: str, value: Value, new_name: str) -> Program:
    """Put the steps that compute `value` from an input first. The others then read it instead."""
    front = value.builder.finish({new_name: value.builder.label(value.shaped(()), new_name)})
    rest = (
        replace(step, inputs=tuple(new_name if x == name else x for x in step.inputs))
        for step in program.steps
    )
    return replace(
        program,
        steps=(*front.steps, *rest),
        constants={**front.constants, **program.constants},
        types={**program.types, new_name: program.types[name]},
    )

"""Running a Program step by step on a torch device."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxinspect.engines.pytorch.operators import CONVOLUTIONS, FUNCTIONS, HOST_INPUTS
from mxinspect.program.program import Program, Step
from mxinspect.types import Array

HOST = torch.device("cpu")

Observer = Callable[[Step, Sequence[Any], Sequence[Tensor]], None]
"""A function that is called after each step, with the step, its arguments and its results."""


def as_tensor(array: Array) -> Tensor:
    """Convert an array to a tensor, sharing its memory unless it is read-only or not contiguous."""
    return torch.from_numpy(np.require(array, None, ["C", "A", "W"]))


def list_tensor_inputs(step: Step) -> list[str]:
    """Return the inputs that a step's function takes as tensors."""
    on_host = HOST_INPUTS.get(step.op, ())
    return [name for index, name in enumerate(step.inputs) if name and index not in on_host]


def fold_constants(program: Program, variable: Collection[str] = ()) -> Program:
    """Replace each step that reads only constants with its result, unless one is in `variable`."""
    known = {name: array for name, array in program.constants.items() if name not in variable}
    remaining = []
    for step in program.steps:
        if all(name in known for name in step.inputs if name):
            values = {name: as_tensor(known[name]) for name in step.inputs if name}
            results = _run_step(step, _collect_arguments(step, values), HOST, torch.float32)
            known |= {name: x.numpy() for name, x in zip(step.outputs, results, strict=False)}
        else:
            remaining.append(step)
    constants = {**program.constants, **known}
    return replace(program, steps=tuple(remaining), constants=constants).pruned()


class Interpreter:
    """Runs a Program's steps on tensors that the caller holds.

    Shapes, and the arithmetic on them, stay on the host, so that no step waits for the device.
    The caller supplies the inputs and the constants in `needed_constants`, on the device.
    """

    def __init__(self, program: Program, variable: Collection[str] = ()) -> None:
        self._steps, self._outputs = program.steps, dict(program.outputs)
        constants = program.constants
        fixed = constants.keys() - set(variable)

        self._on_host: set[str] = set()
        read_on_host: set[str] = set()
        read_on_device = set(self._outputs.values())
        for step in self._steps:
            data = list_tensor_inputs(step)
            computed = set(data) - fixed
            if step.op == "Shape":
                self._on_host.update(step.outputs)
                read_on_device.update(computed - self._on_host, fixed.intersection(data))
            elif computed and computed <= self._on_host:
                self._on_host.update(step.outputs)
                read_on_host.update(step.inputs)
            else:
                read_on_device.update(data)
                on_host = HOST_INPUTS.get(step.op, ())
                read_on_host.update(name for i, name in enumerate(step.inputs) if i in on_host)

        self._literals = {name: np.array(constants[name]) for name in read_on_host & fixed}
        self.needed_constants = [x for x in constants if x in read_on_device or x not in fixed]

        last_use = {name: i for i, s in enumerate(self._steps) for name in (*s.inputs, *s.outputs)}
        self._last_used_at: dict[int, list[str]] = defaultdict(list)
        for name in last_use.keys() - self._outputs.values():
            self._last_used_at[last_use[name]].append(name)

    def run(
        self,
        tensors: Mapping[str, Tensor],
        device: torch.device,
        floats: torch.dtype = torch.float32,
        observe: Observer | None = None,
        layout: torch.memory_format = torch.preserve_format,
    ) -> dict[str, Tensor]:
        """Run the Program and return its outputs. `floats` replaces its float32.

        2-D convolutions get their data in `layout`. Left alone, it would stay channels-last from
        the pixels onwards, whatever the layout of the filters.
        """
        values = dict(tensors)

        def read_to_host(name: str) -> Any:
            return self._literals[name] if name in self._literals else values[name]

        def read_to_device(name: str) -> Tensor:
            return values[name].to(device) if name in self._on_host else values[name]

        for index, step in enumerate(self._steps):
            is_host_step = step.output in self._on_host
            read: dict[str, Any] = {name: read_to_host(name) for name in step.inputs if name}
            for name in list_tensor_inputs(step):
                if not is_host_step:
                    read[name] = read_to_device(name)
                elif name in self._literals:
                    read[name] = torch.from_numpy(read[name])
            arguments = _collect_arguments(step, read)
            if step.op in CONVOLUTIONS and arguments[0].ndim == 4:
                arguments[0] = arguments[0].to(memory_format=layout)
            results = _run_step(step, arguments, device, floats)
            if observe:
                observe(step, arguments, results)
            values.update(zip(step.outputs, results, strict=False))
            for name in self._last_used_at.get(index, ()):
                values.pop(name, None)
        return {name: read_to_device(value) for name, value in self._outputs.items()}


def _collect_arguments(step: Step, values: Mapping[str, Any]) -> list[Any]:
    on_host = HOST_INPUTS.get(step.op, ())
    return [
        None if not name else values[name].tolist() if index in on_host else values[name]
        for index, name in enumerate(step.inputs)
    ]


def _run_step(
    step: Step, arguments: Sequence[Any], device: torch.device, floats: torch.dtype
) -> Sequence[Tensor]:
    if step.op == "Cast" and step.attrs["to"] == np.float32:
        return [arguments[0].to(floats)]
    attrs = {"device": device, "floats": floats} if step.op == "Range" else step.attrs
    results = FUNCTIONS[step.op](*arguments, **attrs)
    return [results] if isinstance(results, Tensor) else list(results)

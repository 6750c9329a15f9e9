"""`Scope`: what a spelling may ask about the values of a Program."""

import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from mxinspect.engines.network import Network
from mxinspect.engines.pytorch.marking import get_original_name
from mxinspect.exports.source.literals import Size, literal
from mxinspect.exports.source.members import Loose, Module
from mxinspect.exports.source.weights import Stored, stored_values
from mxinspect.program.program import Program, Step
from mxinspect.program.to_onnx import inferred_types
from mxinspect.types import Array

Sizes = tuple[int | None, ...]

# The steps that make a Program dynamic, which belong to no layer, become arithmetic on sizes.
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Div": operator.floordiv,
    "Gather": lambda sizes, indices, axis: sizes.take(indices.astype(int), axis),
    "Mul": operator.mul,
    "Sub": operator.sub,
}


class Scope:
    def __init__(self, network: Network, program: Program) -> None:
        """The network is marked, and the Program one of its own."""
        self.program, self.graph = program, network.graph
        self.nodes = {node.name: node for node in network.graph.computed if node.operator}
        self.stored = stored_values(network, program)
        self.values: dict[str, str] = {}
        """The value that each `_v` placeholder stands for."""
        self.members: dict[str, Module | Loose] = {}
        """Likewise, for `_m`."""
        self._types = inferred_types(program)
        self._placeholders: dict[Hashable, str] = {}
        self._sizes: dict[str, Array] = {}
        self._originals: dict[str, str] = {}
        for step in program.steps:
            if step.output not in self.stored:
                self._note(step)

    def shape(self, value: str) -> Sizes | None:
        """None if not even the rank is certain."""
        if value in self.stored:
            return self.stored[value].array.shape
        return self._types[value].shape if value in self._types else None

    def rank(self, value: str) -> int | None:
        return None if (shape := self.shape(value)) is None else len(shape)

    def dtype(self, value: str) -> np.dtype[Any] | None:
        if value in self.stored:
            return self.stored[value].array.dtype
        return self._types[value].dtype if value in self._types else None

    def size(self, value: str, axis: int) -> Size | int:
        fixed = (self.shape(value) or ())[axis]
        return Size(f"{self.tensor(value)}.shape[{axis}]") if fixed is None else fixed

    def numbers(self, value: str) -> Array | None:
        """Of a constant, or of sizes: what can be written down with no tensor."""
        stored = self.stored.get(value)
        return stored.array if stored and not stored.trains else self._sizes.get(value)

    def integers(self, value: str) -> list[Any]:
        """Those of a value that has `numbers`. Any may be a Size."""
        numbers = self.numbers(value)
        assert numbers is not None
        return list(numbers.reshape(-1).tolist())

    def producer(self, step: Step, op: str) -> Step | None:
        """The step before this one, if it is of the same layer and such an operator."""
        before = self.program.producers.get(step.inputs[0])
        return before if before and (before.op, before.layer) == (op, step.layer) else None

    @property
    def device(self) -> str:
        return f"device={self.tensor(self.program.inputs[0])}.device"

    def tensor(self, value: str) -> str:
        value = self._originals.get(value, value)
        if value in self._sizes:
            return f"torch.tensor({literal(self._sizes[value])}, {self.device})"
        stored = self.stored.get(value)
        # A trained weight stays one tensor, and `forward` rearranges it.
        if stored and not (stored.trains and value in self.program.producers):
            return self._member(stored.key, Loose(stored, self._title(value, stored)))
        return self.variable(value)

    def operand(self, value: str, beside: str) -> str:
        """A plain number where that means the same in arithmetic with the tensor `beside`."""
        numbers = self.numbers(value)
        if numbers is None or numbers.size != 1 or numbers.dtype == bool:
            return self.tensor(value)
        is_number = self.numbers(beside) is None and numbers.ndim <= (self.rank(beside) or 0)
        return literal(numbers.reshape(())) if is_number else self.tensor(value)

    def variable(self, value: str) -> str:
        placeholder = self._placeholders.setdefault(("value", value), f"_v{len(self.values)}")
        self.values[placeholder] = value
        return placeholder

    def module(
        self, layer: str, constructor: str, state: Mapping[str, Stored], is_frozen: bool = False
    ) -> str:
        """Layers with the same settings and weights share one."""
        name = get_original_name(layer)
        has_weights = any(x.source for x in state.values())
        key = (constructor, is_frozen, has_weights or name, *(x.key for x in state.values()))
        placeholder = self._member(key, Module(constructor, state, is_frozen))
        module = self.members[placeholder]
        assert isinstance(module, Module)
        module.layers.add(name)
        return placeholder

    def _member(self, key: Hashable, member: Module | Loose) -> str:
        placeholder = self._placeholders.setdefault(("member", key), f"_m{len(self.members)}")
        self.members.setdefault(placeholder, member)
        return placeholder

    def _title(self, value: str, stored: Stored) -> str:
        if value in self.program.weights:
            return value
        step = self.program.producers.get(value) or next(iter(self.program.readers[value]), None)
        return f"{get_original_name(step.layer) if step else ''}_constant"

    def _note(self, step: Step) -> None:
        source = step.inputs[0]
        if step.op == "Shape" and (rank := self.rank(source)):
            sizes = [self.size(source, axis) for axis in range(rank)]
            self._sizes[step.output] = np.array(sizes, object)
        elif not step.layer:
            operands = (np.asarray(self.numbers(name)).astype(object) for name in step.inputs)
            self._sizes[step.output] = np.array(_ON_SIZES[step.op](*operands, **step.attrs), object)
        elif step.op in ("Expand", "Reshape") and self._changes_nothing(step):
            self._originals[step.output] = self._originals.get(source, source)

    def _changes_nothing(self, step: Step) -> bool:
        source, wanted = step.inputs
        if (shape := self.shape(source)) is None or self.numbers(wanted) is None:
            return False
        if step.op == "Reshape" and are_alike(shape, self.shape(step.output)):
            return True
        return self.integers(wanted) == [self.size(source, axis) for axis in range(len(shape))]


def are_alike(one: Sizes | None, other: Sizes | None) -> bool:
    """Whether two tensors of as many elements are sure to have the same shape."""
    return one is not None and one == other and one.count(None) <= 1

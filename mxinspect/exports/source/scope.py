"""`Scope`: the shapes, types, constants and placeholders of a Program's values."""

import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from mxinspect.engines.network import TRIAL_ROWS, Network
from mxinspect.engines.pytorch.layer_modules import get_original_name
from mxinspect.exports.source.literals import Size, literal
from mxinspect.exports.source.members import LooseTensor, Member, Module
from mxinspect.exports.source.weights import Stored, find_stored_values
from mxinspect.program.program import Program, Step
from mxinspect.program.to_onnx import infer_types
from mxinspect.types import Array

Sizes = tuple[int | None, ...]

# Steps that belong to no layer compute dynamic sizes. They become Python arithmetic on `Size`.
_SIZE_OPS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Div": operator.floordiv,
    "Gather": lambda sizes, indices, axis: sizes.take(indices.astype(int), axis),
    "Mul": operator.mul,
    "Sub": operator.sub,
}


class Scope:
    def __init__(self, network: Network, program: Program) -> None:
        """Analyse a Program of a network that has been through `mark_layers`."""
        self.program, self.graph = program, network.graph
        self.results = [program.outputs[name] for name in network.names]
        self.nodes = {node.name: node for node in network.graph.computed if node.operator}
        self.stored = find_stored_values(network, program)
        self.values: dict[str, str] = {}
        """The value that each `_v` placeholder stands for."""
        self.members: dict[str, Member] = {}
        """The member that each `_m` placeholder stands for."""
        self._types = infer_types(program)
        self._trial_shapes = None if network.fixed_rows else network.trial_shapes
        self._entries = {label: entry for entry, label in network.graph.labels.items()}
        self._placeholders: dict[Hashable, str] = {}
        self._sizes: dict[str, Array] = {}
        self._originals: dict[str, str] = {}  # the inputs of the steps that change nothing
        for step in program.steps:
            if step.output not in self.stored:
                self._record_trivial_step(step)

    def shape(self, value: str) -> Sizes | None:
        """Return a value's shape, with None for a dynamic size, or None if its rank is unknown."""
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
        """Return the size of a value's axis: a number if it is fixed, or else code to read it."""
        fixed = (self.shape(value) or ())[axis]
        return Size(f"{self.tensor(value)}.shape[{axis}]") if fixed is None else fixed

    def batch_axis(self, value: str) -> int | None:
        """Return the axis of a layer's value whose size is the batch size, if that varies."""
        if not self._trial_shapes or value not in self._entries:
            return None
        shapes = (self._trial_shapes[rows].get(self._entries[value], ()) for rows in TRIAL_ROWS)
        axes = enumerate(zip(*shapes, strict=False))
        return next((axis for axis, sizes in axes if sizes == TRIAL_ROWS), None)

    def get_numbers(self, value: str) -> Array | None:
        """Return the numbers of a constant or of computed sizes, or None for other values."""
        stored = self.stored.get(value)
        return stored.array if stored and not stored.is_trainable else self._sizes.get(value)

    def get_integers(self, value: str) -> list[Any]:
        """Return `get_numbers` as a flat list, whose elements may be Sizes."""
        numbers = self.get_numbers(value)
        assert numbers is not None
        return list(numbers.reshape(-1).tolist())

    def get_producer(self, step: Step, op: str) -> Step | None:
        """Return the step that computes this one's first input, if it is `op` in the same layer."""
        before = self.program.producers.get(step.inputs[0])
        return before if before and (before.op, before.layer) == (op, step.layer) else None

    @property
    def device_argument(self) -> str:
        return f"device={self.tensor(self.program.inputs[0])}.device"

    def tensor(self, value: str) -> str:
        """Return the code for a value as a tensor."""
        value = self._originals.get(value, value)
        if value in self._sizes:
            return f"torch.tensor({literal(self._sizes[value])}, {self.device_argument})"
        stored = self.stored.get(value)
        # A trained weight stays one tensor, and `forward` rearranges it.
        if stored and not (stored.is_trainable and value in self.program.producers):
            return self._add_member(stored.key, self._make_loose_tensor(value, stored))
        return self.variable(value)

    def operand(self, value: str, beside: str) -> str:
        """Return the code for an operand: a plain number, if that acts the same with `beside`."""
        numbers = self.get_numbers(value)
        if numbers is None or numbers.size != 1 or numbers.dtype == bool:
            return self.tensor(value)
        is_number = self.get_numbers(beside) is None and numbers.ndim <= (self.rank(beside) or 0)
        return literal(numbers.reshape(())) if is_number else self.tensor(value)

    def variable(self, value: str) -> str:
        """Return the `_v` placeholder of a value."""
        placeholder = self._placeholders.setdefault(("value", value), f"_v{len(self.values)}")
        self.values[placeholder] = value
        return placeholder

    def add_module(
        self, layer: str, constructor: str, state: Mapping[str, Stored], is_frozen: bool = False
    ) -> str:
        """Return a module's `_m` placeholder. Layers of equal settings and weights share one."""
        name = get_original_name(layer)
        has_weights = any(x.source for x in state.values())
        key = (constructor, is_frozen, has_weights or name, *(x.key for x in state.values()))
        placeholder = self._add_member(key, Module(constructor, state, is_frozen))
        module = self.members[placeholder]
        assert isinstance(module, Module)
        module.layers.add(name)
        return placeholder

    def _add_member(self, key: Hashable, member: Member) -> str:
        placeholder = self._placeholders.setdefault(("member", key), f"_m{len(self.members)}")
        self.members.setdefault(placeholder, member)
        return placeholder

    def _make_loose_tensor(self, value: str, stored: Stored) -> LooseTensor:
        if value in self.program.weights:
            return LooseTensor(stored, value, is_constant=False)
        step = self.program.producers.get(value) or next(iter(self.program.readers[value]), None)
        return LooseTensor(stored, get_original_name(step.layer) if step else "", is_constant=True)

    def _record_trivial_step(self, step: Step) -> None:
        """Record a step that needs no statement, since it computes sizes or changes nothing."""
        source = step.inputs[0]
        if step.op == "Shape" and (rank := self.rank(source)):
            sizes = [self.size(source, axis) for axis in range(rank)]
            self._sizes[step.output] = np.array(sizes, object)
        elif not step.layer:
            operands = (np.asarray(self.get_numbers(name)).astype(object) for name in step.inputs)
            self._sizes[step.output] = np.array(_SIZE_OPS[step.op](*operands, **step.attrs), object)
        elif step.op in ("Expand", "Reshape") and self._is_no_op(step):
            self._originals[step.output] = self._originals.get(source, source)

    def _is_no_op(self, step: Step) -> bool:
        source, wanted = step.inputs
        if (shape := self.shape(source)) is None or self.get_numbers(wanted) is None:
            return False
        if step.op == "Reshape" and are_same_shape(shape, self.shape(step.output)):
            return True
        return self.get_integers(wanted) == [self.size(source, axis) for axis in range(len(shape))]


def are_same_shape(one: Sizes | None, other: Sizes | None) -> bool:
    """Return whether two tensors with equally many elements are sure to have the same shape."""
    return one is not None and one == other and one.count(None) <= 1

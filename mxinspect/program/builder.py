"""Recording a Program, one operator at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mxinspect.program.program import COMPARISONS, ELEMENTWISE, OPERATORS, Program, Step, TensorType
from mxinspect.types import Array, Shape

# A number takes the dtype of the first Value operand, a sequence of integers becomes an int64
# vector, an array becomes a constant unchanged, and None is an omitted input.
Operand: TypeAlias = "Value | Array | Sequence[int] | float | None"


def get_compute_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return the dtype that Programs use for `dtype`: every float type becomes float32."""
    return np.dtype(np.float32) if np.dtype(dtype).kind == "f" else np.dtype(dtype)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the Program being built. Its methods and operators record steps."""

    builder: Builder
    name: str
    dtype: np.dtype[Any]
    known_shape: Shape | None = None

    @property
    def shape(self) -> Shape:
        """The shape. It is known for a layer's inputs, and kept by element-wise steps."""
        # The methods of this class keep it too, except `op`.
        assert self.known_shape is not None, f"{self.name} needs .shaped(...) first"
        return self.known_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def shaped(self, shape: Sequence[int]) -> Value:
        """Return the same value with its shape declared. This records no step."""
        return replace(self, known_shape=tuple(shape))

    def op(self, op: str, *others: Operand, **attrs: Any) -> Value:
        """Record the ONNX operator `op` with this value as its first input."""
        return self.builder.op(op, self, *others, **attrs)

    def like(self, values: ArrayLike) -> Value:
        """Return `values` as a constant of this value's dtype."""
        with np.errstate(all="ignore"):  # a number out of range converts as it does in C
            return self.builder.constant(np.asarray(values).astype(self.dtype))

    def cast(self, dtype: DTypeLike) -> Value:
        """Convert to `dtype`, in which every float type means float32."""
        wanted = get_compute_dtype(dtype)
        return self if wanted == self.dtype else self.op("Cast", to=wanted)

    def reshape(self, shape: Sequence[int]) -> Value:
        """Reshape to `shape`, with no -1. Sizes that follow the batch are made dynamic later."""
        if tuple(shape) == self.known_shape and not self.builder.is_elastic:
            return self
        attrs = {"allowzero": 1} if 0 in shape else {}  # otherwise ONNX reads 0 as "unchanged"
        return self.op("Reshape", shape, **attrs).shaped(shape)

    def flatten(self) -> Value:
        """Reshape to one axis. Unlike MXNet's Flatten, this does not keep the batch axis."""
        return self.reshape([math.prod(self.shape)])

    def expand(self, shape: Sequence[int]) -> Value:
        """Broadcast to `shape`."""
        if tuple(shape) == self.known_shape and not self.builder.is_elastic:
            return self
        return self.op("Expand", shape).shaped(shape)

    def gather(self, indices: Value, axis: int) -> Value:
        axis %= self.ndim
        taken = self.op("Gather", indices, axis=axis)
        return taken.shaped((*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :]))

    def where(self, if_true: Operand, if_false: Operand) -> Value:
        """Select elements by this boolean value. At least one choice must be a Value."""
        return self.op("Where", if_true, if_false)

    def transpose(self, axes: Sequence[int]) -> Value:
        order = [axis % len(axes) for axis in axes]
        if order == sorted(order):
            return self
        moved = self.op("Transpose", perm=order)
        return moved.shaped([self.shape[axis] for axis in order]) if self.known_shape else moved

    def moveaxis(self, source: int, destination: int) -> Value:
        order = list(range(self.ndim))
        order.insert(destination % self.ndim, order.pop(source))
        return self.transpose(order)

    def slice(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
        """Slice one axis, with Python's rules for `start`, `stop` and `step`."""
        axis %= self.ndim
        taken = range(self.shape[axis])[start:stop:step] or range(0)
        may_differ = self.builder.is_elastic and (start or stop or step != 1)
        if taken == range(self.shape[axis]) and not may_differ:
            return self
        # In ONNX a stop of -1 counts from the end, so "before the first" needs another number.
        end = taken.stop if taken.stop >= 0 else np.iinfo(np.int64).min
        sliced = self.op("Slice", [taken.start], [end], [axis], [taken.step])
        return sliced.shaped((*self.shape[:axis], len(taken), *self.shape[axis + 1 :]))

    def reduce(self, op: str, axes: Sequence[int]) -> Value:
        """Apply a Reduce operator, keeping the reduced axes with size 1."""
        if not axes:
            return self
        reduced = sorted(axis % self.ndim for axis in axes)
        kept = [1 if axis in reduced else size for axis, size in enumerate(self.shape)]
        return self.op(op, reduced, keepdims=1).shaped(kept)

    def __neg__(self) -> Value:
        return self.op("Neg")

    def __abs__(self) -> Value:
        return self.op("Abs")

    def __lt__(self, other: Operand) -> Value:
        return self.op("Less", other)

    def __le__(self, other: Operand) -> Value:
        return self.op("LessOrEqual", other)

    def __gt__(self, other: Operand) -> Value:
        return self.op("Greater", other)

    def __ge__(self, other: Operand) -> Value:
        return self.op("GreaterOrEqual", other)

    def __add__(self, other: Operand) -> Value:
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.op("Sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        """Record ONNX's Div, which on integers drops the remainder."""
        return self.op("Div", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self


class Builder:
    """Records ONNX operators and constants, and turns them into a Program."""

    is_elastic = False
    """Whether the same steps must be recorded for all input sizes, so that sizes can be dynamic."""

    def __init__(self) -> None:
        self.layer = ""
        """The name of the MXNet node being lowered. It is the prefix of new values' names."""
        self.sources: Sequence[Value] = ()
        """The inputs of that node."""
        self._inputs: list[Value] = []
        self._steps: list[Step] = []
        self._constants: dict[str, Array] = {}
        self._weights: set[str] = set()
        self._types: dict[str, TensorType] = {}
        self._labels: dict[str, str] = {}
        self._count = 0

    @property
    def step_count(self) -> int:
        return len(self._steps)

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> Value:
        """Add an input to the Program."""
        self._inputs.append(Value(self, name, np.dtype(dtype), shape))
        return self.label(self._inputs[-1], name)

    def weight(self, name: str, array: Array) -> Value:
        """Add a constant that comes from the checkpoint, under its MXNet name."""
        self._weights.add(name)
        self._constants[name] = array
        return self.label(Value(self, name, array.dtype, array.shape), name)

    def constant(self, array: Array) -> Value:
        """Add a constant under a generated name."""
        name = self._make_unique_name("constant")
        self._constants[name] = array
        return Value(self, name, array.dtype, array.shape)

    def integers(self, values: int | Sequence[int]) -> Value:
        """Add an int64 constant. Only these may have values that depend on the batch size."""
        return self.constant(np.array(values, dtype=np.int64))

    def full(self, shape: Sequence[int], fill: float, dtype: DTypeLike) -> Value:
        """Return a value of this shape that is filled with one number."""
        with np.errstate(all="ignore"):
            return self.constant(np.asarray(fill).astype(get_compute_dtype(dtype))).expand(shape)

    def arange(self, count: int) -> Value:
        """Return 0, 1, ..., count - 1 as int64."""
        return self.integers(0).op("Range", count, 1).shaped([count])

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.op("Concat", *parts, axis=axis % len(shape)).shaped(shape)

    def op(self, op: str, *operands: Operand, **attrs: Any) -> Value:
        """Record an ONNX operator that has one output."""
        return self.multi_op(op, 1, *operands, **attrs)[0]

    def multi_op(self, op: str, count: int, *operands: Operand, **attrs: Any) -> list[Value]:
        """Record an ONNX operator that has `count` outputs."""
        typed = operands[1:] if op == "Where" else operands
        lead = next(operand for operand in typed if isinstance(operand, Value))  # sets the dtype
        assert op in OPERATORS, f"{op} is not one of the operators that engines implement"
        values = [self._convert_operand(operand, lead) for operand in operands]
        names = tuple(self._make_unique_name(op) for _ in range(count))
        inputs = tuple(value.name if value else "" for value in values)
        self._steps.append(Step(op, inputs, names, attrs, self.layer))

        shape = None
        if op in ELEMENTWISE and all(value.known_shape is not None for value in values if value):
            shape = np.broadcast_shapes(*(value.shape for value in values if value))
        return [
            Value(self, name, infer_output_dtype(op, index, attrs.get("to", lead.dtype)), shape)
            for index, name in enumerate(names)
        ]

    def label(self, value: Value, name: str) -> Value:
        """Mark `value` as an MXNet layer. Its first label becomes its name in the Program."""
        self._labels.setdefault(value.name, name)
        self._types[value.name] = TensorType(value.dtype, value.shape)
        return value

    def finish(self, outputs: Mapping[str, Value]) -> Program:
        """Return the recorded Program, without the steps that `outputs` do not need."""
        return self.finish_unpruned(outputs).pruned()

    def get_final_name(self, value: str) -> str:
        """Return a value's name in the Program: its layer's label, if it has one."""
        return self._labels.get(value, value)

    def finish_unpruned(self, outputs: Mapping[str, Value]) -> Program:
        def rename(values: Sequence[str]) -> tuple[str, ...]:
            return tuple(map(self.get_final_name, values))

        return Program(
            inputs=tuple(value.name for value in self._inputs),
            outputs={name: self.get_final_name(value.name) for name, value in outputs.items()},
            steps=tuple(
                replace(step, inputs=rename(step.inputs), outputs=rename(step.outputs))
                for step in self._steps
            ),
            constants={self.get_final_name(name): x for name, x in self._constants.items()},
            weights=frozenset(self._weights),
            types={self.get_final_name(name): kind for name, kind in self._types.items()},
        )

    def _make_unique_name(self, stem: str) -> str:
        self._count += 1
        return f"{self.layer}/{stem}:{self._count}"

    def _convert_operand(self, operand: Operand, lead: Value) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand
        if isinstance(operand, np.ndarray):
            return self.constant(operand)
        if isinstance(operand, Sequence):
            return self.integers(operand)
        return lead.like(operand)


def infer_output_dtype(op: str, index: int, usual: DTypeLike) -> np.dtype[Any]:
    """Return the dtype of an operator's output. Most have the `usual` one of their input."""
    if op in COMPARISONS:
        return np.dtype(np.bool_)
    if op in ("ArgMax", "ArgMin", "NonMaxSuppression", "Shape") or (op, index) == ("TopK", 1):
        return np.dtype(np.int64)
    return np.dtype(usual)

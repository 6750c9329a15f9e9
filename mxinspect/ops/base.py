"""The Operator base class, and the registry of operators by MXNet name.

To add an operator, subclass Operator or one of the more specific classes after it, and:

1. Register the class under MXNet's name with `@operator`.
2. Declare MXNet's attributes as annotated class attributes, with MXNet's defaults. An attribute
   without a default is required. attributes.py lists the types that can be parsed.
3. Write `infer_shape`, which gives the output shapes, and `lower`, which translates the operator
   to ONNX operators. Without `lower`, only the mxnet engine can compute it.
4. Override the properties whose defaults do not fit. Use a class attribute without an annotation,
   such as `inputs = ("lhs", "rhs")`, or a property if the value depends on the attributes.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias, TypeVar, get_type_hints

from mxinspect.errors import CheckpointError, UnsupportedError
from mxinspect.ops.attributes import parse
from mxinspect.ops.shapes import UNKNOWN, PartialShapes, check_axis, is_known, unify
from mxinspect.program.builder import Builder, Value
from mxinspect.types import Shape

# Hints to MXNet's optimiser and executor. Any node may have them, as `x` or `__x__`.
HINTS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")

# Attributes with these prefixes choose a GPU kernel. Forks of MXNet added many.
_TUNING = ("cudnn_", "cublas_", "workspace")

# Inputs with these names are learned arrays rather than data.
_WEIGHT_INPUTS = frozenset(
    "weight bias gamma beta parameters min_weight max_weight min_bias max_bias".split()
)

InnerNode: TypeAlias = tuple[str, Mapping[str, str]]
"""The operator's name and the attributes of a node in a subgraph."""


@dataclass(frozen=True)
class Target:
    """The first argument of `Operator.lower`: where to record steps, and the output shapes."""

    builder: Builder
    shapes: Sequence[Shape]
    """The shapes that the outputs must have."""
    bodies: Sequence[Callable[[Sequence[Value]], list[Value]]] = ()
    """For each subgraph, a function that records one run of it: it maps variables to heads."""

    @property
    def shape(self) -> Shape:
        """The shape of the first output."""
        return self.shapes[0]


@dataclass(frozen=True)
class Window:
    """The size of a sliding window, dilation included, and its stride, for each spatial axis."""

    extent: tuple[float, ...]
    stride: tuple[float, ...]


class Operator:
    """One MXNet operator with the values of its attributes."""

    def __init__(self, attrs: Mapping[str, str], inner: Sequence[InnerNode] = ()) -> None:
        """Parse a node's attributes. `inner` lists the nodes of its subgraphs."""
        for key, kind in self.get_attribute_types().items():
            if key in attrs:
                try:
                    setattr(self, key, parse(attrs[key], kind))
                except ValueError as error:
                    raise CheckpointError(f"{key}={attrs[key][:80]!r}: {error}") from None
            elif not hasattr(self, key):
                raise CheckpointError(f"the attribute {key} is required")
        self._raw_attrs = attrs
        # MXNet, too, refuses a kernel and a dilation of different ranks when it loads a graph.
        self.window = self.find_window()

    # Shapes and computation. `*args, **kwargs` lets each subclass name its own inputs.

    def infer_shape(self, *args: Any, **kwargs: Any) -> Shape | list[Shape] | None:
        """Return the output's shape, given one shape for each input.

        For several outputs, return a list with the visible ones first. This is called once the
        shapes of all inputs, except the unread ones, are fully known.
        """
        return None

    def lower(self, *args: Any, **kwargs: Any) -> Value | Sequence[Value]:
        """Record the ONNX operators that compute this operator, and return its outputs.

        The arguments are `out: Target`, then a Value for each input, or None for an unread one.
        """
        raise NotImplementedError

    def infer_parameter_shapes(self, data: Shape) -> PartialShapes:
        """Return the shapes of the inputs after the first. Surplus shapes are ignored."""
        return ()

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        """Return the shapes that the inputs must have, given those known so far.

        Override this if shapes must flow backwards, from an output to an input.
        """
        data = inputs[0] if inputs else None
        return (None, *self.infer_parameter_shapes(data)) if is_known(data) else ()

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        """Return the number of multiply-add operations for inputs of these shapes."""
        return 0

    def find_window(self) -> Window | None:
        """Return the sliding window of the operator, if it has one. It is stored as `window`."""
        return None

    # Inputs, outputs and attributes.

    @property
    def inputs(self) -> Sequence[str]:
        """The names of the inputs, which also fix their number."""
        return ("data",)

    @property
    def auxiliary_inputs(self) -> Sequence[str]:
        """The inputs that MXNet calls auxiliary states, such as BatchNorm's moving mean."""
        return ()

    @property
    def unread_inputs(self) -> Sequence[str]:
        """The inputs that inference does not use, such as the label of a loss."""
        return ()

    @property
    def shape_only_inputs(self) -> Sequence[str]:
        """The inputs of which inference uses only the shape."""
        return ()

    @property
    def outputs(self) -> Sequence[str]:
        """The name suffixes of the visible outputs."""
        return ("output",)

    @property
    def hidden_outputs(self) -> Sequence[str]:
        """The name suffixes of further outputs, which MXNet's `get_internals` leaves out."""
        return ()

    @property
    def ignored_attrs(self) -> Sequence[str]:
        """The attributes that MXNet accepts and that do not affect inference."""
        return ()

    @property
    def summary_attrs(self) -> Sequence[str]:
        """The attributes to show in a one-line summary of the layer."""
        return ()

    # What the operator does with its axes and with the batch.

    @property
    def is_row_wise(self) -> bool:
        """Whether row i of the output (on axis 0) is sure to depend only on row i of the inputs.

        False is always safe: extraction then finds out by running the network.
        """
        return False

    @property
    def channel_axis(self) -> int | None:
        """The output axis that holds the features, if the operator determines it."""
        return None

    @property
    def time_axis(self) -> int | None:
        """The axis of the first input that the operator treats as time."""
        return None

    @property
    def is_quantised(self) -> bool:
        return False

    @property
    def has_batch_range(self) -> bool:
        """Whether it quantises by the whole batch's range, so that rows affect each other."""
        return False

    # The rest is derived from the members above, and seldom overridden.

    @classmethod
    @cache
    def get_attribute_types(cls) -> dict[str, Any]:
        """Return the type of each MXNet attribute that the class declares."""
        return {key: t for key, t in get_type_hints(cls).items() if not hasattr(Operator, key)}

    @property
    def settings(self) -> dict[str, Any]:
        """The value or default of every declared attribute."""
        return {key: getattr(self, key) for key in self.get_attribute_types()}

    @property
    def unrecognised_attrs(self) -> list[str]:
        """The node's attributes that are unknown here, and so might change its result."""
        known = (*self.settings, *self.ignored_attrs)
        if not known:  # as in MXNet, an operator without attributes accepts any
            return []
        return [
            key
            for key in self._raw_attrs
            if key not in known and not key.startswith(("__", *_TUNING)) and not key.endswith(HINTS)
        ]

    @property
    def weights(self) -> Sequence[str]:
        """The inputs that hold learned arrays."""
        return [x for x in self.inputs if x in _WEIGHT_INPUTS or x in self.auxiliary_inputs]

    @property
    def is_lowered(self) -> bool:
        """Whether the operator has a translation to ONNX. Set it to False to disable `lower`."""
        return type(self).lower is not Operator.lower

    def is_row_wise_at(self, rank: int) -> bool:
        """Return `is_row_wise` for a first input of this rank, which resolves a negative axis."""
        resolved = copy(self)
        for key in self.get_attribute_types().keys() & {"axis", "dim"}:
            if isinstance(axis := getattr(self, key), int) and axis < 0:
                setattr(resolved, key, axis + rank)
        return self.is_row_wise or resolved.is_row_wise


class KeepsShape(Operator):
    """An operator whose output has the shape of its first input."""

    def infer_shape(self, data: Shape, *_: Shape) -> Shape:
        return data


class SameShape(KeepsShape):
    """An operator whose inputs and output all have the same shape, such as an element-wise one."""

    is_row_wise = True

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        return [unify([*inputs, outputs[0]])] * len(inputs)


class AlongAxis(Operator):
    """An operator that works along one axis, or on the flattened input if `axis` is None."""

    axis: int | None = None

    summary_attrs: Sequence[str] = ("axis",)

    @property
    def is_row_wise(self) -> bool:
        return (self.axis or 0) > 0  # a negative axis may be axis 0

    def resolve_axis(self, data: Shape) -> tuple[Shape, int]:
        """Return the shape that the operator works on, and its non-negative axis."""
        if self.axis is None:
            return (math.prod(data),), 0
        return data, check_axis(self.axis, len(data))


class Weighted(Operator):
    """A layer with a weight and an optional bias, which it applies to each row."""

    no_bias: bool = False

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "weight") if self.no_bias else ("data", "weight", "bias")

    @property
    def is_row_wise(self) -> bool:
        return True

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        """Also take an unknown batch size from the output, for an unrolled cell's start state."""
        data, output = inputs[0], outputs[0]
        if data and output and len(data) > 1 and data[0] == UNKNOWN:
            data = (output[0], *data[1:])
        return (data, *self.infer_parameter_shapes(data)) if is_known(data) else (data,)


class Unknown(Operator):
    """A placeholder for an operator that is not registered, so that listings still work."""

    def __init__(self, input_count: int, output_count: int) -> None:
        super().__init__({})
        self._input_count, self._output_count = input_count, output_count

    @property
    def inputs(self) -> Sequence[str]:
        return number_names("arg", self._input_count)

    @property
    def outputs(self) -> Sequence[str]:
        return name_outputs(self._output_count)


@dataclass(frozen=True)
class Registration:
    name: str
    """MXNet's canonical name for the operator."""
    kind: type[Operator]


REGISTRY: dict[str, Registration] = {}

_Kind = TypeVar("_Kind", bound=type[Operator])


def operator(name: str, *aliases: str) -> Callable[[_Kind], _Kind]:
    """Return a class decorator that registers an Operator under MXNet's name and its aliases."""

    def register(kind: _Kind) -> _Kind:
        for spelling in (name, *aliases):
            assert spelling not in REGISTRY, f"{spelling} is registered twice"
            REGISTRY[spelling] = Registration(name, kind)
        return kind

    return register


def number_names(stem: str, count: int) -> list[str]:
    """Return `count` names: stem0, stem1, ..."""
    return [f"{stem}{index}" for index in range(count)]


def name_outputs(count: int) -> list[str]:
    """Return MXNet's suffixes for an operator that does not name its outputs."""
    return ["output"] if count == 1 else number_names("output", count)


def check_supported(holds: object, what: str) -> None:
    """Raise UnsupportedError unless `holds`. `lower` uses this to refuse a setting."""
    if not holds:
        raise UnsupportedError(f"{what} is not supported")

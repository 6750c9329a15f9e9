"""The Operator base class and the registry of operators by MXNet name."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias, TypeVar, get_type_hints

from mxinspect.errors import CheckpointError, UnsupportedError
from mxinspect.ops.attributes import parse
from mxinspect.ops.shapes import UNKNOWN, Partial, is_known, unify
from mxinspect.program.builder import Builder, Value
from mxinspect.types import Shape

# Hints to MXNet's optimiser and executor. Any node may carry them, as `x` or `__x__`.
HINTS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")

# Attributes that start like this choose a GPU kernel. Forks of MXNet added many.
_TUNING = ("cudnn_", "cublas_", "workspace")

# Input names that mean a learned array rather than data.
_WEIGHT_INPUTS = frozenset(
    "weight bias gamma beta parameters min_weight max_weight min_bias max_bias".split()
)

InnerNode: TypeAlias = tuple[str, Mapping[str, str]]
"""The operator's name and the attributes of a node in a subgraph."""


@dataclass(frozen=True)
class Target:
    """What a lowering has to produce."""

    builder: Builder
    shapes: Sequence[Shape]
    bodies: Sequence[Callable[[Sequence[Value]], list[Value]]] = ()
    """For each subgraph, a function that records it once: from its variables to its heads."""

    @property
    def shape(self) -> Shape:
        return self.shapes[0]


@dataclass(frozen=True)
class Window:
    """How far an operator looks along each spatial axis, dilation included, and how it moves."""

    extent: tuple[float, ...]
    stride: tuple[float, ...]


class Operator:
    """One MXNet operator with its settings.

    A subclass declares MXNet's attributes as annotated class attributes, with MXNet's defaults;
    one with no default is required. It overrides what differs from the behaviour here, with a
    plain class attribute or, where the answer depends on the settings, a property.
    """

    def __init__(self, attrs: Mapping[str, str], inner: Sequence[InnerNode] = ()) -> None:
        """`inner` are the nodes of its subgraphs."""
        declared = self.declared()
        for key, kind in declared.items():
            if key in attrs:
                try:
                    setattr(self, key, parse(attrs[key], kind))
                except ValueError as error:
                    raise CheckpointError(f"{key}={attrs[key][:80]!r}: {error}") from None
            elif not hasattr(self, key):
                raise CheckpointError(f"the attribute {key} is required")
        self._written = attrs

    @classmethod
    @cache
    def declared(cls) -> dict[str, Any]:
        """The type of each MXNet attribute. Annotating a property of Operator declares none."""
        return {
            key: kind for key, kind in get_type_hints(cls).items() if not hasattr(Operator, key)
        }

    @property
    def inputs(self) -> Sequence[str]:
        """The names of the inputs, which also fixes their number."""
        return ("data",)

    @property
    def outputs(self) -> Sequence[str]:
        """The suffixes of the visible outputs."""
        return ("output",)

    @property
    def hidden(self) -> Sequence[str]:
        """The suffixes of further outputs, which `get_internals` leaves out."""
        return ()

    @property
    def auxiliary(self) -> Sequence[str]:
        """The inputs that training mutates: auxiliary states rather than arguments."""
        return ()

    @property
    def unread(self) -> Sequence[str]:
        """The inputs that inference never looks at, such as a loss's label."""
        return ()

    @property
    def ignored(self) -> Sequence[str]:
        """The attributes that MXNet accepts and that have no bearing on inference."""
        return ()

    @property
    def shown(self) -> Sequence[str]:
        """The attributes worth a place in a one-line summary."""
        return ()

    @property
    def keeps_rows(self) -> bool:
        """Whether row i of the output (axis 0) is sure to depend on row i of the inputs alone.

        False is always safe: extraction then finds out by running the network.
        """
        return False

    def keeps_rows_at(self, rank: int) -> bool:
        """`keeps_rows` for a first input of this rank, which settles what a negative axis means."""
        settled = copy(self)
        for key in self.declared().keys() & {"axis", "dim"}:
            if isinstance(axis := getattr(self, key), int) and axis < 0:
                setattr(settled, key, axis + rank)
        return self.keeps_rows or settled.keeps_rows

    @property
    def shape_only(self) -> Sequence[str]:
        """The inputs of which inference takes the shape, and no value."""
        return ()

    @property
    def is_quantised(self) -> bool:
        return False

    @property
    def measures_batch(self) -> bool:
        """Whether it takes a range from the whole batch, which makes rows depend on each other."""
        return False

    @property
    def channel_axis(self) -> int | None:
        """The output axis that holds features, where the operator decides it."""
        return None

    @property
    def time_axis(self) -> int | None:
        """The axis of the first input that the operator treats as time."""
        return None

    @property
    def window(self) -> Window | None:
        return None

    def infer(self, *inputs: Any, **_: Any) -> Shape | list[Shape] | None:
        """The output shapes, visible ones first, once those of all read inputs are known."""
        return None

    def parameter_shapes(self, data: Shape) -> Sequence[Partial]:
        """The shapes that the inputs after the first must have. Any beyond the last are dropped."""
        return ()

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        """What is known so far demands of each input. This is how shapes flow backwards."""
        return (None, *self.parameter_shapes(inputs[0])) if inputs and is_known(inputs[0]) else ()

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 0

    def lower(self, *target_and_inputs: Any, **_: Any) -> Value | Sequence[Value]:
        """`lower(out: Target, *inputs: Value)`: record the operator. Unread inputs are None."""
        raise NotImplementedError

    @property
    def is_lowered(self) -> bool:
        """Set this to False where an inherited `lower` does not apply."""
        return type(self).lower is not Operator.lower

    @property
    def weights(self) -> Sequence[str]:
        """The inputs that hold learned arrays."""
        return [name for name in self.inputs if name in _WEIGHT_INPUTS or name in self.auxiliary]

    @property
    def settings(self) -> dict[str, Any]:
        """Every attribute that bears on inference, with the value in force."""
        return {key: getattr(self, key) for key in self.declared()}

    @property
    def unrecognised(self) -> list[str]:
        """The attributes written on the node that might change its result in an unknown way."""
        known = (*self.settings, *self.ignored)
        if not known:  # as in MXNet, an operator without settings accepts anything
            return []
        return [
            key
            for key in self._written
            if key not in known and not key.startswith(("__", *_TUNING)) and not key.endswith(HINTS)
        ]


class SameShape(Operator):
    """An operator whose inputs and output all have one shape, whichever of them is known."""

    keeps_rows = True

    def infer(self, data: Shape, *_: Shape) -> Shape:
        return data

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        return [unify([*inputs, outputs[0]])] * len(inputs)


class Weighted(Operator):
    """A layer with a weight and an optional bias, which it applies to each row."""

    no_bias: bool = False

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "weight") if self.no_bias else ("data", "weight", "bias")

    @property
    def keeps_rows(self) -> bool:
        return True

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        # The start state of an unrolled cell learns its batch size from the output.
        data, output = inputs[0], outputs[0]
        if data and output and len(data) > 1 and data[0] == UNKNOWN:
            data = (output[0], *data[1:])
        return (data, *self.parameter_shapes(data)) if is_known(data) else (data,)


class Unknown(Operator):
    """Stands in for an operator that is not registered, so that listings still work."""

    def __init__(self, input_count: int, output_count: int) -> None:
        super().__init__({})
        self._input_count, self._output_count = input_count, output_count

    @property
    def inputs(self) -> Sequence[str]:
        return numbered("arg", self._input_count)

    @property
    def outputs(self) -> Sequence[str]:
        return output_names(self._output_count)


@dataclass(frozen=True)
class Registration:
    name: str
    """MXNet's canonical name."""
    kind: type[Operator]


REGISTRY: dict[str, Registration] = {}

_Kind = TypeVar("_Kind", bound=type[Operator])


def operator(name: str, *aliases: str) -> Callable[[_Kind], _Kind]:
    """Register a class under MXNet's name for it and its aliases."""

    def register(kind: _Kind) -> _Kind:
        for spelling in (name, *aliases):
            assert spelling not in REGISTRY, f"{spelling} is registered twice"
            REGISTRY[spelling] = Registration(name, kind)
        return kind

    return register


def numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{index}" for index in range(count)]


def output_names(count: int) -> list[str]:
    """MXNet's suffixes for an operator that does not name its outputs."""
    return ["output"] if count == 1 else numbered("output", count)


def supported(holds: object, what: str) -> None:
    """Refuse, in a lowering, a setting that it does not handle."""
    if not holds:
        raise UnsupportedError(f"{what} is not supported")

"""The base of quantised operators, which also take and return the ranges of their tensors."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from mxinspect.ops.base import Operator, Target
from mxinspect.ops.integers import Range, pair_ranges, quantise_to
from mxinspect.ops.numerics import as_float32
from mxinspect.ops.shapes import PartialShapes
from mxinspect.program.builder import Value

Values: TypeAlias = Sequence[Value]
Ranges: TypeAlias = Sequence[Range]

_BOUND_SHAPE = (1,)


def prefix_min_max(*names: str) -> list[str]:
    """Return min_NAME and max_NAME for each name."""
    return [f"{end}_{name}" for name in names for end in ("min", "max")]


def suffix_min_max(*names: str) -> list[str]:
    """Return NAME_min and NAME_max for each name."""
    return [f"{name}_{end}" for name in names for end in ("min", "max")]


class Ranged(Operator):
    """A mixin that adds range inputs and outputs to the operator after it among the bases."""

    min_calib_range: float | None = None
    max_calib_range: float | None = None

    is_row_wise = False  # without calibration, a range depends on the whole batch

    @property
    def operand_inputs(self) -> Sequence[str]:
        """The names of the inputs that the unquantised operator has."""
        return super().inputs

    @property
    def range_inputs(self) -> Sequence[str]:
        """The names of the inputs that hold minimums and maximums."""
        return prefix_min_max(*self.operand_inputs)

    @property
    def inputs(self) -> Sequence[str]:
        return (*self.operand_inputs, *self.range_inputs)

    @property
    def outputs(self) -> Sequence[str]:
        return ("output", *prefix_min_max("output"))

    @property
    def hidden_outputs(self) -> Sequence[str]:
        return ()

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        count = len(self.operand_inputs)
        required = [*super().infer_input_shapes(inputs[:count], outputs), *[None] * count]
        return [*required[:count], *[_BOUND_SHAPE] * len(self.range_inputs)]

    def infer_shape(self, *inputs: Any, **_: Any) -> Any:
        shapes = super().infer_shape(*inputs[: len(self.operand_inputs)])
        return [shapes[0] if isinstance(shapes, list) else shapes, _BOUND_SHAPE, _BOUND_SHAPE]

    @property
    def is_quantised(self) -> bool:
        return True

    @property
    def is_calibrated(self) -> bool:
        return self.min_calib_range is not None and self.max_calib_range is not None

    def get_calibrated_range(self, out: Target) -> Range:
        ends = self.min_calib_range, self.max_calib_range
        return Range(*(out.builder.constant(np.array([end], np.float32)) for end in ends))

    def lower(self, *target_and_inputs: Any, **_: Any) -> Any:
        """Split the inputs into operands and ranges, and pass them to `lower_quantised`."""
        out, *inputs = target_and_inputs
        count = len(self.operand_inputs)
        return self.lower_quantised(out, inputs[:count], pair_ranges(inputs[count:]))

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        """Record the quantised operator, and return its result, minimum and maximum."""
        # By default the unquantised operator is applied to the integers, and the range is kept.
        (data,), (bounds,) = operands, ranges
        return quantise_to(self.lower_base(out, as_float32(data)), data.dtype), *bounds

    def lower_base(self, out: Target, *operands: Value) -> Value:
        """Record the unquantised operator, and return its first output."""
        results = super().lower(out, *operands)
        return (results if isinstance(results, Value) else results[0]).shaped(out.shape)

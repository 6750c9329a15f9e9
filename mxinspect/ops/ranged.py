"""The base of quantised operators: ordinary ones that also take, and give, their ranges."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from mxinspect.ops.base import Operator, Target
from mxinspect.ops.integers import Range, pairs, stored
from mxinspect.ops.numerics import real
from mxinspect.ops.shapes import Partial
from mxinspect.program.builder import Value

Ranges: TypeAlias = Sequence[Range]

_BOUND = (1,)


def prefixed(*names: str) -> list[str]:
    return [f"{end}_{name}" for name in names for end in ("min", "max")]


def suffixed(*names: str) -> list[str]:
    return [f"{name}_{end}" for name in names for end in ("min", "max")]


class Ranged(Operator):
    """Goes before the ordinary operator among the bases, and wraps its names and shape rules."""

    min_calib_range: float | None = None
    max_calib_range: float | None = None

    keeps_rows = False  # without calibration, a range depends on the whole batch

    @property
    def operands(self) -> Sequence[str]:
        return super().inputs

    @property
    def ranges(self) -> Sequence[str]:
        return prefixed("data")

    @property
    def inputs(self) -> Sequence[str]:
        return (*self.operands, *self.ranges)

    @property
    def outputs(self) -> Sequence[str]:
        return ("output", *prefixed("output"))

    @property
    def hidden(self) -> Sequence[str]:
        return ()

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        count = len(self.operands)
        demanded = [*super().infer_inputs(inputs[:count], outputs), *[None] * count]
        return [*demanded[:count], *[_BOUND] * len(self.ranges)]

    def infer(self, *inputs: Any, **_: Any) -> Any:
        shapes = super().infer(*inputs[: len(self.operands)])
        return [shapes[0] if isinstance(shapes, list) else shapes, _BOUND, _BOUND]

    @property
    def is_quantised(self) -> bool:
        return True

    @property
    def is_calibrated(self) -> bool:
        return self.min_calib_range is not None and self.max_calib_range is not None

    def calibrated_range(self, out: Target) -> Range:
        ends = self.min_calib_range, self.max_calib_range
        return Range(*(out.builder.constant(np.array([end], np.float32)) for end in ends))

    def lower(self, *target_and_inputs: Any, **_: Any) -> Any:
        out, *inputs = target_and_inputs
        count = len(self.operands)
        return self.compute(out, inputs[:count], pairs(inputs[count:]))

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        """By default the ordinary operator works on the integers, and the range passes through."""
        (data,), (bounds,) = operands, ranges
        return stored(self.ordinary(out, real(data)), data.dtype), *bounds

    def ordinary(self, out: Target, *operands: Value) -> Value:
        results = super().lower(out, *operands)
        return (results if isinstance(results, Value) else results[0]).shaped(out.shape)


class EachRanged(Ranged):
    @property
    def ranges(self) -> Sequence[str]:
        return prefixed(*self.operands)

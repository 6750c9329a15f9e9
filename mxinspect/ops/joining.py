"""Joining and splitting."""

from collections.abc import Sequence

from mxinspect.ops.base import Operator, Target, numbered, operator
from mxinspect.ops.shapes import UNKNOWN, resized, unify
from mxinspect.program.builder import Value
from mxinspect.types import Shape


@operator("Concat", "_sparse_concat", "concat")
class Concat(Operator):
    num_args: int
    dim: int = 1

    shown = ("dim",)

    @property
    def inputs(self) -> Sequence[str]:
        return numbered("arg", self.num_args)

    @property
    def keeps_rows(self) -> bool:
        return self.dim > 0

    def infer(self, *parts: Shape) -> Shape:
        unify(resized(part, self.dim, UNKNOWN) for part in parts)
        return resized(parts[0], self.dim, sum(part[self.dim] for part in parts))

    def lower(self, out: Target, *parts: Value) -> Value:
        return out.builder.op("Concat", *parts, axis=self.dim)

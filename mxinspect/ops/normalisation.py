"""Normalisation layers."""

from collections.abc import Sequence

import numpy as np

from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.shapes import axis_of
from mxinspect.program.builder import Value
from mxinspect.types import Shape


@operator("BatchNorm", "_npx_batch_norm")
class BatchNorm(Operator):
    eps: float = 1e-3
    fix_gamma: bool = True
    axis: int = 1
    output_mean_var: bool = False

    inputs = ("data", "gamma", "beta", "moving_mean", "moving_var")
    auxiliary = ("moving_mean", "moving_var")
    ignored = ("momentum", "use_global_stats", "cudnn_off", "min_calib_range", "max_calib_range")
    keeps_rows = True

    @property
    def outputs(self) -> Sequence[str]:
        return ("output", "mean", "var") if self.output_mean_var else ("output",)

    @property
    def hidden(self) -> Sequence[str]:
        return () if self.output_mean_var else ("mean", "var")

    @property
    def channel_axis(self) -> int:
        return self.axis

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [(data[axis_of(self.axis, len(data))],)] * 4

    def infer(self, data: Shape, gamma: Shape, *_: Shape) -> list[Shape]:
        return [data, gamma, gamma]

    def lower(
        self, out: Target, data: Value, gamma: Value, beta: Value, mean: Value, var: Value
    ) -> list[Value]:
        if self.fix_gamma:  # whatever the file holds
            gamma = gamma.like(np.ones(gamma.shape))
        moved = data.moveaxis(self.axis, 1)
        result = moved.op("BatchNormalization", gamma, beta, mean, var, epsilon=self.eps)
        return [
            result.shaped(moved.shape).moveaxis(1, self.axis),
            mean,
            1 / (var + self.eps).op("Sqrt"),
        ]

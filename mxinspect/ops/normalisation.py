"""Normalisation layers."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from mxinspect.ops.activation import Activation
from mxinspect.ops.base import Operator, Target, operator, supported
from mxinspect.ops.shapes import Partial, axis_of, is_known, require, resized
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class WithStatistics(Operator):
    """A normalisation that can show the statistics that it used."""

    output_mean_var: bool = False

    statistics = ("mean", "std")
    keeps_rows = True

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "gamma", "beta")

    @property
    def outputs(self) -> Sequence[str]:
        return ("output", *self.statistics) if self.output_mean_var else ("output",)

    @property
    def hidden(self) -> Sequence[str]:
        return () if self.output_mean_var else self.statistics


@operator("BatchNorm", "_npx_batch_norm")
@operator("CuDNNBatchNorm")
class BatchNorm(WithStatistics):
    eps: float = 1e-3
    fix_gamma: bool = True
    axis: int = 1

    statistics = ("mean", "var")
    auxiliary = ("moving_mean", "moving_var")
    ignored = ("momentum", "use_global_stats", "min_calib_range", "max_calib_range", "ndev", "key")

    @property
    def inputs(self) -> Sequence[str]:
        return (*super().inputs, *self.auxiliary)

    @property
    def channel_axis(self) -> int:
        return self.axis

    @property
    def activation(self) -> str | None:
        """NVIDIA's fork of MXNet fuses one into the layer."""
        written = self._written.get("act_type")
        return written if written in ("relu", "sigmoid", "tanh", "softrelu") else None

    @property
    def unrecognised(self) -> list[str]:
        is_understood = self.activation or self._written.get("act_type") == "None"
        return [key for key in super().unrecognised if key != "act_type" or not is_understood]

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [(data[axis_of(self.axis, len(data))],)] * 4

    def infer(self, data: Shape, gamma: Shape, *_: Shape) -> list[Shape]:
        return [data, gamma, gamma]

    def lower(
        self, out: Target, data: Value, gamma: Value, beta: Value, mean: Value, var: Value
    ) -> list[Value]:
        supported(data.ndim > 1, "an input with one axis")
        if self.fix_gamma:  # whatever the file holds
            gamma = gamma.like(np.ones(gamma.shape))
        moved = data.moveaxis(self.axis, 1)
        result = moved.op("BatchNormalization", gamma, beta, mean, var, epsilon=self.eps)
        result = result.shaped(moved.shape).moveaxis(1, self.axis)
        if self.activation:
            result = Activation({"act_type": self.activation}).lower(out, result)
        return self.results(result, mean, var)

    def results(self, normalised: Value, mean: Value, var: Value) -> list[Value]:
        """What inference leaves in the outputs, which is where the variants differ."""
        return [normalised, mean, 1 / (var + self.eps).op("Sqrt")]


@operator("BatchNorm_v1")
class OldBatchNorm(BatchNorm):
    def results(self, normalised: Value, mean: Value, var: Value) -> list[Value]:
        return [normalised, mean, var]


@operator("_contrib_SyncBatchNorm")
class SyncBatchNorm(BatchNorm):
    def results(self, normalised: Value, mean: Value, var: Value) -> list[Value]:
        return [normalised]


@operator("_contrib_BatchNormWithReLU")
class BatchNormWithRelu(BatchNorm):
    @property
    def hidden(self) -> Sequence[str]:
        return (*super().hidden, "workspace")

    def results(self, normalised: Value, mean: Value, var: Value) -> list[Value]:
        return [normalised.op("Relu")]


@operator("LayerNorm", "_npx_layer_norm")
class LayerNorm(WithStatistics):
    axis: int = -1
    eps: float = 1e-5

    @property
    def channel_axis(self) -> int:
        return self.axis

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [(data[axis_of(self.axis, len(data))],)] * 2

    def infer(self, data: Shape, *_: Shape) -> list[Shape]:
        return [data, *[resized(data, self.axis, 1)] * 2]

    def lower(self, out: Target, data: Value, gamma: Value, beta: Value) -> list[Value]:
        moved = data.moveaxis(self.axis, -1)
        result = moved.op("LayerNormalization", gamma, beta, axis=-1, epsilon=self.eps)
        _, mean, deviation = _standardised(data, self.axis, self.eps)
        return [result.shaped(moved.shape).moveaxis(-1, self.axis), mean, deviation]


@operator("GroupNorm")
class GroupNorm(WithStatistics):
    num_groups: int = 1
    eps: float = 1e-5

    shown = ("num_groups",)
    channel_axis = 1

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        # MXNet 1 has one gamma and beta per group, and MXNet 2 one per channel.
        data, gamma, _beta = inputs
        per_channel = data and is_known(gamma) and gamma == data[1:2]
        return [None, *[gamma if per_channel else (self.num_groups,)] * 2] if data else []

    def infer(self, data: Shape, *_: Shape) -> list[Shape]:
        require(data[1] % self.num_groups == 0, "the groups must divide the channels")
        return [data, *[(data[0], self.num_groups)] * 2]

    def lower(self, out: Target, data: Value, gamma: Value, beta: Value) -> list[Value]:
        result, *statistics = _group_norm(data, gamma, beta, self.num_groups, self.eps)
        return [result, *(value.reshape(out.shapes[1]) for value in statistics)]


@operator("InstanceNorm")
class InstanceNorm(Operator):
    eps: float = 1e-3

    inputs = ("data", "gamma", "beta")
    hidden = ("mean", "var")
    keeps_rows = True
    channel_axis = 1

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [(data[1],)] * 2

    def infer(self, data: Shape, *_: Shape) -> list[Shape]:
        return [data, data[:2], data[:2]]

    def lower(self, out: Target, data: Value, gamma: Value, beta: Value) -> Value:
        return _group_norm(data, gamma, beta, data.shape[1], self.eps)[0]


@operator("L2Normalization")
class L2Normalization(Operator):
    eps: float = 1e-10
    mode: Literal["instance", "channel", "spatial"] = "instance"

    hidden = ("norm",)
    shown = ("mode",)
    keeps_rows = True

    def infer(self, data: Shape) -> Shape:
        return data

    def lower(self, out: Target, data: Value) -> Value:
        axes = {"instance": slice(1, None), "channel": slice(1, 2), "spatial": slice(2, None)}
        summed = range(data.ndim)[axes[self.mode]]
        return data / ((data * data).reduce("ReduceSum", summed) + self.eps).op("Sqrt")


@operator("LRN")
class LocalResponseNorm(Operator):
    nsize: int
    alpha: float = 1e-4
    beta: float = 0.75
    knorm: float = 2.0

    hidden = ("tmp_norm",)
    shown = ("nsize",)
    keeps_rows = True
    channel_axis = 1

    def infer(self, data: Shape) -> list[Shape]:
        return [data, data]

    def lower(self, out: Target, data: Value) -> Value:
        supported(self.nsize % 2 == 1, "an even nsize")
        supported(data.ndim == 4, f"an input with {data.ndim} axes")
        supported(self.alpha > 0 and self.beta > 0, "an alpha or beta that is not positive")
        return data.op("LRN", size=self.nsize, alpha=self.alpha, beta=self.beta, bias=self.knorm)


def _standardised(data: Value, axis: int, eps: float) -> tuple[Value, Value, Value]:
    """The standard scores along an axis, with the mean and the standard deviation."""
    mean = data.reduce("ReduceMean", [axis])
    centred = data - mean
    deviation = ((centred * centred).reduce("ReduceMean", [axis]) + eps).op("Sqrt")
    return centred / deviation, mean, deviation


def _group_norm(data: Value, gamma: Value, beta: Value, groups: int, eps: float) -> list[Value]:
    def split(parts: int) -> Shape:
        return data.shape[0], parts, math.prod(data.shape[1:]) // parts

    scores, mean, deviation = _standardised(data.reshape(split(groups)), 2, eps)
    column = (gamma.shape[0], 1)
    result = scores.reshape(split(column[0])) * gamma.reshape(column) + beta.reshape(column)
    return [result.reshape(data.shape), mean, deviation]

"""Normalisation layers."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from mxinspect.ops.activation import Activation
from mxinspect.ops.base import KeepsShape, Operator, Target, check_supported, operator
from mxinspect.ops.shapes import PartialShapes, check_axis, is_known, replace_axis, require
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class WithStatistics(Operator):
    """A normalisation that can also output the statistics that it used."""

    output_mean_var: bool = False

    statistics = ("mean", "std")
    is_row_wise = True

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "gamma", "beta")

    @property
    def outputs(self) -> Sequence[str]:
        return ("output", *self.statistics) if self.output_mean_var else ("output",)

    @property
    def hidden_outputs(self) -> Sequence[str]:
        return () if self.output_mean_var else self.statistics


@operator("BatchNorm", "_npx_batch_norm")
@operator("CuDNNBatchNorm")
class BatchNorm(WithStatistics):
    eps: float = 1e-3
    fix_gamma: bool = True
    axis: int = 1

    statistics = ("mean", "var")
    auxiliary_inputs = ("moving_mean", "moving_var")
    ignored_attrs = "momentum use_global_stats min_calib_range max_calib_range ndev key".split()

    @property
    def inputs(self) -> Sequence[str]:
        return (*super().inputs, *self.auxiliary_inputs)

    @property
    def channel_axis(self) -> int:
        return self.axis

    @property
    def activation(self) -> str | None:
        """The activation function that NVIDIA's fork of MXNet fuses into the layer, if any."""
        written = self._raw_attrs.get("act_type")
        return written if written in ("relu", "sigmoid", "tanh", "softrelu") else None

    @property
    def unrecognised_attrs(self) -> list[str]:
        """The unknown attributes, without an `act_type` that is supported here."""
        is_understood = self.activation or self._raw_attrs.get("act_type") == "None"
        return [key for key in super().unrecognised_attrs if key != "act_type" or not is_understood]

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [(data[check_axis(self.axis, len(data))],)] * 4

    def infer_shape(self, data: Shape, gamma: Shape, *_: Shape) -> list[Shape]:
        return [data, gamma, gamma]

    def lower(
        self, out: Target, data: Value, gamma: Value, beta: Value, mean: Value, var: Value
    ) -> list[Value]:
        check_supported(data.ndim > 1, "an input with one axis")
        if self.fix_gamma:  # the stored gamma is ignored
            gamma = gamma.like(np.ones(gamma.shape))
        moved = data.moveaxis(self.axis, 1)
        result = moved.op("BatchNormalization", gamma, beta, mean, var, epsilon=self.eps)
        result = result.shaped(moved.shape).moveaxis(1, self.axis)
        if self.activation:
            result = Activation({"act_type": self.activation}).lower(out, result)
        return self.select_outputs(result, mean, var)

    def select_outputs(self, normalised: Value, mean: Value, var: Value) -> list[Value]:
        """Return the outputs at inference time, which differ between the variants of BatchNorm."""
        return [normalised, mean, 1 / (var + self.eps).op("Sqrt")]


@operator("BatchNorm_v1")
class OldBatchNorm(BatchNorm):
    def select_outputs(self, normalised: Value, mean: Value, var: Value) -> list[Value]:
        return [normalised, mean, var]


@operator("_contrib_SyncBatchNorm")
class SyncBatchNorm(BatchNorm):
    def select_outputs(self, normalised: Value, mean: Value, var: Value) -> list[Value]:
        return [normalised]


@operator("_contrib_BatchNormWithReLU")
class BatchNormWithRelu(BatchNorm):
    @property
    def hidden_outputs(self) -> Sequence[str]:
        return (*super().hidden_outputs, "workspace")

    def select_outputs(self, normalised: Value, mean: Value, var: Value) -> list[Value]:
        return [normalised.op("Relu")]


@operator("LayerNorm", "_npx_layer_norm")
class LayerNorm(WithStatistics):
    axis: int = -1
    eps: float = 1e-5

    @property
    def channel_axis(self) -> int:
        return self.axis

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [(data[check_axis(self.axis, len(data))],)] * 2

    def infer_shape(self, data: Shape, *_: Shape) -> list[Shape]:
        return [data, *[replace_axis(data, self.axis, 1)] * 2]

    def lower(self, out: Target, data: Value, gamma: Value, beta: Value) -> list[Value]:
        moved = data.moveaxis(self.axis, -1)
        result = moved.op("LayerNormalization", gamma, beta, axis=-1, epsilon=self.eps)
        _, mean, deviation = _standardise(data, self.axis, self.eps)
        return [result.shaped(moved.shape).moveaxis(-1, self.axis), mean, deviation]


@operator("GroupNorm")
class GroupNorm(WithStatistics):
    num_groups: int = 1
    eps: float = 1e-5

    summary_attrs = ("num_groups",)
    channel_axis = 1

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        """Accept one gamma and beta per group, as in MXNet 1, or per channel, as in MXNet 2."""
        data, gamma, _beta = inputs
        per_channel = data and is_known(gamma) and gamma == data[1:2]
        return [None, *[gamma if per_channel else (self.num_groups,)] * 2] if data else []

    def infer_shape(self, data: Shape, *_: Shape) -> list[Shape]:
        require(data[1] % self.num_groups == 0, "the groups must divide the channels")
        return [data, *[(data[0], self.num_groups)] * 2]

    def lower(self, out: Target, data: Value, gamma: Value, beta: Value) -> list[Value]:
        result, *statistics = _group_norm(data, gamma, beta, self.num_groups, self.eps)
        return [result, *(value.reshape(out.shapes[1]) for value in statistics)]


@operator("InstanceNorm")
class InstanceNorm(Operator):
    eps: float = 1e-3

    inputs = ("data", "gamma", "beta")
    hidden_outputs = ("mean", "var")
    is_row_wise = True
    channel_axis = 1

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [(data[1],)] * 2

    def infer_shape(self, data: Shape, *_: Shape) -> list[Shape]:
        return [data, data[:2], data[:2]]

    def lower(self, out: Target, data: Value, gamma: Value, beta: Value) -> Value:
        return _group_norm(data, gamma, beta, data.shape[1], self.eps)[0]


@operator("L2Normalization")
class L2Normalization(KeepsShape):
    eps: float = 1e-10
    mode: Literal["instance", "channel", "spatial"] = "instance"

    hidden_outputs = ("norm",)
    summary_attrs = ("mode",)
    is_row_wise = True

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

    hidden_outputs = ("tmp_norm",)
    summary_attrs = ("nsize",)
    is_row_wise = True
    channel_axis = 1

    def infer_shape(self, data: Shape) -> list[Shape]:
        return [data, data]

    def lower(self, out: Target, data: Value) -> Value:
        check_supported(self.nsize % 2 == 1, "an even nsize")
        check_supported(data.ndim == 4, f"an input with {data.ndim} axes")
        check_supported(self.alpha > 0 and self.beta > 0, "an alpha or beta that is not positive")
        return data.op("LRN", size=self.nsize, alpha=self.alpha, beta=self.beta, bias=self.knorm)


def _standardise(data: Value, axis: int, eps: float) -> list[Value]:
    """Return the standard scores along an axis, the mean and the standard deviation."""
    mean = data.reduce("ReduceMean", [axis])
    centred = data - mean
    deviation = ((centred * centred).reduce("ReduceMean", [axis]) + eps).op("Sqrt")
    return [centred / deviation, mean, deviation]


def _group_norm(data: Value, gamma: Value, beta: Value, groups: int, eps: float) -> list[Value]:
    """Return the result of group normalisation, the mean and the standard deviation."""

    def group_shape(parts: int) -> Shape:
        return data.shape[0], parts, math.prod(data.shape[1:]) // parts

    scores, mean, deviation = _standardise(data.reshape(group_shape(groups)), 2, eps)
    column = (gamma.shape[0], 1)
    result = scores.reshape(group_shape(column[0])) * gamma.reshape(column) + beta.reshape(column)
    return [result.reshape(data.shape), mean, deviation]

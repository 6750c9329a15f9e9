"""Softmax and its variants."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from mxinspect.ops.base import AlongAxis, InnerNode, KeepsShape, Target, check_supported, operator
from mxinspect.ops.shapes import PartialShapes, check_axis, is_known, replace_axis, unify
from mxinspect.program.builder import Builder, Value
from mxinspect.types import Shape


class BaseSoftmax(AlongAxis, KeepsShape):
    axis: int = -1
    temperature: float | None = None
    dtype: Literal["float16", "float32", "float64"] | None = None
    use_length: bool | None = False

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        data = unify([inputs[0], outputs[0]])
        return [data, replace_axis(data, self.axis) or (1,)] if is_known(data) else [data]

    def apply_temperature(self, data: Value) -> Value:
        data = data.cast(np.float32)
        return data if self.temperature in (None, 1) else data / self.temperature


@operator("softmax", "_npx_softmax")
class Softmax(BaseSoftmax):
    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "length") if self.use_length else ("data",)

    def lower(self, out: Target, data: Value, length: Value | None = None) -> Value:
        logits = self.apply_temperature(data)
        if length is None:
            return logits.op("Softmax", axis=self.axis)
        length = length.reshape(replace_axis(data.shape, self.axis, 1))
        valid = is_within_length(length, data.shape, self.axis)
        masked = valid.where(logits, float(np.finfo(np.float32).min))
        return valid.where(masked.op("Softmax", axis=self.axis), 0)


@operator("softmin")
class Softmin(BaseSoftmax):
    def lower(self, out: Target, data: Value) -> Value:
        check_supported(not self.use_length, "use_length")
        return (-self.apply_temperature(data)).op("Softmax", axis=self.axis)


@operator("log_softmax", "_npx_log_softmax")
class LogSoftmax(BaseSoftmax):
    def lower(self, out: Target, data: Value) -> Value:
        check_supported(not self.use_length, "use_length")
        return self.apply_temperature(data).op("LogSoftmax", axis=self.axis)


@operator("SoftmaxActivation")
class SoftmaxActivation(KeepsShape):
    mode: Literal["instance", "channel"] = "instance"

    summary_attrs = ("mode",)

    def __init__(self, attrs: Mapping[str, str], inner: Sequence[InnerNode] = ()) -> None:
        """Parse the attributes, accepting `type`, which the earliest releases used for `mode`."""
        super().__init__({"mode" if key == "type" else key: attrs[key] for key in attrs}, inner)

    @property
    def is_row_wise(self) -> bool:
        return self.mode == "channel"

    def lower(self, out: Target, data: Value) -> Value:
        return data.op("Softmax", axis=1 if self.mode == "channel" else -1)


def arange_along(builder: Builder, shape: Shape, axis: int) -> Value:
    """Return 0, 1, 2, ... along one axis of `shape`, shaped to broadcast against it."""
    axis = check_axis(axis, len(shape))
    return builder.arange(shape[axis]).reshape((shape[axis], *[1] * (len(shape) - axis - 1)))


def is_within_length(lengths: Value, shape: Shape, axis: int) -> Value:
    """Return whether each position along `axis` is less than its sequence's length."""
    return arange_along(lengths.builder, shape, axis) < lengths.cast(np.int64)

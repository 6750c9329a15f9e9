"""Softmax and its variants."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from mxinspect.ops.base import InnerNode, Operator, Target, operator, supported
from mxinspect.ops.shapes import Partial, axis_of, is_known, resized, unify
from mxinspect.program.builder import Builder, Value
from mxinspect.types import Shape


class AlongAxis(Operator):
    axis: int = -1
    temperature: float | None = None
    dtype: Literal["float16", "float32", "float64"] | None = None
    use_length: bool | None = False

    shown = ("axis",)

    @property
    def keeps_rows(self) -> bool:
        return self.axis > 0  # the last axis of a vector is its first

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        data = unify([inputs[0], outputs[0]])
        return [data, resized(data, self.axis) or (1,)] if is_known(data) else [data]

    def infer(self, data: Shape, *_: Shape) -> Shape:
        return data

    def logits(self, data: Value) -> Value:
        data = data.cast(np.float32)
        return data if self.temperature in (None, 1) else data / self.temperature


@operator("softmax", "_npx_softmax")
class Softmax(AlongAxis):
    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "length") if self.use_length else ("data",)

    def lower(self, out: Target, data: Value, length: Value | None = None) -> Value:
        logits = self.logits(data)
        if length is None:
            return logits.op("Softmax", axis=self.axis)
        valid = within(length.reshape(resized(data.shape, self.axis, 1)), data.shape, self.axis)
        masked = valid.where(logits, float(np.finfo(np.float32).min))
        return valid.where(masked.op("Softmax", axis=self.axis), 0)


@operator("softmin")
class Softmin(AlongAxis):
    def lower(self, out: Target, data: Value) -> Value:
        supported(not self.use_length, "use_length")
        return (-self.logits(data)).op("Softmax", axis=self.axis)


@operator("log_softmax", "_npx_log_softmax")
class LogSoftmax(AlongAxis):
    def lower(self, out: Target, data: Value) -> Value:
        supported(not self.use_length, "use_length")
        return self.logits(data).op("LogSoftmax", axis=self.axis)


@operator("SoftmaxActivation")
class SoftmaxActivation(Operator):
    mode: Literal["instance", "channel"] = "instance"

    shown = ("mode",)

    def __init__(self, attrs: Mapping[str, str], inner: Sequence[InnerNode] = ()) -> None:
        # The earliest releases called the mode `type`.
        super().__init__({"mode" if key == "type" else key: attrs[key] for key in attrs}, inner)

    @property
    def keeps_rows(self) -> bool:
        return self.mode == "channel"

    def infer(self, data: Shape) -> Shape:
        return data

    def lower(self, out: Target, data: Value) -> Value:
        return data.op("Softmax", axis=1 if self.mode == "channel" else -1)


def positions(builder: Builder, shape: Shape, axis: int) -> Value:
    """0, 1, 2, ... along one axis of `shape`, ready to broadcast against it."""
    axis = axis_of(axis, len(shape))
    return builder.arange(shape[axis]).reshape((shape[axis], *[1] * (len(shape) - axis - 1)))


def within(lengths: Value, shape: Shape, axis: int) -> Value:
    """Whether each position along `axis` comes before its length."""
    return positions(lengths.builder, shape, axis) < lengths.cast(np.int64)

"""Output and loss heads."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from mxinspect.ops.base import KeepsShape, Operator, SameShape, Target, operator
from mxinspect.ops.passthrough import Identity
from mxinspect.ops.shapes import UNKNOWN, PartialShapes, format_shape, is_known, require
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class Head(KeepsShape):
    """An output layer with a label that only training reads."""

    inputs = ("data", "label")
    unread_inputs = ("label",)

    @property
    def is_row_wise(self) -> bool:
        return True

    def get_label_shape(self, data: Shape) -> Shape:
        """Return the usual shape of the label."""
        return data[:-1]

    def is_other_label_shape(self, label: Shape, data: Shape) -> bool:
        """Return whether MXNet also accepts a label of this shape."""
        return False

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        data, label = inputs
        if not is_known(data) or (is_known(label) and self.is_other_label_shape(label, data)):
            return ()
        return None, self.get_label_shape(data)

    def lower(self, out: Target, data: Value, _label: None) -> Value:
        """Return the data unchanged, as this layer does at inference time."""
        return data


@operator("SoftmaxOutput", "Softmax")
class SoftmaxOutput(Head):
    multi_output: bool = False
    preserve_shape: bool = False

    ignored_attrs = "grad_scale ignore_label use_ignore normalization out_grad smooth_alpha".split()

    @property
    def is_row_wise(self) -> bool:
        return self.multi_output or not self.preserve_shape

    def get_label_shape(self, data: Shape) -> Shape:
        return (data[0], math.prod(data[2:])) if self.multi_output else data[:-1]

    def is_other_label_shape(self, label: Shape, data: Shape) -> bool:
        maps = [(data[0], *data[2:]), (data[0], 1, *data[2:])] if self.multi_output else []
        return label in (data, *maps)

    def lower(self, out: Target, data: Value, _label: None) -> Value:
        if self.multi_output or self.preserve_shape:
            return data.op("Softmax", axis=1 if self.multi_output else -1)
        flat = data.reshape((data.shape[0], math.prod(data.shape[1:])))
        return flat.op("Softmax", axis=1).shaped(flat.shape).reshape(out.shape)


@operator("LinearRegressionOutput", "_sparse_LinearRegressionOutput")
@operator("MAERegressionOutput", "_sparse_MAERegressionOutput")
class RegressionOutput(Head):
    ignored_attrs = ("grad_scale",)

    def get_label_shape(self, data: Shape) -> Shape:
        return data[:1] if data[1:] == (1,) else data

    def is_other_label_shape(self, label: Shape, data: Shape) -> bool:
        return label[:1] == data[:1] and math.prod(label) == math.prod(data)


@operator("LogisticRegressionOutput", "_sparse_LogisticRegressionOutput")
class LogisticRegressionOutput(RegressionOutput):
    def lower(self, out: Target, data: Value, _label: None) -> Value:
        return data.op("Sigmoid")


@operator("SVMOutput")
class SvmOutput(Head):
    ignored_attrs = ("margin", "regularization_coefficient", "use_linear")


@operator("MakeLoss")
class MakeLoss(Identity):
    ignored_attrs = ("grad_scale", "valid_thresh", "normalization")


@operator("make_loss", "_sparse_make_loss")
class NamedLoss(MakeLoss):
    outputs = ("loss",)


@operator("smooth_l1", "_npx_smooth_l1")
class SmoothL1(SameShape):
    scalar: float = 1.0

    def lower(self, out: Target, data: Value) -> Value:
        size, steepness = abs(data), self.scalar**2
        knee = 1 / steepness if steepness else math.inf
        parabola = data * data * (steepness / 2)
        return (size > knee).where(size - knee / 2, parabola)


@operator("softmax_cross_entropy")
class SoftmaxCrossEntropy(Operator):
    inputs = ("data", "label")

    def infer_shape(self, data: Shape, label: Shape) -> Shape:
        require(len(data) == 2 and label == data[:1], f"the label cannot be {format_shape(label)}")
        return (1,)

    def lower(self, out: Target, data: Value, label: Value) -> Value:
        column = label.cast(np.int64).reshape((*label.shape, 1))
        probabilities = data.op("Softmax", axis=1).op("GatherElements", column, axis=1)
        losses = -probabilities.shaped(column.shape).op("Max", 1e-8).op("Log")
        return losses.reduce("ReduceSum", [0]).reshape(out.shape)


@operator("CTCLoss", "_contrib_CTCLoss", "_contrib_ctc_loss", "ctc_loss")
class CtcLoss(Operator):
    use_data_lengths: bool = False
    use_label_lengths: bool = False
    blank_label: Literal["first", "last"] = "first"

    outputs = ("output0",)
    hidden_outputs = ("output1",)
    time_axis = 0

    @property
    def inputs(self) -> Sequence[str]:
        lengths = {"data_lengths": self.use_data_lengths, "label_lengths": self.use_label_lengths}
        return ("data", "label", *(name for name, used in lengths.items() if used))

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        _steps, rows, _classes = data
        return (rows, UNKNOWN), (rows,), (rows,)

    def infer_shape(self, data: Shape, *_: Shape) -> list[Shape]:
        return [data[1:2], data]

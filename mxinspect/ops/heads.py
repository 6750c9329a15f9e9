"""Output and loss heads."""

import math
from collections.abc import Sequence

from mxinspect.ops.base import Operator, Target, operator
from mxinspect.program.builder import Value
from mxinspect.types import Shape


@operator("SoftmaxOutput", "Softmax")
class SoftmaxOutput(Operator):
    multi_output: bool = False
    preserve_shape: bool = False

    inputs = ("data", "label")
    unread = ("label",)
    ignored = (
        "grad_scale",
        "ignore_label",
        "use_ignore",
        "normalization",
        "out_grad",
        "smooth_alpha",
    )
    keeps_rows = True

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [(data[0], math.prod(data[2:])) if self.multi_output else data[:-1]]

    def infer(self, data: Shape, _label: object) -> Shape:
        return data

    def lower(self, out: Target, data: Value, _label: None) -> Value:
        if self.multi_output or self.preserve_shape:
            return data.op("Softmax", axis=1 if self.multi_output else -1)
        flat = data.reshape((data.shape[0], math.prod(data.shape[1:])))
        return flat.op("Softmax", axis=1).shaped(flat.shape).reshape(out.shape)

"""Dense layers and embeddings."""

import math
from collections.abc import Sequence

import numpy as np

from mxinspect.ops.base import Operator, Target, Weighted, operator
from mxinspect.ops.shapes import PartialShapes
from mxinspect.program.builder import Value
from mxinspect.types import Shape


@operator("FullyConnected", "_npx_fully_connected", "_sparse_FullyConnected")
class FullyConnected(Weighted):
    num_hidden: int
    flatten: bool = True

    summary_attrs = ("num_hidden",)
    channel_axis = -1

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        width = math.prod(data[1:]) if self.flatten else data[-1]
        return (self.num_hidden, width), (self.num_hidden,)

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        """Also accept a bias of shape (num_hidden, 1), as sparse models store it."""
        required = super().infer_input_shapes(inputs, outputs)
        has_column_bias = not self.no_bias and inputs[2] == (self.num_hidden, 1)
        return required[:2] if has_column_bias else required

    def infer_shape(self, data: Shape, *_: Shape) -> Shape:
        return (*(data[:1] if self.flatten else data[:-1]), self.num_hidden)

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * inputs[1][1]

    def lower(self, out: Target, data: Value, weight: Value, *bias: Value) -> Value:
        rows = math.prod(out.shape[:-1])
        vector = [column.reshape((self.num_hidden,)) for column in bias]
        product = data.reshape((rows, weight.shape[1])).op("Gemm", weight, *vector, transB=1)
        return product.shaped((rows, self.num_hidden)).reshape(out.shape)


@operator("Embedding", "_npx_embedding", "_sparse_Embedding")
@operator("_contrib_SparseEmbedding")
class Embedding(Operator):
    input_dim: int
    output_dim: int

    ignored_attrs = ("dtype", "sparse_grad", "deterministic")  # the result has the weight's dtype
    summary_attrs = ("input_dim", "output_dim")
    is_row_wise = True
    channel_axis = -1

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "weight")

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        return None, (self.input_dim, self.output_dim)

    def infer_shape(self, data: Shape, *_: Shape) -> Shape:
        return (*data, self.output_dim)

    def lower(self, out: Target, data: Value, weight: Value) -> Value:
        return weight.gather(data.cast(np.int64).op("Clip", 0, self.input_dim - 1), 0)

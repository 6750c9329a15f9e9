"""Operators on padded sequences, and the fused products of attention."""

import math
from collections.abc import Sequence

import numpy as np

from mxinspect.ops.base import KeepsShape, Operator, SameShape, Target, check_supported, operator
from mxinspect.ops.shapes import replace_axis, require
from mxinspect.ops.softmax import arange_along, is_within_length
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class OnSequences(KeepsShape):
    use_sequence_length: bool = False
    axis: int = 0

    summary_attrs = ("axis",)

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "sequence_length") if self.use_sequence_length else ("data",)

    @property
    def time_axis(self) -> int:
        return self.axis

    @property
    def is_row_wise(self) -> bool:
        return self.axis == 1

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        require(self.axis in (0, 1) and len(data) > 1, "time and batch must be the first two axes")
        return [(data[1 - self.axis],)]

    def align_lengths(self, lengths: Value, data: Value) -> Value:
        """Return the lengths as int64, limited to the data's length and shaped to broadcast."""
        shape = replace_axis((1,) * data.ndim, 1 - self.axis, *lengths.shape)
        return lengths.cast(np.int64).op("Min", data.shape[self.axis]).reshape(shape)

    def gather_time_steps(self, data: Value, steps: Value, shape: Shape) -> Value:
        return data.op("GatherElements", steps.expand(shape), axis=self.axis)


@operator("SequenceMask", "_npx_sequence_mask")
class SequenceMask(OnSequences):
    value: float = 0.0

    def lower(self, out: Target, data: Value, lengths: Value | None = None) -> Value:
        if lengths is None:
            return data
        valid = is_within_length(self.align_lengths(lengths, data), data.shape, self.axis)
        return valid.where(data, self.value)


@operator("SequenceLast")
class SequenceLast(OnSequences):
    def infer_shape(self, data: Shape, *_: Shape) -> Shape:
        return replace_axis(data, self.axis)

    def lower(self, out: Target, data: Value, lengths: Value | None = None) -> Value:
        if lengths is None:
            return data.slice(self.axis, -1, None).reshape(out.shape)
        last = self.align_lengths(lengths, data) - 1
        return self.gather_time_steps(data, last, replace_axis(data.shape, self.axis, 1)).reshape(
            out.shape
        )


@operator("SequenceReverse")
class SequenceReverse(OnSequences):
    def lower(self, out: Target, data: Value, lengths: Value | None = None) -> Value:
        check_supported(self.axis == 0, f"axis={self.axis}")
        if lengths is None:
            return data.slice(0, None, None, -1)
        lengths = self.align_lengths(lengths, data)
        steps = arange_along(out.builder, data.shape, 0)
        sources = (steps < lengths).where(lengths - 1 - steps, steps)
        return self.gather_time_steps(data, sources, data.shape)


@operator("_contrib_div_sqrt_dim")
class DivideByRootOfWidth(SameShape):
    def lower(self, out: Target, data: Value) -> Value:
        return data / math.sqrt(data.shape[-1])


class Attention(Operator):
    """An attention product on projections (steps, batch, features), interleaved head by head."""

    heads: int

    summary_attrs = ("heads",)
    time_axis = 0
    key_parts = 3
    """How many projections share the input that holds the keys and values."""

    def get_head_width(self, projections: Shape, count: int) -> int:
        require(len(projections) == 3, "the input must be (steps, batch, features)")
        require(projections[2] % (self.heads * count) == 0, "the heads must divide the features")
        return projections[2] // (self.heads * count)

    def extract_projection(self, projections: Value, index: int, count: int) -> Value:
        """Return one of `count` interleaved projections, as (batch × heads, steps, width)."""
        steps, rows, _ = projections.shape
        width = self.get_head_width(projections.shape, count)
        by_head = projections.reshape((steps, rows * self.heads, count * width))
        return by_head.slice(2, index * width, (index + 1) * width).transpose([1, 0, 2])


@operator("_contrib_interleaved_matmul_selfatt_qk")
class SelfAttentionScores(Attention):
    query_parts = 3
    """How many projections share the input that holds the queries."""

    @property
    def inputs(self) -> Sequence[str]:
        return ("queries_keys_values",)

    def infer_shape(self, *inputs: Shape) -> Shape:
        queries, keys = inputs[0], inputs[-1]
        query_width = self.get_head_width(queries, self.query_parts)
        key_width = self.get_head_width(keys, self.key_parts)
        require(query_width == key_width and queries[1] == keys[1], "the keys do not match")
        return queries[1] * self.heads, queries[0], keys[0]

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * self.get_head_width(inputs[0], self.query_parts)

    def lower(self, out: Target, *inputs: Value) -> Value:
        queries = self.extract_projection(inputs[0], 0, self.query_parts)
        keys = self.extract_projection(inputs[-1], self.key_parts - 2, self.key_parts)
        return queries.op("MatMul", keys.transpose([0, 2, 1])) / math.sqrt(keys.shape[2])


@operator("_contrib_interleaved_matmul_encdec_qk")
class CrossAttentionScores(SelfAttentionScores):
    inputs = ("queries", "keys_values")
    key_parts = 2
    query_parts = 1


@operator("_contrib_interleaved_matmul_selfatt_valatt")
class SelfAttentionValues(Attention):
    channel_axis = -1

    @property
    def inputs(self) -> Sequence[str]:
        return ("queries_keys_values", "attention")

    def infer_shape(self, projections: Shape, attention: Shape) -> Shape:
        width = self.get_head_width(projections, self.key_parts)
        steps, rows, _ = projections
        require(attention[::2] == (rows * self.heads, steps), "the attention does not match")
        return attention[1], rows, self.heads * width

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * inputs[0][0]

    def lower(self, out: Target, projections: Value, attention: Value) -> Value:
        values = self.extract_projection(projections, self.key_parts - 1, self.key_parts)
        return attention.op("MatMul", values).transpose([1, 0, 2]).reshape(out.shape)


@operator("_contrib_interleaved_matmul_encdec_valatt")
class CrossAttentionValues(SelfAttentionValues):
    inputs = ("keys_values", "attention")
    key_parts = 2

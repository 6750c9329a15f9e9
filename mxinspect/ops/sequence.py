"""Operators on padded sequences, and the fused products of attention."""

import math
from collections.abc import Sequence

import numpy as np

from mxinspect.ops.base import Operator, SameShape, Target, operator, supported
from mxinspect.ops.shapes import require, resized
from mxinspect.ops.softmax import positions, within
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class OnSequences(Operator):
    use_sequence_length: bool = False
    axis: int = 0

    shown = ("axis",)

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "sequence_length") if self.use_sequence_length else ("data",)

    @property
    def time_axis(self) -> int:
        return self.axis

    @property
    def keeps_rows(self) -> bool:
        return self.axis == 1

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        require(self.axis in (0, 1) and len(data) > 1, "time and batch must be the first two axes")
        return [(data[1 - self.axis],)]

    def infer(self, data: Shape, *_: Shape) -> Shape:
        return data

    def spread(self, lengths: Value, data: Value) -> Value:
        """The lengths as whole numbers that broadcast against the data, none past its end."""
        shape = resized((1,) * data.ndim, 1 - self.axis, *lengths.shape)
        return lengths.cast(np.int64).op("Min", data.shape[self.axis]).reshape(shape)

    def at_steps(self, data: Value, steps: Value, shape: Shape) -> Value:
        return data.op("GatherElements", steps.expand(shape), axis=self.axis)


@operator("SequenceMask", "_npx_sequence_mask")
class SequenceMask(OnSequences):
    value: float = 0.0

    def lower(self, out: Target, data: Value, lengths: Value | None = None) -> Value:
        if lengths is None:
            return data
        valid = within(self.spread(lengths, data), data.shape, self.axis)
        return valid.where(data, self.value)


@operator("SequenceLast")
class SequenceLast(OnSequences):
    def infer(self, data: Shape, *_: Shape) -> Shape:
        return resized(data, self.axis)

    def lower(self, out: Target, data: Value, lengths: Value | None = None) -> Value:
        if lengths is None:
            return data.slice(self.axis, -1, None).reshape(out.shape)
        last = self.spread(lengths, data) - 1
        return self.at_steps(data, last, resized(data.shape, self.axis, 1)).reshape(out.shape)


@operator("SequenceReverse")
class SequenceReverse(OnSequences):
    def lower(self, out: Target, data: Value, lengths: Value | None = None) -> Value:
        supported(self.axis == 0, f"axis={self.axis}")
        if lengths is None:
            return data.slice(0, None, None, -1)
        lengths = self.spread(lengths, data)
        steps = positions(out.builder, data.shape, 0)
        sources = (steps < lengths).where(lengths - 1 - steps, steps)
        return self.at_steps(data, sources, data.shape)


@operator("_contrib_div_sqrt_dim")
class DivideByRootOfWidth(SameShape):
    def lower(self, out: Target, data: Value) -> Value:
        return data / math.sqrt(data.shape[-1])


class Attention(Operator):
    """Its projections are (steps, batch, features), interleaved head by head."""

    heads: int

    shown = ("heads",)
    time_axis = 0
    interleaved = 3
    """How many projections share the input that holds the keys and values."""

    def head_width(self, projections: Shape, count: int) -> int:
        require(len(projections) == 3, "the input must be (steps, batch, features)")
        require(projections[2] % (self.heads * count) == 0, "the heads must divide the features")
        return projections[2] // (self.heads * count)

    def projection(self, projections: Value, index: int, count: int) -> Value:
        """One of `count` projections, as (batch × heads, steps, width)."""
        steps, rows, _ = projections.shape
        width = self.head_width(projections.shape, count)
        by_head = projections.reshape((steps, rows * self.heads, count * width))
        return by_head.slice(2, index * width, (index + 1) * width).transpose([1, 0, 2])


@operator("_contrib_interleaved_matmul_selfatt_qk")
class SelfAttentionScores(Attention):
    beside_queries = 3
    """How many projections share the input that holds the queries."""

    @property
    def inputs(self) -> Sequence[str]:
        return ("queries_keys_values",)

    def infer(self, *inputs: Shape) -> Shape:
        queries, keys = inputs[0], inputs[-1]
        widths = (
            self.head_width(queries, self.beside_queries),
            self.head_width(keys, self.interleaved),
        )
        require(widths[0] == widths[1] and queries[1] == keys[1], "the keys do not match")
        return queries[1] * self.heads, queries[0], keys[0]

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * self.head_width(inputs[0], self.beside_queries)

    def lower(self, out: Target, *inputs: Value) -> Value:
        queries = self.projection(inputs[0], 0, self.beside_queries)
        keys = self.projection(inputs[-1], self.interleaved - 2, self.interleaved)
        return queries.op("MatMul", keys.transpose([0, 2, 1])) / math.sqrt(keys.shape[2])


@operator("_contrib_interleaved_matmul_encdec_qk")
class CrossAttentionScores(SelfAttentionScores):
    inputs = ("queries", "keys_values")
    interleaved = 2
    beside_queries = 1


@operator("_contrib_interleaved_matmul_selfatt_valatt")
class SelfAttentionValues(Attention):
    channel_axis = -1

    @property
    def inputs(self) -> Sequence[str]:
        return ("queries_keys_values", "attention")

    def infer(self, projections: Shape, attention: Shape) -> Shape:
        width = self.head_width(projections, self.interleaved)
        steps, rows, _ = projections
        require(attention[::2] == (rows * self.heads, steps), "the attention does not match")
        return attention[1], rows, self.heads * width

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * inputs[0][0]

    def lower(self, out: Target, projections: Value, attention: Value) -> Value:
        values = self.projection(projections, self.interleaved - 1, self.interleaved)
        return attention.op("MatMul", values).transpose([1, 0, 2]).reshape(out.shape)


@operator("_contrib_interleaved_matmul_encdec_valatt")
class CrossAttentionValues(SelfAttentionValues):
    inputs = ("keys_values", "attention")
    interleaved = 2

"""Sums, means, extremes and norms over axes."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from mxinspect.ops.attributes import Dtype, Ints
from mxinspect.ops.base import Operator, Target, operator, supported
from mxinspect.ops.numerics import is_float, real, truth, widened
from mxinspect.ops.ordering import AlongAxis
from mxinspect.ops.shapes import axes_of, without
from mxinspect.program.builder import Value
from mxinspect.types import Shape

Reducer: TypeAlias = Callable[[Value, Sequence[int]], Value]


def _onnx(op: str) -> Reducer:
    return lambda x, axes: widened(x).reduce(op, axes).cast(x.dtype)


def _skipping_nan(op: str, neutral: float) -> Reducer:
    return lambda x, axes: _onnx(op)(real(x).op("IsNaN").where(neutral, x), axes)


def _count(x: Value, axes: Sequence[int]) -> Value:
    return x.builder.integers(math.prod(x.shape[axis] for axis in axes)).cast(x.dtype)


def _mean(x: Value, axes: Sequence[int]) -> Value:
    if is_float(x):
        return x.reduce("ReduceMean", axes)
    return _onnx("ReduceSum")(x, axes) / _count(x, axes)


def _variance(x: Value, axes: Sequence[int], ddof: int = 0) -> Value:
    centred = x - _mean(x, axes)
    return (centred * centred).reduce("ReduceSum", axes) / (_count(x, axes) - ddof)


class Reduction(Operator):
    """NumPy's rules: no axis means all of them, and nothing left is a scalar."""

    keepdims: bool = False

    @property
    def listed(self) -> Ints | None:
        raise NotImplementedError

    @property
    def keeps_rows(self) -> bool:
        return min(self.listed or (0,)) > 0

    def reduced(self, rank: int) -> list[int]:
        return axes_of(range(rank) if self.listed is None else self.listed, rank)

    def reduce(self, data: Value, axes: Sequence[int]) -> Value:
        raise NotImplementedError

    def output_shape(self, data: Shape) -> Shape:
        reduced = self.reduced(len(data))
        if self.keepdims:
            return tuple(1 if axis in reduced else size for axis, size in enumerate(data))
        return without(data, reduced)

    def infer(self, data: Shape) -> Shape | list[Shape]:
        return self.output_shape(data)

    def lower(self, out: Target, data: Value) -> Value | list[Value]:
        return self.reduce(data, self.reduced(data.ndim)).reshape(out.shape)


class NumpyReduction(Reduction):
    axis: Ints | None = None

    shown = ("axis",)

    @property
    def listed(self) -> Ints | None:
        return self.axis


class LegacyReduction(NumpyReduction):
    """An empty `axis` also means all of them, and nothing left has the shape (1)."""

    @property
    def listed(self) -> Ints | None:
        return self.axis or None

    def output_shape(self, data: Shape) -> Shape:
        return super().output_shape(data) or (1,)


def _define_legacy(spellings: str, reducer: Reducer) -> None:
    @operator(*spellings.split())
    class Reduce(LegacyReduction):
        exclude: bool = False

        @property
        def keeps_rows(self) -> bool:
            return 0 in (self.axis or ()) if self.exclude else super().keeps_rows

        def reduced(self, rank: int) -> list[int]:
            listed = super().reduced(rank)
            is_inverted = self.exclude and self.axis
            return [axis for axis in range(rank) if axis not in listed] if is_inverted else listed

        def reduce(self, data: Value, axes: Sequence[int]) -> Value:
            return reducer(data, axes)


def _define_numpy(spellings: str, reducer: Reducer, prepare: Callable[[Value], Value]) -> None:
    """`prepare` brings the input to the dtype of the result, where the file names none."""

    @operator(*spellings.split())
    class Reduce(NumpyReduction):
        dtype: Dtype | None = None
        initial: float | None = None

        def reduce(self, data: Value, axes: Sequence[int]) -> Value:
            supported(self.initial is None, "an initial value")
            if self.dtype is None:
                return reducer(prepare(data), axes)
            return reducer(data if is_float(data) else data.cast(self.dtype), axes).cast(self.dtype)


def _countable(x: Value) -> Value:
    return x.cast(np.int64) if x.dtype == np.bool_ else x


_define_legacy("sum _sparse_sum sum_axis", _onnx("ReduceSum"))
_define_legacy("mean _sparse_mean", _mean)
_define_legacy("_square_sum", lambda x, axes: _onnx("ReduceSum")(x * x, axes))
_define_legacy("prod", _onnx("ReduceProd"))
_define_legacy("max max_axis", _onnx("ReduceMax"))
_define_legacy("min min_axis", _onnx("ReduceMin"))
_define_legacy("nansum", _skipping_nan("ReduceSum", 0))
_define_legacy("nanprod", _skipping_nan("ReduceProd", 1))
_define_numpy("_np_sum _npi_sum", _onnx("ReduceSum"), _countable)
_define_numpy("_np_prod _np_product _npi_prod", _onnx("ReduceProd"), _countable)
_define_numpy("_npi_mean", _mean, real)
_define_numpy("_np_max _np_amax _npi_max", _onnx("ReduceMax"), lambda x: x)
_define_numpy("_np_min _np_amin _npi_min", _onnx("ReduceMin"), lambda x: x)
_define_numpy("_np_all _npi_all", _onnx("ReduceMin"), truth)
_define_numpy("_np_any _np_sometrue _npi_any", _onnx("ReduceMax"), truth)


@operator("norm", "_sparse_norm")
class Norm(LegacyReduction):
    ord: int = 2
    out_dtype: Dtype | None = None

    def reduce(self, data: Value, axes: Sequence[int]) -> Value:
        supported(self.ord in (1, 2), f"ord={self.ord}")
        x = real(data)
        total = (abs(x) if self.ord == 1 else x * x).reduce("ReduceSum", axes)
        return (total if self.ord == 1 else total.op("Sqrt")).cast(self.out_dtype or data.dtype)


@operator("moments")
class Moments(Reduction):
    axes: Ints | None = None

    outputs = ("output0", "output1")
    shown = ("axes",)

    @property
    def listed(self) -> Ints | None:
        return self.axes or None

    def infer(self, data: Shape) -> list[Shape]:
        return [self.output_shape(data) or (1,)] * 2

    def lower(self, out: Target, data: Value) -> list[Value]:
        axes = self.reduced(data.ndim)
        return [moment(data, axes).reshape(out.shape) for moment in (_mean, _variance)]


@operator("_npi_var")
class Variance(NumpyReduction):
    dtype: Dtype | None = None
    ddof: int = 0

    outputs = ("var",)
    hidden = ("mean",)

    def reduce(self, data: Value, axes: Sequence[int]) -> Value:
        supported((self.dtype or "float").startswith("float"), f"dtype={self.dtype}")
        return _variance(real(data), axes, self.ddof)


@operator("_npi_std")
class StandardDeviation(Variance):
    outputs = ("std",)

    def reduce(self, data: Value, axes: Sequence[int]) -> Value:
        return super().reduce(data, axes).op("Sqrt")


@operator("_np_cumsum", "cumsum", "_npi_cumsum")
class CumulativeSum(AlongAxis):
    dtype: Dtype | None = None

    def infer(self, data: Shape) -> Shape:
        return self.viewed(data)[0]

    def lower(self, out: Target, data: Value) -> Value:
        terms = (data.cast(self.dtype) if self.dtype else _countable(data)).reshape(out.shape)
        axis = out.builder.integers((self.axis or 0) % terms.ndim)
        return widened(terms).op("CumSum", axis).cast(terms.dtype)

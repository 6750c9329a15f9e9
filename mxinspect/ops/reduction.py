"""Sums, means, extremes and norms over axes."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from mxinspect.ops.attributes import Dtype, Ints
from mxinspect.ops.base import AlongAxis, Operator, Target, check_supported, operator
from mxinspect.ops.numerics import as_bool, as_float32, is_float, widen
from mxinspect.ops.shapes import check_axes, drop_axes
from mxinspect.program.builder import Value
from mxinspect.types import Shape

Reducer: TypeAlias = Callable[[Value, Sequence[int]], Value]


def _from_onnx(op: str) -> Reducer:
    """Return a function that applies an ONNX Reduce operator and keeps the input's dtype."""
    return lambda x, axes: widen(x).reduce(op, axes).cast(x.dtype)


def _make_nan_skipping_reducer(op: str, neutral: float) -> Reducer:
    return lambda x, axes: _from_onnx(op)(as_float32(x).op("IsNaN").where(neutral, x), axes)


def _count_reduced_elements(x: Value, axes: Sequence[int]) -> Value:
    return x.builder.integers(math.prod(x.shape[axis] for axis in axes)).cast(x.dtype)


def _mean(x: Value, axes: Sequence[int]) -> Value:
    if is_float(x):
        return x.reduce("ReduceMean", axes)
    return _from_onnx("ReduceSum")(x, axes) / _count_reduced_elements(x, axes)


def _variance(x: Value, axes: Sequence[int], ddof: int = 0) -> Value:
    centred = x - _mean(x, axes)
    return (centred * centred).reduce("ReduceSum", axes) / (_count_reduced_elements(x, axes) - ddof)


class Reduction(Operator):
    """A reduction by NumPy's rules: no axis means all axes, and the result may be a scalar."""

    keepdims: bool = False

    @property
    def given_axes(self) -> Ints | None:
        """The axes that the attributes name, or None for all."""
        raise NotImplementedError

    @property
    def is_row_wise(self) -> bool:
        return min(self.given_axes or (0,)) > 0

    def get_reduced_axes(self, rank: int) -> list[int]:
        return check_axes(range(rank) if self.given_axes is None else self.given_axes, rank)

    def reduce(self, data: Value, axes: Sequence[int]) -> Value:
        """Reduce `data` over `axes`, which stay with size 1."""
        raise NotImplementedError

    def get_output_shape(self, data: Shape) -> Shape:
        reduced = self.get_reduced_axes(len(data))
        if self.keepdims:
            return tuple(1 if axis in reduced else size for axis, size in enumerate(data))
        return drop_axes(data, reduced)

    def infer_shape(self, data: Shape) -> Shape | list[Shape]:
        return self.get_output_shape(data)

    def lower(self, out: Target, data: Value) -> Value | list[Value]:
        return self.reduce(data, self.get_reduced_axes(data.ndim)).reshape(out.shape)


class NumpyReduction(Reduction):
    axis: Ints | None = None

    summary_attrs = ("axis",)

    @property
    def given_axes(self) -> Ints | None:
        return self.axis


class LegacyReduction(NumpyReduction):
    """A reduction where an empty `axis` also means all axes, and a scalar has the shape (1)."""

    @property
    def given_axes(self) -> Ints | None:
        return self.axis or None

    def get_output_shape(self, data: Shape) -> Shape:
        return super().get_output_shape(data) or (1,)


def _register_legacy(spellings: str, reducer: Reducer) -> None:
    """Register one of MXNet's older reductions, which have the attribute `exclude`."""

    @operator(*spellings.split())
    class Reduce(LegacyReduction):
        exclude: bool = False

        @property
        def is_row_wise(self) -> bool:
            return 0 in (self.axis or ()) if self.exclude else super().is_row_wise

        def get_reduced_axes(self, rank: int) -> list[int]:
            listed = super().get_reduced_axes(rank)
            is_inverted = self.exclude and self.axis
            return [axis for axis in range(rank) if axis not in listed] if is_inverted else listed

        def reduce(self, data: Value, axes: Sequence[int]) -> Value:
            return reducer(data, axes)


def _register_numpy(spellings: str, reducer: Reducer, prepare: Callable[[Value], Value]) -> None:
    """Register a NumPy reduction. `prepare` casts the input if the node gives no dtype."""

    @operator(*spellings.split())
    class Reduce(NumpyReduction):
        dtype: Dtype | None = None
        initial: float | None = None

        def reduce(self, data: Value, axes: Sequence[int]) -> Value:
            check_supported(self.initial is None, "an initial value")
            if self.dtype is None:
                return reducer(prepare(data), axes)
            return reducer(data if is_float(data) else data.cast(self.dtype), axes).cast(self.dtype)


def _cast_bool_to_int(x: Value) -> Value:
    return x.cast(np.int64) if x.dtype == np.bool_ else x


_register_legacy("sum _sparse_sum sum_axis", _from_onnx("ReduceSum"))
_register_legacy("mean _sparse_mean", _mean)
_register_legacy("_square_sum", lambda x, axes: _from_onnx("ReduceSum")(x * x, axes))
_register_legacy("prod", _from_onnx("ReduceProd"))
_register_legacy("max max_axis", _from_onnx("ReduceMax"))
_register_legacy("min min_axis", _from_onnx("ReduceMin"))
_register_legacy("nansum", _make_nan_skipping_reducer("ReduceSum", 0))
_register_legacy("nanprod", _make_nan_skipping_reducer("ReduceProd", 1))
_register_numpy("_np_sum _npi_sum", _from_onnx("ReduceSum"), _cast_bool_to_int)
_register_numpy("_np_prod _np_product _npi_prod", _from_onnx("ReduceProd"), _cast_bool_to_int)
_register_numpy("_npi_mean", _mean, as_float32)
_register_numpy("_np_max _np_amax _npi_max", _from_onnx("ReduceMax"), lambda x: x)
_register_numpy("_np_min _np_amin _npi_min", _from_onnx("ReduceMin"), lambda x: x)
_register_numpy("_np_all _npi_all", _from_onnx("ReduceMin"), as_bool)
_register_numpy("_np_any _np_sometrue _npi_any", _from_onnx("ReduceMax"), as_bool)


@operator("norm", "_sparse_norm")
class Norm(LegacyReduction):
    ord: int = 2
    out_dtype: Dtype | None = None

    def reduce(self, data: Value, axes: Sequence[int]) -> Value:
        check_supported(self.ord in (1, 2), f"ord={self.ord}")
        x = as_float32(data)
        total = (abs(x) if self.ord == 1 else x * x).reduce("ReduceSum", axes)
        return (total if self.ord == 1 else total.op("Sqrt")).cast(self.out_dtype or data.dtype)


@operator("moments")
class Moments(Reduction):
    axes: Ints | None = None

    outputs = ("output0", "output1")
    summary_attrs = ("axes",)

    @property
    def given_axes(self) -> Ints | None:
        return self.axes or None

    def infer_shape(self, data: Shape) -> list[Shape]:
        return [self.get_output_shape(data) or (1,)] * 2

    def lower(self, out: Target, data: Value) -> list[Value]:
        axes = self.get_reduced_axes(data.ndim)
        return [moment(data, axes).reshape(out.shape) for moment in (_mean, _variance)]


@operator("_npi_var")
class Variance(NumpyReduction):
    dtype: Dtype | None = None
    ddof: int = 0

    outputs = ("var",)
    hidden_outputs = ("mean",)

    def reduce(self, data: Value, axes: Sequence[int]) -> Value:
        check_supported((self.dtype or "float").startswith("float"), f"dtype={self.dtype}")
        return _variance(as_float32(data), axes, self.ddof)


@operator("_npi_std")
class StandardDeviation(Variance):
    outputs = ("std",)

    def reduce(self, data: Value, axes: Sequence[int]) -> Value:
        return super().reduce(data, axes).op("Sqrt")


@operator("_np_cumsum", "cumsum", "_npi_cumsum")
class CumulativeSum(AlongAxis):
    dtype: Dtype | None = None

    def infer_shape(self, data: Shape) -> Shape:
        return self.resolve_axis(data)[0]

    def lower(self, out: Target, data: Value) -> Value:
        terms = data.cast(self.dtype) if self.dtype else _cast_bool_to_int(data)
        terms = terms.reshape(out.shape)
        axis = out.builder.integers((self.axis or 0) % terms.ndim)
        return widen(terms).op("CumSum", axis).cast(terms.dtype)

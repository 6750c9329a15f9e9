"""Rewriting a Program for an older ONNX opset.

ONNX's version converter cannot take Resize, Pad and many other operators down to opset 11. Here a
step whose operator changed is rebuilt from older ones, and ONNX's schemas decide what is allowed.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, defs, helper

from mxinspect.errors import UnsupportedError, abridge
from mxinspect.program.builder import Builder, Value, infer_output_dtype
from mxinspect.program.program import OPSET, Program, Step
from mxinspect.program.to_onnx import infer_types
from mxinspect.spelling import option
from mxinspect.types import Array

OPSETS = range(11, OPSET + 1)

_Dtypes: TypeAlias = dict[str, np.dtype[Any]]


class _NotExpressibleError(Exception):
    """Raised for a step that the opset has no way to compute."""


def convert_to_opset(program: Program, opset: int) -> Program:
    """Return a Program that computes the same with the operators of `opset`.

    Raise UnsupportedError, with the layers and the opset that they need, if there is none.
    """
    if opset == OPSET:
        return program
    ranks = {name: len(kind.shape) for name, kind in infer_types(program).items()}
    dtypes = _infer_dtypes(program)
    steps, constants, refused = list[Step](), dict(program.constants), list[Step]()

    def convert(step: Step, version: int) -> Program | None:
        rank = ranks.get(step.inputs[0], ranks.get(step.output))
        return _StepConverter(step, version, dtypes, program.constants, rank).convert()

    for step in program.steps:
        if converted := convert(step, opset):
            steps += converted.steps
            constants |= converted.constants
        else:
            refused.append(step)
    if refused:
        needed = next((x for x in OPSETS if all(convert(step, x) for step in refused)), OPSET)
        layers = abridge(dict.fromkeys(f"{step.layer} (ONNX's {step.op})" for step in refused))
        raise UnsupportedError(
            f"Opset {opset} cannot express the layer {layers}. "
            f"Pass {option('--opset', needed)} or later, "
            f"or export an earlier layer with {option('--layer')}."
        )
    return replace(program, steps=tuple(steps), constants=constants).pruned()


class _StepConverter:
    """Rebuilds one step from the operators of an opset.

    `rank` is that of its first input or else of its output, if either is known.
    """

    def __init__(
        self,
        step: Step,
        opset: int,
        dtypes: _Dtypes,
        constants: Mapping[str, Array],
        rank: int | None,
    ) -> None:
        self._step, self._opset, self._constants, self._rank = step, opset, constants, rank
        self._builder = Builder()
        self._builder.layer = f"{step.output}/opset{opset}"
        self._inputs = [Value(self._builder, x, dtypes[x]) if x else None for x in step.inputs]

    def convert(self) -> Program | None:
        """Return steps that give the step's outputs under their names, or None if none can."""
        step = self._step
        since, rebuild = _CHANGES.get(step.op, (0, None))
        try:
            if rebuild and self._opset < since:
                results = [rebuild(self, *self._inputs, **step.attrs)]
            else:
                results = self._emit_all(step.op, len(step.outputs), self._inputs, step.attrs)
        except _NotExpressibleError:
            return None
        named = zip(step.outputs, results, strict=True)
        built = self._builder.finish({x: self._builder.label(v.shaped(()), x) for x, v in named})
        return replace(built, steps=tuple(replace(x, layer=step.layer) for x in built.steps))

    def _emit(self, op: str, *inputs: Value | None, **attrs: Any) -> Value:
        return self._emit_all(op, 1, list(inputs), attrs)[0]

    def _emit_all(
        self, op: str, count: int, inputs: list[Any], attrs: Mapping[str, Any]
    ) -> list[Value]:
        """Record an operator, in a wider type if the opset lacks it for the type of its input."""
        if not defs.has(op, self._opset):
            raise _NotExpressibleError
        if not attrs.keys() <= defs.get_schema(op, self._opset).attributes.keys():
            raise _NotExpressibleError
        dtype = inputs[0].dtype
        if _takes_dtype(op, self._opset, dtype):
            return self._builder.multi_op(op, count, *inputs, **attrs)
        if dtype.itemsize >= 4:
            raise _NotExpressibleError
        wide = [x.cast(np.int32) if x and x.dtype == dtype else x for x in inputs]
        return [x.cast(dtype) for x in self._emit_all(op, count, wide, attrs)]

    def compare_or_equal(self, left: Value, right: Value) -> Value:
        strict = self._emit(self._step.op.removesuffix("OrEqual"), left, right)
        return strict.op("Or", self._emit("Equal", left, right))  # Not would be wrong for NaN

    def limit(self, data: Value, *others: Value | None) -> Value:
        """Rebuild Min, Max, Clip or Relu, which at first took only floats."""
        op = self._step.op
        if _takes_dtype(op, self._opset, data.dtype):
            return data.op(op, *others)
        # Comparisons are exact, where a cast to float would round large integers.
        wide = np.promote_types(data.dtype, np.int32)
        bounds = [data.like(0)] if op == "Relu" else others
        tests = {"Min": ["Greater"] * len(bounds), "Clip": ["Less", "Greater"]}
        result = data.cast(wide)
        for test, bound in zip(tests.get(op, ["Less"] * len(bounds)), bounds, strict=False):
            if bound:
                bound = bound.cast(wide)
                result = result.op(test, bound).where(bound, result)
        return result.cast(data.dtype)

    def reduce(self, data: Value, axes: Value | None = None, **attrs: Any) -> Value:
        """Rebuild a reduction, whose axes were an attribute."""
        listed = {"axes": self._constants[axes.name].tolist()} if axes else {}
        return self._emit(self._step.op, data, **listed, **attrs)

    def softmax(self, data: Value, axis: int) -> Value:
        """Rebuild Softmax or LogSoftmax, which normalised over `axis` and all later axes."""
        op = self._step.op
        if self._rank:
            last = self._rank - 1
            order = list(range(self._rank))
            order[axis], order[last] = order[last], order[axis]
            return data.transpose(order).op(op, axis=last).transpose(order)
        shifted = data - data.op("ReduceMax", axes=[axis])
        total = (powers := shifted.op("Exp")).op("ReduceSum", axes=[axis])
        return powers / total if op == "Softmax" else shifted - total.op("Log")

    def layer_norm(
        self, data: Value, gamma: Value, beta: Value, axis: int, epsilon: float
    ) -> Value:
        """Rebuild LayerNormalization in the form that runtimes recognise and fuse."""
        centred = data - data.op("ReduceMean", axes=[axis])
        variance = centred.op("Pow", 2).op("ReduceMean", axes=[axis])
        return centred / (variance + epsilon).op("Sqrt") * gamma + beta

    def gather_nd(self, table: Value, positions: Value, batch_dims: int = 0) -> Value:
        """Rebuild GatherND. With a batch axis, it takes rows from each of a batch of tables."""
        if not batch_dims:
            return table.op("GatherND", positions)
        columns = table.op("Shape") * [0, 0, 1] + [1, 1, 0]
        return table.op("GatherElements", positions.op("Expand", columns), axis=1)

    def reshape(self, data: Value, shape: Value, allowzero: int = 0) -> Value:
        """Rebuild Reshape, which read a size of 0 as "unchanged"."""
        return data.like(0).op("Expand", shape) if allowzero else data.op("Reshape", shape)

    def resize(self, data: Value, *others: Value | None, **attrs: Any) -> Value:
        """Rebuild Resize, which wanted an empty tensor for an omitted input."""
        return self._emit("Resize", data, *(x or data.like([]) for x in others), **attrs)

    def roi_align(self, *inputs: Value, **attrs: Any) -> Value:
        """Rebuild RoiAlign, which had no half-pixel offset and widened boxes to one pixel."""
        if attrs.pop("coordinate_transformation_mode", None) != "output_half_pixel":
            raise _NotExpressibleError
        return self._emit("RoiAlign", *inputs, **attrs)


# For each operator that changed: the opset that gave it today's form, and how to do without that.
_CHANGES: dict[str, tuple[int, Callable[..., Value]]] = {
    op: (since, rebuild)
    for ops, since, rebuild in (
        ("GreaterOrEqual LessOrEqual", 12, _StepConverter.compare_or_equal),
        ("Clip Max Min", 12, _StepConverter.limit),
        ("GatherND", 12, _StepConverter.gather_nd),
        ("LogSoftmax Softmax", 13, _StepConverter.softmax),
        ("ReduceSum", 13, _StepConverter.reduce),
        ("Resize", 13, _StepConverter.resize),
        ("Relu", 14, _StepConverter.limit),
        ("Reshape", 14, _StepConverter.reshape),
        ("RoiAlign", 16, _StepConverter.roi_align),
        ("LayerNormalization", 17, _StepConverter.layer_norm),
        ("ReduceMax ReduceMean ReduceMin ReduceProd", 18, _StepConverter.reduce),
    )
    for op in ops.split()
}


@cache
def _takes_dtype(op: str, opset: int, dtype: np.dtype[Any]) -> bool:
    """Return whether an operator's first input may have this type."""
    name = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()
    return f"tensor({name})" in defs.get_schema(op, opset).inputs[0].types


def _infer_dtypes(program: Program) -> _Dtypes:
    """Return the dtype of every value."""
    dtypes = {name: program.types[name].dtype for name in program.inputs}
    dtypes |= {name: array.dtype for name, array in program.constants.items()}
    for step in program.steps:
        usual = step.attrs.get("to", dtypes[step.inputs[step.op == "Where"]])
        for index, name in enumerate(step.outputs):
            dtypes[name] = infer_output_dtype(step.op, index, usual)
    return dtypes

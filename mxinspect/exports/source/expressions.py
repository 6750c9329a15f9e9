"""Translating steps into ordinary torch expressions.

A translator that returns None leaves its step to a copy of the engine's function.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mxinspect.engines.pytorch import tensors
from mxinspect.exports.source.literals import call, compact, literal, unless
from mxinspect.exports.source.scope import Scope, are_same_shape
from mxinspect.program.program import COMPARISONS, Step

Translator = Callable[[Scope, Step], str | None]

_SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "Pow": "**", "And": "&", "Or": "|", "Xor": "^"}
_SIGNS |= {"Equal": "==", "Greater": ">", "GreaterOrEqual": ">=", "Less": "<", "LessOrEqual": "<="}
_REDUCTIONS = {"ReduceMax": "amax", "ReduceMean": "mean", "ReduceMin": "amin", "ReduceSum": "sum"}
_CASTS = {"float32": "float", "int64": "long", "int32": "int"}  # TorchScript has no `bool()`
# These return a new tensor that their gradient does not need, so a ReLU may overwrite it.
_OVERWRITABLE = ("Add", "BatchNormalization", "Conv", "ConvTranspose", "Gemm")


def _from_template(text: str, **defaults: Any) -> Translator:
    """Return a translator that fills in `text`. `{0}` is the first input, `{name}` an attribute."""

    def fill_template(scope: Scope, step: Step) -> str:
        attrs = {key: literal(value) for key, value in {**defaults, **step.attrs}.items()}
        return text.format(*map(scope.tensor, step.inputs), **attrs)

    return fill_template


def _format_both_operands(scope: Scope, left: str, right: str) -> tuple[str, str]:
    """Return the code for both operands of a step, with a scalar constant as a plain number."""
    return scope.operand(left, right), scope.operand(right, left)


def _is_float32(scope: Scope, value: str) -> bool:
    return scope.dtype(value) == np.float32


def _translate_infix(scope: Scope, step: Step) -> str:
    sign, (left, right) = _SIGNS[step.op], _format_both_operands(scope, *step.inputs)
    if step.op in COMPARISONS and not left.startswith("_"):  # the number reads better last
        sign, left, right = sign.translate(str.maketrans("<>", "><")), right, left
    text = f"{left} {sign} {right}"
    is_promoted = step.op == "Pow" and len(set(map(scope.dtype, step.inputs))) > 1
    return f"({text}).to({literal(scope.dtype(step.output))})" if is_promoted else text


def _translate_divide(scope: Scope, step: Step) -> str | None:
    if not _is_float32(scope, step.output):
        return None
    left, right = _format_both_operands(scope, *step.inputs)
    # `3 / x` would multiply by the reciprocal, and so round twice.
    is_exact = left.startswith("_") or left == "1.0"
    return f"{left} / {right}" if is_exact else f"torch.div({left}, {right})"


def _translate_min_max(scope: Scope, step: Step) -> str:
    function, bound = ("maximum", "min") if step.op == "Max" else ("minimum", "max")
    first, *others = step.inputs
    text = scope.tensor(first)
    for other in others:
        operand = scope.operand(other, first)
        if operand == scope.tensor(other):
            text = f"torch.{function}({text}, {operand})"
        else:
            text = f"{text}.clamp({bound}={operand})"
    return text


def _translate_where(scope: Scope, step: Step) -> str:
    condition, *choices = step.inputs
    return call("torch.where", scope.tensor(condition), *_format_both_operands(scope, *choices))


def _translate_relu(scope: Scope, step: Step) -> str:
    source = scope.program.producers.get(step.inputs[0])
    is_unshared = source and source.op in _OVERWRITABLE and scope.program.only_reader(source.output)
    return call("F.relu", scope.tensor(step.inputs[0]), inplace=True if is_unshared else None)


def _translate_clip(scope: Scope, step: Step) -> str | None:
    low, high = (scope.get_numbers(value) for value in (*step.inputs, "", "")[1:3])
    if low is None:
        return None if high is None else call(f"{scope.tensor(step.inputs[0])}.clamp", max=high)
    bounds = [literal(bound) for bound in (low, high) if bound is not None]
    return call(f"{scope.tensor(step.inputs[0])}.clamp", *bounds)


def _translate_cast(scope: Scope, step: Step) -> str:
    x, dtype = scope.tensor(step.inputs[0]), step.attrs["to"]
    return f"{x}.{_CASTS[dtype.name]}()" if dtype.name in _CASTS else f"{x}.to({literal(dtype)})"


def _translate_concat(scope: Scope, step: Step) -> str:
    parts = ", ".join(map(scope.tensor, step.inputs))
    return call("torch.cat", f"[{parts}]", dim=unless(0, step.attrs["axis"]))


def _translate_reshape(scope: Scope, step: Step) -> str | None:
    source, sizes = step.inputs[0], scope.get_integers(step.inputs[1])
    if 0 in sizes and not step.attrs:
        return None
    before, after = scope.shape(source) or (), scope.shape(step.output) or ()
    if len(before) > len(sizes) == 2:
        is_fixed = None not in (*before[1:], *after[1:]) and len(after) == 2
        same_width = is_fixed and after[1] == math.prod(filter(None, before[1:]))
        if same_width or sizes[0] == scope.size(source, 0):
            return f"{scope.tensor(source)}.flatten(1)"
    return call(f"{scope.tensor(source)}.reshape", *map(literal, sizes or [()]))


def _translate_reshape_or_squeeze(scope: Scope, step: Step) -> str | None:
    """Translate a Reshape, merging it into the reduction before it if it drops the reduced axes."""
    for op in _REDUCTIONS:
        if (reduction := scope.get_producer(step, op)) and reduction.attrs.get("keepdims", 1):
            axes = scope.get_integers(reduction.inputs[1])
            shape = scope.shape(reduction.output) or ()
            left = tuple(size for axis, size in enumerate(shape) if axis not in axes)
            if axes and are_same_shape(left, scope.shape(step.output)):
                return _translate_reduction(scope, reduction, keeps=False)
    return _translate_reshape(scope, step)


def _translate_transpose(scope: Scope, step: Step) -> str:
    order = step.attrs["perm"]
    x, moved = scope.tensor(step.inputs[0]), [i for i, axis in enumerate(order) if i != axis]
    if len(moved) == 2:
        return f"{x}.T" if len(order) == 2 else call(f"{x}.transpose", *map(str, moved))
    return call(f"{x}.permute", *map(str, order))


def _translate_expand(scope: Scope, step: Step) -> str:
    sizes, fill = scope.get_integers(step.inputs[1]), scope.get_numbers(step.inputs[0])
    if fill is None or fill.ndim or fill.dtype == object:
        return call(f"{scope.tensor(step.inputs[0])}.expand", *map(literal, sizes or [()]))
    function, value = ("torch.full", [literal(fill)]) if fill else ("torch.zeros", [])
    dtype = unless(np.float32, fill.dtype)
    return call(function, literal(tuple(sizes)), *value, scope.device_argument, dtype=dtype)


def _translate_range(scope: Scope, step: Step) -> str:
    start, stop, stride = (scope.get_integers(value)[0] for value in step.inputs)
    bounds = [stop] if (start, stride) == (0, 1) else [start, stop, stride]
    return call("torch.arange", *map(literal, bounds), scope.device_argument)


def _translate_slice(scope: Scope, step: Step) -> str | None:
    source, shape = step.inputs[0], scope.shape(step.inputs[0])
    if len(step.inputs) < 5 or not shape:
        return None
    starts, stops, axes, strides = map(scope.get_integers, step.inputs[1:])
    start, stop, axis, stride = starts[0], stops[0], axes[0], strides[0]
    if len(starts) > 1 or not isinstance(stride, int):
        return None
    x, size = scope.tensor(source), scope.size(source, axis % len(shape))
    if stride < 0:
        is_whole = (start, stop, stride) == (size - 1, np.iinfo(np.int64).min, -1)
        return f"{x}.flip({axis})" if is_whole else None
    ends = ["" if x == usual else literal(x) for x, usual in ((start, 0), (stop, size))]
    span = ":".join([*ends, str(stride)] if stride > 1 else ends)
    return f"{x}[{':, ' * (axis % len(shape))}{span}]"


def _translate_gather(scope: Scope, step: Step) -> str | None:
    source, indices = step.inputs
    axis, numbers = step.attrs.get("axis", 0), scope.get_numbers(indices)
    if axis < 0 or scope.dtype(indices) != np.int64:
        return None
    is_short = numbers is not None and numbers.ndim <= 1 and 0 < numbers.size <= 8
    picked = literal(numbers) if is_short else scope.tensor(indices)
    return f"{scope.tensor(source)}[{':, ' * axis}{picked}]"


def _translate_pad(scope: Scope, step: Step) -> str | None:
    source, pads, fill, axes = (*step.inputs, "", "")[:4]
    if axes or step.attrs.get("mode", "constant") != "constant":
        return None
    widths = scope.get_integers(pads)
    pairs = list(zip(widths, widths[len(widths) // 2 :], strict=False))
    while len(pairs) > 1 and pairs[0] == (0, 0):
        del pairs[0]
    last_first = tuple(width for pair in reversed(pairs) for width in pair)
    value = unless(0, scope.get_numbers(fill))
    return call("F.pad", scope.tensor(source), literal(last_first), value=value)


def _translate_pool(scope: Scope, step: Step) -> str | None:
    attrs, shape = step.attrs, scope.shape(step.inputs[0])
    kernel, rank = attrs["kernel_shape"], len(attrs["kernel_shape"])
    pads, strides = attrs.get("pads", (0,) * 2 * rank), attrs.get("strides", (1,) * rank)
    near, far = pads[:rank], pads[rank:]
    is_overpadded = any(2 * pad > size for pad, size in zip(near, kernel, strict=True))
    if not shape or "dilations" in attrs or is_overpadded:
        return None
    axes = zip(shape[2:], kernel, strides, near, far, strict=True)
    if near != far and not all(_matches_ceil_mode(*axis) for axis in axes):
        return None
    is_counted = bool(attrs.get("count_include_pad"))
    if step.op == "AveragePool" and any(pads) and (rank == 3 or (is_counted and near != far)):
        return None
    skips_padding = step.op == "AveragePool" and any(near) and not is_counted
    return call(
        f"F.{'max' if step.op == 'MaxPool' else 'avg'}_pool{rank}d",
        scope.tensor(step.inputs[0]),
        literal(compact(kernel)),
        stride=unless(compact(kernel), compact(strides)),
        padding=unless(0, compact(near)),
        ceil_mode=unless(False, near != far),
        count_include_pad=False if skips_padding else None,
    )


def _matches_ceil_mode(size: int | None, kernel: int, stride: int, near: int, far: int) -> bool:
    """Return whether this padding gives the same windows as torch's `ceil_mode`."""
    if far >= kernel:
        return False
    if size is None:
        return far == near + stride - 1
    return (size + near + far - kernel) // stride == -((kernel - size - 2 * near) // stride)


def _translate_global_pool(scope: Scope, step: Step) -> str:
    x, rank = scope.tensor(step.inputs[0]), scope.rank(step.inputs[0])
    axes = literal(compact(range(2, rank))) if rank else f"list(range(2, {x}.ndim))"
    return f"{x}.{'amax' if step.op == 'GlobalMaxPool' else 'mean'}({axes}, keepdim=True)"


def _translate_resize(scope: Scope, step: Step) -> str | None:
    source, _, scales, sizes = (*step.inputs, "")[:4]
    wanted, attrs = scope.get_integers(sizes or scales)[-2:], step.attrs
    if scope.rank(source) != 4 or not _is_float32(scope, source):
        return None
    leading = [scope.size(source, 0), scope.size(source, 1)] if sizes else [1, 1]
    if scope.get_integers(sizes or scales)[:-2] != leading:
        return None
    x, convention = scope.tensor(source), attrs.get("coordinate_transformation_mode")
    if attrs.get("mode") == "linear" and sizes and convention in ("align_corners", "half_pixel"):
        corners = unless(False, convention == "align_corners")
        size = literal(tuple(wanted))
        return call("F.interpolate", x, size, mode="bilinear", align_corners=corners)
    repeats = (attrs.get("mode"), convention, attrs.get("nearest_mode"))
    if repeats == ("nearest", "asymmetric", "floor") and not sizes and set(wanted) <= {1, 2, 4, 8}:
        return call("F.interpolate", x, scale_factor=compact(wanted))
    return None


def _translate_reduction(scope: Scope, step: Step, keeps: bool = True) -> str:
    x, axes = scope.tensor(step.inputs[0]), scope.get_integers(step.inputs[1])
    keeps, is_float = keeps and bool(step.attrs.get("keepdims", 1)), _is_float32(scope, step.output)
    if step.op == "ReduceProd" or (step.op == "ReduceMean" and not is_float):
        function = tensors.mean_over if step.op == "ReduceMean" else tensors.product_over
        text = call(function.__name__, x, literal(axes))
        text = text if keeps else f"{text}.squeeze({literal(axes)})"
    else:
        method = f"{x}.{_REDUCTIONS[step.op]}"
        text = call(method, literal(compact(axes)), keepdim=unless(False, keeps))
    return text if is_float else f"{text}.to({literal(scope.dtype(step.output))})"


def _translate_arg_min_max(scope: Scope, step: Step) -> str:
    method = f"{scope.tensor(step.inputs[0])}.{step.op.lower()}"
    keeps = unless(False, bool(step.attrs.get("keepdims", 1)))
    return call(method, literal(step.attrs.get("axis", 0)), keepdim=keeps)


AS_EXPRESSIONS: dict[str, Translator] = {
    **dict.fromkeys(_SIGNS, _translate_infix),
    **dict.fromkeys([*_REDUCTIONS, "ReduceProd"], _translate_reduction),
    **dict.fromkeys(("ArgMax", "ArgMin"), _translate_arg_min_max),
    **dict.fromkeys(("AveragePool", "MaxPool"), _translate_pool),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), _translate_global_pool),
    **dict.fromkeys(("Max", "Min"), _translate_min_max),
    "Cast": _translate_cast,
    "Clip": _translate_clip,
    "Concat": _translate_concat,
    "Div": _translate_divide,
    "Elu": _from_template("F.elu({0}, {alpha})", alpha=1.0),
    "Expand": _translate_expand,
    "Gather": _translate_gather,
    "Identity": _from_template("{0}"),
    "LeakyRelu": _from_template("F.leaky_relu({0}, {alpha})", alpha=0.01),
    "LogSoftmax": _from_template("{0}.log_softmax({axis})", axis=-1),
    "MatMul": _from_template("{0} @ {1}"),
    "Neg": _from_template("-{0}"),
    "Not": _from_template("~{0}"),
    "Pad": _translate_pad,
    "Range": _translate_range,
    "Relu": _translate_relu,
    "Reshape": _translate_reshape_or_squeeze,
    "Resize": _translate_resize,
    "Slice": _translate_slice,
    "Softmax": _from_template("{0}.softmax({axis})", axis=-1),
    "Softplus": _from_template("F.softplus({0})"),
    "Transpose": _translate_transpose,
    "Unique": _from_template("torch.unique({0})"),
    "Where": _translate_where,
}

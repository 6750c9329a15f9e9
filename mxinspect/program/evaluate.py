"""Running the first few layers of a network in NumPy, without importing a runtime."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mxinspect.errors import UnsupportedError
from mxinspect.program.program import Program
from mxinspect.types import Array, Arrays

Ints = Sequence[int]


def evaluate(program: Program, inputs: Mapping[str, Array]) -> Arrays:
    """Run a Program in NumPy. Only the operators that are usual in early layers are supported."""
    values = {**program.constants, **inputs}
    for step in program.steps:
        if step.op not in NUMPY_FUNCTIONS:
            raise UnsupportedError(f"{step.op} cannot be evaluated in NumPy")
        values[step.output] = NUMPY_FUNCTIONS[step.op](*map(values.get, step.inputs), **step.attrs)
    return {name: values[value] for name, value in program.outputs.items()}


def _extract_windows(x: Array, kernel: Ints, strides: Ints, pads: Ints, fill: float) -> Array:
    """Return the sliding windows of padded images, as (N, C, rows, columns, *kernel)."""
    if len(kernel) != 2:
        raise UnsupportedError("only images can be evaluated in NumPy")
    padded = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]], constant_values=fill)
    axes: Any = (2, 3)  # NumPy takes a tuple here, although its type hints do not
    return np.asarray(sliding_window_view(padded, kernel, axes)[:, :, :: strides[0], :: strides[1]])


def _convolve(x: Array, weight: Array, bias: Array | None = None, **attrs: Any) -> Array:
    if attrs["group"] > 1 or max(attrs["dilations"]) > 1:
        raise UnsupportedError("only plain convolutions can be evaluated in NumPy")
    windows = _extract_windows(x, weight.shape[2:], attrs["strides"], attrs["pads"], 0)
    products = np.tensordot(windows, weight, ((1, 4, 5), (1, 2, 3)))
    return np.moveaxis(products if bias is None else products + bias, 3, 1)


def _make_pooling(reduce: Callable[..., Array], fill: float) -> Callable[..., Array]:
    def pool(x: Array, kernel_shape: Ints, strides: Ints, pads: Ints = (0,) * 4, **_: Any) -> Array:
        return reduce(_extract_windows(x, kernel_shape, strides, pads, fill), axis=(4, 5))

    return pool


def _batch_norm(x: Array, *parameters: Array, epsilon: float) -> Array:
    gamma, beta, mean, variance = (each.reshape(-1, *[1] * (x.ndim - 2)) for each in parameters)
    return np.asarray((x - mean) / np.sqrt(variance + epsilon) * gamma + beta)


def _slice(x: Array, starts: Array, stops: Array, axes: Array, steps: Array) -> Array:
    return x.take(range(x.shape[axes[0]])[starts[0] : stops[0] : steps[0]], axes[0])


def _pad(x: Array, pads: Array, fill: Array | None = None, mode: Any = "constant") -> Array:
    extra: dict[str, Any] = {} if fill is None else {"constant_values": fill}
    return np.asarray(np.pad(x, pads.reshape(2, -1).T, mode, **extra))


NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "AveragePool": _make_pooling(np.mean, 0),
    "BatchNormalization": _batch_norm,
    "Cast": lambda x, to: x,  # callers feed fractional pixel values, which must not be rounded
    "Clip": np.clip,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Conv": _convolve,
    "Div": np.divide,
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "Max": np.maximum,
    "MaxPool": _make_pooling(np.max, -np.inf),
    "Min": np.minimum,
    "Mul": np.multiply,
    "Pad": _pad,
    "PRelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "Relu": lambda x: np.maximum(x, 0),
    "Reshape": np.reshape,
    "Slice": _slice,
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Transpose": lambda x, perm: x.transpose(perm),
}

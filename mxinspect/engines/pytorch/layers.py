"""ONNX's network layers, with attributes as keywords. Exported source copies these functions."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mxinspect.engines.pytorch.tensors import Ints, pad


def _get_function(x: Tensor, stem: str) -> Callable[..., Tensor]:
    """Return the 1-D, 2-D or 3-D version of a torch function that suits `x`."""
    function: Callable[..., Tensor] = getattr(functional, f"{stem}{x.ndim - 2}d")
    return function


def _get_equal_padding(
    x: Tensor, pads: Ints | None, limits: Ints | None = None
) -> list[int] | None:
    """Return the padding of each axis if it is the same at both ends and within `limits`."""
    rank = x.ndim - 2
    both = list(pads or [0] * 2 * rank)
    fits = limits is None or all(n <= limit for n, limit in zip(both, limits, strict=False))
    return both[:rank] if both[:rank] == both[rank:] and fits else None


def _pad_spatial(x: Tensor, pads: Ints | None, value: float = 0) -> Tensor:
    return pad(x, pads, value, range(2, x.ndim)) if pads else x


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Ints = (),
    strides: Ints | int = 1,
    pads: Ints | None = None,
    dilations: Ints | int = 1,
    group: int = 1,
) -> Tensor:
    padding = _get_equal_padding(x, pads)
    x = x if padding else _pad_spatial(x, pads)
    return _get_function(x, "conv")(x, weight, bias, strides, padding or 0, dilations, group)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Ints = (),
    strides: Ints | int = 1,
    pads: Ints = (),
    output_padding: Ints | int = 0,
    dilations: Ints | int = 1,
    group: int = 1,
) -> Tensor:
    padding = _get_equal_padding(x, pads)
    result = _get_function(x, "conv_transpose")(
        x, weight, bias, strides, padding or 0, output_padding, group, dilations
    )
    return result if padding else _pad_spatial(result, [-n for n in pads])


def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    strides: Ints | int = 1,
    pads: Ints | None = None,
    dilations: Ints | int = 1,
) -> Tensor:
    padding = _get_equal_padding(x, pads, [size // 2 for size in kernel_shape])
    x = x if padding else _pad_spatial(x, pads, -math.inf)
    return _get_function(x, "max_pool")(x, kernel_shape, strides, padding or 0, dilations)


def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    strides: Ints | int = 1,
    pads: Ints | None = None,
    count_include_pad: int = 0,
) -> Tensor:
    pool = _get_function(x, "avg_pool")
    padding = _get_equal_padding(x, pads, [size // 2 for size in kernel_shape])
    if padding and x.ndim < 5:  # in 3-D, torch refuses a kernel that needs the padding to fit
        return pool(x, kernel_shape, strides, padding, count_include_pad=bool(count_include_pad))
    means = pool(_pad_spatial(x, pads), kernel_shape, strides)
    if count_include_pad:
        return means
    return means / pool(_pad_spatial(torch.ones_like(x[:1, :1]), pads), kernel_shape, strides)


def gemm(a: Tensor, b: Tensor, c: Tensor | None = None, *, transB: int = 0) -> Tensor:
    """Return `a @ b + c`, with `b` transposed if `transB` is set."""
    b = b.T if transB else b
    return a @ b if c is None else torch.addmm(c, a, b)


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    aligned = (1,) * (x.ndim - slope.ndim) + slope.shape
    if x.ndim > 1 and aligned[1] == slope.numel():
        return functional.prelu(x, slope.flatten())
    return torch.where(x < 0, x * slope, x)


def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    training, momentum, cudnn = False, 0.0, torch.backends.cudnn.enabled
    return torch.batch_norm(x, scale, bias, mean, variance, training, momentum, epsilon, cudnn)


def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    sizes = x.shape[axis:]
    bias = None if bias is None else bias.expand(sizes)
    return torch.native_layer_norm(x, sizes, scale.expand(sizes), bias, epsilon)


def lrn(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Tensor:
    """Apply local response normalisation across channels."""
    squares = pad(x * x, [(size - 1) // 2, size // 2], axes=[1])
    return x * (bias + alpha * squares.unfold(1, size, 1).mean(-1)).pow(-beta)


def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    return functional.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


# Where in the input each output position `i` lies, given the scale and both sizes.
_SOURCE_POSITIONS: dict[str, Callable[[Tensor, float, int, int], Tensor]] = {
    "asymmetric": lambda i, scale, old, new: i / scale,
    "align_corners": lambda i, scale, old, new: i * ((old - 1) / max(new - 1, 1)),
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
}
# A GPU divides by multiplying with the reciprocal, which can land just below a whole number.
_SLACK = 1e-3


def resize(
    x: Tensor,
    roi: object = None,
    scales: Sequence[float] | None = None,
    sizes: Ints | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "floor",
) -> Tensor:
    """Resize one axis at a time, which covers ranks and conventions that `interpolate` lacks."""
    for axis, wanted in enumerate(sizes or scales or ()):
        old = x.shape[axis]
        new, scale = (int(wanted), wanted / old) if sizes else (int(old * wanted), wanted)
        if scale == 1:
            continue
        positions = torch.arange(new, dtype=torch.float32, device=x.device)
        at = _SOURCE_POSITIONS[coordinate_transformation_mode](positions, scale, old, new)
        at = at.clamp(0, old - 1)
        if (mode, nearest_mode) == ("nearest", "floor"):
            x = x.index_select(axis, (at + _SLACK).floor().long())
        else:
            assert mode == "linear", (mode, nearest_mode)
            below, above = (x.index_select(axis, near.long()) for near in (at.floor(), at.ceil()))
            share = at.frac().to(x.dtype).reshape(-1, *(1,) * (x.ndim - 1 - axis))
            x = torch.lerp(below, above, share)
    return x


# cuDNN warns of this on each call, because the gates are reordered into tensors of their own.
warnings.filterwarnings("ignore", "RNN module weights are not part of single", module=__name__)

# Where ONNX keeps each of torch's gates. An LSTM's are input, forget, cell and output in torch,
# and input, output, forget and cell in ONNX. A GRU's reset and update gates change places.
GATE_ORDERS = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}


def lstm(*inputs: Any, **attrs: Any) -> tuple[Tensor, ...]:
    return _run_recurrent(torch.lstm, GATE_ORDERS["LSTM"], *inputs, **attrs)


def gru(*inputs: Any, linear_before_reset: int = 0, **attrs: Any) -> tuple[Tensor, ...]:
    assert linear_before_reset, "torch, like MXNet, applies the reset gate after the bias"
    return _run_recurrent(torch.gru, GATE_ORDERS["GRU"], *inputs, **attrs)


def rnn(*inputs: Any, activations: Sequence[str] = ("Tanh",), **attrs: Any) -> tuple[Tensor, ...]:
    kernel = {"Tanh": torch.rnn_tanh, "Relu": torch.rnn_relu}[activations[0]]
    return _run_recurrent(kernel, GATE_ORDERS["RNN"], *inputs, **attrs)


def _run_recurrent(
    kernel: Callable[..., tuple[Tensor, ...]],
    gates: Sequence[int],
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    *,
    hidden_size: int,
    direction: str = "forward",
) -> tuple[Tensor, ...]:
    """Run a recurrent layer. Return its outputs as (time, direction, batch, hidden), and states."""
    assert lengths is None, "lowering gives every sequence the full length"
    is_bidirectional = {"forward": False, "bidirectional": True}[direction]
    parts = (weight, recurrence, *(() if bias is None else bias.chunk(2, dim=1)))
    parameters = [
        torch.cat([part[way].narrow(0, gate * hidden_size, hidden_size) for gate in gates])
        for way in range(len(weight))
        for part in parts
    ]
    zeros = x.new_zeros(len(weight), x.shape[1], hidden_size)
    states = [zeros if state is None else state.contiguous() for state in (hidden, cell)]
    outputs, *finals = kernel(
        x,
        states if kernel is torch.lstm else states[0],
        parameters,
        has_biases=bias is not None,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),  # or else cuDNN does not keep what gradients need
        bidirectional=is_bidirectional,
        batch_first=False,
    )
    return outputs.reshape(*x.shape[:2], -1, hidden_size).transpose(1, 2), *finals

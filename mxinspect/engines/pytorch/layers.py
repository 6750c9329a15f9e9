"""ONNX's network layers, with attributes as keywords.

Exported source copies these functions. All but the recurrent ones compile with TorchScript, which
has no `**kwargs`, so similar functions each list all their attributes.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mxinspect.engines.pytorch.tensors import Ints, pad


def _list_per_axis(x: Tensor, numbers: Ints | None, default: int) -> Ints:
    """Return a setting's numbers, or else its default for each spatial axis of `x`."""
    return [default] * (x.ndim - 2) if numbers is None else list(numbers)


def _pad_spatial(x: Tensor, pads: Ints, value: float = 0.0) -> Tensor:
    return pad(x, pads, value, list(range(2, x.ndim)))


def _apply_odd_padding(
    x: Tensor, pads: Ints | None, kernel: Ints | None = None, value: float = 0.0
) -> tuple[Tensor, Ints]:
    """Return `x` and the padding for torch's layer to add, after adding any that it cannot.

    It must be the same at both ends, and for a pooling at most half of the `kernel`.
    """
    rank = x.ndim - 2
    both = [0] * (2 * rank) if pads is None else list(pads)
    fits = both[:rank] == both[rank:]
    if kernel is not None:
        for axis, size in enumerate(kernel):
            fits = fits and both[axis] <= size // 2
    return (x, both[:rank]) if fits else (_pad_spatial(x, both, value), [0] * rank)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    pads: Ints | None = None,
    dilations: Ints | None = None,
    group: int = 1,
) -> Tensor:
    x, padding = _apply_odd_padding(x, pads)
    stride, dilation = _list_per_axis(x, strides, 1), _list_per_axis(x, dilations, 1)
    extra = [0] * len(stride)
    return torch.convolution(x, weight, bias, stride, padding, dilation, False, extra, group)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    pads: Ints | None = None,
    output_padding: Ints | None = None,
    dilations: Ints | None = None,
    group: int = 1,
) -> Tensor:
    rank = x.ndim - 2
    both = [0] * (2 * rank) if pads is None else list(pads)
    is_even = both[:rank] == both[rank:]
    padding, extra = both[:rank] if is_even else [0] * rank, _list_per_axis(x, output_padding, 0)
    stride, dilation = _list_per_axis(x, strides, 1), _list_per_axis(x, dilations, 1)
    result = torch.convolution(x, weight, bias, stride, padding, dilation, True, extra, group)
    return result if is_even else _pad_spatial(result, [-n for n in both])


def max_pool(
    x: Tensor,
    kernel_shape: Ints,
    strides: Ints | None = None,
    pads: Ints | None = None,
    dilations: Ints | None = None,
) -> Tensor:
    x, padding = _apply_odd_padding(x, pads, kernel_shape, -math.inf)
    stride, dilation = _list_per_axis(x, strides, 1), _list_per_axis(x, dilations, 1)
    if x.ndim == 3:
        return torch.max_pool1d(x, kernel_shape, stride, padding, dilation)
    if x.ndim == 4:
        return torch.max_pool2d(x, kernel_shape, stride, padding, dilation)
    return torch.max_pool3d(x, kernel_shape, stride, padding, dilation)


def _average_windows(x: Tensor, kernel: Ints, stride: Ints, padding: Ints, counted: bool) -> Tensor:
    """Average windows of `x`. The padding is among the values if it is `counted`."""
    if x.ndim == 3:
        return functional.avg_pool1d(x, kernel, stride, padding, count_include_pad=counted)
    if x.ndim == 4:
        return functional.avg_pool2d(x, kernel, stride, padding, count_include_pad=counted)
    return functional.avg_pool3d(x, kernel, stride, padding, count_include_pad=counted)


def average_pool(
    x: Tensor,
    kernel_shape: Ints,
    strides: Ints | None = None,
    pads: Ints | None = None,
    count_include_pad: int = 0,
) -> Tensor:
    stride, counted = _list_per_axis(x, strides, 1), bool(count_include_pad)
    # In 3-D, torch refuses a kernel that needs the padding to fit, so it gets none to add.
    limits = list(kernel_shape) if x.ndim < 5 else [0, 0, 0]
    padded, padding = _apply_odd_padding(x, pads, limits)
    means = _average_windows(padded, kernel_shape, stride, padding, counted)
    if counted or padded.shape == x.shape:
        return means
    ones, _ = _apply_odd_padding(torch.ones_like(x[:1, :1]), pads, limits)
    return means / _average_windows(ones, kernel_shape, stride, padding, counted)


def gemm(a: Tensor, b: Tensor, c: Tensor | None = None, transB: int = 0) -> Tensor:
    """Return `a @ b + c`, with `b` transposed if `transB` is set."""
    b = b.T if transB else b
    return a @ b if c is None else torch.addmm(c, a, b)


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    aligned = [1] * (x.ndim - slope.ndim) + list(slope.shape)
    if x.ndim > 1 and aligned[1] == slope.numel():
        return functional.prelu(x, slope.flatten())
    return torch.where(x < 0, x * slope, x)


def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float = 1e-5
) -> Tensor:
    training, momentum, cudnn = False, 0.0, torch.backends.cudnn.enabled
    return torch.batch_norm(x, scale, bias, mean, variance, training, momentum, epsilon, cudnn)


def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    sizes = x.shape[axis:]
    bias = None if bias is None else bias.expand(sizes)
    return torch.native_layer_norm(x, sizes, scale.expand(sizes), bias, epsilon)


def lrn(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    """Apply local response normalisation across channels."""
    squares = pad(x * x, [(size - 1) // 2, size // 2], axes=[1])
    return x * (bias + alpha * squares.unfold(1, size, 1).mean(-1)).pow(-beta)


def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    return functional.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


def resize(
    x: Tensor,
    roi: None = None,
    scales: list[float] | None = None,
    sizes: Ints | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "floor",
) -> Tensor:
    """Resize one axis at a time, which covers ranks and conventions that `interpolate` lacks."""
    for axis, old in enumerate(x.shape):
        if sizes is not None:
            new, scale = sizes[axis], sizes[axis] / old
        else:
            assert scales is not None
            new, scale = int(old * scales[axis]), scales[axis]
        if scale == 1:
            continue
        at = torch.arange(new, dtype=torch.float32, device=x.device)
        at = _locate_in_source(at, scale, old, coordinate_transformation_mode).clamp(0, old - 1)
        if mode == "nearest" and nearest_mode == "floor":
            # A GPU multiplies by the reciprocal, which can land just below a whole number.
            x = x.index_select(axis, (at + 1e-3).floor().long())
        else:
            assert mode == "linear"
            below = x.index_select(axis, at.floor().long())
            above = x.index_select(axis, at.ceil().long())
            share = at.frac().to(x.dtype).reshape([-1 if i == axis else 1 for i in range(x.ndim)])
            x = torch.lerp(below, above, share)
    return x


def _locate_in_source(positions: Tensor, scale: float, old: int, convention: str) -> Tensor:
    """Return where each position of a resized axis lies in the input, whose size is `old`."""
    if convention == "asymmetric":
        return positions / scale
    if convention == "align_corners":
        return positions * ((old - 1) / max(len(positions) - 1, 1))
    assert convention == "half_pixel"
    return (positions + 0.5) / scale - 0.5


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

"""ONNX's LSTM, GRU and RNN on torch's fused kernels. Exported source copies these functions."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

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

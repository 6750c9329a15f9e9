"""The torch function for each operator that a Program may contain."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch.nn import functional

from mxinspect.engines.pytorch import detection, layers, tensors

_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Greater IsInf
    IsNaN Less Log MatMul Mul Neg Relu Round Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Tile
    Where""".split()

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op: getattr(torch, op.lower()) for op in _SAME_NAME},
    "And": torch.logical_and,
    "ArgMax": tensors.make_arg_reduction(torch.argmax),
    "ArgMin": tensors.make_arg_reduction(torch.argmin),
    "AveragePool": layers.average_pool,
    "BatchNormalization": layers.batch_norm,
    "Cast": tensors.cast,
    "Clip": tensors.clip,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": layers.conv,
    "ConvTranspose": layers.conv_transpose,
    "CumSum": tensors.cumulative_sum,
    "Div": tensors.divide,
    "Elu": functional.elu,
    "Equal": torch.eq,
    "Expand": tensors.expand,
    "GRU": layers.gru,
    "Gather": tensors.gather,
    "GatherElements": tensors.gather_elements,
    "GatherND": tensors.gather_nd,
    "Gemm": layers.gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "GreaterOrEqual": torch.ge,
    "GridSample": layers.grid_sample,
    "Identity": lambda x: x,
    "LRN": layers.lrn,
    "LSTM": layers.lstm,
    "LayerNormalization": layers.layer_norm,
    "LeakyRelu": lambda x, *, alpha=0.01: functional.leaky_relu(x, alpha),
    "LessOrEqual": torch.le,
    "LogSoftmax": lambda x, *, axis=-1: x.log_softmax(axis),
    "Max": lambda *operands: reduce(torch.maximum, operands),
    "MaxPool": layers.max_pool,
    "MaxRoiPool": detection.max_roi_pool,
    "Min": lambda *operands: reduce(torch.minimum, operands),
    "Mod": tensors.modulo,
    "NonMaxSuppression": detection.non_max_suppression,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "PRelu": layers.prelu,
    "Pad": tensors.pad,
    "Pow": lambda x, y: x.pow(y).to(x.dtype),
    "RNN": layers.rnn,
    "Range": tensors.arange,
    "ReduceMax": tensors.make_reduction(lambda x, axes: x.amax(axes, keepdim=True)),
    "ReduceMean": tensors.make_reduction(tensors.mean_over),
    "ReduceMin": tensors.make_reduction(lambda x, axes: x.amin(axes, keepdim=True)),
    "ReduceProd": tensors.make_reduction(tensors.product_over),
    "ReduceSum": tensors.make_reduction(lambda x, axes: x.sum(axes, keepdim=True)),
    "Reshape": tensors.reshape,
    "Resize": layers.resize,
    "RoiAlign": detection.roi_align,
    "ScatterND": tensors.scatter_nd,
    "Shape": tensors.get_shape,
    "Slice": tensors.slice_,
    "Softmax": lambda x, *, axis=-1: x.softmax(axis),
    "Softplus": functional.softplus,
    "TopK": tensors.top_k,
    "Transpose": lambda x, *, perm: x.permute(tuple(perm)),
    "Unique": lambda x: x.unique(),
    "Xor": torch.logical_xor,
}

CONVOLUTIONS = ("Conv", "ConvTranspose")

# The positions of the inputs that a function takes as Python numbers or lists, not as tensors.
HOST_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys("CumSum Expand Reshape Tile TopK".split(), (1,)),
    **dict.fromkeys("ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum".split(), (1,)),
    **dict.fromkeys("Clip Pad Resize Slice".split(), (1, 2, 3, 4)),
    "NonMaxSuppression": (2, 3, 4),
    "Range": (0, 1, 2),
}

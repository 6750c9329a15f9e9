"""ONNX's arithmetic, reductions and indexing.

Exported source copies these functions, so those that it calls must compile with TorchScript.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Ints = list[int]


def to_torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def cast(x: Tensor, *, to: np.dtype[Any] | torch.dtype) -> Tensor:
    """Cast `x` to a NumPy dtype. A torch dtype changes only the precision, and leaves integers."""
    if isinstance(to, torch.dtype):
        return x.to(to) if x.is_floating_point() else x
    return x.to(to_torch_dtype(to))


def clip(x: Tensor, low: float | None = None, high: float | None = None) -> Tensor:
    return x if low is None and high is None else x.clamp(low, high)


def divide(x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.is_floating_point() else x.div(y, rounding_mode="trunc")


def modulo(x: Tensor, y: Tensor, fmod: int = 0) -> Tensor:
    return x.fmod(y) if fmod else x.remainder(y)


def make_reduction(along: Callable[[Tensor, list[int]], Tensor]) -> Callable[..., Tensor]:
    """Return an ONNX reduction made from `along`, which reduces the given axes and keeps them."""

    def reduce_axes(x: Tensor, axes: Ints | None = None, *, keepdims: int = 1) -> Tensor:
        if x.ndim == 0:
            return x
        reduced = list(axes or range(x.ndim))
        result = along(x, reduced).to(x.dtype)
        return result if keepdims else result.squeeze(reduced)

    return reduce_axes


def mean_over(x: Tensor, axes: list[int]) -> Tensor:
    if x.is_floating_point():
        return x.mean(axes, keepdim=True)
    count = 1
    for axis in axes:
        count *= x.shape[axis]
    return x.sum(axes, keepdim=True).div(count, rounding_mode="trunc")


def product_over(x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


def make_arg_reduction(extreme: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return ONNX's ArgMax or ArgMin, made from torch's function."""
    return lambda x, *, axis=0, keepdims=1: extreme(x, axis, keepdim=bool(keepdims))


def top_k(
    x: Tensor, k: Ints, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    # ONNX puts the first of equal values first, which torch.topk does not promise.
    values, indices = x.sort(dim=axis, descending=bool(largest), stable=True)
    return values.narrow(axis, 0, k[0]), indices.narrow(axis, 0, k[0])


def cumulative_sum(x: Tensor, axis: int) -> Tensor:
    return x.cumsum(axis, dtype=x.dtype)


def get_shape(x: Tensor) -> Tensor:
    return torch.tensor(x.shape, dtype=torch.int64, device="cpu")


def arange(
    start: float, limit: float, delta: float, *, device: torch.device, floats: torch.dtype
) -> Tensor:
    count = max(0, math.ceil((limit - start) / delta))
    dtype = floats if isinstance(start, float) else torch.int64
    return start + delta * torch.arange(count, dtype=dtype, device=device)


def reshape(x: Tensor, sizes: Ints, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[i] if n == 0 and allowzero == 0 else n for i, n in enumerate(sizes)])


def expand(x: Tensor, sizes: Ints) -> Tensor:
    """Broadcast `x` to `sizes`. A size of 1 leaves an axis as it is."""
    wanted = [1] * (x.ndim - len(sizes)) + list(sizes)
    own = [1] * (len(sizes) - x.ndim) + list(x.shape)
    return x.expand([own[axis] if new == 1 else new for axis, new in enumerate(wanted)])


def slice_(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    for index, start in enumerate(starts):
        axis, step = index if axes is None else axes[index], 1 if steps is None else steps[index]
        start, end = max(start, -x.shape[axis]), ends[index]
        if step < 0:  # torch has no negative strides
            x, start, end, step = x.flip(axis), -1 - start, -1 - end, -step
        x = x.transpose(0, axis)[start:end:step].transpose(0, axis)
    return x


def pad(
    x: Tensor,
    pads: Ints,
    value: float | None = None,
    axes: Ints | None = None,
    mode: str = "constant",
) -> Tensor:
    count, last_first = len(pads) // 2, [0] * (2 * x.ndim)
    for index in range(count):
        axis = index if axes is None else axes[index] % x.ndim
        before, after = pads[index], pads[count + index]
        last_first[-2 * axis - 2], last_first[-2 * axis - 1] = before, after
        if mode != "constant" and (before != 0 or after != 0):
            last = x.shape[axis] - 1
            source = torch.arange(-before, last + 1 + after, device=x.device)
            if mode == "reflect" and last > 0:
                source = last - (source % (2 * last) - last).abs()
            x = x.index_select(axis, source.clamp(0, last))
    return functional.pad(x, last_first, value=value) if mode == "constant" else x


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= x.ndim
    picked = x.index_select(axis, _wrap_negative_indices(indices, x.shape[axis]).flatten())
    return picked.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return x.gather(axis, _wrap_negative_indices(indices, x.shape[axis]))


def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    depth = batch_dims + indices.shape[-1]
    picked = x.flatten(0, depth - 1).index_select(0, _flatten_indices(x, indices, batch_dims))
    return picked.reshape(indices.shape[:-1] + x.shape[depth:])


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    flat, offsets = x.flatten(0, indices.shape[-1] - 1), _flatten_indices(x, indices, 0)
    rows = updates.reshape(offsets.shape + flat.shape[1:])
    return flat.index_copy(0, offsets, rows).reshape(x.shape)


def _wrap_negative_indices(indices: Tensor, size: int) -> Tensor:
    return torch.where(indices < 0, indices + size, indices).long()


def _flatten_indices(x: Tensor, indices: Tensor, batch_dims: int) -> Tensor:
    """Return the position of each tuple of indices, once the axes that it spans are flattened."""
    batches, count = [1] * (indices.ndim - 1), 1
    for axis in range(batch_dims):
        batches[axis] = x.shape[axis]
        count *= x.shape[axis]
    offsets = torch.arange(count, device=x.device).reshape(batches)
    for axis, index in enumerate(indices.unbind(-1)):
        size = x.shape[batch_dims + axis]
        offsets = offsets * size + _wrap_negative_indices(index, size)
    return offsets.flatten()

"""ONNX's arithmetic, reductions and indexing. Exported source copies these functions."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Ints = Sequence[int]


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
    return torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")


def modulo(x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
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
    count = math.prod(x.shape[axis] for axis in axes)
    return x.sum(axes, keepdim=True).div(count, rounding_mode="trunc")


def product_over(x: Tensor, axes: list[int]) -> Tensor:
    return reduce(lambda partial, axis: partial.prod(axis, keepdim=True), axes, x)


def make_arg_reduction(extreme: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return ONNX's ArgMax or ArgMin, made from torch's function."""
    return lambda x, *, axis=0, keepdims=1: extreme(x, axis, keepdim=bool(keepdims))


def top_k(
    x: Tensor, k: Ints, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    # ONNX puts the first of equal values first, which torch.topk does not promise.
    ordered = x.sort(dim=axis, descending=bool(largest), stable=True)
    return tuple(part.narrow(axis, 0, k[0]) for part in ordered)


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


def reshape(x: Tensor, sizes: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(sizes)])


def expand(x: Tensor, sizes: Ints) -> Tensor:
    """Broadcast `x` to `sizes`. A size of 1 leaves an axis as it is."""
    wanted = (1,) * (x.ndim - len(sizes)) + tuple(sizes)
    own = (1,) * (len(sizes) - x.ndim) + x.shape
    return x.expand([old if new == 1 else new for old, new in zip(own, wanted, strict=True)])


def slice_(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    for index, axis in enumerate(axes or range(len(starts))):
        size = x.shape[axis]
        taken = range(size)[max(starts[index], -size) : ends[index] : steps[index] if steps else 1]
        ascending = taken if taken.step > 0 else taken[::-1]
        span = slice(ascending.start, ascending.stop, ascending.step) if taken else slice(0)
        x = x[(slice(None),) * (axis % x.ndim) + (span,)]
        if taken.step < 0:  # torch has no negative strides
            x = x.flip(axis)
    return x


def pad(
    x: Tensor,
    pads: Ints,
    value: float | None = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    padded = [axis % x.ndim for axis in axes or range(x.ndim)]
    widths = {axis: (pads[i], pads[i + len(padded)]) for i, axis in enumerate(padded)}
    if mode == "constant":
        last_first = [n for axis in reversed(range(x.ndim)) for n in widths.get(axis, (0, 0))]
        return functional.pad(x, last_first, value=value or 0)
    for axis, (before, after) in widths.items():
        if before or after:
            last = x.shape[axis] - 1
            source = torch.arange(-before, last + 1 + after, device=x.device)
            if mode == "reflect" and last:
                source = last - (source % (2 * last) - last).abs()
            x = x.index_select(axis, source.clamp(0, last))
    return x


def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    picked = x.index_select(axis, _wrap_negative_indices(indices, x.shape[axis]).flatten())
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _wrap_negative_indices(indices, x.shape[axis]))


def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    depth = batch_dims + indices.shape[-1]
    picked = x.flatten(0, depth - 1).index_select(0, _flatten_indices(x, indices, batch_dims))
    return picked.reshape((*indices.shape[:-1], *x.shape[depth:]))


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    flat, offsets = x.flatten(0, indices.shape[-1] - 1), _flatten_indices(x, indices, 0)
    rows = updates.reshape(len(offsets), *flat.shape[1:])
    return flat.index_copy(0, offsets, rows).reshape(x.shape)


def _wrap_negative_indices(indices: Tensor, size: int) -> Tensor:
    return torch.where(indices < 0, indices + size, indices).long()


def _flatten_indices(x: Tensor, indices: Tensor, batch_dims: int) -> Tensor:
    """Return the position of each tuple of indices, once the axes that it spans are flattened."""
    batches = x.shape[:batch_dims]
    offsets = torch.arange(math.prod(batches), device=x.device)
    offsets = offsets.reshape((*batches, *(1,) * (indices.ndim - 1 - batch_dims)))
    for size, index in zip(x.shape[batch_dims:], indices.unbind(-1), strict=False):
        offsets = offsets * size + _wrap_negative_indices(index, size)
    return offsets.flatten()

"""Feeding a network that takes only certain shapes.

Exported source copies these functions, so TorchScript must be able to compile them.
"""

import torch
from torch import Tensor, fx


@fx.wrap
def check_shape(x: Tensor, sizes: list[int], up_to: list[int] | None = None) -> None:
    """Raise ValueError unless `x` has these sizes, or larger ones `up_to` those. -1 is any size."""
    most, fits = sizes if up_to is None else up_to, x.ndim == len(sizes)
    for axis, least in enumerate(sizes):
        fits = fits and (least < 0 or (least <= x.shape[axis] and x.shape[axis] <= most[axis]))
    if not fits:
        limit = "" if up_to is None else f" up to {up_to}"
        raise ValueError(f"This network takes the shape {sizes}{limit}, not {list(x.shape)}.")


def take_batch(x: Tensor, axis: int, start: int, size: int) -> Tensor:
    """Return `size` rows from `start` on, padded with copies of the last row."""
    if x.shape[axis] == size:
        return x
    taken = torch.arange(start, start + size, device=x.device).clamp(max=x.shape[axis] - 1)
    return x.index_select(axis, taken)


def join_batches(parts: list[Tensor], axis: int, rows: int, size: int) -> Tensor:
    """Join the results for batches of `size`, and keep those of the first `rows`."""
    if rows == size:
        return parts[0]
    whole = torch.cat([part if part.ndim > 0 else part[None] for part in parts], axis)
    return whole.narrow(axis, 0, whole.shape[axis] * rows // (len(parts) * size))

"""Feeding a network that takes only certain shapes. Exported source copies these functions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx


@fx.wrap
def check_shape(x: Tensor, sizes: Sequence[int | range | None]) -> None:
    """Raise ValueError unless `x` has these sizes. None stands for any size."""
    allowed = [[size] if isinstance(size, int) else size for size in sizes]
    found = zip(x.shape, allowed, strict=False)
    if x.ndim != len(sizes) or any(ok and not ok[0] <= size <= ok[-1] for size, ok in found):
        raise ValueError(f"This network takes the shape {sizes}, not {tuple(x.shape)}.")


def run_in_batches(
    run: Callable[..., Any],
    inputs: Sequence[Tensor],
    size: int,
    input_axes: Sequence[int],
    output_axes: Sequence[int],
) -> Any:
    """Run any number of rows through `run`, which takes batches of exactly `size`.

    `input_axes` and `output_axes` give the batch axis of each input and output.
    """
    rows = inputs[0].shape[input_axes[0]]
    if rows == size:
        return run(*inputs)
    batches = []
    for start in range(0, rows, size):
        # The last batch is padded with copies of the last row.
        taken = torch.arange(start, start + size, device=inputs[0].device).clamp(max=rows - 1)
        found = run(*(x.index_select(a, taken) for x, a in zip(inputs, input_axes, strict=True)))
        batches.append(found if isinstance(found, tuple) else (found,))
    results = []
    for parts, axis in zip(zip(*batches, strict=True), output_axes, strict=True):
        whole = torch.cat([part if part.ndim else part[None] for part in parts], axis)
        results.append(whole.narrow(axis, 0, whole.shape[axis] * rows // (len(parts) * size)))
    return tuple(results) if len(results) > 1 else results[0]

"""Replacing valid steps that OpenCV refuses, or computes wrongly, with plainer ones."""

from dataclasses import replace

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step
from mxinspect.types import Array

_GLOBAL_POOLS = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}


def use_plain_steps(program: Program) -> Program:
    """Rewrite backward slices, tiling, padded and 3-D pooling, and reductions over many axes."""
    rewrite = Rewrite(program)
    for step in program.steps:
        data, numbers = step.inputs[0], rewrite.get_parameters(step) or []
        kind = program.types.get(data)
        if step.op == "Slice" and len(numbers) == 4 and numbers[3].item() < 0:
            start, stop, axis, stride = (x.item() for x in numbers)
            positions = np.arange(start, max(stop, -1), stride, np.int64)
            rewrite.emit("Gather", step.output, data, positions, axis=axis)
        elif step.attrs.get("count_include_pad") and any(step.attrs["pads"]):
            _pad_before_pooling(rewrite, step)  # OpenCV ignores that attribute
        elif step.op == "Tile" and numbers and kind and _can_gather(kind.shape, numbers[0]):
            _tile_by_gathering(rewrite, step, kind.shape)  # OpenCV's Tile mixes up the rows
        elif step.op in _GLOBAL_POOLS and kind and len(kind.shape) == 5:
            _reduce_in_pairs(rewrite, replace(step, op=_GLOBAL_POOLS[step.op]), [2, 3, 4])
        elif "Reduce" in step.op and numbers and kind and len(kind.shape) == numbers[0].size:
            rewrite.steps.append(replace(step, inputs=(data,)))  # no axes means all of them
        elif "Reduce" in step.op and numbers and numbers[0].size > 2 and step.attrs.get("keepdims"):
            _reduce_in_pairs(rewrite, step, numbers[0].tolist())
        else:
            rewrite.steps.append(step)
    return rewrite.finish()


def _pad_before_pooling(rewrite: Rewrite, step: Step) -> None:
    pads = step.attrs["pads"]
    near, far = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    padded = rewrite.emit("Pad", f"{step.output}/padded", *step.inputs, (0, 0, *near, 0, 0, *far))
    attrs = {**step.attrs, "pads": (0,) * len(pads)}
    rewrite.steps.append(replace(step, inputs=(padded,), attrs=attrs))


def _reduce_in_pairs(rewrite: Rewrite, step: Step, axes: list[int]) -> None:
    """Reduce two axes at a time, since OpenCV gives wrong values for three."""
    value = step.inputs[0]
    while axes:
        axes, pair = axes[:-2], axes[-2:]
        name = f"{step.output}/axis{pair[0]}" if axes else step.output
        value = rewrite.emit(step.op, name, value, pair, keepdims=1)


def _can_gather(shape: tuple[int | None, ...], repeats: Array) -> bool:
    """Return whether some axis is repeated, and each such axis has a known size."""
    sizes = [size for size, count in zip(shape, repeats, strict=True) if count != 1]
    return bool(sizes) and all(sizes)


def _tile_by_gathering(rewrite: Rewrite, step: Step, shape: tuple[int | None, ...]) -> None:
    value, repeats = step.inputs[0], rewrite.constants[step.inputs[1]]
    axes = np.flatnonzero(repeats != 1).tolist()
    for axis in axes:
        positions = np.tile(np.arange(shape[axis], dtype=np.int64), repeats[axis])
        name = step.output if axis == axes[-1] else f"{step.output}/axis{axis}"
        value = rewrite.emit("Gather", name, value, positions, axis=axis)

"""Skipping the computation of pixels that no step reads.

The first ResNets enter each stage through 1×1 convolutions of stride 2, which skip three pixels in
four. The block before them need not compute those pixels, so the stride moves back through it.
"""

from dataclasses import replace

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step, TensorType

_ALL, _EVEN = (1, 1), (2, 2)


def advance_strides(program: Program) -> Program:
    """Move the stride of 1×1 convolutions to earlier steps, which then compute fewer pixels."""
    rewrite, subsampled = Rewrite(program), _find_subsampled_values(program)
    pooled: dict[str, str] = {}

    def take_even_pixels(value: str) -> str:
        if value not in subsampled and value not in pooled:
            # Unlike Slice, this has kernels in the blocked layout and in int8.
            window = {"kernel_shape": _ALL, "strides": _EVEN}
            pooled[value] = rewrite.emit("MaxPool", f"{value}/even", value, **window)
        return pooled.get(value, value)

    for step in program.steps:
        if step.op == "Conv" and subsampled & {step.inputs[0], step.output}:
            strides = _ALL if step.inputs[0] in subsampled else _EVEN
            step = replace(step, attrs={**step.attrs, "strides": strides})
        elif step.output in subsampled:
            step = replace(step, inputs=tuple(map(take_even_pixels, step.inputs)))
        rewrite.steps.append(step)
    halved = {value: _halve_size(program.types[value]) for value in subsampled}
    return replace(rewrite.finish(), types={**program.types, **halved})


def _find_subsampled_values(program: Program) -> set[str]:
    """Return the values that are read only at even pixels, and whose steps can skip the rest."""
    subsampled: set[str] = set()

    def is_feature_map(value: str) -> bool:
        kind = program.types.get(value)
        return kind is not None and len(kind.shape) == 4 and kind.dtype == np.float32

    def can_subsample(step: Step) -> bool:
        if step.op == "Conv":
            return tuple(step.attrs["strides"]) == _ALL
        return step.op in ("Add", "Relu") and all(map(is_feature_map, step.inputs))

    def skips_odd_pixels(reader: Step, value: str) -> bool:
        if reader.op != "Conv":
            return reader.output in subsampled
        weight = program.constants.get(reader.inputs[1])
        return (
            weight is not None
            and weight.shape[2:] == (1, 1)
            and not any(reader.attrs["pads"])
            and value not in reader.inputs[1:]
            and (tuple(reader.attrs["strides"]) == _EVEN or reader.output in subsampled)
        )

    returned = set(program.outputs.values())
    for step in reversed(program.steps):
        value = step.output
        if value in returned or not is_feature_map(value) or not can_subsample(step):
            continue
        if all(skips_odd_pixels(reader, value) for reader in program.readers[value]):
            subsampled.add(value)
    return subsampled


def _halve_size(kind: TensorType) -> TensorType:
    """Return the type of a feature map after a stride of 2."""
    sides = (side and (side + 1) // 2 for side in kind.shape[2:])
    return replace(kind, shape=(*kind.shape[:2], *sides))

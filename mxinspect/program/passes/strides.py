"""Leaving out the pixels that nothing reads.

The first ResNets enter each stage through 1×1 convolutions of stride 2, which skip three pixels in
four. So the block before them need not compute those: the stride moves back through it.
"""

from dataclasses import replace

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step, TensorType

_ALL, _EVEN = (1, 1), (2, 2)


def advance_strides(program: Program) -> Program:
    rewrite, thinned = Rewrite(program), _read_at_even_pixels(program)
    pooled: dict[str, str] = {}

    def even_pixels(value: str) -> str:
        if value not in thinned and value not in pooled:
            # Unlike Slice, this has kernels in the blocked layout and in int8.
            window = {"kernel_shape": _ALL, "strides": _EVEN}
            pooled[value] = rewrite.emit("MaxPool", f"{value}/even", value, **window)
        return pooled.get(value, value)

    for step in program.steps:
        if step.op == "Conv" and thinned & {step.inputs[0], step.output}:
            strides = _ALL if step.inputs[0] in thinned else _EVEN
            step = replace(step, attrs={**step.attrs, "strides": strides})
        elif step.output in thinned:
            step = replace(step, inputs=tuple(map(even_pixels, step.inputs)))
        rewrite.steps.append(step)
    halved = {value: _halved(program.types[value]) for value in thinned}
    return replace(rewrite.finish(), types={**program.types, **halved})


def _read_at_even_pixels(program: Program) -> set[str]:
    """The values whose other pixels are never read, and whose steps can leave those out."""
    thinned: set[str] = set()

    def is_map(value: str) -> bool:
        kind = program.types.get(value)
        return kind is not None and len(kind.shape) == 4 and kind.dtype == np.float32

    def can_thin(step: Step) -> bool:
        if step.op == "Conv":
            return tuple(step.attrs["strides"]) == _ALL
        return step.op in ("Add", "Relu") and all(map(is_map, step.inputs))

    def skips_odd_pixels(reader: Step, value: str) -> bool:
        if reader.op != "Conv":
            return reader.output in thinned
        weight = program.constants.get(reader.inputs[1])
        return (
            weight is not None
            and weight.shape[2:] == (1, 1)
            and not any(reader.attrs["pads"])
            and value not in reader.inputs[1:]
            and (tuple(reader.attrs["strides"]) == _EVEN or reader.output in thinned)
        )

    returned = set(program.outputs.values())
    for step in reversed(program.steps):
        value = step.output
        if value in returned or not is_map(value) or not can_thin(step):
            continue
        if all(skips_odd_pixels(reader, value) for reader in program.readers[value]):
            thinned.add(value)
    return thinned


def _halved(kind: TensorType) -> TensorType:
    sides = (side and (side + 1) // 2 for side in kind.shape[2:])
    return replace(kind, shape=(*kind.shape[:2], *sides))

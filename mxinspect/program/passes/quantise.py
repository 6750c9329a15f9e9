"""Static int8 quantisation, as pairs of QuantizeLinear and DequantizeLinear around each step.

ONNX Runtime fuses each pair with the step between them into an integer kernel.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step, TensorType
from mxinspect.types import Array

# Seven bits: processors without VNNI overflow on eight, and all must give the same rows.
_WEIGHT_LIMIT = 63


def quantised_values(program: Program) -> list[str]:
    """The values whose ranges `quantise` needs."""
    values: dict[str, None] = {}
    for step in program.steps:
        if _has_integer_kernel(step, program):
            values |= dict.fromkeys([step.inputs[0], _activated(step, program).output])
        elif step.op == "MaxPool" and step.inputs[0] in values:
            values[step.output] = None
        elif step.op == "Add" and values.keys() >= set(step.inputs):
            values[_activated(step, program).output] = None
    return list(values)


def with_range_outputs(program: Program) -> Program:
    """A Program that returns each such value's minimum and maximum, under the value's name."""
    rewrite = Rewrite(program)
    values = quantised_values(program)
    wanted = set(values)
    for value in wanted & {*program.inputs, *program.constants}:
        _emit_range(rewrite, value)
    for step in program.steps:
        rewrite.steps.append(step)
        for value in wanted.intersection(step.outputs):
            _emit_range(rewrite, value)
    outputs = {f"{value}/range": f"{value}/range" for value in values}
    pair = TensorType(np.dtype(np.float32), (2,))
    types = {**program.types, **dict.fromkeys(outputs, pair)}
    rewrite.program = replace(program, outputs=outputs, types=types)
    return rewrite.finish()


def quantise(program: Program, ranges: Mapping[str, Sequence[float]]) -> Program:
    rewrite = Rewrite(program)
    grids: dict[str, tuple[Array, Array]] = {}

    def round_trip(value: str, source: str) -> None:
        low, high = min(ranges[value][0], 0), max(ranges[value][1], 0)
        scale = np.array((high - low) / 255 or 1, np.float32)
        grid = grids.get(source) or (scale, np.array(round(-low / float(scale)), np.uint8))
        integers = rewrite.emit("QuantizeLinear", f"{value}/uint8", value, *grid)
        rewrite.emit("DequantizeLinear", f"{value}/rounded", integers, *grid)
        grids[value] = grid

    for value in (*program.inputs, *program.constants):
        if value in ranges:
            round_trip(value, "")
    for step in program.steps:
        inputs = [f"{name}/rounded" if name in grids else name for name in step.inputs]
        if _has_integer_kernel(step, program):
            inputs[1:] = _emit_parameters(rewrite, step, grids[step.inputs[0]][0])
        rewrite.steps.append(replace(step, inputs=tuple(inputs)))
        for value in step.outputs:
            if value in ranges:  # max pooling stays in integers only on its input's own grid
                round_trip(value, step.inputs[0] if step.op == "MaxPool" else "")
    return rewrite.finish()


def _has_integer_kernel(step: Step, program: Program) -> bool:
    is_dense = step.op == "Gemm" and step.attrs == {"transB": 1}
    return (step.op == "Conv" or is_dense) and program.constants.keys() >= set(step.inputs[1:])


def _activated(step: Step, program: Program) -> Step:
    """Rounding after a ReLU spends no levels on negative values, and makes the ReLU free."""
    reader = program.only_reader(step.output)
    return reader if reader and reader.op in ("Relu", "Clip") else step


def _emit_range(rewrite: Rewrite, value: str) -> None:
    flat = rewrite.emit("Reshape", f"{value}/all", value, [-1])
    ends = [rewrite.emit(op, f"{value}/{op}", flat) for op in ("ReduceMin", "ReduceMax")]
    rewrite.emit("Concat", f"{value}/range", *ends, axis=0)


def _emit_parameters(rewrite: Rewrite, step: Step, input_scale: Array) -> list[str]:
    """The weights get one scale per output channel."""
    weight, *bias = (rewrite.constants[name] for name in step.inputs[1:])
    rows = weight.reshape(len(weight), -1)
    scale = np.maximum(rows.max(axis=1), -rows.min(axis=1)) / np.float32(_WEIGHT_LIMIT)
    if bias:  # a nearly dead channel's bias must still fit in 32 bits
        scale = np.maximum(scale, np.abs(bias[0]) / input_scale / np.float32(2**30))
    scale = np.maximum(scale, np.float32(1e-20))
    parts = [(np.rint(weight.T / scale).T.astype(np.int8), scale)]
    parts += [
        (np.rint(b / (scale * input_scale)).astype(np.int32), scale * input_scale) for b in bias
    ]
    return [
        rewrite.emit(
            "DequantizeLinear",
            f"{step.output}/parameter{index}",
            integers,
            steps,
            np.zeros(len(steps), integers.dtype),
            axis=0,
        )
        for index, (integers, steps) in enumerate(parts)
    ]

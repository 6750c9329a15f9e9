"""Static int8 quantisation, as pairs of QuantizeLinear and DequantizeLinear around each step.

ONNX Runtime fuses each pair with the step between them into an integer kernel.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step, TensorType
from mxinspect.types import Array

# Weights get seven bits: eight overflow without VNNI, and all processors must give the same rows.
_WEIGHT_LIMIT = 63


def find_integer_steps(program: Program) -> dict[Step, tuple[str, str]]:
    """Return the steps that can run in integers, each with the input and output to round."""
    return {
        step: (step.inputs[0], _find_rounded_step(step, program).output)
        for step in program.steps
        if _can_run_in_integers(step, program)
    }


def list_quantised_values(program: Program, exact: Set[str] = frozenset()) -> list[str]:
    """Return the values whose ranges `quantise` needs, leaving those in `exact` unrounded."""
    values: dict[str, None] = {}
    ends = find_integer_steps(program)
    for step in program.steps:
        if step in ends and exact.isdisjoint(ends[step]):
            values |= dict.fromkeys(ends[step])
        elif step.op == "MaxPool" and step.inputs[0] in values:
            values[step.output] = None
        elif step.op == "Add" and values.keys() >= set(step.inputs):
            values[_find_rounded_step(step, program).output] = None
    return [value for value in values if value not in exact]


def with_range_outputs(program: Program, ranks: Mapping[str, int]) -> Program:
    """Return a Program that outputs the minimum and maximum of each of `list_quantised_values`."""
    # A value that is in `ranks` gets a minimum and maximum for each channel.
    rewrite = Rewrite(program)
    values = list_quantised_values(program)
    wanted = set(values)
    for value in wanted & {*program.inputs, *program.constants}:
        _emit_range(rewrite, value, None)
    for step in program.steps:
        rewrite.steps.append(step)
        for value in wanted.intersection(step.outputs):
            _emit_range(rewrite, value, ranks.get(value))
    outputs = {f"{value}/range": f"{value}/range" for value in values}
    ends = TensorType(np.dtype(np.float32), (2, None))
    types = {**program.types, **dict.fromkeys(outputs, ends)}
    rewrite.program = replace(program, outputs=outputs, types=types)
    return rewrite.finish()


def quantise(program: Program, ranges: Mapping[str, Sequence[float]]) -> Program:
    """Quantise to int8 each step for which `ranges` has both the input and the result."""
    rewrite, ends = Rewrite(program), find_integer_steps(program)
    grids: dict[str, tuple[Array, Array]] = {}

    def emit_round_trip(value: str, grid: tuple[Array, Array]) -> None:
        integers = rewrite.emit("QuantizeLinear", f"{value}/uint8", value, *grid)
        rewrite.emit("DequantizeLinear", f"{value}/rounded", integers, *grid)
        grids[value] = grid

    for value in (*program.inputs, *program.constants):
        if value in ranges:
            emit_round_trip(value, _choose_grid(*ranges[value]))
    for step in program.steps:
        inputs = [f"{name}/rounded" if name in grids else name for name in step.inputs]
        if step in ends and ranges.keys() >= set(ends[step]):
            inputs[1:] = _emit_integer_parameters(rewrite, step, grids[step.inputs[0]][0])
        rewrite.steps.append(replace(step, inputs=tuple(inputs)))
        for value in step.outputs:
            if step.op == "MaxPool" and step.inputs[0] in grids:
                emit_round_trip(value, grids[step.inputs[0]])  # needed to pool in integers
            elif value in ranges:
                emit_round_trip(value, _choose_grid(*ranges[value]))
    return rewrite.finish()


def _choose_grid(low: float, high: float) -> tuple[Array, Array]:
    """Return the scale and zero point of 256 levels that cover a range."""
    low, high = min(low, 0), max(high, 0)
    scale = np.array((high - low) / 255 or 1, np.float32)
    return scale, np.array(round(-low / float(scale)), np.uint8)


def _can_run_in_integers(step: Step, program: Program) -> bool:
    is_dense = step.op == "Gemm" and step.attrs == {"transB": 1}
    return (step.op == "Conv" or is_dense) and program.has_constant_parameters(step)


def _find_rounded_step(step: Step, program: Program) -> Step:
    """Return the ReLU or Clip that follows a step, or else the step itself."""
    # Rounding after a ReLU spends no levels on negative values, and makes the ReLU free.
    reader = program.only_reader(step.output)
    return reader if reader and reader.op in ("Relu", "Clip") else step


def _emit_range(rewrite: Rewrite, value: str, rank: int | None) -> None:
    """Emit the minimum and maximum of a value, per channel if `rank` is given."""
    axes = [[0, *range(2, rank)]] if rank else []
    high = rewrite.emit("ReduceMax", f"{value}/highest", value, *axes)
    if (step := rewrite.program.producers.get(value)) and step.op == "Relu":
        low = rewrite.emit("Sub", f"{value}/lowest", high, high)
    else:
        low = rewrite.emit("ReduceMin", f"{value}/lowest", value, *axes)
    rows = [rewrite.emit("Reshape", f"{end}/row", end, [1, -1]) for end in (low, high)]
    rewrite.emit("Concat", f"{value}/range", *rows, axis=0)


def _emit_integer_parameters(rewrite: Rewrite, step: Step, input_scale: Array) -> list[str]:
    """Emit a step's weight as int8 and its bias as int32, with one scale per output channel."""
    weight, *bias = (rewrite.constants[name] for name in step.inputs[1:])
    rows = weight.reshape(len(weight), -1)
    scale = np.maximum(rows.max(axis=1), -rows.min(axis=1)) / np.float32(_WEIGHT_LIMIT)
    if bias:  # a nearly dead channel's bias must still fit in 32 bits
        scale = np.maximum(scale, np.abs(bias[0]) / input_scale / np.float32(2**30))
    scale = np.maximum(scale, np.float32(1e-20))
    parts = [(np.rint(weight.T / scale).T.astype(np.int8), scale)]
    if bias:
        bias_scale = scale * input_scale
        parts.append((np.rint(bias[0] / bias_scale).astype(np.int32), bias_scale))
    names = []
    for index, (integers, scales) in enumerate(parts):
        name, zero_points = f"{step.output}/parameter{index}", np.zeros(len(scales), integers.dtype)
        names.append(rewrite.emit("DequantizeLinear", name, integers, scales, zero_points, axis=0))
    return names

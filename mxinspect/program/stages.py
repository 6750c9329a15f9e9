"""Splitting a Program into Programs that run in turn."""

from collections.abc import Sequence
from dataclasses import replace

from mxinspect.program.program import Program

# A smaller map fits in the cache for a whole batch, or has too few pixels to share its weights.
_LARGE_MAP_PIXELS, _LARGE_MAP_VALUES = 400, 1 << 16
# With a batch of images, and constants of no higher rank, these keep each row to itself.
_ROW_WISE = frozenset(
    """Add AveragePool BatchNormalization Cast Clip Conv Div LeakyRelu MaxPool Mul PRelu Relu Sub
    Transpose""".split()
)


def count_front_steps(program: Program) -> int:
    """Return how many steps from the start work on large maps, and can be run row by row."""
    shapes = [program.types[name].shape for name in program.inputs]
    if any(len(shape) != 4 or shape[0] is not None for shape in shapes):
        return 0
    if not program.producers.keys() >= set(program.outputs.values()):  # a constant has no rows
        return 0
    count = 0
    for number, step in enumerate(program.steps, 1):
        constants = [program.constants[name] for name in step.inputs if name in program.constants]
        weights_are_constant = step.op in ("Add", "Mul") or program.has_constant_parameters(step)
        if not (
            step.op in _ROW_WISE
            and weights_are_constant
            and step.inputs[0] not in program.constants
            and step.attrs.get("perm", [0])[0] == 0
            and all(array.ndim <= 4 for array in constants)
        ):
            break
        channels, height, width = program.get_image_shape(step.inputs[0]) or (0, 0, 0)
        is_large = height * width >= max(_LARGE_MAP_PIXELS, _LARGE_MAP_VALUES // max(1, channels))
        if step.op == "Conv" and is_large:
            count = number
    return count


def split(program: Program, stage_at: Sequence[int]) -> list[Program]:
    """Split a Program into stages, given the ascending number of each step's stage.

    Only a value of known type can pass between stages. Any other, such as the batch size, is
    computed again by each stage that reads it.
    """
    positions = {value: at for at, step in enumerate(program.steps) for value in step.outputs}
    wanted: list[dict[str, None]] = [{} for _ in range(stage_at[-1] + 1)]
    for value in program.outputs.values():
        wanted[stage_at[positions.get(value, 0)]][value] = None

    stages = []
    for index, results in reversed(list(enumerate(wanted))):
        steps, inputs, constants = set[int](), list[str](), {}
        waiting, seen = list(results), {"", *results}
        while waiting:
            value = waiting.pop()
            if value in program.constants:
                constants[value] = program.constants[value]
            elif value not in positions:
                inputs.append(value)
            elif stage_at[positions[value]] < index and value in program.types:
                inputs.append(value)
                wanted[stage_at[positions[value]]][value] = None
            else:
                steps.add(positions[value])
                unseen = set(program.steps[positions[value]].inputs) - seen
                seen |= unseen
                waiting += sorted(unseen)
        if results:
            stage = replace(
                program,
                inputs=tuple(inputs),
                outputs={f"{value}/handed_on": value for value in results},
                steps=tuple(program.steps[at] for at in sorted(steps)),
                constants=constants,
            )
            stages.append(stage)
    return stages[::-1]

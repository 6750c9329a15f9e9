"""Splitting a Program into Programs that run in turn."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

from mxinspect.program.program import Program, Step


def split(
    program: Program, limit: int, weigh: Callable[[Step], int] = lambda _: 1
) -> list[Program]:
    """Split a Program into stages whose steps weigh about `limit`, linked by inputs and outputs.

    Only a value of known type can pass between stages. Any other, such as the batch size, is
    computed again by each stage that reads it.
    """
    positions = {value: at for at, step in enumerate(program.steps) for value in step.outputs}
    stage_at = [total // limit for total in accumulate(map(weigh, program.steps), initial=0)]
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

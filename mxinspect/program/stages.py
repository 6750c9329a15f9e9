"""Splitting a very long Program into Programs that run in turn."""

from dataclasses import replace

from mxinspect.program.program import Program


def split(program: Program, length: int) -> list[Program]:
    """Split a Program into stages of about `length` steps, linked by their inputs and outputs.

    Only a value of known type can pass between stages. Any other, such as the batch size, is
    computed again by each stage that reads it.
    """
    positions = {value: at for at, step in enumerate(program.steps) for value in step.outputs}
    last = max(len(program.steps) - 1, 0) // length
    wanted: list[dict[str, None]] = [{} for _ in range(last + 1)]
    for value in program.outputs.values():
        wanted[positions.get(value, 0) // length][value] = None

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
            elif positions[value] // length < index and value in program.types:
                inputs.append(value)
                wanted[positions[value] // length][value] = None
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

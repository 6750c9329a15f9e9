"""Evening out the channels between two convolutions, which int8 rounds on one shared grid.

A few wide channels would leave the rest a handful of levels. Scaling a channel down where it is
made, and up again where it is read, changes no result as long as all in between commutes with that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step
from mxinspect.types import Array

_COMMUTING = ("Relu", "LeakyRelu", "PRelu", "MaxPool")


@dataclass(frozen=True)
class Link:
    """All that lies between a convolution and those that read it."""

    values: tuple[str, ...]
    """The first is the convolution's output."""
    readers: tuple[Step, ...]


def find_links(program: Program) -> dict[str, Link]:
    """By their first value."""
    found = (_link_from(step, program) for step in program.steps if _is_convolution(step, program))
    return {link.values[0]: link for link in found if link}


def choose_gains(link: Link, widths: Array, program: Program) -> list[float]:
    """For channels that reach these magnitudes. None is raised: a quiet one may yet wake up."""
    usual = np.median(widths[widths > 0]) if widths.any() else 1
    gains = usual / 2 / np.maximum(widths.astype(np.float64), usual / 2)
    # A reader that mixes channels inherits their spread in its weights, so it takes on only half.
    if any(program.constants[step.inputs[1]].shape[1] > 1 for step in link.readers):
        gains = np.sqrt(gains)
    return [float(f"{gain:.3g}") for gain in gains]


def equalise(program: Program, gains: Mapping[str, Sequence[float]]) -> Program:
    """`gains` has a factor for each channel of some Links."""
    rewrite, links = Rewrite(program), find_links(program)
    made = {value: np.array(factors, np.float32) for value, factors in gains.items()}
    read = {step: made[value] for value in made for step in links[value].readers}
    for step in program.steps:
        if step.output in made or step in read:
            weight, *bias = (program.constants[name] for name in step.inputs[1:])
            if step in read:
                groups = step.attrs.get("group", 1)
                grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
                weight = (grouped / read[step].reshape(groups, 1, -1, 1)).reshape(weight.shape)
            if (gain := made.get(step.output)) is not None:
                weight, bias = (weight.T * gain).T, [each * gain for each in bias]
            scaled = {f"{step.output}/equalised{i}": x for i, x in enumerate([weight, *bias])}
            rewrite.constants |= scaled
            step = replace(step, inputs=(step.inputs[0], *scaled))
        rewrite.steps.append(step)
    return rewrite.finish()


def _link_from(first: Step, program: Program) -> Link | None:
    values, readers = [first.output], []
    for value in values:
        if value in program.outputs.values():
            return None
        for step in program.readers[value]:
            if _is_convolution(step, program):
                readers.append(step)
            elif step.op in _COMMUTING and program.constants.keys() >= set(step.inputs[1:]):
                values.append(step.output)
            else:
                return None
    return Link(tuple(values), tuple(readers))


def _is_convolution(step: Step, program: Program) -> bool:
    return step.op == "Conv" and program.constants.keys() >= set(step.inputs[1:])

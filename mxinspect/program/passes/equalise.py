"""Equalising the ranges of channels between two convolutions, since int8 gives them one scale.

A few wide channels would leave only a few levels for the rest. One convolution scales a channel
down and the next scales it up again. No result changes if the steps between commute with scaling.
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
    """The values between a convolution and the convolutions that read its result."""

    values: tuple[str, ...]
    """The first value is the convolution's output."""
    readers: tuple[Step, ...]


def find_links(program: Program) -> dict[str, Link]:
    """Return every Link whose channels can be rescaled, keyed by its first value."""
    found = (
        _trace_link(step, program) for step in program.steps if _is_scalable_conv(step, program)
    )
    return {link.values[0]: link for link in found if link}


def choose_gains(link: Link, widths: Array, program: Program) -> list[float]:
    """Return a factor for each channel of a Link, given each channel's largest magnitude."""
    # No channel is scaled up, because other inputs may give it larger values than were seen.
    usual = np.median(widths[widths > 0]) if widths.any() else 1
    gains = usual / 2 / np.maximum(widths.astype(np.float64), usual / 2)
    # The spread moves into the weights of a reader that mixes channels, so only half is moved.
    if any(program.constants[step.inputs[1]].shape[1] > 1 for step in link.readers):
        gains = np.sqrt(gains)
    return [float(f"{gain:.3g}") for gain in gains]


def equalise(program: Program, gains: Mapping[str, Sequence[float]]) -> Program:
    """Scale channels by their `gains` in one convolution, and undo it in those that read them."""
    rewrite, links = Rewrite(program), find_links(program)
    output_gains = {value: np.array(factors, np.float32) for value, factors in gains.items()}
    input_gains = {step: x for value, x in output_gains.items() for step in links[value].readers}
    for step in program.steps:
        if step.output in output_gains or step in input_gains:
            weight, *bias = (program.constants[name] for name in step.inputs[1:])
            if step in input_gains:
                groups = step.attrs.get("group", 1)
                grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
                divisors = input_gains[step].reshape(groups, 1, -1, 1)
                weight = (grouped / divisors).reshape(weight.shape)
            if (gain := output_gains.get(step.output)) is not None:
                weight, bias = (weight.T * gain).T, [each * gain for each in bias]
            scaled = {f"{step.output}/equalised{i}": x for i, x in enumerate([weight, *bias])}
            rewrite.constants |= scaled
            step = replace(step, inputs=(step.inputs[0], *scaled))
        rewrite.steps.append(step)
    return rewrite.finish()


def _trace_link(first: Step, program: Program) -> Link | None:
    """Follow a convolution's output to the next convolutions. Return None if a step prevents it."""
    values, readers = [first.output], []
    for value in values:
        if value in program.outputs.values():
            return None
        for step in program.readers[value]:
            if _is_scalable_conv(step, program):
                readers.append(step)
            elif step.op in _COMMUTING and program.has_constant_parameters(step):
                values.append(step.output)
            else:
                return None
    return Link(tuple(values), tuple(readers))


def _is_scalable_conv(step: Step, program: Program) -> bool:
    return step.op == "Conv" and program.has_constant_parameters(step)

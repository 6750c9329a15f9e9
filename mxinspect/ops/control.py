"""Control flow. A Program is flat, so loops are unrolled and both branches are computed."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from mxinspect.ops.attributes import Count, Ints
from mxinspect.ops.base import (
    Operator,
    Target,
    check_supported,
    name_outputs,
    number_names,
    operator,
)
from mxinspect.ops.numerics import as_bool, widen
from mxinspect.ops.shapes import UNKNOWN, Partial, PartialShapes
from mxinspect.program.builder import Value

InAndOutShapes: TypeAlias = tuple[PartialShapes, PartialShapes]
"""The shapes of the inputs, and those of the outputs."""
Body: TypeAlias = Callable[[PartialShapes], InAndOutShapes]
"""Infers the shapes of a subgraph's variables and heads from those known for its variables."""

_Item = TypeVar("_Item")


class ControlFlow(Operator):
    num_args: Count
    num_outputs: Count

    graph_count = 1
    """MXNet counts the subgraphs among the arguments."""

    @property
    def inputs(self) -> Sequence[str]:
        return number_names("data", self.num_args - self.graph_count)

    @property
    def outputs(self) -> Sequence[str]:
        return name_outputs(self.num_outputs)

    def infer_with_subgraphs(self, bodies: Sequence[Body], inputs: PartialShapes) -> InAndOutShapes:
        """Return the input shapes that the subgraphs require, and the output shapes."""
        raise NotImplementedError


@operator("_foreach")
class Foreach(ControlFlow):
    """A loop over sequences. It takes sequences, states and other inputs, in that order.

    It returns sequences and then the final states.
    """

    num_out_data: int
    in_data_locs: Ints
    in_state_locs: Ints
    remain_locs: Ints

    time_axis = 0

    @property
    def input_locs(self) -> Ints:
        """The position of each input among the body's variables."""
        return self.in_data_locs + self.in_state_locs + self.remain_locs

    def order_as_variables(self, inputs: Sequence[_Item]) -> list[_Item]:
        """Reorder the inputs to match the body's variables."""
        by_place = dict(zip(self.input_locs, inputs, strict=True))
        return [by_place[place] for place in range(len(inputs))]

    def infer_with_subgraphs(self, bodies: Sequence[Body], inputs: PartialShapes) -> InAndOutShapes:
        count = len(self.in_data_locs)
        one_step = [*(shape and (shape[1:] or (1,)) for shape in inputs[:count]), *inputs[count:]]
        variables, heads = bodies[0](self.order_as_variables(one_step))
        required = [None] * count + _take(variables, self.input_locs[count:])
        steps = inputs[0][0] if inputs[0] else UNKNOWN
        sequences, finals = heads[: self.num_out_data], heads[self.num_out_data :]
        return required, [*_stack_shapes(steps, sequences), *finals]

    def lower(self, out: Target, *inputs: Value) -> list[Value]:
        count, kept = len(self.in_data_locs), len(self.in_data_locs + self.in_state_locs)
        sequences, states, rest = inputs[:count], list(inputs[count:kept]), inputs[kept:]
        results = []
        for step in range(sequences[0].shape[0]):
            items = [x.slice(0, step, step + 1).reshape(x.shape[1:] or (1,)) for x in sequences]
            heads = out.bodies[0](self.order_as_variables([*items, *states, *rest]))
            results.append(heads[: self.num_out_data])
            states = heads[self.num_out_data :]
        return [*map(_stack_steps, zip(*results, strict=True)), *states]


@operator("_while_loop")
class WhileLoop(ControlFlow):
    """A while loop. Every step is computed, but is used only while the condition holds."""

    max_iterations: int
    num_out_data: int
    cond_input_locs: Ints
    func_input_locs: Ints
    func_var_locs: Ints

    graph_count = 2

    @property
    def state_locs(self) -> list[int]:
        """The position of each loop variable among the inputs."""
        return _take(self.func_input_locs, self.func_var_locs)

    def infer_with_subgraphs(self, bodies: Sequence[Body], inputs: PartialShapes) -> InAndOutShapes:
        locations = self.cond_input_locs, self.func_input_locs
        required, (_, heads) = _infer_subgraphs(bodies, inputs, *locations)
        sequences, finals = heads[: self.num_out_data], heads[self.num_out_data :]
        if list(finals) != _take(required, self.state_locs):  # they depend on the number of steps
            return required, ()
        return required, [*_stack_shapes(self.max_iterations, sequences), *finals]

    def lower(self, out: Target, *inputs: Value) -> list[Value]:
        test, body = out.bodies
        current, results = list(inputs), []
        running = out.builder.constant(np.array(True))
        for _ in range(self.max_iterations):
            condition = _get_condition(test(_take(current, self.cond_input_locs)))
            running = running.op("And", condition)
            heads = body(_take(current, self.func_input_locs))
            # MXNet leaves the outputs of steps that never ran unwritten. Here they are 0.
            results.append([_choose(running, x, x.like(0)) for x in heads[: self.num_out_data]])
            for place, new in zip(self.state_locs, heads[self.num_out_data :], strict=True):
                current[place] = _choose(running, new, current[place])
        return [*map(_stack_steps, zip(*results, strict=True)), *_take(current, self.state_locs)]


@operator("_cond")
class Condition(ControlFlow):
    cond_input_locs: Ints
    then_input_locs: Ints
    else_input_locs: Ints

    graph_count = 3

    @property
    def input_locs(self) -> tuple[Ints, ...]:
        """The positions of the inputs that each of the three subgraphs takes."""
        return self.cond_input_locs, self.then_input_locs, self.else_input_locs

    def infer_with_subgraphs(self, bodies: Sequence[Body], inputs: PartialShapes) -> InAndOutShapes:
        required, (_, first, second) = _infer_subgraphs(bodies, inputs, *self.input_locs)
        return required, [a if a == b else None for a, b in zip(first, second, strict=True)]

    def lower(self, out: Target, *inputs: Value) -> list[Value]:
        check_supported(len(out.shapes) == self.num_outputs, "a shape that depends on the branch")
        graphs = zip(out.bodies, self.input_locs, strict=True)
        test, first, second = (body(_take(inputs, places)) for body, places in graphs)
        return [_choose(_get_condition(test), a, b) for a, b in zip(first, second, strict=True)]


def _take(items: Sequence[_Item], places: Sequence[int]) -> list[_Item]:
    """Return the items at these positions."""
    return [items[place] for place in places]


def _infer_subgraphs(
    bodies: Sequence[Body], inputs: PartialShapes, *places: Ints
) -> tuple[PartialShapes, list[PartialShapes]]:
    """Return the input shapes refined by each subgraph, and the shapes of each one's heads."""
    required, heads = list(inputs), []
    for body, own in zip(bodies, places, strict=True):
        variables, found = body(_take(required, own))
        heads.append(found)
        for place, shape in zip(own, variables, strict=True):
            required[place] = shape
    return required, heads


def _stack_shapes(steps: int, shapes: PartialShapes) -> list[Partial]:
    """Add a first axis of size `steps` to each shape."""
    return [None if shape is None else (steps, *shape) for shape in shapes]


def _stack_steps(steps: Sequence[Value]) -> Value:
    return steps[0].builder.concat([x.reshape((1, *x.shape)) for x in steps], 0)


def _get_condition(heads: Sequence[Value]) -> Value:
    """Return the result of a condition subgraph as a boolean scalar."""
    return as_bool(heads[0]).reshape(())


def _choose(flag: Value, if_true: Value, if_false: Value) -> Value:
    """Return `if_true` or `if_false` by a boolean flag, in the dtype of `if_true`."""
    return flag.where(widen(if_true), widen(if_false.cast(if_true.dtype))).cast(if_true.dtype)

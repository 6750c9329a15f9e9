"""Control flow. A Program is flat, so loops are written out and both branches are computed."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from mxinspect.ops.attributes import Count, Ints
from mxinspect.ops.base import Operator, Target, numbered, operator, output_names, supported
from mxinspect.ops.numerics import truth, widened
from mxinspect.ops.shapes import UNKNOWN, Partial
from mxinspect.program.builder import Value

Shapes: TypeAlias = Sequence[Partial]
Body: TypeAlias = Callable[[Shapes], tuple[Shapes, Shapes]]
"""Shape inference in a subgraph: from its variables, to all that follows for them and its heads."""

_Item = TypeVar("_Item")


class ControlFlow(Operator):
    num_args: Count
    num_outputs: Count

    graph_count = 1
    """MXNet counts the subgraphs among the arguments."""

    @property
    def inputs(self) -> Sequence[str]:
        return numbered("data", self.num_args - self.graph_count)

    @property
    def outputs(self) -> Sequence[str]:
        return output_names(self.num_outputs)

    def infer_through(self, bodies: Sequence[Body], inputs: Shapes) -> tuple[Shapes, Shapes]:
        """What the subgraphs demand of the inputs, and the shapes of the outputs."""
        raise NotImplementedError


@operator("_foreach")
class Foreach(ControlFlow):
    """Its inputs are sequences, states and the rest; its outputs, sequences and final states."""

    num_out_data: int
    in_data_locs: Ints
    in_state_locs: Ints
    remain_locs: Ints

    time_axis = 0

    @property
    def places(self) -> Ints:
        """Where each input is among the body's variables."""
        return self.in_data_locs + self.in_state_locs + self.remain_locs

    def as_variables(self, inputs: Sequence[_Item]) -> list[_Item]:
        by_place = dict(zip(self.places, inputs, strict=True))
        return [by_place[place] for place in range(len(inputs))]

    def infer_through(self, bodies: Sequence[Body], inputs: Shapes) -> tuple[Shapes, Shapes]:
        count = len(self.in_data_locs)
        one_step = [*(shape and (shape[1:] or (1,)) for shape in inputs[:count]), *inputs[count:]]
        variables, heads = bodies[0](self.as_variables(one_step))
        demanded = [None] * count + _at(variables, self.places[count:])
        steps = inputs[0][0] if inputs[0] else UNKNOWN
        return demanded, [*_stacked(steps, heads[: self.num_out_data]), *heads[self.num_out_data :]]

    def lower(self, out: Target, *inputs: Value) -> list[Value]:
        count, kept = len(self.in_data_locs), len(self.in_data_locs + self.in_state_locs)
        sequences, states, rest = inputs[:count], list(inputs[count:kept]), inputs[kept:]
        results = []
        for step in range(sequences[0].shape[0]):
            items = [x.slice(0, step, step + 1).reshape(x.shape[1:] or (1,)) for x in sequences]
            heads = out.bodies[0](self.as_variables([*items, *states, *rest]))
            results.append(heads[: self.num_out_data])
            states = heads[self.num_out_data :]
        return [*map(_stack, zip(*results, strict=True)), *states]


@operator("_while_loop")
class WhileLoop(ControlFlow):
    """Every step is computed, and counts only while the condition has held."""

    max_iterations: int
    num_out_data: int
    cond_input_locs: Ints
    func_input_locs: Ints
    func_var_locs: Ints

    graph_count = 2

    @property
    def states(self) -> list[int]:
        """Where the loop's variables are among the inputs."""
        return _at(self.func_input_locs, self.func_var_locs)

    def infer_through(self, bodies: Sequence[Body], inputs: Shapes) -> tuple[Shapes, Shapes]:
        demanded, (_, heads) = _through(bodies, inputs, self.cond_input_locs, self.func_input_locs)
        sequences, finals = heads[: self.num_out_data], heads[self.num_out_data :]
        if list(finals) != _at(demanded, self.states):  # they depend on the number of steps
            return demanded, ()
        return demanded, [*_stacked(self.max_iterations, sequences), *finals]

    def lower(self, out: Target, *inputs: Value) -> list[Value]:
        test, body = out.bodies
        current, results = list(inputs), []
        running = out.builder.constant(np.array(True))
        for _ in range(self.max_iterations):
            running = running.op("And", _holds(test(_at(current, self.cond_input_locs))))
            heads = body(_at(current, self.func_input_locs))
            # MXNet leaves the steps that never ran unwritten.
            results.append([_chosen(running, x, x.like(0)) for x in heads[: self.num_out_data]])
            for place, new in zip(self.states, heads[self.num_out_data :], strict=True):
                current[place] = _chosen(running, new, current[place])
        return [*map(_stack, zip(*results, strict=True)), *_at(current, self.states)]


@operator("_cond")
class Condition(ControlFlow):
    cond_input_locs: Ints
    then_input_locs: Ints
    else_input_locs: Ints

    graph_count = 3

    @property
    def places(self) -> tuple[Ints, ...]:
        return self.cond_input_locs, self.then_input_locs, self.else_input_locs

    def infer_through(self, bodies: Sequence[Body], inputs: Shapes) -> tuple[Shapes, Shapes]:
        demanded, (_, first, second) = _through(bodies, inputs, *self.places)
        return demanded, [a if a == b else None for a, b in zip(first, second, strict=True)]

    def lower(self, out: Target, *inputs: Value) -> list[Value]:
        supported(len(out.shapes) == self.num_outputs, "a shape that depends on the branch")
        graphs = zip(out.bodies, self.places, strict=True)
        test, first, second = (body(_at(inputs, places)) for body, places in graphs)
        return [_chosen(_holds(test), a, b) for a, b in zip(first, second, strict=True)]


def _at(items: Sequence[_Item], places: Sequence[int]) -> list[_Item]:
    return [items[place] for place in places]


def _through(bodies: Sequence[Body], inputs: Shapes, *places: Ints) -> tuple[Shapes, list[Shapes]]:
    """The inputs as the subgraphs leave them, and each subgraph's heads."""
    demanded, heads = list(inputs), []
    for body, own in zip(bodies, places, strict=True):
        variables, found = body(_at(demanded, own))
        heads.append(found)
        for place, shape in zip(own, variables, strict=True):
            demanded[place] = shape
    return demanded, heads


def _stacked(steps: int, shapes: Shapes) -> list[Partial]:
    return [None if shape is None else (steps, *shape) for shape in shapes]


def _stack(steps: Sequence[Value]) -> Value:
    return steps[0].builder.concat([x.reshape((1, *x.shape)) for x in steps], 0)


def _holds(heads: Sequence[Value]) -> Value:
    return truth(heads[0]).reshape(())


def _chosen(flag: Value, if_true: Value, if_false: Value) -> Value:
    return flag.where(widened(if_true), widened(if_false.cast(if_true.dtype))).cast(if_true.dtype)

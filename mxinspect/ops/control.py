"""Control flow: the operators' names and shapes. Only MXNet computes them."""

from collections.abc import Sequence

from mxinspect.ops.attributes import Count, Ints
from mxinspect.ops.base import Operator, numbered, operator, output_names
from mxinspect.ops.shapes import UNKNOWN, Partial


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


@operator("_foreach")
class Foreach(ControlFlow):
    """Its inputs are sequences, states and the rest; its outputs, sequences and final states.

    Shape inference works through the body, and translates with the methods here.
    """

    num_out_data: int
    in_data_locs: Ints
    in_state_locs: Ints
    remain_locs: Ints

    time_axis = 0

    @property
    def places(self) -> Ints:
        """Where each input is among the body's variables."""
        return self.in_data_locs + self.in_state_locs + self.remain_locs

    def one_step(self, inputs: Sequence[Partial]) -> list[Partial]:
        count = len(self.in_data_locs)
        return [*(shape and (shape[1:] or (1,)) for shape in inputs[:count]), *inputs[count:]]

    def all_steps(self, inputs: Sequence[Partial], results: Sequence[Partial]) -> list[Partial]:
        steps = inputs[0][0] if inputs[0] else UNKNOWN
        stacked = [shape and (steps, *shape) for shape in results[: self.num_out_data]]
        return [*stacked, *results[self.num_out_data :]]


# As in MXNet, the shapes that these two give are known only once they have run.
@operator("_while_loop")
class WhileLoop(ControlFlow):
    max_iterations: int

    graph_count = 2


@operator("_cond")
class Condition(ControlFlow):
    graph_count = 3

"""The fused recurrent layer."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from mxinspect.ops.base import Operator, Target, check_supported, operator
from mxinspect.ops.joining import Concat
from mxinspect.ops.shapes import PartialShapes, is_known, replace_axis, require
from mxinspect.program.builder import Value
from mxinspect.types import Shape

# For each mode: the ONNX operator, and the MXNet index of each gate in ONNX's order.
_CELLS = {
    "lstm": ("LSTM", (0, 3, 1, 2)),
    "gru": ("GRU", (1, 0, 2)),
    "rnn_tanh": ("RNN", (0,)),
    "rnn_relu": ("RNN", (0,)),
}


class _Cell(NamedTuple):
    """The parameters of one direction of one layer."""

    matrices: list[Value]
    """The input matrix, the recurrent matrix and the projection matrix, if there is one."""
    biases: list[Value]


@operator("RNN", "_npx_rnn")
class Rnn(Operator):
    mode: Literal["lstm", "gru", "rnn_tanh", "rnn_relu"]
    state_size: int
    num_layers: int
    bidirectional: bool = False
    state_outputs: bool = False
    projection_size: int | None = None
    lstm_state_clip_min: float | None = None
    lstm_state_clip_max: float | None = None
    use_sequence_length: bool = False

    ignored_attrs = ("p", "lstm_state_clip_nan")
    summary_attrs = ("mode", "state_size", "num_layers", "bidirectional")
    channel_axis = -1
    time_axis = 0

    @property
    def inputs(self) -> Sequence[str]:
        states = ("state", "state_cell")[: len(self.state_widths)]
        lengths = ("sequence_length",) if self.use_sequence_length else ()
        return ("data", "parameters", *states, *lengths)

    @property
    def outputs(self) -> Sequence[str]:
        states = ("state_output", "statecell_output")[: len(self.state_widths)]
        return ("output", *states) if self.state_outputs else ("output",)

    @property
    def direction_count(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def state_widths(self) -> Shape:
        """The width of the hidden state and, for an LSTM, of the cell state."""
        width = self.projection_size or self.state_size
        return (width, self.state_size) if self.mode == "lstm" else (width,)

    @property
    def gate_rows(self) -> int:
        """The number of rows in a cell's matrices: the state size for each gate."""
        return len(_CELLS[self.mode][1]) * self.state_size

    def get_weight_shapes(self, layer: int, features: int) -> list[Shape]:
        width = self.state_widths[0]
        incoming = self.direction_count * width if layer else features
        projection = [(width, self.state_size)] if self.projection_size else []
        return [(self.gate_rows, incoming), (self.gate_rows, width), *projection]

    def count_matrix_elements(self, features: int) -> int:
        first, later = (sum(map(math.prod, self.get_weight_shapes(i, features))) for i in (0, 1))
        return self.direction_count * (first + (self.num_layers - 1) * later)

    def get_state_shapes(self, rows: int) -> list[Shape]:
        cells = self.num_layers * self.direction_count
        return [(cells, rows, width) for width in self.state_widths]

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        require(len(data) == 3, "the input must be (steps, batch, features)")
        _, rows, features = data
        biases = self.num_layers * self.direction_count * 2 * self.gate_rows
        lengths = [(rows,)] if self.use_sequence_length else []
        parameters = (self.count_matrix_elements(features) + biases,)
        return parameters, *self.get_state_shapes(rows), *lengths

    def infer_shape(self, data: Shape, *_: Shape) -> list[Shape]:
        steps, rows, _features = data
        output = (steps, rows, self.direction_count * self.state_widths[0])
        return [output, *self.get_state_shapes(rows)] if self.state_outputs else [output]

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        steps, rows, features = inputs[0]
        return steps * rows * self.count_matrix_elements(features)

    def lower(self, out: Target, data: Value, parameters: Value, *states: Value) -> list[Value]:
        check_supported(not self.use_sequence_length, "use_sequence_length")
        limits = self.lstm_state_clip_min, self.lstm_state_clip_max
        check_supported(limits == (None, None), "state clipping")
        check_supported(self.mode == "lstm" or not self.projection_size, f"a projected {self.mode}")
        cells = self._unpack_parameters(parameters, data.shape[2])
        run = self._lower_projected_layer if self.projection_size else self._lower_layer
        finals = []
        for start in range(0, len(cells), self.direction_count):
            stop = start + self.direction_count
            output, *final = run(data, cells[start:stop], [s.slice(0, start, stop) for s in states])
            data = output.shaped(out.shape)
            finals.append(final)
        return [data, *(_concat(layers, 0) for layers in zip(*finals, strict=True))]

    def _unpack_parameters(self, parameters: Value, features: int) -> list[_Cell]:
        """Split the parameter vector, which holds all matrices and then all biases, into cells."""
        used = 0

        def take(shape: Shape) -> Value:
            nonlocal used
            start, used = used, used + math.prod(shape)
            return parameters.slice(0, start, used).reshape(shape)

        matrices = [
            [take(shape) for shape in self.get_weight_shapes(layer, features)]
            for layer in range(self.num_layers)
            for _ in range(self.direction_count)
        ]
        return [_Cell(own, [take((self.gate_rows,)) for _ in range(2)]) for own in matrices]

    def _lower_layer(self, data: Value, cells: list[_Cell], states: list[Value]) -> list[Value]:
        """Record one layer as an ONNX RNN, GRU or LSTM. Return its output and final states."""
        op, gates = _CELLS[self.mode]

        def stack_gates(parts: list[Value], *shape: int) -> Value:
            by_gate = (len(parts), len(gates), math.prod(parts[0].shape) // len(gates))
            reordered = _concat(parts, 0).reshape(by_gate).op("Gather", gates, axis=1)
            return reordered.reshape((len(cells), *shape))

        matrices = [
            stack_gates([cell.matrices[index] for cell in cells], *cells[0].matrices[index].shape)
            for index in range(2)
        ]
        biases = stack_gates([bias for cell in cells for bias in cell.biases], 2 * self.gate_rows)
        settings: dict[str, Any] = {
            "hidden_size": self.state_size,
            "direction": "bidirectional" if self.bidirectional else "forward",
        }
        if op == "GRU":
            settings["linear_before_reset"] = 1
        elif op == "RNN":
            settings["activations"] = ["Relu" if self.mode == "rnn_relu" else "Tanh"] * len(cells)
        output, *finals = data.builder.multi_op(
            op, 1 + len(states), data, *matrices, biases, None, *states, **settings
        )
        merged = (*data.shape[:2], len(cells) * self.state_size)
        return [output.transpose([0, 2, 1, 3]).reshape(merged), *finals]

    def _lower_projected_layer(
        self, data: Value, cells: list[_Cell], states: list[Value]
    ) -> list[Value]:
        """Record one LSTM layer with a projection, step by step, since ONNX's LSTM has none."""
        steps, rows, _ = data.shape
        size, gates_shape = self.state_size, (1, rows, self.gate_rows)
        directions = []
        for direction, (matrices, biases) in enumerate(cells):
            incoming, recurrent, projection = (matrix.transpose([1, 0]) for matrix in matrices)
            from_input = data.op("MatMul", incoming) + (biases[0] + biases[1])
            from_input = from_input.shaped((steps, *gates_shape[1:]))
            state, memory = (start.slice(0, direction, direction + 1) for start in states)
            outputs = {}
            for step in reversed(range(steps)) if direction == 1 else range(steps):
                gates = from_input.slice(0, step, step + 1) + state.op("MatMul", recurrent)
                input_gate, forget_gate, candidate, output_gate = (
                    gates.shaped(gates_shape).slice(2, i * size, (i + 1) * size) for i in range(4)
                )
                kept = forget_gate.op("Sigmoid") * memory
                memory = kept + input_gate.op("Sigmoid") * candidate.op("Tanh")
                state = (output_gate.op("Sigmoid") * memory.op("Tanh")).op("MatMul", projection)
                outputs[step] = state
            directions.append((_concat([outputs[step] for step in range(steps)], 0), state, memory))
        sequences, *finals = zip(*directions, strict=True)
        return [_concat(sequences, 2), *(_concat(final, 0) for final in finals)]


@operator("_rnn_param_concat", "_npi_rnn_param_concat")
class RnnParameters(Concat):
    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        """Infer the first layer's input matrices, which Gluon leaves unknown, from the total."""
        # The one or two directions share the remaining elements equally.
        whole = outputs[0]
        known = [part[self.dim] for part in inputs if is_known(part)]
        unknown = len(inputs) - len(known)
        if not is_known(whole) or unknown not in (1, 2):
            return ()
        share = replace_axis(whole, self.dim, (whole[self.dim] - sum(known)) // unknown)
        return [None if is_known(part) else share for part in inputs]


def _concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0].op("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]

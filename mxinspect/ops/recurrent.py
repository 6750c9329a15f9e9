"""The fused recurrent layer."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from mxinspect.ops.base import Operator, Target, operator, supported
from mxinspect.ops.joining import Concat
from mxinspect.ops.shapes import Partial, is_known, require, resized
from mxinspect.program.builder import Value
from mxinspect.types import Shape

# For each mode, ONNX's operator and where MXNet keeps each of the gates that it expects.
_CELLS = {
    "lstm": ("LSTM", (0, 3, 1, 2)),
    "gru": ("GRU", (1, 0, 2)),
    "rnn_tanh": ("RNN", (0,)),
    "rnn_relu": ("RNN", (0,)),
}


class _Cell(NamedTuple):
    """The parameters of one direction of one layer."""

    matrices: list[Value]
    """Input, recurrent and, if there is one, projection."""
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

    ignored = ("p", "lstm_state_clip_nan")
    shown = ("mode", "state_size", "num_layers", "bidirectional")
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
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def state_widths(self) -> Shape:
        width = self.projection_size or self.state_size
        return (width, self.state_size) if self.mode == "lstm" else (width,)

    @property
    def gate_rows(self) -> int:
        return len(_CELLS[self.mode][1]) * self.state_size

    def matrix_shapes(self, layer: int, features: int) -> list[Shape]:
        width = self.state_widths[0]
        incoming = self.directions * width if layer else features
        projection = [(width, self.state_size)] if self.projection_size else []
        return [(self.gate_rows, incoming), (self.gate_rows, width), *projection]

    def matrix_values(self, features: int) -> int:
        first, later = (sum(map(math.prod, self.matrix_shapes(i, features))) for i in (0, 1))
        return self.directions * (first + (self.num_layers - 1) * later)

    def state_shapes(self, rows: int) -> list[Shape]:
        return [(self.num_layers * self.directions, rows, width) for width in self.state_widths]

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        require(len(data) == 3, "the input must be (steps, batch, features)")
        _, rows, features = data
        biases = self.num_layers * self.directions * 2 * self.gate_rows
        lengths = [(rows,)] if self.use_sequence_length else []
        return (self.matrix_values(features) + biases,), *self.state_shapes(rows), *lengths

    def infer(self, data: Shape, *_: Shape) -> list[Shape]:
        steps, rows, _features = data
        output = (steps, rows, self.directions * self.state_widths[0])
        return [output, *self.state_shapes(rows)] if self.state_outputs else [output]

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        steps, rows, features = inputs[0]
        return steps * rows * self.matrix_values(features)

    def lower(self, out: Target, data: Value, parameters: Value, *states: Value) -> list[Value]:
        supported(not self.use_sequence_length, "use_sequence_length")
        supported(self.lstm_state_clip_min is self.lstm_state_clip_max is None, "state clipping")
        supported(self.mode == "lstm" or not self.projection_size, f"a projected {self.mode}")
        cells = self._unpack(parameters, data.shape[2])
        run = self._projected_layer if self.projection_size else self._layer
        finals = []
        for start in range(0, len(cells), self.directions):
            stop = start + self.directions
            output, *final = run(data, cells[start:stop], [s.slice(0, start, stop) for s in states])
            data = output.shaped(out.shape)
            finals.append(final)
        return [data, *(_joined(layers, 0) for layers in zip(*finals, strict=True))]

    def _unpack(self, parameters: Value, features: int) -> list[_Cell]:
        """The vector holds every cell's matrices, and then every cell's biases."""
        used = 0

        def take(shape: Shape) -> Value:
            nonlocal used
            start, used = used, used + math.prod(shape)
            return parameters.slice(0, start, used).reshape(shape)

        matrices = [
            [take(shape) for shape in self.matrix_shapes(layer, features)]
            for layer in range(self.num_layers)
            for _ in range(self.directions)
        ]
        return [_Cell(own, [take((self.gate_rows,)) for _ in range(2)]) for own in matrices]

    def _layer(self, data: Value, cells: list[_Cell], states: list[Value]) -> list[Value]:
        op, gates = _CELLS[self.mode]

        def stacked(parts: list[Value], *shape: int) -> Value:
            by_gate = (len(parts), len(gates), math.prod(parts[0].shape) // len(gates))
            reordered = _joined(parts, 0).reshape(by_gate).op("Gather", gates, axis=1)
            return reordered.reshape((len(cells), *shape))

        matrices = [
            stacked([cell.matrices[index] for cell in cells], *cells[0].matrices[index].shape)
            for index in range(2)
        ]
        biases = stacked([bias for cell in cells for bias in cell.biases], 2 * self.gate_rows)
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

    def _projected_layer(self, data: Value, cells: list[_Cell], states: list[Value]) -> list[Value]:
        """ONNX's LSTM has no projection, so the steps are written out."""
        steps, rows, _ = data.shape
        size, gates_shape = self.state_size, (1, rows, self.gate_rows)
        directions = []
        for backward, (matrices, biases) in enumerate(cells):
            incoming, recurrent, projection = (matrix.transpose([1, 0]) for matrix in matrices)
            drive = data.op("MatMul", incoming) + (biases[0] + biases[1])
            drive = drive.shaped((steps, *gates_shape[1:]))
            state, memory = (start.slice(0, backward, backward + 1) for start in states)
            outputs = {}
            for step in range(steps)[:: -1 if backward else 1]:
                gates = drive.slice(0, step, step + 1) + state.op("MatMul", recurrent)
                write, keep, new, show = (
                    gates.shaped(gates_shape).slice(2, i * size, (i + 1) * size) for i in range(4)
                )
                memory = keep.op("Sigmoid") * memory + write.op("Sigmoid") * new.op("Tanh")
                state = (show.op("Sigmoid") * memory.op("Tanh")).op("MatMul", projection)
                outputs[step] = state
            directions.append((_joined([outputs[step] for step in range(steps)], 0), state, memory))
        sequences, *finals = zip(*directions, strict=True)
        return [_joined(sequences, 2), *(_joined(final, 0) for final in finals)]


@operator("_rnn_param_concat", "_npi_rnn_param_concat")
class RnnParameters(Concat):
    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        """Gluon leaves the first layer's input width open; its directions share what is left."""
        whole = outputs[0]
        known = [part[self.dim] for part in inputs if is_known(part)]
        unknown = len(inputs) - len(known)
        if not is_known(whole) or unknown not in (1, 2):
            return ()
        share = resized(whole, self.dim, (whole[self.dim] - sum(known)) // unknown)
        return [None if is_known(part) else share for part in inputs]


def _joined(parts: Sequence[Value], axis: int) -> Value:
    return parts[0].op("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]

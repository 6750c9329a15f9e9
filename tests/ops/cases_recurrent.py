"""Recurrent layers, sequences and attention."""

import numpy as np

from tests.ops.cases import Case, case

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def recurrent(random, mode, projection=None):
    steps, rows, features = random.shape(3)
    size, layers, directions = random.int(3, 5), random.int(1, 3), random.int(1, 2)
    width, gates = projection or size, GATES[mode] * size
    incoming = [features] + [directions * width] * (layers - 1)
    count = directions * sum(gates * (n + width + 2) + size * (projection or 0) for n in incoming)
    widths = (width, size) if mode == "lstm" else (width,)
    states = [random.array((layers * directions, rows, n)) for n in widths]
    attrs = {
        "mode": mode,
        "state_size": size,
        "num_layers": layers,
        "bidirectional": directions == 2,
        "state_outputs": bool(projection) or random.flag(),  # else MXNet crashes
        "projection_size": projection,
        "p": random.pick(0, 0.5),
    }
    return Case([random.array((steps, rows, features)), random.array(count, -1, 1), *states], attrs)


@case("RNN")
def gated(random, op):
    return recurrent(random, random.pick("lstm", "gru"))


@case("RNN")
def plain(random, op):
    return recurrent(random, random.pick("rnn_tanh", "rnn_relu"))


@case("RNN")
def projected(random, op):
    return recurrent(random, "lstm", projection=random.int(1, 3))


@case("_rnn_param_concat")
def parameters(random, op):
    count = random.int(1, 4)
    return Case(
        [random.array(random.shape(1)) for _ in range(count)], {"num_args": count, "dim": 0}
    )


@case("SequenceMask", "SequenceLast", "SequenceReverse")
def sequences(random, op):
    data = random.array(random.shape(random.int(2, 4)))
    axis = 0 if op == "SequenceReverse" else random.int(0, 1)
    attrs = {"axis": axis, "use_sequence_length": random.int(0, 3) > 0}
    if op == "SequenceMask":
        attrs["value"] = random.pick(0, -3.5)
    shortest = 0 if op == "SequenceMask" else 1
    lengths = random.array(data.shape[1 - axis], shortest, data.shape[axis] + 1)
    lengths = lengths.astype(random.pick(np.float32, np.int32))
    return Case([data, lengths] if attrs["use_sequence_length"] else [data], attrs)


@case(
    *(
        f"_contrib_interleaved_matmul_{kind}_{product}"
        for kind in ("selfatt", "encdec")
        for product in ("qk", "valatt")
    )
)
def attention(random, op):
    keys, rows, heads, width = random.shape(4)
    queries, parts = (keys, 3) if "selfatt" in op else (random.int(1, 5), 2)
    inputs = [random.array((keys, rows, heads * parts * width))]
    if op.endswith("valatt"):
        inputs.append(random.array((rows * heads, queries, keys)))
    elif parts == 2:
        inputs.insert(0, random.array((queries, rows, heads * width)))
    return Case(inputs, {"heads": heads})

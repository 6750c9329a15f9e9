"""Storing an export's weights as float16. It still computes in float32."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from mxinspect.engines.network import Network
from mxinspect.engines.trials import run_in_onnxruntime
from mxinspect.errors import OutputError, abridge
from mxinspect.findings.role.final_layers import find_logits
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.notices import log
from mxinspect.program.program import Program, Step
from mxinspect.similarity import cosine, finite_values, relative_error
from mxinspect.text import format_count
from mxinspect.types import Array, Arrays

_ROUNDING = 1e-3  # float16 rounds by half of this, within its range
_TOLERANCE = 2e-2  # as `verify` allows for fp16
_FLOAT16_FLAG = "2"


def halve_weights(graph: Graph, weights: Arrays) -> Arrays:
    """Return those of the weights that can be stored as float16, in that type.

    Biases, and the arrays of BatchNorm and of quantised layers, stay as they are. They are small,
    a model's task is inferred from its biases, and MXNet allows no Cast before a running statistic.
    """
    kept = {
        entry.name
        for node in graph.nodes
        if (op := node.operator) and (op.auxiliary_inputs or op.is_quantised or node.subgraphs)
        for entry in node.inputs
    }
    kept |= {x.name for node in graph.nodes for x in node.inputs_named(["bias"]).values()}
    kept |= {x.name for x in graph.variables if x.attrs.get("__storage_type__", "0") in ("1", "2")}
    floats = {name: x for name, x in weights.items() if x.dtype == np.float32 and name not in kept}
    halves = {name: half for name, x in floats.items() if (half := _halve(x)) is not None}
    if unfit := [name for name in floats if name not in halves]:
        log.warning(
            "Keeping %s in float32, because float16 cannot hold the values.", abridge(unfit)
        )
    total, saved = (sum(x.nbytes for x in each.values()) for each in (weights, halves))
    share = 100 * (1 - saved / total) if total else 100
    log.info(
        "Storing %s as float16. The weights take %.0f%% of their original size.",
        format_count(len(halves), "array"),
        share,
    )
    return halves


@np.errstate(all="ignore")
def _halve(array: Array) -> Array | None:
    """Return an array as float16, or None if it would overflow, underflow or change integers."""
    half, finite = array.astype(np.float16), np.isfinite(array)
    limit = 0 if (array == np.round(array)).all() else _ROUNDING
    return half if relative_error(half[finite], array[finite]) <= limit else None


def round_network(network: Network, halves: Arrays) -> Network:
    """Return the network that computes what an export with these float16 weights should."""
    weights = {n: halves.get(n, x).astype(x.dtype, copy=False) for n, x in network.weights.items()}
    return replace(network, weights=weights)


def report_rounding(path: Path, exact: Network, halves: Arrays, fed: Arrays) -> None:
    """Log how far float16 moves the outputs, or raise if it makes them NaN or infinite."""
    # On random input a softmax is often nearly 0 or 1, which would hide the error.
    logits = {x.name: x for x in map(find_logits, exact.graph.heads) if x and x.node.operator}
    layers = logits | exact.outputs
    exact = replace(exact, graph=exact.graph.cut(layers.values()), names=tuple(layers))
    exact = exact.with_shapes({name: array.shape for name, array in fed.items()})
    expected, results = (run_in_onnxruntime(x, fed) for x in (exact, round_network(exact, halves)))
    errors = []
    for name, wanted in expected.items():
        if (values := finite_values(results[name], wanted)) is None:
            raise OutputError(f"{path} was not written: float16 makes {name} NaN or infinite.")
        errors.append((relative_error(*values), cosine(*values), name))
    error, similarity, name = max(errors)
    message = (
        f"On random input, float16 gives an error of {error:.1e} against float32 in {name} "
        f"(cosine {similarity:.6f})."
    )
    if error <= _TOLERANCE:
        log.info("%s", message)
    else:
        log.warning("%s This error is large, so check the export on your own data.", message)


def add_casts_to_graph(graph: Graph, names: Collection[str]) -> Graph:
    """Return the graph with these variables declared as float16, and cast to float32."""

    def cast_variable(node: Node) -> Node:
        if not (node.is_variable and node.name in names):
            return node
        half = replace(node, attrs={**node.attrs, "__dtype__": _FLOAT16_FLAG})
        return Node.apply("Cast", f"{node.name}_float32", Entry(half), dtype="float32").node

    return graph.rewrite_nodes(cast_variable)


def add_casts_to_program(program: Program, halves: Arrays) -> Program:
    """Return the Program with these weights as float16, under their names, and cast to float32."""
    wide = {name: f"{name}/float32" for name in halves if name in program.constants}
    casts = [Step("Cast", (x,), (wide[x],), {"to": np.dtype(np.float32)}) for x in wide]
    steps = [replace(x, inputs=tuple(wide.get(v, v) for v in x.inputs)) for x in program.steps]
    return replace(
        program,
        steps=(*casts, *steps),
        constants={name: halves.get(name, x) for name, x in program.constants.items()},
    )

"""Reading and writing symbol JSON."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from mxinspect.errors import CheckpointError
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node, create_operator
from mxinspect.ops.base import REGISTRY

_WRITTEN_VERSION = 10901


def read_symbol(path: Path) -> Graph:
    try:
        return parse_symbol(path.read_bytes())
    except (CheckpointError, OSError, LookupError, TypeError, ValueError) as error:
        raise CheckpointError(f"Cannot read {path}: {error}.") from None


def parse_symbol(text: str | bytes) -> Graph:
    document = json.loads(text)
    output_counts = Counter[int]()
    for entries in (document["heads"], *(record["inputs"] for record in document["nodes"])):
        for index, output, *_ in entries:
            output_counts[index] = max(output_counts[index], output + 1)

    nodes: list[Node] = []
    for index, record in enumerate(document["nodes"]):
        name, op = record["name"], record["op"]
        attrs = record.get("param", {}) | record.get("attrs", record.get("attr", {}))
        inputs = [Entry(nodes[source], output) for source, output, *_ in record["inputs"]]
        if op == "null":
            nodes.append(Node(name, attrs=attrs))
            continue
        operator = create_operator(op, attrs, len(inputs), output_counts[index])
        # Before 0.9, auxiliary states were not written as inputs.
        inputs += [
            Entry(Node(f"{name}_{missing}", attrs=attrs))
            for missing in operator.inputs[len(inputs) :]
        ]
        canonical = REGISTRY[op].name if op in REGISTRY else op
        nodes.append(Node(name, canonical, operator, attrs, tuple(inputs)))
    heads = tuple(Entry(nodes[index], output) for index, output, *_ in document["heads"])
    return Graph(heads, is_np_shape="is_np_shape" in document.get("attrs", {}))


def dump_symbol(graph: Graph) -> str:
    """JSON that MXNet 1.9.1 loads."""
    positions = {node: index for index, node in enumerate(graph.nodes)}

    def refer(entries: tuple[Entry, ...]) -> list[list[int]]:
        return [[positions[entry.node], entry.output, 0] for entry in entries]

    def record(node: Node) -> dict[str, Any]:
        optional = {
            "attrs": dict(node.attrs),
            "control_deps": [positions[dependency] for dependency in node.control_deps],
            "subgraphs": node.subgraphs,
        }
        present = {key: value for key, value in optional.items() if value}
        return {"op": node.op, "name": node.name, "inputs": refer(node.inputs), **present}

    mode = {"is_np_shape": ["int", 1]} if graph.is_np_shape else {}
    document = {
        "nodes": [record(node) for node in graph.nodes],
        "arg_nodes": [positions[node] for node in graph.variables],
        "heads": refer(graph.heads),
        "attrs": {"mxnet_version": ["int", _WRITTEN_VERSION], **mode},
    }
    return json.dumps(document, ensure_ascii=False)  # MXNet refuses \uXXXX escapes

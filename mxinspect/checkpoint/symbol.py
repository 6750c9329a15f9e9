"""Reading and writing symbol JSON."""

import copyreg
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from mxinspect.checkpoint.documents import parse_json
from mxinspect.checkpoint.upgrades import (
    CURRENT_VERSION,
    UNVERSIONED,
    upgrade_attrs,
    upgrade_inputs,
)
from mxinspect.errors import CheckpointError
from mxinspect.graph.graph import Graph, Subgraph, walk
from mxinspect.graph.node import Entry, Node, create_operator
from mxinspect.ndarrays.contents import File, expect, reading
from mxinspect.notices import log
from mxinspect.ops.attributes import MAX_COUNT
from mxinspect.ops.base import REGISTRY, Operator, Unknown
from mxinspect.text import format_count

# The JSON formats of other tools, by a top-level key that identifies each.
_OTHER_FORMATS = {
    "class_name": "a Keras model",
    "modelTopology": "a TensorFlow.js model",
    "model_type": "a Hugging Face configuration",
    "learner": "an XGBoost model",
    "__kind__": "a GluonTS network description",
    "Model-Archive-Version": "a Model Server manifest",
    "specificationVersion": "a Model Server manifest",
    "input_type": "a Model Server signature",
    "payload": "a saved web page",
}

_AS_IS = CURRENT_VERSION + 1  # needs no upgrade, and may hold settings that 1.9.1 lacks

_Reference = tuple[int, int]
"""A node's position in the file, and one of its outputs."""


class _Record(NamedTuple):
    """A node as it is written in the file."""

    name: str
    op: str
    attrs: dict[str, str]
    inputs: list[_Reference]
    control_deps: list[int]
    subgraphs: tuple[Subgraph, ...]


def read_symbol(file: File) -> Graph:
    with reading(file) as content:
        return parse_symbol(content)


def parse_symbol(text: str | bytes | memoryview, as_is: bool = False) -> Graph:
    """Parse symbol JSON into a graph.

    `as_is` skips the upgrades and tolerates unknown settings. It is for what `dump_symbol` wrote.
    """
    document = parse_json(text)
    records, heads = _read_structure(document)
    version = _AS_IS if as_is else _read_graph_attribute(document, "mxnet_version", UNVERSIONED)
    is_np_shape = bool(_read_graph_attribute(document, "is_np_shape", 0))
    return Graph(_build_nodes(records, heads, version), is_np_shape)


def _read_subgraph(document: Any) -> Subgraph:
    records, heads = _read_structure(document)
    numbered = [
        record._replace(name=f"{record.name}#{index}") if record.op == "null" else record
        for index, record in enumerate(records)
    ]
    return Subgraph(_build_nodes(numbered, heads, _AS_IS), document=document)


def _build_nodes(
    records: list[_Record], heads: list[_Reference], version: int
) -> tuple[Entry, ...]:
    """Build the nodes that the heads depend on, and return the heads' entries."""
    output_counts = Counter[int]()
    for references in (heads, *(record.inputs for record in records)):
        for index, output in references:
            output_counts[index] = max(output_counts[index], output + 1)

    def list_sources(index: int) -> list[int]:
        return [*(source for source, _ in records[index].inputs), *records[index].control_deps]

    nodes: dict[int, Node] = {}
    for index in walk([index for index, _ in heads], list_sources):
        record = records[index]
        try:
            expect(all(source in nodes for source in list_sources(index)), "it depends on itself")
            inputs = _resolve_references(record.inputs, nodes)
            control_deps = tuple(nodes[source] for source in record.control_deps)
            nodes[index] = _build_node(record, inputs, control_deps, output_counts[index], version)
        except CheckpointError as error:
            raise CheckpointError(f"node {record.name}: {error}") from None
    return tuple(_resolve_references(heads, nodes))


def dump_symbol(graph: Graph) -> str:
    """Return a graph as JSON that MXNet 1.9.1 loads."""
    positions = {node: index for index, node in enumerate(graph.nodes)}

    def encode_entries(entries: tuple[Entry, ...]) -> list[list[int]]:
        return [[positions[entry.node], entry.output, 0] for entry in entries]

    def encode_node(node: Node) -> dict[str, Any]:
        optional = {
            "attrs": dict(node.attrs),
            "control_deps": [positions[dependency] for dependency in node.control_deps],
            "subgraphs": [subgraph.document for subgraph in node.subgraphs],
        }
        present = {key: value for key, value in optional.items() if value}
        return {"op": node.op, "name": node.name, "inputs": encode_entries(node.inputs), **present}

    mode = {"is_np_shape": ["int", 1]} if graph.is_np_shape else {}
    document = {
        "nodes": [encode_node(node) for node in graph.nodes],
        "arg_nodes": [positions[node] for node in graph.variables],
        "heads": encode_entries(graph.heads),
        "attrs": {"mxnet_version": ["int", CURRENT_VERSION], **mode},
    }
    return json.dumps(document, ensure_ascii=False)  # MXNet refuses \uXXXX escapes


# A graph is pickled as JSON, because pickle would otherwise recurse once per node.
copyreg.pickle(Graph, lambda graph: (parse_symbol, (dump_symbol(graph), True)))


def _read_structure(document: Any) -> tuple[list[_Record], list[_Reference]]:
    """Return a document's node records and heads, with every type and index checked."""
    match document:
        case {"nodes": list(nodes), "heads": list(heads)}:
            expect(heads, "it has no outputs")
            records = [_read_node(node, index, len(nodes)) for index, node in enumerate(nodes)]
            return records, _read_references(heads, len(nodes), "an output")
        case dict() if known := _OTHER_FORMATS.keys() & document:
            raise CheckpointError(f"it is {_OTHER_FORMATS[min(known)]}, not an MXNet symbol")
    raise CheckpointError('it is JSON, but not an MXNet symbol, which has "nodes" and "heads"')


def _read_node(node: Any, index: int, count: int) -> _Record:
    match node:
        case {"op": "tvm_op"}:
            raise CheckpointError("it is a graph compiled by TVM, not an MXNet symbol")
        case {"name": str(name), "op": str(op), "inputs": list(inputs)}:
            pass
        case _:
            raise CheckpointError(f"node {index} lacks a name, an operator or a list of inputs")

    # Of "attr" and "attrs", the later replaces the other. Either overrides "param".
    written: Any = next((node[key] for key in reversed(node) if key in ("attr", "attrs")), {})
    settings = node.get("param", {})
    expect(
        all(
            isinstance(part, dict) and all(isinstance(value, str) for value in part.values())
            for part in (settings, written)
        ),
        f"the attributes of node {name} are not all strings",
    )
    control_deps, subgraphs = node.get("control_deps", []), node.get("subgraphs", [])
    expect(isinstance(control_deps, list) and isinstance(subgraphs, list), f"{name} is damaged")
    try:
        name.encode()
    except UnicodeEncodeError:
        raise CheckpointError(f"the name of node {index} is not valid Unicode") from None
    _read_references([[source, 0] for source in control_deps], count, f"a dependency of {name}")
    references = _read_references(inputs, count, f"an input of {name}")
    bodies = tuple(map(_read_subgraph, subgraphs))
    return _Record(name, op, settings | written, references, control_deps, bodies)


def _read_references(entries: list[Any], count: int, what: str) -> list[_Reference]:
    references = []
    for entry in entries:
        match entry:
            case [int(index), int(output), *_] if 0 <= index < count and 0 <= output < MAX_COUNT:
                references.append((index, output))
            case _:
                raise CheckpointError(f"{what} refers to {entry!s:.40}, which does not exist")
    return references


def _read_graph_attribute(document: dict[str, Any], key: str, default: int) -> int:
    attrs = document.get("attrs")
    match attrs.get(key) if isinstance(attrs, dict) else None:
        case None:
            return default
        case [_, int(value)]:
            return value
    raise CheckpointError(f"its {key} is damaged")


def _resolve_references(references: Sequence[_Reference], nodes: dict[int, Node]) -> list[Entry]:
    entries = [Entry(nodes[index], output) for index, output in references]
    for node, output in entries:
        if output and output >= len(node.suffixes):
            raise CheckpointError(f"{node} has no output {output}")
    return entries


def _build_node(
    record: _Record,
    inputs: list[Entry],
    control_deps: tuple[Node, ...],
    output_count: int,
    version: int,
) -> Node:
    name = record.name
    op = REGISTRY[record.op].name if record.op in REGISTRY else record.op
    attrs = upgrade_attrs(op, record.attrs, version)
    if op == "null":
        return Node(name, attrs=attrs)

    operator: Operator
    try:
        operator = create_operator(record.op, attrs, len(inputs), output_count, record.subgraphs)
        upgrade_inputs(name, op, operator, attrs, inputs, version)
        wanted = len(operator.inputs)
        expect(
            len(inputs) == wanted,
            f"{op} takes {format_count(wanted, 'input')} here, not {len(inputs)}",
        )
    except CheckpointError as error:
        if version <= CURRENT_VERSION:
            raise
        # A newer MXNet may have settings that 1.9.1 lacks, which must not stop a listing.
        log.warning("Treating %s as an unknown operator: %s.", name, error)
        operator = Unknown(len(inputs), output_count or 1)
    return Node(name, op, operator, attrs, tuple(inputs), control_deps, record.subgraphs)

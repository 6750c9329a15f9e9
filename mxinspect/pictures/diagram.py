"""Drawing a graph with Graphviz."""

import html
import subprocess
import sys
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import Path

from mxinspect.checkpoint.view import View
from mxinspect.errors import LayerError, OutputError
from mxinspect.findings.blocks.finder import find_structure
from mxinspect.findings.blocks.parts import get_family
from mxinspect.findings.blocks.tree import Group
from mxinspect.findings.shape.model_inputs import find_inputs, warn_of_inferred_shapes
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role
from mxinspect.inspection.layers import describe_operator, get_main_settings, infer_layer_shapes
from mxinspect.notices import log
from mxinspect.pictures.blocks import choose_boxes
from mxinspect.pictures.suffixes import check_suffix
from mxinspect.seals import write_sealed
from mxinspect.spelling import option
from mxinspect.text import escape_controls
from mxinspect.types import Shape, ShapeOption

_FORMATS = {".svg": "svg", ".png": "png", ".pdf": "pdf", ".dot": None, ".gv": None}
_QUICK_PARTS = 2500
_MOST_BOXES_WITH_LABELLED_ARROWS = 150  # labels on arrows take most of the time of a large layout
_MANY_BOXES = 1200
_ROUGH_LAYOUT = {"nslimit": "0.05", "nslimit1": "1", "mclimit": "0.01", "splines": "line"}
_LONGEST_LINE = 200
_RENDERER = """
import sys, pygraphviz
diagram = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(diagram.draw(format=sys.argv[1], prog="dot"))
"""

# Fill colours, by the module in ops/ that defines the operator.
_FILLS = {
    "#f6b48f": ("convolution",),
    "#f29e9e": ("dense", "products"),
    "#a9cce8": ("pooling", "resizing", "reduction"),
    "#cfc4e8": ("normalisation",),
    "#fbeaa0": ("activation", "softmax"),
    "#b7dfb0": ("elementwise", "unary", "joining"),
    "#f3bfdd": ("recurrent", "sequence"),
    "#a5dcd3": ("heads", "detection"),
}
_FAMILY_FILLS = {family: fill for fill, families in _FILLS.items() for family in families}
_PLAIN_FILL, _BLOCK_FILL, _MARK = "#e6e6e6", "#dfe8f3", "#c81e1e"
_DIMMED = {"color": "#cccccc", "fontcolor": "#aaaaaa"}


def build_diagram(
    view: View,
    layers: Sequence[str],
    between: tuple[str | None, str | None],
    collapse: bool,
    weights: bool,
    shape: ShapeOption,
) -> str:
    """Return a model's diagram as DOT, marking `layers` and dimming what they do not need."""
    graph = view.graph
    cut = graph.cut(graph.find_all(layers))
    marked = {entry.node for entry in cut.heads}
    dimmed = set(graph.nodes) - set(cut.computed) if layers else set()
    nodes = _find_nodes_between(graph, *between)
    stored = _find_weight_nodes(graph, view.checkpoint.roles)
    inputs = find_inputs(view.checkpoint, shape)
    warn_of_inferred_shapes(inputs)
    shapes = infer_layer_shapes(view, inputs)

    drawn = set(nodes) - stored

    def get_style(group: Group) -> Hashable | None:
        styles = frozenset((n in drawn, n in dimmed) for n in group.nodes if n not in stored)
        return styles if len(styles) < 2 and marked.isdisjoint(group.nodes) else None

    boxes: list[Group | Node] = [n for n in nodes if n in drawn and (n.is_variable or not collapse)]
    if collapse:
        chosen = choose_boxes(find_structure(graph, shapes), get_style)
        boxes += [box for box in chosen if not drawn.isdisjoint(_get_members(box))]
    if weights:
        alone = (box for box in boxes if isinstance(box, Node))
        used = graph.cut(e for node in alone for e in node.inputs if e.node in stored)
        boxed = {node for box in boxes for node in _get_members(box)}
        boxes += [node for node in used.nodes if node not in boxed]
    return _draw_boxes_and_arrows(graph, boxes, shapes, marked, dimmed)


def _get_members(box: Group | Node) -> list[Node]:
    return box.nodes if isinstance(box, Group) else [box]


def _find_nodes_between(graph: Graph, first: str | None, last: str | None) -> list[Node]:
    nodes = graph.cut([graph.find(last)]).nodes if last else graph.nodes
    if first is None:
        return nodes
    reached = graph.downstream([graph.find(first).node])
    if not (part := [node for node in nodes if node in reached]):
        raise LayerError(f"No path leads from {first} to {last}.")
    return part


def _find_weight_nodes(graph: Graph, roles: dict[str, Role]) -> set[Node]:
    """Return the weight variables, and the nodes that depend only on them."""
    stored = {node for node in graph.variables if roles[node.name] is Role.WEIGHT}
    for node in graph.nodes:
        if node.inputs and all(entry.node in stored for entry in node.inputs):
            stored.add(node)
    return stored - {entry.node for entry in graph.heads}


def _draw_boxes_and_arrows(
    graph: Graph,
    boxes: Sequence[Group | Node],
    shapes: dict[Entry, Shape],
    marked: Collection[Node],
    dimmed: Collection[Node],
) -> str:
    """Return DOT source. A large diagram has its shapes in the boxes, and not on the arrows."""
    is_large = len(boxes) > _MOST_BOXES_WITH_LABELLED_ARROWS
    font = {"fontname": "Helvetica", "fontsize": "10"}
    effort = _ROUGH_LAYOUT if len(boxes) > _MANY_BOXES else {}
    statements = [
        ("graph", {"ranksep": "0.25" if is_large else "0.2", "nodesep": "0.25", **effort}),
        ("node", {**font, "shape": "box", "style": "rounded,filled", "height": "0.3"}),
        ("edge", {**font, "fontsize": "9", "color": "#555555", "arrowsize": "0.6"}),
    ]
    ids = {node: f"n{index}" for index, box in enumerate(boxes) for node in _get_members(box)}
    for box in boxes:
        members = _get_members(box)
        own, last = ids[members[0]], Entry(members[-1])
        lines, style = _choose_box_text_and_style(box, graph)
        if is_large and last in shapes:
            lines.append(_format_shape(shapes[last]))
        faded = _DIMMED if all(member in dimmed for member in members) else {}
        if box in marked:
            style |= {"color": _MARK, "penwidth": "3"}
        elif faded:
            style |= faded | {"fillcolor": "#f7f7f7"}
        statements.append((own, {"label": _escape_label(*lines), **style}))

        # Values of one shape that pass between the same two boxes share an arrow.
        arrows = dict.fromkeys(
            (ids[entry.node], "" if is_large else _format_shape(shapes.get(entry, ())))
            for member in members
            for entry in member.inputs
            if ids.get(entry.node, own) != own
        )
        for source, sizes in arrows:
            label = {"label": f" {sizes}"} if sizes else {}
            statements.append((f"{source} -> {own}", label | faded))
    for index, entry in enumerate(graph.heads):
        if entry.node in ids and entry in shapes:
            faded = _DIMMED if entry.node in dimmed else {}
            style = {"label": _format_shape(shapes[entry]), "shape": "plain", "style": ""}
            statements.append((f"output{index}", style | faded))
            statements.append((f"{ids[entry.node]} -> output{index}", faded))
    return "digraph {\n" + "".join(_format_statement(*x) for x in statements) + "}\n"


def _format_statement(subject: str, attributes: Mapping[str, str]) -> str:
    listed = " ".join(f'{key}="{value}"' for key, value in attributes.items())
    return f"\t{subject} [{listed}]\n" if listed else f"\t{subject}\n"


def _choose_box_text_and_style(box: Group | Node, graph: Graph) -> tuple[list[str], dict[str, str]]:
    if isinstance(box, Group):
        counts = Counter(
            node.op for node in _get_members(box.children[0] if box.repeats > 1 else box)
        )
        content = ", ".join(f"{count} {op}" for op, count in counts.most_common(3))
        content += ", …" if len(counts) > 3 else ""
        lines = [box.name, f"{box.repeats} × ({content})" if box.repeats > 1 else content]
        lines.append(f"ends at {graph.labels[Entry(box.nodes[-1])]}")
        shape = "box3d" if box.repeats > 1 else "box"
        return lines, {
            "fillcolor": _BLOCK_FILL,
            "shape": shape,
            "style": "filled",
            "margin": "0.2,0.1",
        }
    name = graph.labels[Entry(box)]
    if box.is_variable:
        return [name], {"fillcolor": "white"}
    lines = [name, describe_operator(box.op, get_main_settings(box))]
    return lines, {"fillcolor": _FAMILY_FILLS.get(get_family(box), _PLAIN_FILL)}


def _format_shape(shape: Shape) -> str:
    return "×".join(str(size) if size >= 0 else "?" for size in shape)


def _escape_label(*lines: str) -> str:
    """Join lines into a label, escaping quotes, backslashes, entities and angle brackets."""
    short = (line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…" for line in lines)
    return "\\n".join(html.escape(escape_controls(line)).replace("\\", "\\\\") for line in short)


def write_diagram(source: str, path: Path) -> None:
    """Write a diagram, given as DOT, in the format that the path's suffix names."""
    kind = _FORMATS[check_suffix(path, _FORMATS)]
    write_sealed(path, _render(source, kind) if kind else source.encode())


def _render(source: str, kind: str) -> bytes:
    """Run Graphviz in a child process, since Ctrl-C could not stop it in this one."""
    if (parts := source.count("\n")) > _QUICK_PARTS:
        log.warning(
            "Graphviz is laying out about %s boxes and arrows, which can take minutes. %s",
            f"{parts:,}",
            _advise_on_size(),
        )
    command = [sys.executable, "-P", "-c", _RENDERER, kind]
    done = subprocess.run(command, input=source.encode(), capture_output=True, check=False)
    messages = done.stderr.decode(errors="replace").splitlines()
    if done.returncode or not done.stdout:
        reason = messages[-1] if messages else f"status {done.returncode}"
        raise OutputError(f"Graphviz failed ({reason}). {_advise_on_size()}")
    if any("too large for cairo" in message for message in messages):
        log.warning(
            "The picture was scaled down, because it is too large for a PNG. Write an .svg file, "
            "or pass %s.",
            option("--collapse", True),
        )
    return done.stdout


def _advise_on_size() -> str:
    first, last = option("--from", argument="first"), option("--to")
    return f"To draw fewer boxes, pass {option('--collapse', True)}, {first} or {last}."

"""What the page shows of each layer."""

from collections.abc import Mapping
from typing import Any

from mxinspect.checkpoint.view import View
from mxinspect.findings.blocks.parts import get_family
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role
from mxinspect.inspection.info import Info
from mxinspect.inspection.layers import describe_operator, find_prepared_weights, get_main_settings
from mxinspect.ops.base import Unknown
from mxinspect.pages.outline import Json, Outline
from mxinspect.pages.snippets import Snippets
from mxinspect.types import Shape

# The modules in ops/ whose operators share a colour.
_FAMILIES = {
    "convolution": "convolution deformable",
    "dense": "dense products einsum recurrent",
    "normalisation": "normalisation",
    "activation": "activation softmax",
    "pooling": "pooling resizing reduction",
    "merging": "elementwise unary joining",
}
_FAMILY_OF = {module: name for name, modules in _FAMILIES.items() for module in modules.split()}


class LayerFacts:
    """Describes a node as JSON. `measured` has what the inputs gave, by the name of an output."""

    def __init__(
        self,
        view: View,
        info: Info,
        shapes: Mapping[Entry, Shape],
        outline: Outline,
        snippets: Snippets,
        measured: Mapping[Entry, Json],
    ) -> None:
        self._view, self._info, self._shapes = view, info, shapes
        self._outline, self._snippets, self._measured = outline, snippets, measured
        self._rows = {row.name: row for row in info.layers}
        self._cuts = {cut.layer: cut.meaning for cut in info.cuts}

    def describe(self, node: Node) -> Json:
        row = self._rows.get(self._view.graph.labels[Entry(node)])
        is_label = node.is_variable and self._view.checkpoint.roles[node.name] is Role.LABEL
        op = node.op if node.operator else "Label" if is_label else "Input"
        return {
            "name": node.name,
            "op": op,
            "summary": describe_operator(op, get_main_settings(node)),
            "family": _find_family(node),
            "parameters": row.parameters if row else 0,
            "multiplyAdds": row.multiply_adds if row else 0,
            "attributes": _list_attributes(node),
            "inputs": self._list_sources(node),
            "weights": self._list_weights(node),
            "outputs": [self._describe_output(entry) for entry in node.visible],
        }

    def _list_sources(self, node: Node) -> list[Json]:
        """Return the inputs that are drawn as boxes."""
        slots, read = node.operator.inputs if node.operator else (), set(node.read_inputs)
        return [
            {
                "slot": slots[index] if index < len(slots) else f"input {index}",
                "source": place,
                "output": entry.output if entry in entry.node.visible else 0,
                **({} if entry in read else {"unread": True}),
            }
            for index, entry in enumerate(node.inputs)
            if (place := self._outline.find_place(entry.node)) is not None
        ]

    def _list_weights(self, node: Node) -> list[Json]:
        entries = (*node.inputs, *find_prepared_weights(self._view.checkpoint, node))
        weights = dict.fromkeys(x for x in entries if self._outline.find_place(x.node) is None)
        return [{"name": entry.name, "shape": self._shapes.get(entry)} for entry in weights]

    def _describe_output(self, entry: Entry) -> Json:
        name, shape = self._view.graph.labels[entry], self._shapes.get(entry)
        row = self._rows.get(name)
        found: dict[str, Any] = {
            "name": name,
            "shape": shape,
            "field": row.receptive_field if row else None,
            "cut": self._cuts.get(name),
            "result": self._info.output_meanings.get(name, "")
            if name in self._info.outputs
            else None,
            "extract": self._snippets.describe(entry, len(shape or ())) if row else None,
            **self._measured.get(entry, {}),
        }
        return {key: value for key, value in found.items() if value is not None}


def _find_family(node: Node) -> str:
    if node.operator is None:
        return "input"
    if isinstance(node.operator, Unknown):
        return "unknown"
    return _FAMILY_OF.get(get_family(node), "other")


def _list_attributes(node: Node) -> dict[str, dict[str, str]]:
    """Return the attributes that the file gives, and the defaults of the others."""
    settings = node.operator.settings if node.operator else {}
    defaults = {key: str(x) for key, x in sorted(settings.items()) if key not in node.attrs}
    return {"given": dict(sorted(node.attrs.items())), "defaults": defaults}

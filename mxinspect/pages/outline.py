"""The tree of blocks and layers as the page takes it: a flat list, with each block's layout."""

from collections.abc import Callable, Iterator
from typing import Any

from mxinspect.findings.blocks.tree import Group
from mxinspect.graph.node import Node
from mxinspect.pages.layout import Link, Wiring, lay_out

Json = dict[str, Any]


class Outline:
    """Numbers the blocks and layers so that what is inside a block directly follows it."""

    def __init__(self, root: Group) -> None:
        self._items = list(_list_items(root))
        self._places = {id(item): place for place, item in enumerate(self._items)}
        self._readers: list[list[int]] = [[] for _ in self._items]
        for place, item in enumerate(self._items):
            for source in self._list_sources(item):
                self._readers[source].append(place)
        self._wirings: dict[Wiring, int] = {}

    def find_place(self, node: Node) -> int | None:
        """Return the number of a node, or None if it is not drawn, as a weight is not."""
        return self._places.get(id(node))

    def describe(self, describe_layer: Callable[[Node], Json]) -> Json:
        """Return the items, and the layouts that the blocks among them refer to."""
        items = [
            describe_layer(item) if isinstance(item, Node) else self._describe_block(item)
            for item in self._items
        ]
        return {"items": items, "layouts": [lay_out(wiring) for wiring in self._wirings]}

    def _list_sources(self, item: Group | Node) -> list[int]:
        inputs = item.inputs if isinstance(item, Node) else ()
        places = (self.find_place(entry.node) for entry in inputs)
        return [place for place in dict.fromkeys(places) if place is not None]

    def _find_span(self, item: Group | Node) -> range:
        """Return the numbers of an item and of all that is inside it."""
        last = item
        while isinstance(last, Group) and last.children:
            last = last.children[-1]
        return range(self._places[id(item)], self._places[id(last)] + 1)

    def _describe_block(self, block: Group) -> Json:
        inside, spans = self._find_span(block), [self._find_span(x) for x in block.children]
        arrows = dict.fromkeys(
            (source, box)
            for box, span in enumerate(spans)
            for place in span
            for source in self._list_sources(self._items[place])
            if source not in span
        )
        inputs = list(dict.fromkeys(source for source, _ in arrows if source not in inside))
        outputs = [x for x in inside if any(reader not in inside for reader in self._readers[x])]
        cells = {place: box for box, span in enumerate(spans) for place in span}
        cells |= {source: cell for cell, source in enumerate(inputs, len(spans))}
        ports = enumerate(outputs, len(spans) + len(inputs))
        arrows |= dict.fromkeys((source, cell) for cell, source in ports)

        wires: dict[int, int] = {}
        links = (Link(cells[x], target, wires.setdefault(x, len(wires))) for x, target in arrows)
        wiring = Wiring(len(spans), len(inputs), len(outputs), tuple(links))
        return {
            "name": block.name,
            "repeats": block.repeats,
            "children": [span.start for span in spans],
            "end": inside.stop,
            "ports": {"inputs": inputs, "outputs": outputs},
            "layout": self._wirings.setdefault(wiring, len(self._wirings)),
            "wires": [source for source, _ in arrows],
        }


def _list_items(item: Group | Node) -> Iterator[Group | Node]:
    yield item
    for child in item.children if isinstance(item, Group) else ():
        yield from _list_items(child)

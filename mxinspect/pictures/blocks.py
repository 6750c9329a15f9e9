"""Choosing the blocks that a collapsed diagram draws as boxes."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from typing import TypeAlias

from mxinspect.findings.blocks.tree import Group
from mxinspect.graph.node import Node

_MOST_BOXES = 40

_GetStyle: TypeAlias = Callable[[Group], Hashable | None]
"""Returns how all layers of a group are drawn, or None if the group must be opened."""


def choose_boxes(root: Group, get_style: _GetStyle) -> list[Group | Node]:
    """Return the groups to draw as boxes. Stages are opened as long as their blocks fit a page."""
    boxes: list[Group | Node] = [root] if root.repeats > 1 else list(root.children)
    for should_open in _holds_blocks, _holds_run, _holds_run:
        opened = [
            part
            for box in boxes
            for part in (box.children if isinstance(box, Group) and should_open(box) else [box])
        ]
        if len(opened) <= _MOST_BOXES:
            boxes = opened
    return list(_open_as_needed(boxes, get_style))


def _holds_blocks(group: Group) -> bool:
    """Return whether a group is not a run, and has more levels than units of a few layers."""
    inner = (x for child in group.children if isinstance(child, Group) for x in child.children)
    return group.repeats == 1 and any(isinstance(part, Group) for part in inner)


def _holds_run(group: Group) -> bool:
    inner = (child for child in group.children if isinstance(child, Group))
    return group.repeats == 1 and any(child.repeats > 1 or _holds_run(child) for child in inner)


def _open_as_needed(parts: Sequence[Group | Node], get_style: _GetStyle) -> Iterator[Group | Node]:
    """Open groups from the outside in. The closed blocks of an opened run form shorter runs."""
    for part in parts:
        if isinstance(part, Node) or get_style(part) is not None:
            yield part
            continue
        inner = part.children if part.repeats == 1 else list(_split_run(part, get_style))
        yield from _open_as_needed(inner, get_style)


def _split_run(run: Group, get_style: _GetStyle) -> Iterator[Group]:
    for style, found in groupby((x for x in run.children if isinstance(x, Group)), get_style):
        blocks = tuple(found)
        if style is None or len(blocks) == 1:
            yield from blocks
        else:
            yield Group(f"{blocks[0].name} … {blocks[-1].name}", blocks, len(blocks), run.positions)

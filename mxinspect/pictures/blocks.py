"""Grouping a graph's layers into blocks, and runs of equal blocks into one."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from mxinspect.graph.node import Node

_SMALLEST, _LARGEST_BLOCK, _LONGEST_PERIOD = 4, 40, 120


@dataclass(frozen=True, eq=False)
class Block:
    nodes: Sequence[Node]
    repeats: int = 1


def find_blocks(kinds: Mapping[Node, Hashable | None]) -> list[Block]:
    """Group nodes, given in graph order, into blocks. Nodes of the same kind count as equal.

    A node whose kind is None stays alone. A block is a contiguous stretch of the order, so drawing
    it as one box can never make a cycle.
    """
    nodes = list(kinds)
    codes: dict[Hashable, int] = {}
    sequence = [codes.setdefault(kinds[node] or node, len(codes)) for node in nodes]
    widths = _count_live_values(nodes)
    blocks, start = [], 0
    while start < len(nodes):
        length, repeats = _find_repetition(start, sequence, widths)
        if repeats == 1:
            length = _find_branch_length(start, widths)
            if any(kinds[node] is None for node in nodes[start : start + length]):
                length = 1
        blocks.append(Block(nodes[start : start + length], repeats))
        start += length
    return blocks


def _count_live_values(nodes: Sequence[Node]) -> list[int]:
    """Return how many values are still to be read before each node, and after the last."""
    positions = {node: index for index, node in enumerate(nodes)}
    last_read = {entry.node: positions[node] for node in nodes for entry in node.inputs}
    changes = [0] * (len(nodes) + 1)
    for node, position in positions.items():
        if node in last_read:
            changes[position + 1] += 1
            changes[last_read[node] + 1] -= 1
    return list(accumulate(changes))


def _find_repetition(start: int, sequence: list[int], widths: list[int]) -> tuple[int, int]:
    """Return the length and repeat count of the longest pattern that repeats from `start`."""
    best = (1, 1)
    for period in range(1, min(_LONGEST_PERIOD, (len(sequence) - start) // 2) + 1):
        if widths[start + period - 1] < widths[start]:  # a pattern begins at its narrowest point
            break
        unit, end = sequence[start : start + period], start + period
        while sequence[end : end + period] == unit and widths[end] == widths[start]:
            end += period
        if end - start > max(period, best[0], _SMALLEST - 1):
            best = (end - start, (end - start) // period)
    return best


def _find_branch_length(start: int, widths: list[int]) -> int:
    """Return the length of the block that forks at `start` and rejoins, or 1 if there is none."""
    for length in range(1, min(_LARGEST_BLOCK, len(widths) - start - 1) + 1):
        if widths[start + length] <= widths[start]:
            return length if length >= _SMALLEST else 1
    return 1

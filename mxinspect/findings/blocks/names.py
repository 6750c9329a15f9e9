"""What the names of layers say about blocks, and the names that they suggest for blocks."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import TypeAlias

from mxinspect.findings.blocks.parts import Part
from mxinspect.graph.node import Node

Words: TypeAlias = tuple[str, ...]
"""A name, split at its separators: `("stage1", "unit2", "conv1")`."""

_MOST_WORDS = 12
_NUMBERED = re.compile(r"\D*\d+[a-z]?")  # such as `unit3` or `4a`, but not `1x1`
DIGITS = "0123456789"


class Names:
    """The names of some layers, indexed by their prefixes."""

    def __init__(self, names: Mapping[Node, str]) -> None:
        self._words = {node: _split_name(name) for node, name in names.items()}
        self._counts = Counter(
            words[:end] for words in self._words.values() for end in range(1, len(words) + 1)
        )
        # A prefix says nothing if all layers have it, or if it is the only one of Gluon's numbered
        # scopes of its kind, such as `bertencoder0`.
        kinds = Counter(map(_drop_number, self._counts))
        self._redundant = {
            prefix
            for prefix, count in self._counts.items()
            if count == len(names) or (prefix[-1][-1] == "0" and kinds[_drop_number(prefix)] == 1)
        }

    def find_scope(self, part: Part) -> Words:
        """Return the prefix that the names in a part share, up to its last number."""
        prefix, _ = self._find_prefix(part)
        while prefix and not _NUMBERED.fullmatch(prefix[-1]):
            prefix = prefix[:-1]
        return prefix

    def is_whole_scope(self, scope: Words, parts: Iterable[Part]) -> bool:
        """Return whether these parts hold every layer whose name starts with `scope`."""
        count = sum(node in self._words for part in parts for node in part.nodes)
        return count == self._counts[scope] < len(self._words)

    def suggest_name(self, part: Part) -> str:
        """Return the shortest prefix that only this part's layers have, or ""."""
        prefix, count = self._find_prefix(part)
        for end in range(1, len(prefix) + 1):
            is_needed = end == len(prefix) or prefix[:end] not in self._redundant
            if self._counts[prefix[:end]] == count and is_needed:
                # Keep the numbers that follow, as in `conv_1`, and all of a single layer's name.
                numbers = takewhile(lambda word: count == 1 or word[0].isdigit(), prefix[end:])
                return self._join((*prefix[:end], *numbers))
        return ""

    def shorten_name(self, node: Node) -> str:
        """Return a layer's name without the words that say nothing."""
        return self._join(_split_name(node.name))

    def _find_prefix(self, part: Part) -> tuple[Words, int]:
        """Return the words that start all known names in a part, and the number of those names."""
        names = [self._words[node] for node in part.nodes if node in self._words]
        columns = takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False))
        return tuple(words[0] for words in columns), len(names)

    def _join(self, words: Words) -> str:
        start = 0
        while start < len(words) - 1 and words[: start + 1] in self._redundant:
            start += 1
        return "_".join(words[start:])


def index_weighted_layers(nodes: Iterable[Node]) -> Names:
    """Index the layers that have weights, since the others often have automatic names.

    A weight's name is preferred, because it survives tools that rename or fuse layers.
    """
    names = {}
    for node in nodes:
        if node.operator and (weights := node.inputs_named(node.operator.weights)):
            found = re.fullmatch(r"(.+)[_.](weight|gamma)(_quantize)?", weights[min(weights)].name)
            names[node] = found[1] if found else node.name
    return Names(names)


def _split_name(name: str) -> Words:
    return tuple(re.findall(r"[^_./-]+", name.removesuffix("_fwd"))[:_MOST_WORDS])


def _drop_number(prefix: Words) -> Words:
    return (*prefix[:-1], prefix[-1].rstrip(DIGITS))

"""What the names of layers say about blocks, and the names that they suggest for blocks."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import TypeAlias

from mxinspect.findings.blocks.parts import Part
from mxinspect.graph.node import Node

Words: TypeAlias = tuple[str, ...]
"""A name, split at its separators: `("stage1", "unit2", "conv1")`."""

_MOST_WORDS = 12
_NUMBERED = re.compile(r"\D*\d+[a-z]?")  # such as `unit3` or `4a`, but not `1x1`
_DIGITS = "0123456789"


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

    def suggest_scope(self, part: Part, required: Sequence[Node]) -> str:
        """Return a numbered scope that is nearly the same set of layers as a part, or ""."""
        names = [self._words[node] for node in part.nodes]
        inside = Counter(words[:end] for words in names for end in range(1, len(words)))
        scopes = [
            prefix
            for prefix, count in inside.items()
            if 2 * count > max(len(names), self._counts[prefix])
            and self._is_local(prefix)
            and _NUMBERED.fullmatch(prefix[-1])
            and all(self._words[node][: len(prefix)] == prefix for node in required)
        ]
        return self._join(max(scopes, key=len, default=()))

    def suggest_range(self, first: Node, last: Node) -> str:
        """Return a name for the layers from one to another, such as `attention0_query-key`."""
        a, b = self._words[first], self._words[last]
        shared = len(list(takewhile(lambda x: x[0] == x[1], zip(a[:-1], b[:-1], strict=False))))
        start, end = (self._find_own_words(words, shared) for words in (a, b))
        if not start or not end or start == end:
            return ""
        return self._join((*a[:shared], join_range(start, end)))

    def _find_own_words(self, words: Words, start: int) -> str:
        """Return the words from `start` up to a number, without a prefix of most of the model."""
        while start < len(words) - 1 and not self._is_local(words[: start + 1]):
            start += 1
        ends = (at for at in range(start, len(words)) if _NUMBERED.fullmatch(words[at]))
        return "_".join(words[start : next(ends, len(words)) + 1])

    def _is_local(self, prefix: Words) -> bool:
        return 2 * self._counts[prefix] <= len(self._words)

    def shorten_name(self, node: Node) -> str:
        """Return a layer's name without the words that say nothing."""
        return self._join(self._words[node])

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


def join_range(first: str, last: str) -> str:
    """Return a name for everything from one name to another, such as `stage3_unit2-30`."""
    stem = first.rstrip(_DIGITS)
    return f"{first}-{last.removeprefix(stem) if last.rstrip(_DIGITS) == stem else last}"


def _split_name(name: str) -> Words:
    return tuple(re.findall(r"[^_./-]+", name.removesuffix("_fwd"))[:_MOST_WORDS])


def _drop_number(prefix: Words) -> Words:
    return (*prefix[:-1], prefix[-1].rstrip(_DIGITS))

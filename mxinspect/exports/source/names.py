"""Making Python identifiers from names that may be any text."""

import keyword
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from mxinspect.graph.graph import Graph

LONGEST_NAME = 60
_DIGITS = "0123456789"
# TorchScript can save a module that has one of the last two names, but cannot load it again.
_KEYWORDS = (*keyword.kwlist, "Ellipsis", "NoneType")


def make_identifier(text: str) -> str:
    """Return an identifier like `text`. A long one loses whole words from its start."""
    stem = re.sub("[^A-Za-z0-9_]+", "_", text).strip("_")
    if len(stem) > LONGEST_NAME:
        tail = stem[-LONGEST_NAME - 1 :]
        stem = tail.partition("_")[2].lstrip("_") or stem.rpartition("_")[2]
    return stem if stem[:1].isalpha() else f"layer_{stem}".rstrip("_")


class Names:
    """Gives out each identifier once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = {*_KEYWORDS, *reserved}
        self._repeats = Counter[str]()

    def take(self, text: str) -> str:
        """Return a new identifier like `text`. Unlike a placeholder, it starts with a letter."""
        name = stem = make_identifier(text)
        while name in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem] + 1}"
        self._taken.add(name)
        return name


def shorten_gluon_names(graph: Graph) -> dict[str, str]:
    """Return the name of each node without Gluon's `_fwd` and prefix, such as `resnetv10_`.

    A name is never shortened to one that another node has, in either form.
    """
    names = {node.name: node.name for node in graph.nodes}
    if not any(name.endswith("_fwd") for name in names):
        return names
    layers = [node.name for node in graph.nodes if node.operator and node.operator.weights]
    taken = set(names)

    def rename(shorter: dict[str, str]) -> None:
        free = {name: x for name, x in shorter.items() if x and x not in taken}
        if 2 * len(free) > len(shorter):
            names.update(free)
            taken.update(free.values())

    for name in names:
        rename({name: name.removesuffix("_fwd")})
    # An inner scope, such as a detector's backbone, is dropped only if it holds most layers.
    for fewest in (1, len(layers) / 2):
        scopes = defaultdict[str, dict[str, str]](dict)
        for name, short in names.items():
            scope, _, rest = short.partition("_")
            scopes[scope][name] = rest
        for scope in _find_network_scopes([names[name] for name in layers], fewest):
            rename(scopes[scope])
    return names


def _find_network_scopes(layers: list[str], fewest: float) -> list[str]:
    """Return the first words that name a network, unlike `stage2`. The commonest come first."""
    counts = Counter(name.partition("_")[0] for name in layers)
    kinds = Counter(scope.rstrip(_DIGITS) for scope in counts)
    return [
        scope
        for scope, count in counts.most_common()
        if count == len(layers)
        or (count >= fewest and scope[-1:].isdigit() and kinds[scope.rstrip(_DIGITS)] == 1)
    ]


def find_shared_start(names: Iterable[Sequence[str]]) -> list[str]:
    """Return the words with which all these names start."""
    columns = takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False))
    return [words[0] for words in columns]

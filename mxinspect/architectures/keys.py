"""Gluon's two ways of naming the arrays in a file."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from mxinspect.types import Shape

_STEM = re.compile(r"(.*?)(?:features_)?conv[0-9]+_weight")
_NUMBERED = re.compile(r"(.*?)([0-9]{0,9})_(weight|bias|gamma|beta|running_mean|running_var)")


class Address(NamedTuple):
    """A layer, as each style finds it."""

    path: str
    """The attributes and indices that lead to it: `layer1.0.conv1`."""
    series: str
    """Its name scope and kind: `layers1_conv`."""
    rank: int
    """How many of that series come before it."""


class Keys(Protocol):
    shapes: Mapping[str, Shape]

    def prefix(self, layer: Address) -> str:
        """What comes before `weight` or `gamma` in the layer's keys."""

    def reaches(self, block: Address) -> bool:
        """Whether the file has this block, which would begin with the layer of that rank."""


class Dotted:
    """`features.4.0.body.0.weight`, as `save_parameters` writes."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes = shapes
        self._blocks = set[str]()
        for key in shapes:
            parts = key.split(".", 4)  # no repeated block lies deeper
            self._blocks.update(".".join(parts[:end]) for end in range(1, len(parts)))

    def prefix(self, layer: Address) -> str:
        return f"{layer.path}."

    def reaches(self, block: Address) -> bool:
        return block.path in self._blocks


class Prefixed:
    """`stage1_conv0_weight`, as `save_params` wrote, with or without the network's own prefix.

    Only the order of the numbers counts: a replaced classifier is `dense1`, with no `dense0`.
    """

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes = shapes
        stems = (match[1] for key in shapes if (match := _STEM.fullmatch(key)))
        network = min(stems, key=len, default="")
        numbered = defaultdict[str, set[tuple[int, str]]](set)
        for key in shapes:
            if match := _NUMBERED.fullmatch(key):
                series = match[1].removeprefix(network).replace("syncbatchnorm", "batchnorm")
                numbered[series].add((int(match[2] or 0), key.removesuffix(match[3])))
        self._series = {name: [p for _, p in sorted(found)] for name, found in numbered.items()}

    def prefix(self, layer: Address) -> str:
        if self.reaches(layer):
            return self._series[layer.series][layer.rank]
        return f"{layer.series}{layer.rank}_"

    def reaches(self, block: Address) -> bool:
        return block.rank < len(self._series.get(block.series, ()))


def keys_of(shapes: Mapping[str, Shape]) -> Keys:
    is_prefixed = shapes and not any("." in key for key in shapes)
    return Prefixed(shapes) if is_prefixed else Dotted(shapes)

"""Gluon's two ways of naming the arrays in a file."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from mxinspect.types import Shape

_STEM = re.compile(r"(.*?)(?:features_)?conv[0-9]+_weight")
_NUMBERED = re.compile(r"(.*?)([0-9]{0,9})_(weight|bias|gamma|beta|running_mean|running_var)")


class Address(NamedTuple):
    """A layer's position, in the terms of both naming styles."""

    path: str
    """The attributes and indices that lead to it: `layer1.0.conv1`."""
    series: str
    """Its name scope and kind: `layers1_conv`."""
    rank: int
    """How many layers of that series come before it."""


class Keys(Protocol):
    """The array shapes of a file, and how its keys name the layers."""

    shapes: Mapping[str, Shape]

    def get_key_prefix(self, layer: Address) -> str:
        """Return the text that comes before `weight` or `gamma` in a layer's keys."""

    def has_block(self, block: Address) -> bool:
        """Return whether the file has the block whose first layer has this address."""


class DottedKeys:
    """Keys such as `features.4.0.body.0.weight`, which `save_parameters` writes."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes = shapes
        self._blocks = set[str]()
        for key in shapes:
            parts = key.split(".", 4)  # no repeated block lies deeper
            self._blocks.update(".".join(parts[:end]) for end in range(1, len(parts)))

    def get_key_prefix(self, layer: Address) -> str:
        return f"{layer.path}."

    def has_block(self, block: Address) -> bool:
        return block.path in self._blocks


class PrefixedKeys:
    """Keys such as `stage1_conv0_weight` from `save_params`, with or without a network prefix.

    Only the order of the numbers counts: a replaced classifier is `dense1`, with no `dense0`.
    """

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        """Group the layers' key prefixes by name scope and kind, in the order of their numbers."""
        self.shapes = shapes
        stems = (match[1] for key in shapes if (match := _STEM.fullmatch(key)))
        network = min(stems, key=len, default="")
        numbered = defaultdict[str, set[tuple[int, str]]](set)
        for key in shapes:
            if match := _NUMBERED.fullmatch(key):
                series = match[1].removeprefix(network).replace("syncbatchnorm", "batchnorm")
                numbered[series].add((int(match[2] or 0), key.removesuffix(match[3])))
        self._series = {name: [p for _, p in sorted(found)] for name, found in numbered.items()}

    def get_key_prefix(self, layer: Address) -> str:
        if self.has_block(layer):
            return self._series[layer.series][layer.rank]
        return f"{layer.series}{layer.rank}_"

    def has_block(self, block: Address) -> bool:
        return block.rank < len(self._series.get(block.series, ()))


def detect_key_style(shapes: Mapping[str, Shape]) -> Keys:
    """Return the Keys that suit how a file names its arrays: with prefixes or with dots."""
    is_prefixed = shapes and not any("." in key for key in shapes)
    return PrefixedKeys(shapes) if is_prefixed else DottedKeys(shapes)

"""Gluon's two ways of naming the arrays in a file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple, Protocol

from mxinspect.types import Shape

_STEM = re.compile(r"(.*?)(?:features_)?conv[0-9]+_weight")
_NUMBERED = re.compile(
    r"(.*?)([0-9]{0,9})_(weight|bias|gamma|beta|(?:running|moving)_(?:mean|var))"
)
_BATCH_NORMS = re.compile("syncbatchnorm|batchnormcudnnoff")


class Address(NamedTuple):
    """A layer's position, in the terms of both naming styles."""

    path: str
    """The attributes and indices that lead to it: `layer1.0.conv1`."""
    series: str
    """Its name scope and kind: `layers1_conv`."""
    rank: int
    """How many layers of that series come before it."""
    owner: str = ""
    """The prefix of the inner network or head that holds it, such as `mobilenet#_`.

    `#` stands for the number that Gluon gives each instance. Any outer prefixes may come before.
    """
    is_traced: bool = False
    """Whether it lies in a SymbolBlock, whose keys have the older style in every file."""


class Keys(Protocol):
    """The array shapes of a file, and how its keys name the layers."""

    shapes: Mapping[str, Shape]

    def get_key_prefix(self, layer: Address) -> str:
        """Return the text that comes before `weight` or `gamma` in a layer's keys."""

    def get_key(self, array: Address) -> str:
        """Return the key of an array outside any layer. `series` is its whole older name."""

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
        return self._traced.get_key_prefix(layer) if layer.is_traced else f"{layer.path}."

    def get_key(self, array: Address) -> str:
        return array.path

    def has_block(self, block: Address) -> bool:
        return self._traced.has_block(block) if block.is_traced else block.path in self._blocks

    @cached_property
    def _traced(self) -> "PrefixedKeys":
        return PrefixedKeys(self.shapes, start="features.")


class PrefixedKeys:
    """Keys such as `stage1_conv0_weight` from `save_params`, with or without a network prefix.

    Only the order of the numbers counts: a replaced classifier is `dense1`, with no `dense0`.
    """

    def __init__(self, shapes: Mapping[str, Shape], start: str = "") -> None:
        """Group the layers' key prefixes by name scope and kind, in the order of their numbers.

        `start` comes before the names that are made up for missing keys.
        """
        self.shapes, self._start = shapes, start
        stems = (match[1] for key in shapes if (match := _STEM.fullmatch(key)))
        self._network = min(stems, key=len, default="")
        numbered = defaultdict[str, set[tuple[int, str]]](set)
        for key in shapes:
            if match := _NUMBERED.fullmatch(key):
                series = _BATCH_NORMS.sub("batchnorm", match[1])
                numbered[series].add((int(match[2] or 0), key.removesuffix(match[3])))
        self._series = {name: [p for _, p in sorted(found)] for name, found in numbered.items()}
        self._owned: dict[str, list[str]] = {}

    def get_key_prefix(self, layer: Address) -> str:
        if self.has_block(layer):
            return self._list_prefixes(layer)[layer.rank]
        return f"{self._make_up_name(layer)}{layer.rank}_"

    def get_key(self, array: Address) -> str:
        return _find_name(array, self.shapes) or self._make_up_name(array)

    def has_block(self, block: Address) -> bool:
        return block.rank < len(self._list_prefixes(block))

    def _list_prefixes(self, layer: Address) -> list[str]:
        """Return the key prefixes of all the layers in this one's series."""
        series = self._series
        if not layer.owner:
            return series.get(self._network + layer.series) or series.get(layer.series, [])
        if (name := layer.owner + layer.series) not in self._owned:
            self._owned[name] = series.get(_find_name(layer, series), [])
        return self._owned[name]

    def _make_up_name(self, address: Address) -> str:
        return self._start + address.owner.replace("#", "0") + address.series


def _find_name(address: Address, names: Iterable[str]) -> str:
    """Return the first name that ends in an address's owner and series, or "" if none does."""
    ending = re.escape(address.owner + address.series).replace(r"\#", "[0-9]{1,9}")
    fitting = (name for name in names if name.endswith(address.series))
    return next((name for name in fitting if re.search(f"(?:^|[._]){ending}$", name)), "")


def detect_key_style(shapes: Mapping[str, Shape]) -> Keys:
    """Return the Keys that suit how a file names its arrays: with prefixes or with dots."""
    is_prefixed = shapes and not any("." in key for key in shapes)
    return PrefixedKeys(shapes) if is_prefixed else DottedKeys(shapes)

"""What the families are written in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mxinspect.architectures.keys import Address
from mxinspect.architectures.sketch import INPUT, Sketch, Step

Pair = int | tuple[int, int]
DEPTHWISE = 0
"""As `groups`: one for each channel."""
CLASSES = 0
"""As a width: whatever the file has."""
_STATISTICS = ("gamma", "beta", "running_mean", "running_var")


class Map(NamedTuple):
    """A layer's output."""

    name: str
    channels: int


Activation = Callable[["Block", Map], Map]


@dataclass(frozen=True)
class Architecture:
    name: str
    build: Callable[[Block, Map], Map]
    size: int = 224
    """The side of the images that the zoo trained it on."""
    aliases: tuple[str, ...] = ()


class Block:
    """A place in Gluon's tree of blocks, which names the layer that is put there.

    `block["conv1"]` is an attribute, and `next(block)` the next child of a Sequential. A width
    or depth that is passed in is the published one: the file's takes its place. Put the layers
    of one kind in the order in which Gluon makes them, since the older keys only count them.
    """

    def __init__(self, sketch: Sketch, path: str = "", scope: str = "") -> None:
        self._sketch, self._path, self._scope, self._children = sketch, path, scope, 0

    def __getitem__(self, name: str | int) -> Block:
        return Block(self._sketch, f"{self._path}.{name}".lstrip("."), self._scope)

    def __next__(self) -> Block:
        self._children += 1
        return self[self._children - 1]

    def scoped(self, scope: str) -> Block:
        """The same place, with what the older keys put before the names of its layers."""
        return Block(self._sketch, self._path, scope)

    def repeated(self, usual: int) -> Iterator[Block]:
        """The children of a stage: as many as the file has."""
        count = 0
        while self[count].is_stored("conv"):
            yield self[count]
            count += 1
        self._sketch.other_depths += self._sketch.stray(count or usual, usual)
        if not count:
            yield from (self[index] for index in range(usual))

    def is_stored(self, kind: str) -> bool:
        return self._sketch.keys.reaches(self._address(kind))

    def leave_unused(self) -> None:
        """Let the file hold a layer here that the network does not read."""
        keys = (f"{self._path}.weight", f"{self._path}.bias")
        self._sketch.spare += [key for key in keys if key in self._sketch.keys.shapes]

    def conv(
        self,
        x: Map,
        width: int,
        kernel: Pair,
        stride: int = 1,
        *,
        pad: Pair | None = None,
        groups: int = 1,
        any_groups: bool = False,
        bias: bool = False,
        kind: str = "conv",
    ) -> Map:
        """A convolution, padded by half its kernel unless `pad` says otherwise."""
        sketch, prefix, kernel = self._sketch, self._claim(kind), _pair(kernel)
        x = self._fed(x, f"{prefix}weight", 1)
        if groups == DEPTHWISE:
            groups = x.channels
        elif any_groups:
            each = sketch.size(f"{prefix}weight", 1, max(x.channels // groups, 1))
            usual, groups = groups, max(x.channels // each, 1)
            sketch.other_widths += sketch.stray(groups, usual)
        width, *weights = self._weights(prefix, width, (x.channels // groups, *kernel), bias)
        if x.channels % groups or width % groups:
            sketch.fault(f"{prefix}weight", f"does not divide into {groups} groups")
        attrs = {
            "num_filter": width,
            "kernel": kernel,
            "stride": _pair(stride),
            "pad": (kernel[0] // 2, kernel[1] // 2) if pad is None else _pair(pad),
            "num_group": groups,
            "no_bias": not bias,
        }
        return self._put("Convolution", (x.name, *weights), attrs, width)

    def dense(self, x: Map, width: int, *, bias: bool = True, area: int = 1) -> Map:
        """`area` is that of the map that it flattens, at the published image size."""
        sketch, prefix = self._sketch, self._claim("dense")
        if area > 1:
            usual, area = area, sketch.size(f"{prefix}weight", 1, 0) // x.channels or area
            sketch.other_widths += sketch.stray(area, usual)
        width, *weights = self._weights(prefix, width, (x.channels * area,), bias)
        attrs = {"num_hidden": width, "no_bias": not bias}
        return self._put("FullyConnected", (x.name, *weights), attrs, width)

    def norm(self, x: Map, eps: float = 1e-5, *, scale: bool = True) -> Map:
        prefix = self._claim("batchnorm")
        x = self._fed(x, f"{prefix}gamma", 0)
        arrays = [self._sketch.take(prefix + name, (x.channels,)) for name in _STATISTICS]
        attrs = {"eps": eps, "fix_gamma": not scale}
        return self._put("BatchNorm", (x.name, *arrays), attrs, x.channels)

    def op(self, op: str, x: Map, *others: Map, **attrs: object) -> Map:
        """A layer that has no weights, and keeps the channels of `x`."""
        return self._put(op, tuple(each.name for each in (x, *others)), attrs, x.channels)

    def relu(self, x: Map) -> Map:
        return self.op("Activation", x, act_type="relu")

    def dropout(self, x: Map, rate: float = 0.5) -> Map:
        return self.op("Dropout", x, p=rate)

    def flatten(self, x: Map) -> Map:
        return self.op("Flatten", x)

    def pool(
        self,
        x: Map,
        kind: str,
        kernel: int,
        stride: int,
        pad: int = 0,
        *,
        ceil: bool = False,
        **attrs: object,
    ) -> Map:
        window = {"kernel": _pair(kernel), "stride": _pair(stride), "pad": _pair(pad)}
        convention = "full" if ceil else "valid"
        return self.op(
            "Pooling", x, pool_type=kind, pooling_convention=convention, **window, **attrs
        )

    def average(self, x: Map, **attrs: object) -> Map:
        return self.op("Pooling", x, pool_type="avg", global_pool=True, kernel=(1, 1), **attrs)

    def join(self, op: str, x: Map, other: Map) -> Map:
        """Add or multiply two maps."""
        if x.channels != other.channels:
            self._sketch.fault(self._path, f"joins {x.channels} channels to {other.channels}")
        return self.op(op, x, other)

    def add(self, x: Map, other: Map) -> Map:
        return self.join("elemwise_add", x, other)

    def concat(self, *maps: Map) -> Map:
        joined = self.op("Concat", *maps, dim=1, num_args=len(maps))
        return joined._replace(channels=sum(each.channels for each in maps))

    def unit(
        self,
        x: Map,
        width: int,
        kernel: Pair,
        stride: int = 1,
        *,
        act: Activation | None = relu,
        eps: float = 1e-5,
        pad: Pair | None = None,
        groups: int = 1,
        any_groups: bool = False,
        bias: bool = False,
    ) -> Map:
        """A convolution, BatchNorm and activation, as the next children."""
        x = next(self).conv(
            x, width, kernel, stride, pad=pad, groups=groups, any_groups=any_groups, bias=bias
        )
        x = next(self).norm(x, eps)
        return act(next(self), x) if act else x

    def _address(self, kind: str) -> Address:
        series = self._scope + kind
        return Address(self._path, series, self._sketch.ranks[series])

    def _claim(self, kind: str) -> str:
        address = self._address(kind)
        self._sketch.ranks[address.series] += 1
        return self._sketch.keys.prefix(address)

    def _fed(self, x: Map, key: str, axis: int) -> Map:
        """The input has as many channels as its first layer takes."""
        if x.name != INPUT:
            return x
        self._sketch.channels = self._sketch.size(key, axis, x.channels)
        return Map(INPUT, self._sketch.channels)

    def _weights(
        self, prefix: str, usual: int, each: tuple[int, ...], bias: bool
    ) -> tuple[int, *tuple[str, ...]]:
        """A layer's width in the file, and then the keys of its arrays."""
        sketch = self._sketch
        width = sketch.size(f"{prefix}weight", 0, usual or 1000)
        keys = [sketch.take(f"{prefix}weight", (width, *each))]
        if bias:
            keys.append(sketch.take(f"{prefix}bias", (width,)))
        if usual == CLASSES:
            sketch.classifier.update(keys)
        else:
            sketch.other_widths += sketch.stray(width, usual)
        return width, *keys

    def _put(
        self, op: str, inputs: tuple[str, ...], attrs: Mapping[str, object], width: int
    ) -> Map:
        self._sketch.steps.append(Step(self._path, op, inputs, attrs))
        return Map(self._path, width)


def draw(architecture: Architecture, sketch: Sketch) -> None:
    architecture.build(Block(sketch), Map(INPUT, sketch.channels))


def _pair(size: Pair) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size

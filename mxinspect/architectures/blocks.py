"""The building blocks with which each family describes its networks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mxinspect.architectures.keys import Address
from mxinspect.architectures.sketch import INPUT, Sketch, Step

Pair = int | tuple[int, int]
DEPTHWISE = 0
"""A value for `groups`: one group for each channel."""
CLASSES = 0
"""A value for `width`: the number of classes that the file has."""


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
    width: int | None = None
    """The images' width if they are not square. `size` is then their height."""
    remark: str = ""
    """What else users must be told, such as the head's settings that weights do not show."""


class _Scope(NamedTuple):
    """What the older keys put before a layer's kind. `Address` describes the fields."""

    name: str = ""
    owner: str = ""
    is_traced: bool = False


class Block:
    """A position in Gluon's tree of blocks. Its methods add a layer there and return its output.

    `block["conv1"]` is an attribute, and `next(block)` the next child of a Sequential. A width or
    depth that is passed in is the published one, and the file's own replaces it. Add the layers of
    one kind in the order in which Gluon creates them, because the older keys only number them.
    """

    def __init__(self, sketch: Sketch, path: str = "", scope: _Scope | None = None) -> None:
        self.sketch, self._path, self._scope, self._children = sketch, path, scope or _Scope(), 0

    def __getitem__(self, name: str | int) -> Block:
        """Return the child block with this attribute name or index."""
        return Block(self.sketch, f"{self._path}.{name}".lstrip("."), self._scope)

    def __iter__(self) -> Block:
        return self

    def __next__(self) -> Block:
        """Return the next numbered child, as in a Gluon Sequential. The children never run out."""
        self._children += 1
        return self[self._children - 1]

    def with_scope(self, scope: str) -> Block:
        """Return this block with the name scope that the older keys put before its layers."""
        return Block(self.sketch, self._path, self._scope._replace(name=scope))

    def with_owner(self, owner: str, *, is_traced: bool = False) -> Block:
        """Return this block as part of an inner network or a head, as `Address` describes."""
        return Block(self.sketch, self._path, _Scope("", owner, is_traced))

    def iter_stage_blocks(self, usual: int) -> Iterator[Block]:
        """Yield as many child blocks as the file has for this stage, or `usual` if it has none."""
        count = 0
        while self[count].is_stored("conv"):
            yield self[count]
            count += 1
        self.sketch.other_depths += self.sketch.measure_deviation(count or usual, usual)
        if not count:
            yield from (self[index] for index in range(usual))

    def is_stored(self, kind: str) -> bool:
        """Return whether the file has weights for this block, which starts with a `kind` layer."""
        return self.sketch.keys.has_block(self.get_layer_address(kind))

    def allow_unused_weights(self) -> None:
        """Let the file hold a layer here that the network does not read."""
        keys = (f"{self._path}.weight", f"{self._path}.bias")
        self.sketch.optional_keys += [key for key in keys if key in self.sketch.keys.shapes]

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
        dilation: int = 1,
    ) -> Map:
        """Add a convolution, padded by half its extent unless `pad` says otherwise."""
        sketch, prefix, kernel = self.sketch, self.claim_key_prefix(kind), _as_pair(kernel)
        x = self._adopt_input_channels(x, f"{prefix}weight", 1)
        if groups == DEPTHWISE:
            groups = x.channels
        elif any_groups:
            each = sketch.get_stored_size(f"{prefix}weight", 1, max(x.channels // groups, 1))
            usual, groups = groups, max(x.channels // each, 1)
            sketch.other_widths += sketch.measure_deviation(groups, usual)
        width, weights = self._require_weights(prefix, width, (x.channels // groups, *kernel), bias)
        if x.channels % groups or width % groups:
            sketch.add_fault(f"{prefix}weight", f"does not divide into {groups} groups")
        attrs = {
            "num_filter": width,
            "kernel": kernel,
            "stride": _as_pair(stride),
            "pad": tuple(k // 2 * dilation for k in kernel) if pad is None else _as_pair(pad),
            "num_group": groups,
            "no_bias": not bias,
        }
        if dilation > 1:
            attrs["dilate"] = _as_pair(dilation)
        return self.append_step("Convolution", (x.name, *weights), attrs, width)

    def dense(self, x: Map, width: int, *, bias: bool = True, area: int = 1) -> Map:
        """Add a dense layer. `area` is that of the map it flattens, at the published image size."""
        sketch, prefix = self.sketch, self.claim_key_prefix("dense")
        if area > 1:
            stored = sketch.get_stored_size(f"{prefix}weight", 1, 0) // x.channels or area
            sketch.other_widths += sketch.measure_deviation(stored, area)
            area = stored
        width, weights = self._require_weights(prefix, width, (x.channels * area,), bias)
        attrs = {"num_hidden": width, "no_bias": not bias}
        return self.append_step("FullyConnected", (x.name, *weights), attrs, width)

    def batch_norm(
        self, x: Map, eps: float = 1e-5, *, scale: bool = True, is_symbol: bool = False
    ) -> Map:
        """Add a BatchNorm. `is_symbol` gives its arrays the names of MXNet's Symbol API."""
        kind, average = ("bn", "moving") if is_symbol else ("batchnorm", "running")
        prefix, names = (
            self.claim_key_prefix(kind),
            ("gamma", "beta", f"{average}_mean", f"{average}_var"),
        )
        x = self._adopt_input_channels(x, f"{prefix}gamma", 0)
        arrays = [self.sketch.require_array(prefix + name, (x.channels,)) for name in names]
        attrs = {"eps": eps, "fix_gamma": not scale}
        return self.append_step("BatchNorm", (x.name, *arrays), attrs, x.channels)

    def op(self, op: str, *inputs: Map, **attrs: object) -> Map:
        """Add an operator that has no weights and keeps the channels of its first input."""
        channels = inputs[0].channels if inputs else 0
        return self.append_step(op, tuple(each.name for each in inputs), attrs, channels)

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
        """Add a max or average pooling. `ceil` rounds the output size up."""
        attrs = {
            "kernel": _as_pair(kernel),
            "stride": _as_pair(stride),
            "pad": _as_pair(pad),
            **attrs,
        }
        convention = "full" if ceil else "valid"
        return self.op("Pooling", x, pool_type=kind, pooling_convention=convention, **attrs)

    def global_avg_pool(self, x: Map, **attrs: object) -> Map:
        return self.op("Pooling", x, pool_type="avg", global_pool=True, kernel=(1, 1), **attrs)

    def combine(self, op: str, x: Map, other: Map) -> Map:
        """Add a layer that sums or multiplies two maps with the same number of channels."""
        if x.channels != other.channels:
            self.sketch.add_fault(self._path, f"joins {x.channels} channels to {other.channels}")
        return self.op(op, x, other)

    def add(self, x: Map, other: Map) -> Map:
        """Add a layer that sums two maps."""
        return self.combine("elemwise_add", x, other)

    def concat(self, *maps: Map, axis: int = 1) -> Map:
        joined = self.op("Concat", *maps, dim=axis, num_args=len(maps))
        return joined._replace(channels=sum(x.channels for x in maps)) if axis == 1 else joined

    def conv_bn_act(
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
        dilation: int = 1,
    ) -> Map:
        """Add a convolution, a BatchNorm and an activation as the next children."""
        x = next(self).conv(
            x,
            width,
            kernel,
            stride,
            pad=pad,
            groups=groups,
            any_groups=any_groups,
            bias=bias,
            dilation=dilation,
        )
        x = next(self).batch_norm(x, eps)
        return act(next(self), x) if act else x

    def get_layer_address(self, kind: str) -> Address:
        """Return the address that the next layer of this kind has, if it is added here."""
        scope, owner, is_traced = self._scope
        rank = self.sketch.ranks[owner + scope + kind]
        return Address(self._path, scope + kind, rank, owner, is_traced)

    def claim_key_prefix(self, kind: str) -> str:
        """Count one more layer of this kind, and return the prefix of its keys in the file."""
        address = self.get_layer_address(kind)
        self.sketch.ranks[address.owner + address.series] += 1
        return self.sketch.keys.get_key_prefix(address)

    def _adopt_input_channels(self, x: Map, key: str, axis: int) -> Map:
        """Return `x`, with the first layer's stored channel count if `x` is the model's input."""
        if x.name != INPUT:
            return x
        self.sketch.channels = self.sketch.get_stored_size(key, axis, x.channels)
        return Map(INPUT, self.sketch.channels)

    def _require_weights(
        self, prefix: str, usual: int, each: tuple[int, ...], bias: bool
    ) -> tuple[int, list[str]]:
        """Require a layer's weight and bias, and return its stored width and their keys."""
        sketch = self.sketch
        width = sketch.get_stored_size(f"{prefix}weight", 0, usual or 1000)
        keys = [sketch.require_array(f"{prefix}weight", (width, *each))]
        if bias:
            keys.append(sketch.require_array(f"{prefix}bias", (width,)))
        if usual == CLASSES:
            sketch.classifier.update(keys)
        else:
            sketch.other_widths += sketch.measure_deviation(width, usual)
        return width, keys

    def append_step(
        self, op: str, inputs: tuple[str, ...], attrs: Mapping[str, object], width: int
    ) -> Map:
        """Add an operator under this block's name, and return its output."""
        self.sketch.steps.append(Step(self._path, op, inputs, attrs))
        return Map(self._path, width)


def _as_pair(size: Pair) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size

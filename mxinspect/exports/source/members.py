"""The modules and tensors that `__init__` creates, and the weights that go into them."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from torch import nn

from mxinspect.exports.source.literals import call, unless
from mxinspect.exports.source.names import Names
from mxinspect.exports.source.weights import Stored
from mxinspect.types import Arrays

_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
_ROLES = ("_weight", "_gamma", "_beta", "_parameters", ".weight", ".gamma")


@dataclass(eq=False)
class Module:
    constructor: str
    state: Mapping[str, Stored]
    """By the keys of its `state_dict`."""
    keeps_statistics: bool = False
    layers: set[str] = field(default_factory=set)
    """The names of those that it computes: several, if they share their weights."""


@dataclass(frozen=True, eq=False)
class Loose:
    """A tensor that `forward` reads itself."""

    stored: Stored
    name: str


class Members:
    """Names them, in the order of their first use."""

    def __init__(self, used: Iterable[Module | Loose], reserved: Iterable[str]) -> None:
        self.lines: list[str] = []
        self.state: Arrays = {}
        self.paths: dict[Module | Loose, str] = {}
        """From `self`."""
        self._names = Names([*dir(nn.Module()), *reserved])
        self._homes: dict[Hashable, str] = {}

        members = list(dict.fromkeys(used))
        modules = [each for each in members if isinstance(each, Module)]
        per_layer = Counter(layer for module in modules for layer in module.layers)
        self._trains = any(x.trains for each in members for x in _held_by(each))
        for module in modules:
            layer, *others = sorted(module.layers)
            self._add_module(module, _stem(module) if others or per_layer[layer] > 1 else "", layer)
        for loose in (each for each in members if isinstance(each, Loose)):
            self.paths[loose] = self._homes.get(loose.stored.key) or self._add_tensor(loose)
        if modules and not self._trains:
            self.lines.append("self.requires_grad_(False)")
        self.keeping_statistics = [self.paths[x] for x in modules if x.keeps_statistics]

    def _add_module(self, module: Module, stem: str, layer: str) -> None:
        name = self.paths[module] = self._names.take(stem or layer)
        self.lines.append(f"self.{name} = {module.constructor}")
        for slot, stored in module.state.items():
            path = f"{name}.{slot}"
            self.state[path] = stored.array
            if stored.trains and (home := self._homes.setdefault(stored.key, path)) != path:
                self.lines.append(f"self.{path} = self.{home}")
            elif self._trains and not stored.trains and slot not in _BUFFERS:
                self.lines.append(f"self.{path}.requires_grad_(False)")

    def _add_tensor(self, loose: Loose) -> str:
        name, array = self._names.take(loose.name), loose.stored.array
        sizes = map(str, array.shape or [()])
        zeros = call("torch.zeros", *sizes, dtype=unless(np.float32, array.dtype))
        self.state[name] = array
        if loose.stored.trains:
            self.lines.append(f"self.{name} = nn.Parameter({zeros})")
        else:
            self.lines.append(f'self.register_buffer("{name}", {zeros})')
        return name


def _held_by(member: Module | Loose) -> Iterable[Stored]:
    return member.state.values() if isinstance(member, Module) else [member.stored]


def _stem(module: Module) -> str:
    """What its weights' names have in common, for a module that no one layer stands for."""
    source = next((x.source for x in module.state.values() if x.source), "")
    return next((source.removesuffix(role) for role in _ROLES if source.endswith(role)), source)

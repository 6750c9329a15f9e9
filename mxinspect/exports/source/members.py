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
_WEIGHT_SUFFIXES = ("_weight", "_gamma", "_beta", "_parameters", ".weight", ".gamma")


@dataclass(eq=False)
class Module:
    """An `nn` module that the generated class creates."""

    constructor: str
    state: Mapping[str, Stored]
    """The weights, by their keys in the module's `state_dict`."""
    is_frozen: bool = False
    layers: set[str] = field(default_factory=set)
    """The names of the layers that it computes: several, if they share their weights."""


@dataclass(frozen=True, eq=False)
class LooseTensor:
    """A tensor that `forward` reads directly, and that belongs to no `nn` module."""

    stored: Stored
    name: str


class Members:
    """Names the members in order of first use, and collects their `__init__` lines and weights."""

    def __init__(self, used: Iterable[Module | LooseTensor], reserved: Iterable[str]) -> None:
        self.lines: list[str] = []
        self.state: Arrays = {}
        self.paths: dict[Module | LooseTensor, str] = {}
        """Each member's attribute path from `self`."""
        self._names = Names([*dir(nn.Module()), *reserved])
        self._first_paths: dict[Hashable, str] = {}

        members = list(dict.fromkeys(used))
        modules = [each for each in members if isinstance(each, Module)]
        per_layer = Counter(layer for module in modules for layer in module.layers)
        self._has_trainable = any(x.is_trainable for each in members for x in _list_tensors(each))
        for module in modules:
            layer, *others = sorted(module.layers)
            stem = _name_after_weights(module) if others or per_layer[layer] > 1 else ""
            self._add_module(module, self._names.take(stem or layer))
        for loose in (each for each in members if isinstance(each, LooseTensor)):
            self.paths[loose] = self._first_paths.get(loose.stored.key) or self._add_tensor(loose)
        if modules and not self._has_trainable:
            self.lines.append("self.requires_grad_(False)")
        self.frozen_modules = [self.paths[x] for x in modules if x.is_frozen]

    def _add_module(self, module: Module, name: str) -> None:
        self.paths[module] = name
        self.lines.append(f"self.{name} = {module.constructor}")
        for slot, stored in module.state.items():
            path = f"{name}.{slot}"
            self.state[path] = stored.array
            if (
                stored.is_trainable
                and (first := self._first_paths.setdefault(stored.key, path)) != path
            ):
                self.lines.append(f"self.{path} = self.{first}")
            elif self._has_trainable and not stored.is_trainable and slot not in _BUFFERS:
                self.lines.append(f"self.{path}.requires_grad_(False)")

    def _add_tensor(self, loose: LooseTensor) -> str:
        name, array = self._names.take(loose.name), loose.stored.array
        sizes = map(str, array.shape or [()])
        zeros = call("torch.zeros", *sizes, dtype=unless(np.float32, array.dtype))
        self.state[name] = array
        if loose.stored.is_trainable:
            self.lines.append(f"self.{name} = nn.Parameter({zeros})")
        else:
            self.lines.append(f'self.register_buffer("{name}", {zeros})')
        return name


def _list_tensors(member: Module | LooseTensor) -> Iterable[Stored]:
    return member.state.values() if isinstance(member, Module) else [member.stored]


def _name_after_weights(module: Module) -> str:
    """Return a name for a module from the name of its first weight, without the suffix."""
    return strip_weight_suffix(next((x.source for x in module.state.values() if x.source), ""))


def strip_weight_suffix(name: str) -> str:
    return next((name.removesuffix(role) for role in _WEIGHT_SUFFIXES if name.endswith(role)), name)

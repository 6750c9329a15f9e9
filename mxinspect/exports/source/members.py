"""The modules and tensors that `__init__` creates, and the weights that go into them."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from torch import nn

from mxinspect.exports.source.literals import call, unless
from mxinspect.exports.source.names import Names
from mxinspect.exports.source.weights import Stored

RESERVED_MEMBERS = frozenset([*dir(nn.Module()), "forward_batch", "mean_image"])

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
    """The name of the weight, or for a constant that of its layer."""
    is_constant: bool


Member = Module | LooseTensor


def name_members(
    members: Iterable[Member], shorten: Callable[[str], str], reserved: Iterable[str] = ()
) -> dict[Member, str]:
    """Name members after their layers or weights. A module's weight is named by its path."""
    used, names = list(dict.fromkeys(members)), Names([*RESERVED_MEMBERS, *reserved])
    modules = [each for each in used if isinstance(each, Module)]
    per_layer = Counter(layer for module in modules for layer in module.layers)
    paths, first_paths = dict[Member, str](), dict[Hashable, str]()
    for module in modules:
        layer, *others = sorted(module.layers)
        weight = next((x.source for x in module.state.values() if x.source), "")
        stem = strip_weight_suffix(shorten(weight)) if others or per_layer[layer] > 1 else ""
        paths[module] = names.take(stem or shorten(layer))
        for slot, stored in module.state.items():
            if stored.is_trainable:
                first_paths.setdefault(stored.key, f"{paths[module]}.{slot}")
    for loose in (each for each in used if isinstance(each, LooseTensor)):
        text = f"{shorten(loose.name)}_constant" if loose.is_constant else shorten(loose.name)
        paths[loose] = first_paths.get(loose.stored.key) or names.take(text)
    return paths


def name_block_members(uses: Iterable[tuple[Member, str]]) -> dict[Member, str] | None:
    """Name a block's members, given each with the block's name for a layer that uses it.

    Return None if only the order of use could tell two weights apart.
    """
    names, paths = Names(()), dict[Member, str]()
    for member, layer in uses:
        if member in paths:
            continue
        is_constant, text = isinstance(member, LooseTensor) and member.is_constant, layer
        if isinstance(member, LooseTensor):
            words = ["constant"] if is_constant else re.findall("[A-Za-z]+", f"w {member.name}")
            text = f"{layer}_{words[-1]}"
        paths[member] = names.take(text)
        if paths[member] != text and not is_constant:
            return None
    return paths


def collect_state(paths: Mapping[Member, str]) -> dict[str, Stored]:
    """Return the `state_dict` of a module that has these members."""
    state: dict[str, Stored] = {}
    for member, path in paths.items():
        if isinstance(member, Module):
            state |= {f"{path}.{slot}": stored for slot, stored in member.state.items()}
        else:
            state.setdefault(path, member.stored)
    return state


def write_definitions(paths: Mapping[Member, str], can_train: bool) -> Iterable[str]:
    """Yield the lines of `__init__`. If `can_train`, they freeze the untrainable weights."""
    first_paths = dict[Hashable, str]()
    for member, name in paths.items():
        if isinstance(member, Module):
            yield f"self.{name} = {member.constructor}"
            for slot, stored in member.state.items():
                path = f"{name}.{slot}"
                if not stored.is_trainable:
                    if can_train and slot not in _BUFFERS:
                        yield f"self.{path}.requires_grad_(False)"
                elif (first := first_paths.setdefault(stored.key, path)) != path:
                    yield f"self.{path} = self.{first}"
        elif "." not in name:
            array = member.stored.array
            sizes = map(str, array.shape or [()])
            zeros = call("torch.zeros", *sizes, dtype=unless(np.float32, array.dtype))
            if member.stored.is_trainable:
                yield f"self.{name} = nn.Parameter({zeros})"
            else:
                yield f'self.register_buffer("{name}", {zeros})'


def list_tensors(member: Member) -> Iterable[Stored]:
    return member.state.values() if isinstance(member, Module) else [member.stored]


def strip_weight_suffix(name: str) -> str:
    return next((name.removesuffix(role) for role in _WEIGHT_SUFFIXES if name.endswith(role)), name)

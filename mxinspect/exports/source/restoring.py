"""Turning the `state_dict` of exported source back into MXNet's arrays.

A `state_dict` does not say how it was made. So the model is translated again, with each value of
its weights replaced by a serial number, which shows where the export puts that value. Translating
the restored weights must then give the `state_dict` again.
"""

import re
from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.engines.network import Network
from mxinspect.engines.pytorch.layer_modules import mark_layers
from mxinspect.errors import CheckpointError, MxinspectError, ShapeError, did_you_mean
from mxinspect.exports.source.forward import translate_program
from mxinspect.exports.source.members import strip_weight_suffix
from mxinspect.exports.source.names import make_identifier
from mxinspect.graph.graph import walk
from mxinspect.graph.node import Node
from mxinspect.graph.roles import Role
from mxinspect.notices import log
from mxinspect.ops.shapes import format_shape
from mxinspect.planning.cut import Cut
from mxinspect.types import Array, Arrays

# The serial numbers are the bits of ordinary float32 numbers, which rearranging leaves as they are.
_FIRST_SERIAL = 0x1000_0000
_CONSTANT = re.compile(r"(.*?)_?constant(_\d+)?|mean_image")
_NUMBER = re.compile(r"_\d+$")
_MOST_HINTS = 20
_NO_SHAPE = (
    "The model's files do not show an input shape that fits. Write a copy that does, with "
    "`mxinspect export MODEL --shape ... -o copy`, and name that as the model."
)


def restore_weights(checkpoint: Checkpoint, given: Arrays) -> tuple[Arrays, list[str]]:
    """Return the weights that a `state_dict` holds, and a message for each entry that is wrong."""
    state = {key: x for key, x in given.items() if not key.endswith(".num_batches_tracked")}
    network = _bind_named_layers(checkpoint, {key.partition(".")[0] for key in state})
    if network is None:
        return state, []  # none of it is ours, so the caller lists its names as unknown
    weights = {name: x for name, x in network.weights.items() if x.dtype == np.float32}
    values = np.concatenate([np.empty(0, np.float32), *(x.ravel() for x in weights.values())])
    serials = np.arange(_FIRST_SERIAL, _FIRST_SERIAL + values.size, dtype=np.int32)
    before = _translate(network, {})
    traced = _translate(network, _split_like(serials.view(np.float32), weights))

    problems, restored, is_given = dict[str, str](), values.copy(), np.zeros(values.size, bool)
    others = {}  # the arrays that have MXNet's names already
    for key, array in state.items():
        if key in before and array.shape == before[key].shape:
            if (places := _find_places(traced.get(key), before[key], values)) is not None:
                restored[places], is_given[places] = array, True
        elif key in checkpoint.weights:
            others[key] = array
        elif _CONSTANT.fullmatch(key):
            log.warning("Leaving out %s, which belongs to the export and is no weight.", key)
        elif key in before:
            shapes = format_shape(array.shape), format_shape(before[key].shape)
            problems[key] = "is {}, but the model needs {}.".format(*shapes)
        else:
            hint = did_you_mean(key, before) if len(problems) < _MOST_HINTS else ""
            problems[key] = f"is not a weight of the model's PyTorch source.{hint}"

    found = _split_like(restored, weights)
    after = _translate(network, found)
    for key, array in state.items():
        if key in after and array.shape == after[key].shape and not _is_kept(array, after[key]):
            problems[key] = (
                "has changed in a way that the MXNet graph cannot hold. The graph fixes these "
                "values, as fix_gamma does, or computes them, or shares them with others."
            )
    for key in _find_ambiguous_keys(checkpoint, traced):
        if key in state:
            problems[key] = "may be any of several layers that the export only numbers."
    used = [name for name, marks in _split_like(is_given, weights).items() if marks.any()]
    problems |= {name: "is given under two names." for name in used if name in others}
    return {name: found[name] for name in used} | others, [
        f"{key} {x}" for key, x in problems.items()
    ]


def _bind_named_layers(checkpoint: Checkpoint, members: Collection[str]) -> Network | None:
    """Return the part of the model that has these members, as the rest may not be translatable."""
    graph, varying = checkpoint.graph, checkpoint.input_dependent_nodes
    known = {name for node in graph.nodes for name in _list_member_names(node)}
    constants = (found[1] for found in map(_CONSTANT.fullmatch, members) if found)
    wanted = {x if x in known else _NUMBER.sub("", x) for x in members}.union(constants)
    named = [
        node
        for node in graph.computed
        if wanted.intersection(_list_member_names(node))
        and (node.operator or checkpoint.roles[node.name] is Role.WEIGHT)
    ]
    readers = walk(named, lambda node: [] if node in varying else graph.readers[node])
    if not (heads := tuple(node.visible[0] for node in readers if node in varying)):
        return None
    try:
        network = mark_layers(Cut(View(checkpoint, heads), None).bind())
        if reason := network.unsupported_reason:
            raise reason
    except MxinspectError as error:
        cause = _NO_SHAPE if isinstance(error, ShapeError) else error
        raise CheckpointError(f"Cannot match PyTorch's names to the weights. {cause}") from None
    return network


def _list_member_names(node: Node) -> set[str]:
    """Return the names that the source may give to a layer, or to the owner of a weight."""
    stem = strip_weight_suffix(node.name) if node.is_variable else node.name
    return {make_identifier(node.name), make_identifier(stem)}


def _translate(network: Network, weights: Arrays) -> Arrays:
    """Return the `state_dict` that the source of a network has with these weights."""
    program = network.program
    constants = {name: weights.get(name, x) for name, x in program.constants.items()}
    return translate_program(network, replace(program, constants=constants)).members.state


def _split_like(flat: Array, arrays: Arrays) -> Arrays:
    parts = np.split(flat, np.cumsum([x.size for x in arrays.values()], dtype=int))
    return {
        name: part.reshape(x.shape) for (name, x), part in zip(arrays.items(), parts, strict=False)
    }


def _find_places(traced: Array | None, original: Array, values: Array) -> Array | None:
    """Return where in `values` an entry comes from, or None unless it is a plain copy of them."""
    if traced is None or traced.dtype != np.float32 or traced.shape != original.shape:
        return None
    places = traced.view(np.int32) - np.int32(_FIRST_SERIAL)
    is_copy = ((places >= 0) & (places < values.size)).all()
    return places if is_copy and np.array_equal(values[places], original) else None


@np.errstate(all="ignore")
def _is_kept(given: Array, ours: Array) -> bool:
    """Return whether an entry equals ours, as it is or after rounding to a half-precision type."""
    if given.dtype.kind != "f" or ours.dtype != np.float32:
        return np.array_equal(given, ours)
    bits = ours.view(np.uint32).astype(np.uint64)
    as_bfloat16 = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).astype(np.uint32)
    forms = ours, ours.astype(np.float16), as_bfloat16.view(np.float32)
    return any(np.array_equal(given.astype(np.float32), x, equal_nan=True) for x in forms)


def _find_ambiguous_keys(checkpoint: Checkpoint, traced: Arrays) -> Iterator[str]:
    """Yield the keys whose owner depends on where the export was cut, as do `a_b` and `a_b_2`."""
    known = {name for node in checkpoint.graph.nodes for name in _list_member_names(node)}
    firsts = dict[Hashable, str]()
    for key, serials in traced.items():
        member, _, slot = key.partition(".")
        stem = member if member in known else _NUMBER.sub("", member)
        first = firsts.setdefault((stem, slot, serials.shape), key)
        if not (_CONSTANT.fullmatch(key) or traced[first].tobytes() == serials.tobytes()):
            yield from (first, key)

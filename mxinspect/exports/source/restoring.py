"""Turning the `state_dict` of exported source back into MXNet's arrays.

A `state_dict` does not record how it was made. To find out, the model is translated again with each
value of its weights replaced by a serial number, which shows where the export puts that value. As a
check, translating the restored weights must give the same `state_dict`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.engines.network import Network
from mxinspect.engines.pytorch.layer_modules import mark_layers
from mxinspect.errors import CheckpointError, MxinspectError, ShapeError, did_you_mean
from mxinspect.exports.source.state_names import CONSTANT, StateNames
from mxinspect.graph.graph import walk
from mxinspect.graph.node import Node
from mxinspect.graph.roles import Role
from mxinspect.notices import log
from mxinspect.ops.shapes import format_shape
from mxinspect.planning.cut import Cut
from mxinspect.types import Array, Arrays

# The serial numbers are the bits of ordinary float32 numbers, which rearranging leaves as they are.
_FIRST_SERIAL = 0x1000_0000
_SAMPLE_SIZE, _SMALLEST_SAMPLE = 1024, 64
_ALIKE, _UNLIKE = 0.8, 0.4  # correlations of two arrays
_MOST_HINTS = 20
_NO_SHAPE = (
    "The input shape cannot be inferred from the model's files. Write a copy that stores it with "
    "`mxinspect export MODEL --shape ... -o copy`, and use that copy as the model."
)


def restore_weights(checkpoint: Checkpoint, given: Arrays) -> tuple[Arrays, list[str]]:
    """Return the weights that a `state_dict` holds, and a message for each entry that is wrong."""
    state = {key: x for key, x in given.items() if not key.endswith(".num_batches_tracked")}
    names = StateNames(checkpoint, state)
    network = _bind_named_layers(checkpoint, names.list_named_nodes())
    if network is None:
        return state, []  # none of it is ours, so the caller lists its names as unknown
    weights = {name: x for name, x in network.weights.items() if x.dtype == np.float32}
    values = np.concatenate([np.empty(0, np.float32), *(x.ravel() for x in weights.values())])
    serials = np.arange(_FIRST_SERIAL, _FIRST_SERIAL + values.size, dtype=np.int32)
    before = names.translate(network, {})
    traced = names.translate(network, _split_like(serials.view(np.float32), weights))

    problems, restored, is_given = dict[str, str](), values.copy(), np.zeros(values.size, bool)
    others = {}  # the arrays that have MXNet's names already
    for key, array in state.items():
        if key in before and array.shape == before[key].shape:
            if (places := _find_places(traced.get(key), before[key], values)) is not None:
                restored[places], is_given[places] = array, True
        elif key in checkpoint.weights:
            others[key] = array
        elif CONSTANT.fullmatch(key):
            log.warning("Ignoring %s, which is a constant of the export and not a weight.", key)
        elif key in before:
            shapes = format_shape(array.shape), format_shape(before[key].shape)
            problems[key] = "has the shape {}, but the model needs {}.".format(*shapes)
        else:
            hint = did_you_mean(key, before) if len(problems) < _MOST_HINTS else ""
            problems[key] = f"is not a weight of the model's PyTorch source.{hint}"

    found = _split_like(restored, weights)
    after = names.translate(network, found)
    for key, array in state.items():
        if (
            key in after
            and array.shape == after[key].shape
            and not _equals_after_rounding(array, after[key])
        ):
            problems[key] = (
                "was changed in a way that the MXNet graph cannot store. The graph fixes these "
                "values (as fix_gamma does), computes them, or shares them with others."
            )
    for key in _find_ambiguous_keys(names, traced):
        if key in state:
            problems[key] = (
                "is ambiguous: it may belong to any of several layers whose names differ only by "
                "a number in the export."
            )
    for key, other in _find_moved_keys(state, before):
        problems[key] = (
            f"resembles the model's {other} and not the weight that it would replace. Blocks may "
            "have been removed or reordered, or the source may come from another checkpoint. If "
            "you meant to move the weight, pass it under its MXNet name."
        )
    used = [name for name, marks in _split_like(is_given, weights).items() if marks.any()]
    problems |= {name: "is given under two names." for name in used if name in others}
    messages = [f"{key} {problem}" for key, problem in problems.items()]
    return {name: found[name] for name in used} | others, messages


def _bind_named_layers(checkpoint: Checkpoint, nodes: list[Node]) -> Network | None:
    """Return the part of the model that has these nodes, as the rest may not be translatable."""
    graph, varying = checkpoint.graph, checkpoint.input_dependent_nodes
    named = [x for x in nodes if x.operator or checkpoint.roles[x.name] is Role.WEIGHT]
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
def _equals_after_rounding(given: Array, ours: Array) -> bool:
    """Return whether an entry equals ours, as it is or after rounding to a half-precision type."""
    if given.dtype.kind != "f" or ours.dtype != np.float32:
        return np.array_equal(given, ours)
    bits = ours.view(np.uint32).astype(np.uint64)
    as_bfloat16 = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).astype(np.uint32)
    forms = ours, ours.astype(np.float16), as_bfloat16.view(np.float32)
    return any(np.array_equal(given.astype(np.float32), x, equal_nan=True) for x in forms)


def _find_ambiguous_keys(names: StateNames, traced: Arrays) -> Iterator[str]:
    """Yield the keys whose owner depends on where the export was cut, as do `a_b` and `a_b_2`."""
    firsts = dict[Hashable, str]()
    for key, serials in traced.items():
        member, _, slot = key.partition(".")
        first = firsts.setdefault((names.get_stem(member), slot, serials.shape), key)
        if not (CONSTANT.fullmatch(key) or traced[first].tobytes() == serials.tobytes()):
            yield from (first, key)


@np.errstate(all="ignore")
def _find_moved_keys(state: Arrays, before: Arrays) -> Iterator[tuple[str, str]]:
    """Yield each key of a block whose weights were tuned from another key's, with that key.

    Blocks are told apart by their positions, which change if one is deleted.
    """
    by_shape = defaultdict(list)
    for key, array in before.items():
        if array.ndim > 1 and array.size >= _SMALLEST_SAMPLE and key.endswith(".weight"):
            by_shape[array.shape].append(key)
    for shape, keys in by_shape.items():
        originals = np.stack([_sample_unit_vector(before[key]) for key in keys])
        for index, key in enumerate(keys):
            if key.count(".") > 1 and key in state and state[key].shape == shape:
                likeness = np.nan_to_num(originals @ _sample_unit_vector(state[key]))
                if likeness[index] < _UNLIKE and likeness.max() > _ALIKE:
                    yield key, keys[likeness.argmax()]


def _sample_unit_vector(array: Array) -> Array:
    sample = array.flat[:: max(1, array.size // _SAMPLE_SIZE) | 1].astype(np.float64)
    sample -= sample.mean()
    return np.asarray(sample / np.linalg.norm(sample))

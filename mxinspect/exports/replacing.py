"""Replacing some of a checkpoint's arrays, for `Model.with_params` and `--params`."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint, read_checkpoint, split_args_and_aux
from mxinspect.checkpoint.gates import join_gates
from mxinspect.checkpoint.params import read_params
from mxinspect.errors import CheckpointError, InputError, ShapeError, abridge, did_you_mean
from mxinspect.exports.torch_names import is_replaceable, rename_torch_weights
from mxinspect.findings.shape.misshapen import describe_misfit, find_misshapen_weights
from mxinspect.findings.shape.model_inputs import find_inputs
from mxinspect.graph.roles import Role
from mxinspect.ndarrays.casting import fits_dtype
from mxinspect.ndarrays.contents import File
from mxinspect.ndarrays.stored import Stored, StoredArrays
from mxinspect.notices import log
from mxinspect.types import Array, Arrays

_PREFIXES = ("arg:", "aux:")
_MOST_HINTS = 20  # each takes a search through all the names


def is_update(params: Path | None) -> bool:
    """Return whether a `--params` file may replace only some of the model's weights."""
    return params is not None and params.suffix.lower() in (".safetensors", ".npz")


def read_base_checkpoint(model: str, epoch: int | None, params: Path | None) -> Checkpoint:
    """Read a model's files, but leave a `params` that is an update for `apply_update`."""
    given = read_checkpoint(model, epoch, params)
    if not is_update(params):
        return given
    try:
        own = read_checkpoint(model, epoch)
    except CheckpointError:
        return given
    has_own_weights = own.params_path and not (own.graph.heads and own.mismatch)
    # MXNet 2 saves checkpoints as .npz, so a complete one is read as a .params file is.
    names = own.list_variables(Role.WEIGHT) or own.weights
    is_checkpoint = not given.is_safetensors and all(name in given.weights for name in names)
    return own if has_own_weights and not is_checkpoint else given


def apply_update(checkpoint: Checkpoint, path: Path | None) -> Checkpoint:
    """Return the checkpoint with the arrays of a `--params` file, if that is an update."""
    if path is None or not is_update(path):
        return checkpoint
    if checkpoint.params_path == path:
        _check_without_base(checkpoint)
        return checkpoint
    file = File(path)
    stored = read_params(file)
    arguments, auxiliary = split_args_and_aux(stored, checkpoint.graph)
    records = join_gates(arguments | auxiliary, checkpoint.graph)
    needed = _list_needed_weights(checkpoint)
    if all(key.startswith(_PREFIXES) for key in stored) and needed and records.keys() >= {*needed}:
        # This is a whole MXNet checkpoint, which may hold more than the graph uses.
        records = {name: x for name, x in records.items() if is_replaceable(checkpoint, name)}
    if not records:
        raise CheckpointError(f"{path} holds no arrays.")
    old = checkpoint.weights.records
    updated = _replace_arrays(checkpoint, dict(StoredArrays(records, file)), str(path))
    if lacking := [x for x in needed if x in old and updated.weights.records[x] is old[x]]:
        log.warning(
            "Taking %s from %s, because %s has no such array.",
            abridge(lacking, 3),
            checkpoint.params_path,
            path,
        )
    updated = _mark_range_conflicts(checkpoint, updated)
    return replace(updated, params_path=path, base_path=checkpoint.params_path)


def replace_in_memory(checkpoint: Checkpoint, given: Mapping[str, Any]) -> Checkpoint:
    """Return the checkpoint with copies of these arrays, which may be MXNet's or PyTorch's."""
    arrays = {}
    for key, value in given.items():
        name = key[4:] if key.startswith(_PREFIXES) else key
        if name in arrays:
            raise CheckpointError(f"{name} is given twice, with different prefixes.")
        arrays[name] = _copy_to_numpy(key, value)
    updated = _replace_arrays(checkpoint, arrays, "these arrays")
    return replace(_mark_range_conflicts(checkpoint, updated), is_edited=True)


def _mark_range_conflicts(original: Checkpoint, updated: Checkpoint) -> Checkpoint:
    """Return `updated`, marked as needing flags if its statistics suggest another pixel range."""
    old, new = original.weights, updated.weights
    if all(np.array_equal(old[name], new[name]) for name in original.aux_params):
        return updated
    from mxinspect.exports.tuned_preprocessing import record_range_conflicts  # slow to import

    return record_range_conflicts(original, updated)


def _replace_arrays(checkpoint: Checkpoint, arrays: Arrays, source: str) -> Checkpoint:
    """Return the checkpoint with these arrays, each in the type of the one that it replaces.

    Raise a CheckpointError that lists every array with a wrong name, shape or values.
    """
    arrays, problems = rename_torch_weights(checkpoint, arrays)
    old, new = checkpoint.weights.records, dict[str, Stored]()
    for name, array in arrays.items():
        dtype = old[name].dtype if name in old and old[name].dtype != "bfloat16" else "float32"
        if not is_replaceable(checkpoint, name):
            hint = did_you_mean(name, old) if len(problems) < _MOST_HINTS else ""
            problems.append(f"{name} is not a weight of the model.{hint}")
        elif name in old and array.shape != old[name].shape:
            problems.append(describe_misfit(name, array.shape, old[name].shape))
        elif not fits_dtype(array, dtype):
            problems.append(f"{name} has values that do not fit its type, {dtype}.")
        else:
            new[name] = Stored.of(array.astype(dtype, copy=False))
    updated = checkpoint.with_records({**old, **new})
    _refuse_problems(source, problems + _list_misfits(updated, new.keys() - old.keys()))
    rounded = [n for n, x in new.items() if x.dtype == "float16" and (x.array != arrays[n]).any()]
    if rounded:
        log.warning("Rounded %s to float16, the type that the model stores.", abridge(rounded, 3))
    return updated


def _refuse_problems(source: str, problems: Collection[str]) -> None:
    if problems:
        raise CheckpointError("\n  ".join([f"The model cannot take {source}:", *problems]))


def _list_needed_weights(checkpoint: Checkpoint) -> list[str]:
    """Return the names of the graph's weights, apart from constants and ignored gammas."""
    fixed = (node for node in checkpoint.graph.nodes if node.setting("fix_gamma"))
    ignored = {entry.name for node in fixed for entry in node.inputs_named(["gamma"]).values()}
    ignored |= {f"{name}_constant" for name in checkpoint.constants}
    return [name for name in checkpoint.list_variables(Role.WEIGHT) if name not in ignored]


def _check_without_base(checkpoint: Checkpoint) -> None:
    """Raise an error that lists what is wrong with a file that is a model's only weights."""
    missing = [name for name in _list_needed_weights(checkpoint) if name not in checkpoint.weights]
    if not (missing or checkpoint.is_safetensors):
        return  # as with a .params file, only the layers that are run need to fit
    problems = _list_misfits(checkpoint, checkpoint.weights)
    if missing and (unknown := [x for x in checkpoint.weights if x not in checkpoint.roles]):
        problems += [f"{name} is not a weight of the model." for name in unknown]
        problems.append(
            f"The file lacks {abridge(missing)}. If it has PyTorch's names, the model's own "
            ".params file is needed as well."
        )
    _refuse_problems(str(checkpoint.params_path), problems)


def _list_misfits(checkpoint: Checkpoint, names: Collection[str]) -> list[str]:
    """Describe those of these arrays whose shapes the graph does not allow."""
    needed = {}
    if names and checkpoint.graph.heads:
        with suppress(ShapeError):  # a run reports this, and can say which flag fixes it
            needed = find_misshapen_weights(checkpoint, find_inputs(checkpoint))
    return [describe_misfit(x, checkpoint.shapes[x], needed[x]) for x in needed if x in names]


def _copy_to_numpy(name: str, value: Any) -> Array:
    if hasattr(value, "detach") and hasattr(value, "cpu"):  # PyTorch's
        is_bfloat16 = str(value.dtype) == "torch.bfloat16"  # which NumPy lacks
        value = (value.float() if is_bfloat16 else value).detach().cpu().numpy()
    from mxinspect.inputs.sources.memory import as_array  # it imports the readers of inputs

    try:
        return as_array(value).copy()
    except InputError:
        raise CheckpointError(f"{name} must be an array of numbers, not {value!r:.80}.") from None

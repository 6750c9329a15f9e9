"""Converting an input that never changes into a stored array, so that it need not be fed."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import UsageError, abridge
from mxinspect.files import expand_home
from mxinspect.graph.node import Node
from mxinspect.graph.roles import Role
from mxinspect.ndarrays.stored import Stored, StoredArrays
from mxinspect.spelling import option
from mxinspect.types import Array, Shape


def store_constants(
    checkpoint: Checkpoint, constants: Mapping[str, Any], shapes: Mapping[str, Shape | None]
) -> Checkpoint:
    """Return a checkpoint in which these inputs are weights. `shapes` has those that are known."""
    inputs = checkpoint.list_variables(Role.DATA)
    if unknown := [name for name in constants if name not in inputs]:
        raise UsageError(f"The model has no input {unknown[0]}. It has {abridge(inputs)}.")
    if constants.keys() >= set(inputs):
        raise UsageError(
            f"{option('--constant')} names every input of the model, so none is left for your data."
        )
    paths = {name: Path(x) for name, x in constants.items() if is_array_file(x)}
    values = {**constants, **{name: _read_constant(name, path) for name, path in paths.items()}}
    arrays = {name: _shape_constant(name, x, shapes.get(name)) for name, x in values.items()}
    # Rename them, because a stored array named like an input (data1) is still treated as an input.
    names = {name: f"{name}_constant" for name in arrays}

    def rename_input(node: Node) -> Node:
        return Node(names[node.name]) if node.is_variable and node.name in names else node

    stored = StoredArrays.of(checkpoint.arg_params)
    added = {names[name]: Stored.of(array) for name, array in arrays.items()}
    return replace(
        checkpoint,
        graph=checkpoint.graph.rewrite_nodes(rename_input),
        arg_params=StoredArrays({**stored.records, **added}, stored.file),
        constants=arrays,
        constant_paths=paths,
    )


def is_array_file(value: object) -> bool:
    """Return whether a constant's value is the path of a .npy file."""
    return isinstance(value, str | os.PathLike) and str(value).lower().endswith(".npy")


def _read_constant(name: str, path: Path) -> Any:
    try:
        return np.load(expand_home(path), allow_pickle=False)
    except (OSError, ValueError, EOFError):
        raise UsageError(
            f"Cannot read the constant {name}: {path} is not a readable .npy file."
        ) from None


def _shape_constant(name: str, values: Any, shape: Shape | None) -> Array:
    """Return values as one row of a batch. An array of several axes has its batch axis already."""
    try:
        with np.errstate(over="ignore"):  # a number that is too large is refused below
            array = np.array(values, np.float32)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"The constant {name} must be numbers, not {values!r:.80}.") from None
    if not (array.size and np.isfinite(array).all()):
        raise UsageError(f"The constant {name} must be one or more finite numbers.")
    if array.ndim > 1:
        return array
    if shape and array.size in (1, math.prod(shape)):
        return np.resize(array, shape)
    return array.reshape(1, -1)

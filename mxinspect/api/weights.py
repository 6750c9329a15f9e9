"""`params`, which also accepts weights that have no graph."""

import os
from contextlib import suppress
from pathlib import Path

from mxinspect.architectures.recognise import recognise_network
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import CheckpointError, UsageError
from mxinspect.exports.replacing import apply_update, is_update, read_base_checkpoint
from mxinspect.files import expand_home
from mxinspect.inspection.health import Weights, check_weights
from mxinspect.model import Model, explain_feature_files, view_of
from mxinspect.types import PathLike, ShapeOption


def params(
    model: Model | PathLike,
    *,
    params: PathLike | None = None,
    network: str | None = None,
    shape: ShapeOption = None,
    match: str | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
) -> Weights:
    """Return the statistics of each stored array, and warnings about suspicious ones.

    `match` is a glob that selects arrays by name. If `output` is given, the arrays are also saved
    to it. It is a `.safetensors`, `.npz` or `.params` file, or a `.npy` file for one array.
    """
    path = expand_home(params) if params else None
    (checkpoint,) = attach_zoo_graphs([open_checkpoint(model, path)], network)
    checkpoint = apply_update(checkpoint, path)
    found = check_weights(checkpoint, shape, match)
    if output is not None:
        from mxinspect.exports.array_files import write_arrays  # slow to import

        write_arrays(checkpoint, match, expand_home(output), overwrite)
    return found


def open_checkpoint(model: Model | PathLike, params: Path | None = None) -> Checkpoint:
    """Return the checkpoint of a Model or a path, even if it has only weights."""
    if isinstance(model, str | os.PathLike):
        with explain_feature_files(model, params):
            return read_base_checkpoint(os.fspath(model), None, params)
    if params and not is_update(params):
        raise UsageError("A Model has its weights already. Pass `params` to mxinspect.load.")
    return view_of(model).checkpoint


def attach_zoo_graphs(checkpoints: list[Checkpoint], network: str | None) -> list[Checkpoint]:
    """Add the graph of `network`, or of a recognised network, to each checkpoint that has none."""
    # If no checkpoint needs a graph, recognise_network raises an error that says so.
    all_have_graphs = not any(each.mismatch for each in checkpoints)

    def attach_graph(checkpoint: Checkpoint) -> Checkpoint:
        if network is None:
            with suppress(CheckpointError):
                return checkpoint if checkpoint.graph.heads else recognise_network(checkpoint)
        elif checkpoint.mismatch or all_have_graphs:
            return recognise_network(checkpoint, network)
        return checkpoint

    return [attach_graph(each) for each in checkpoints]

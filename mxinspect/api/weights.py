"""`params` and `diff`, which also take the name of weights that have no graph."""

import os
from contextlib import suppress
from pathlib import Path

from mxinspect.architectures.recognise import recognise
from mxinspect.checkpoint.checkpoint import Checkpoint, read_checkpoint
from mxinspect.errors import CheckpointError
from mxinspect.inspection.diff import Diff, compare
from mxinspect.inspection.health import Weights, check_weights
from mxinspect.model import Model, view_of
from mxinspect.types import PathLike, ShapeOption


def params(
    model: Model | PathLike,
    *,
    params: PathLike | None = None,
    network: str | None = None,
    shape: ShapeOption = None,
) -> Weights:
    """The statistics of each stored array, and warnings of unsound ones."""
    (checkpoint,) = _with_graphs([_checkpoint(model, params)], network)
    return check_weights(checkpoint, shape)


def diff(model: Model | PathLike, other: Model | PathLike, *, network: str | None = None) -> Diff:
    """The layers that differ between two checkpoints, and how far each weight moved."""
    return compare(*_with_graphs([_checkpoint(model), _checkpoint(other)], network))


def _checkpoint(model: Model | PathLike, params: PathLike | None = None) -> Checkpoint:
    if isinstance(model, str | os.PathLike):
        return read_checkpoint(os.fspath(model), params=Path(params) if params else None)
    return view_of(model).checkpoint


def _with_graphs(checkpoints: list[Checkpoint], network: str | None) -> list[Checkpoint]:
    """`network` is for those that have no graph. Without it, they may stay as they are."""
    is_misplaced = network is not None and not any(each.mismatch for each in checkpoints)

    def with_graph(checkpoint: Checkpoint) -> Checkpoint:
        if network is None:
            with suppress(CheckpointError):
                return checkpoint if checkpoint.graph.heads else recognise(checkpoint)
        elif checkpoint.mismatch or is_misplaced:
            return recognise(checkpoint, network)
        return checkpoint

    return [with_graph(each) for each in checkpoints]

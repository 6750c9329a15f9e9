"""`Model`: a graph with its weights."""

from __future__ import annotations

import os
from collections.abc import Sequence
from operator import index
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mxinspect.checkpoint.checkpoint import Checkpoint, read_checkpoint
from mxinspect.errors import CheckpointError, LayerError, UsageError, did_you_mean
from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry
from mxinspect.ops.shapes import from_legacy, is_known
from mxinspect.types import Arrays, PathLike, Shape, ShapeOption

if TYPE_CHECKING:
    from mxinspect.analysis.layers import Layer


class Model:
    """A checkpoint, or a cut of one, that answers as an MXNet Symbol does. Get one from `load`.

    A Model never changes, and cutting one copies no weights.
    """

    def __init__(self, checkpoint: Checkpoint, graph: Graph | None = None) -> None:
        self._checkpoint = checkpoint
        self._graph = graph or checkpoint.graph

    def list_arguments(self) -> list[str]:
        """The names of the inputs, labels and learned weights."""
        return [node.name for node in self._graph.arguments]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the running statistics."""
        return [node.name for node in self._graph.auxiliary_states]

    def list_outputs(self) -> list[str]:
        """The name of each output."""
        return [entry.name for entry in self._graph.heads]

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """Each node's attributes as written, with no defaults added."""
        return self._graph.attr_dict()

    def get_internals(self) -> Model:
        """A Model whose outputs are all the variables and layers of this one."""
        return Model(self._checkpoint, self._graph.cut(self._graph.internals))

    def __getitem__(self, layer: str | int) -> Model:
        """The Model cut at a layer, given by name or by position among the outputs."""
        heads = self._graph.heads
        if isinstance(layer, str):
            return Model(self._checkpoint, self._graph.cut([self._graph.find(layer)]))
        if not 0 <= layer < len(heads):
            raise _NoSuchOutput(f"There is no output {layer}: the model has {len(heads)}.")
        return Model(self._checkpoint, self._graph.cut([heads[layer]]))

    def infer_shape(
        self, /, **shapes: Sequence[int]
    ) -> tuple[list[Shape], list[Shape], list[Shape]] | tuple[None, None, None]:
        """The shapes of the arguments, outputs and auxiliary states; all None if any is unknown."""
        graph = self._graph
        names = {node.name for node in graph.variables}
        for name in sorted(shapes.keys() - names):
            raise UsageError(f"The model has no variable {name}.{did_you_mean(name, names)}")
        given = {name: as_shape(name, shape) for name, shape in shapes.items()}
        found = infer_shapes(
            graph, {n: s if graph.is_np_shape else from_legacy(s) for n, s in given.items()}
        )
        arguments = [Entry(node) for node in graph.arguments]
        auxiliary = [Entry(node) for node in graph.auxiliary_states]
        if not all(is_known(found.get(entry)) for entry in (*arguments, *graph.heads, *auxiliary)):
            return None, None, None
        return (
            [found[entry] for entry in arguments],
            [found[entry] for entry in graph.heads],
            [found[entry] for entry in auxiliary],
        )

    def get_params(self) -> tuple[Arrays, Arrays]:
        """Copies of the stored arguments and auxiliary states; for a cut, of those it uses."""
        whole = self._graph is self._checkpoint.graph
        used = {node.name for node in self._graph.variables}
        arg_params, aux_params = (
            {name: stored[name].copy() for name in stored if whole or name in used}
            for stored in (self._checkpoint.arg_params, self._checkpoint.aux_params)
        )
        return arg_params, aux_params

    def layers(self, shape: ShapeOption = None) -> list[Layer]:
        """The rows of `mxinspect layers`. `shape` is the input's, or a dict of them by name."""
        from mxinspect.analysis.layers import list_layers

        return list_layers(self, shape)

    def to_torch(self, shape: ShapeOption = None) -> Any:
        """A `torch.nn.Module` that computes this model's outputs. Needs the `torch` extra."""
        from mxinspect.analysis.torch_module import to_torch

        return to_torch(self, shape)

    def _repr_html_(self) -> str:
        from mxinspect.analysis.notebook import model_html

        return model_html(self)

    def __repr__(self) -> str:
        return f"<Model {self._checkpoint.symbol_path}: {len(self._graph.nodes)} nodes>"


class _NoSuchOutput(LayerError, IndexError):
    """An IndexError too, which ends a loop over a Model's outputs."""


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise UsageError(f"Pass a Model, such as mxinspect.load({model!r:.80}).")


def as_shape(name: str, sizes: Sequence[int]) -> Shape:
    """A caller's shape as plain integers."""
    try:
        return tuple(map(index, sizes))
    except TypeError:
        raise UsageError(f"The shape of {name} must be a tuple of integers, not {sizes}.") from None


def load(model: PathLike, epoch: int | None = None, *, params: PathLike | None = None) -> Model:
    """Open a checkpoint. Weights are mapped into memory, not read.

    `model` is a prefix (`model-0000`, `model`, `model,0`), either file, a folder or an archive.
    `params` names a weights file that follows no convention.
    """
    checkpoint = read_checkpoint(os.fspath(model), epoch, Path(params) if params else None)
    if mismatch := checkpoint.mismatch:
        raise CheckpointError(mismatch)
    return Model(checkpoint)

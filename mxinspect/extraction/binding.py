"""From a Model and the wanted layers to a Network."""

from collections.abc import Mapping, Sequence

import numpy as np

from mxinspect.engines.network import Feed, Network, without_labels
from mxinspect.errors import CheckpointError, InputError, LayerError, ShapeError, abridge
from mxinspect.findings.embedding import suggest_embedding
from mxinspect.findings.inputs import Input, find_inputs
from mxinspect.graph.node import Entry
from mxinspect.graph.roles import Role
from mxinspect.model import Model
from mxinspect.notices import log
from mxinspect.program.builder import computed_dtype
from mxinspect.types import Arrays, Shape, ShapeOption

Layers = str | Sequence[str] | None

_INTEGER_FLAGS = {"3": np.uint8, "4": np.int32, "5": np.int8, "6": np.int64}


class Cut:
    """The part of a model that the wanted layers need. With no layers, its outputs."""

    def __init__(self, model: Model, layers: Layers, shape: ShapeOption = None) -> None:
        checkpoint, graph = model._checkpoint, model._graph
        wanted = [layers] if isinstance(layers, str) else layers
        entries = [graph.find(layer) for layer in wanted] if wanted else graph.heads
        labels = graph.labels | checkpoint.graph.labels
        self.model = model
        self.outputs: dict[str, Entry] = {labels[entry]: entry for entry in entries}
        self.graph = graph.cut(self.outputs.values())

        self._variables = {node.name: node for node in self.graph.computed if node.is_variable}
        self.inputs: list[Input] = [
            found for found in find_inputs(model, shape) if found.name in self._variables
        ]
        weights = [name for name in self._variables if checkpoint.roles[name] is Role.WEIGHT]
        if missing := [name for name in weights if name not in checkpoint.weights]:
            source = checkpoint.params_path or "the model, which has no .params file"
            raise CheckpointError(
                f"{abridge(self.outputs)} needs {abridge(missing)}, missing from {source}."
            )
        self.weights = {name: checkpoint.weights[name] for name in weights}

    def select(self, arrays: Arrays) -> Arrays:
        """The arrays that this cut takes as inputs, in its order."""
        names = [found.name for found in self.inputs]
        if missing := [name for name in names if name not in arrays]:
            raise InputError(
                f"{abridge(self.outputs)} needs the input {abridge(missing)}, "
                f"but was given {abridge(arrays) or 'none'}."
            )
        return {name: arrays[name] for name in names}

    def bind(self, shapes: Mapping[str, Shape] | None = None, pinned: bool = False) -> Network:
        """`shapes` overrides the input shapes that were found. Raises ShapeError on a misfit."""
        feeds = {}
        for found in self.inputs:
            shape = (shapes or {}).get(found.name, found.shape)
            if shape is None:
                raise ShapeError(
                    f"The shape of {found.name} is unknown. Pass --shape {found.name}=N,..."
                )
            if len(shape) <= found.batch_axis:
                raise ShapeError(f"{found.name} has no batch axis in the shape {shape}.")
            flag = self._variables[found.name].attrs.get("__dtype__", "")
            dtype = np.dtype(_INTEGER_FLAGS.get(flag, np.float32))
            feeds[found.name] = Feed(shape, found.batch_axis, dtype)
        weights = {
            name: array.astype(computed_dtype(array.dtype), copy=False)
            for name, array in self.weights.items()
        }
        network = Network(without_labels(self.graph), tuple(self.outputs), weights, feeds, pinned)
        network.shapes  # noqa: B018 (a misfit is reported here, not at first use)
        return network


def default_layers(model: Model) -> list[str] | None:
    """A cut model is taken at its outputs, a whole one at its embedding."""
    if model._graph is not model._checkpoint.graph:
        return None
    entry = suggest_embedding(model)
    if entry is None:
        raise LayerError(
            "No layer stands out as the embedding. Pick one from `mxinspect layers` for --layer."
        )
    layer = model._graph.labels[entry]
    log.warning("Guessed the layer %s; --layer overrides it.", layer)
    return [layer]

"""`Model`: a graph with its weights."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.constants import store_constants
from mxinspect.checkpoint.view import View
from mxinspect.errors import CheckpointError, LayerError, OutputError, UsageError, did_you_mean
from mxinspect.exports.replacing import apply_update, read_base_checkpoint, replace_in_memory
from mxinspect.files import expand_home
from mxinspect.findings.shape.model_inputs import Origin, find_inputs, warn_of_inferred_shapes
from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry
from mxinspect.inspection.blocks import Block, list_blocks
from mxinspect.inspection.layers import Layer, list_layers
from mxinspect.ndarrays.stored import StoredArrays
from mxinspect.ops.shapes import as_shape, from_legacy, is_known
from mxinspect.spelling import option, using_arguments
from mxinspect.types import Arrays, PathLike, Shape, ShapeOption

if TYPE_CHECKING:
    from mxinspect.inspection.info import Info


class Model:
    """A checkpoint, or a cut of one, with the methods of an MXNet Symbol. Get one from `load`.

    A Model is immutable. Its cuts share its weights, whereas a pickle or a deep copy has its own.
    """

    def __init__(self, checkpoint: Checkpoint, graph: Graph | None = None) -> None:
        self._view = View(checkpoint, graph.heads if graph else None)

    @property
    def path(self) -> Path | None:
        """The symbol file, the archive that holds it, or the weights file if there is neither."""
        return self._view.checkpoint.symbol_path

    def list_arguments(self) -> list[str]:
        """Return the names of the inputs, labels and learned weights."""
        return [node.name for node in self._view.graph.arguments]

    def list_auxiliary_states(self) -> list[str]:
        """Return the names of the running statistics."""
        return [node.name for node in self._view.graph.auxiliary_states]

    def list_outputs(self) -> list[str]:
        """Return the name of each output."""
        return [entry.name for entry in self._view.graph.heads]

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """Return each node's attributes as written, with no defaults added."""
        return self._view.graph.attr_dict()

    def get_internals(self) -> Model:
        """Return a Model whose outputs are all the variables and layers of this one."""
        return self._cut_at(self._view.graph.internals)

    def __getitem__(self, layer: str | int) -> Model:
        """Return the Model cut at a layer, given by name or by position among the outputs."""
        heads = self._view.graph.heads
        if isinstance(layer, str):
            return self._cut_at([self._view.graph.find(layer)])
        if not 0 <= layer < len(heads):
            raise _NoSuchOutput(f"There is no output {layer}: the model has {len(heads)}.")
        return self._cut_at([heads[layer]])

    def __contains__(self, layer: object) -> bool:
        """Return whether `model[layer]` would find a layer or variable of this name."""
        return isinstance(layer, str) and bool(self._view.graph.find_labels(layer))

    def infer_shape(
        self, /, **shapes: Sequence[int]
    ) -> tuple[list[Shape], list[Shape], list[Shape]] | tuple[None, None, None]:
        """Return the argument, output and auxiliary shapes, or three Nones if any is unknown."""
        graph = self._view.graph
        names = {node.name for node in graph.variables}
        if unknown := shapes.keys() - names:
            name = min(unknown)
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
        """Return copies of the arguments and auxiliary states; for a cut, only those it uses."""
        view, checkpoint = self._view, self._view.checkpoint
        if not view.heads:
            arg_params, aux_params = checkpoint.arg_params, checkpoint.aux_params
            return dict(StoredArrays.of(arg_params)), dict(StoredArrays.of(aux_params))
        used = {node.name for node in view.graph.variables}
        arrays = {name: checkpoint.weights[name] for name in checkpoint.weights if name in used}
        auxiliary = {name: arrays.pop(name) for name in checkpoint.aux_params if name in used}
        return arrays, auxiliary

    def with_params(self, arrays: Mapping[str, Any]) -> Model:
        """Return a Model in which these arrays replace those of the same names.

        `arrays` maps names to NumPy, MXNet or PyTorch arrays. It may be the `state_dict` of
        `to_torch` or of exported source. The arrays are copied, and this Model is not changed.
        Raise a CheckpointError that lists all wrong names and shapes, if there are any.
        """
        if not (isinstance(arrays, Mapping) and all(isinstance(name, str) for name in arrays)):
            raise UsageError('Pass the arrays by name, as in with_params({"fc8_bias": array}).')
        old = self._view.checkpoint
        new = replace_in_memory(old, arrays)  # its graph may be a copy
        heads = [new.graph.find(old.graph.labels[entry]) for entry in self._view.heads or ()]
        return Model(new, new.graph.cut(heads) if heads else None)

    def start_from(self, layers: str | Sequence[str], shape: ShapeOption = None) -> Model:
        """Return the part of the Model after some layers, which takes their values as inputs.

        The new inputs have the layers' full names. Their shapes are inferred from `shape`, the
        shape of this model's input. If a connection bypasses the layers, raise a LayerError that
        names the other layers that are needed.
        """
        from mxinspect.planning.starting import start_from  # slow to import

        head = start_from(self._view, layers, shape)
        return Model(head.checkpoint, head.graph if head.heads else None)

    def info(self, shape: ShapeOption = None) -> Info:
        """Return what `mxinspect info` reports. `shape` is the input's, or a dict by name."""
        from mxinspect.inspection.info import summarise_model  # slow to import

        found = summarise_model(self._view, shape)
        warn_of_inferred_shapes(found.inputs)
        return found

    def layers(self, shape: ShapeOption = None, *, match: str | None = None) -> list[Layer]:
        """Return the rows of `mxinspect layers`, or those whose name or operator matches."""
        return list_layers(self._view, shape, match)

    def blocks(self, shape: ShapeOption = None) -> list[Block]:
        """Return the stages, repeated blocks and units of `mxinspect layers --blocks`, nested."""
        return list_blocks(self._view, shape)

    def attrs(
        self, node: str | None = None, *, defaults: bool = False
    ) -> dict[str, dict[str, str]]:
        """Return the attributes of one node or of all nodes, optionally with their defaults."""
        graph = self._view.graph
        nodes = graph.nodes if node is None else graph.find_nodes(node)
        written, shown = graph.attr_dict(nodes), {}
        for each in nodes:
            settings = each.operator.settings if each.operator and defaults else {}
            values = {key: str(x) for key, x in settings.items()} | written.get(each.name, {})
            if values or node is not None:
                shown[each.name] = dict(sorted(values.items()))
        return shown

    def to_torch(self, shape: ShapeOption = None) -> Any:
        """Return a `torch.nn.Module` that computes the outputs. Needs the `torch` extra."""
        from mxinspect.exports.torch_module import to_torch

        return to_torch(self._view, shape)

    def _cut_at(self, heads: Sequence[Entry]) -> Model:
        return Model(self._view.checkpoint, self._view.graph.cut(heads))

    def _repr_html_(self) -> str:
        from mxinspect.inspection.notebook import render_model_html

        return render_model_html(self._view)

    def __repr__(self) -> str:
        return f"<Model {self.path}: {len(self._view.graph.nodes)} nodes>"


class _NoSuchOutput(LayerError, IndexError):
    """A LayerError that is also an IndexError, so that it ends a loop over a Model's outputs."""


def view_of(model: Model) -> View:
    """Return the View inside a Model, which is what the rest of the package works on."""
    if not isinstance(model, Model):
        raise UsageError(f"Pass a Model, such as mxinspect.load({model!r:.80}).")
    return model._view  # noqa: SLF001 (a public attribute would become part of the API)


@using_arguments({"--classes": None})
def load(
    model: PathLike,
    epoch: int | None = None,
    *,
    params: PathLike | None = None,
    network: str | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Model:
    """Open a checkpoint. Each weight is read only when it is needed.

    `model` is a prefix (`model-0000`, `model`, `model,0`), either file, a folder or an archive.
    `params` names a weights file with any other name. The arrays of a `.safetensors` or
    `.npz` file replace the model's own, as in `with_params`. Weights from Gluon's zoos need no
    symbol: their network is recognised, or named by `network`.

    `constants` gives numbers or a `.npy` file, by name, for inputs that are the same for every
    sample. They then count as weights.
    """
    if isinstance(epoch, str | os.PathLike) and Path(epoch).is_file():
        raise UsageError(f"The second argument is an epoch. Pass {option('--params', str(epoch))}.")
    path = expand_home(params) if params else None
    with explain_feature_files(model, path):
        checkpoint = read_base_checkpoint(os.fspath(model), epoch, path)
        if network is not None or not checkpoint.graph.heads:
            from mxinspect.architectures.recognise import recognise_network  # seldom needed

            checkpoint = recognise_network(checkpoint, network)
        if mismatch := checkpoint.mismatch:
            apply_update(checkpoint, path)  # its error lists the wrong names, if there is a graph
            raise CheckpointError(mismatch)
    if constants:
        checkpoint = store_constants(checkpoint, constants, _list_reliable_shapes(checkpoint))
    return Model(apply_update(checkpoint, path))


@contextmanager
def explain_feature_files(*names: PathLike | None) -> Iterator[None]:
    """Replace a CheckpointError by a clearer one if one of these files was written by `extract`."""
    try:
        yield
    except CheckpointError:
        for name in filter(None, names):
            if _is_feature_file(expand_home(name)):
                raise CheckpointError(
                    f"{name} is a feature file that mxinspect wrote, not a model or its weights. "
                    f"`mxinspect info {name}` shows what it holds and which model made it."
                ) from None
        raise


def _is_feature_file(path: Path) -> bool:
    from mxinspect.store.paths import OutputPaths, may_be_output

    if not (os.path.isfile(path) and may_be_output(path)):  # noqa: PTH113 (it never raises)
        return False
    from mxinspect.store.record import open_record  # h5py is slow to import

    try:
        open_record(OutputPaths.for_reading(path).record).close()
    except OutputError:
        return False
    return True


def _list_reliable_shapes(checkpoint: Checkpoint) -> dict[str, Shape]:
    """Return the input shapes that were not guessed, or that have too few axes for an image."""
    return {
        found.name: found.shape
        for found in find_inputs(checkpoint)
        if found.shape and (found.origin is not Origin.GUESSED or len(found.shape) <= 2)
    }

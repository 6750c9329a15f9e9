"""`Cut`: the part of a model that the wanted layers need, which can be bound to input shapes."""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from mxinspect.checkpoint.symbol import dump_symbol
from mxinspect.checkpoint.view import View
from mxinspect.engines.network import Feed, Network, detach_loss_labels
from mxinspect.errors import CheckpointError, InputError, ShapeError, abridge
from mxinspect.findings.pixels.evidence import Evidence, infer_preprocessing
from mxinspect.findings.pixels.preprocessing import (
    PreprocessingChoice,
    choose_preprocessing,
    find_input_size,
)
from mxinspect.findings.role.zoo_attributes import START_ATTRIBUTE
from mxinspect.findings.shape.misshapen import describe_misfit, find_misshapen_weights
from mxinspect.findings.shape.model_inputs import ModelInput, Origin, find_inputs
from mxinspect.graph.graph import list_layer_names
from mxinspect.graph.node import Entry
from mxinspect.graph.roles import Role
from mxinspect.graph.states import with_zero_states
from mxinspect.graph.weight_checks import check_weights_are_usable
from mxinspect.inputs.sources.one_image import ImageShape
from mxinspect.media.preprocess import Preprocess
from mxinspect.notices import log
from mxinspect.planning.fixed_batch import find_fixed_batch
from mxinspect.program.builder import get_compute_dtype
from mxinspect.spelling import has_option, option
from mxinspect.types import Arrays, Layers, Shape, ShapeOption

INTEGER_FLAGS = {"3": np.uint8, "4": np.int32, "5": np.int8, "6": np.int64}


@dataclass(frozen=True)
class Defaults:
    """The settings that a run on a Cut uses where its Recipe gives none."""

    is_layer_inferred: bool = False
    pool: Literal["avg"] | None = None
    """The pooling that goes with an inferred layer."""
    short_side: int | None = None
    """If it is set, images keep their proportions and are resized to this short side."""
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    """The fields of Preprocess that were inferred when a continued output was begun."""
    clips: Mapping[str, Any] = field(default_factory=dict)
    """The fields of Sampling that were inferred when a continued output was begun."""
    detector_preset: str | None = None
    """The range that a continued output's face detector was fed."""


class Cut:
    """The part of a model that some layers need. With no layers, it takes the model's outputs."""

    def __init__(self, view: View, layers: Layers, shape: ShapeOption = None) -> None:
        checkpoint, graph = view.checkpoint, view.graph
        wanted = list_layer_names(layers)
        entries = graph.find_all(wanted) if wanted else graph.heads
        labels = graph.labels | checkpoint.graph.labels
        self.checkpoint = checkpoint
        self.outputs: dict[str, Entry] = {labels[entry]: entry for entry in entries}
        self.aliases = {name.removesuffix("_output"): name for name in self.outputs}
        """The full name for each other way in which a caller may name a layer."""
        named = (name for name in wanted if graph.find_labels(name))
        self.aliases |= {name: labels[graph.find(name)] for name in named}
        self.graph = graph.cut(self.outputs.values())

        self._variables = {node.name: node for node in self.graph.computed if node.is_variable}
        self.inputs: list[ModelInput] = [
            found for found in find_inputs(view.checkpoint, shape) if found.name in self._variables
        ]
        self.required = [f for f in self.inputs if f.name not in checkpoint.states] or self.inputs
        """The inputs other than recurrent start states, which are zeros unless they are given."""
        weights = [name for name in self._variables if checkpoint.roles[name] is Role.WEIGHT]
        if missing := [name for name in weights if name not in checkpoint.weights]:
            path = checkpoint.params_path
            lack = f"missing from {path}" if path else "but the model has no .params file"
            raise CheckpointError(f"{abridge(self.outputs)} needs {abridge(missing)}, {lack}.")
        self._weight_names = weights
        self.defaults = Defaults()
        self.reported = set[str]()
        """What the user has been told about this cut, so that it is said only once."""

    @cached_property
    def weights(self) -> Arrays:
        """The weights that the layers need. Raises CheckpointError if any would give NaN."""
        weights = {name: self.checkpoint.weights[name] for name in self._weight_names}
        check_weights_are_usable(self.graph, weights)
        return weights

    @cached_property
    def hashes(self) -> dict[str, str]:
        """The hashes of the graph and weights that the layers need, whatever their order."""
        symbol = dump_symbol(self.graph.cut(self.outputs[layer] for layer in sorted(self.outputs)))
        params = hashlib.sha256()
        for name, array in sorted(self.weights.items()):
            params.update(f"{name}{array.dtype.str}{array.shape}".encode())
            params.update(array.reshape(-1).view(np.uint8).data)
        return {
            "symbol_sha256": hashlib.sha256(symbol.encode()).hexdigest(),
            "params_sha256": params.hexdigest(),
        }

    @cached_property
    def evidence(self) -> dict[str, Evidence]:
        """The checkpoint's evidence for the preprocessing of each image input in training."""
        images = (found for found in self.inputs if found.layout and found.shape)
        return {
            x.name: infer_preprocessing(self.checkpoint, x, find_input_size(x, Preprocess()))
            for x in images
        }

    @property
    def inner_inputs(self) -> list[str]:
        """The inputs that take the values of inner layers, in a model that starts from those."""
        return [name for name, node in self._variables.items() if START_ATTRIBUTE in node.attrs]

    @property
    def takes_images(self) -> bool:
        """Whether its only input is laid out as images, or has an unknown shape."""
        if len(self.required) != 1 or self.inner_inputs:
            return False
        return bool(self.required[0].layout or not self.required[0].shape)

    @property
    def takes_clips(self) -> bool:
        """Whether its only input is video, as batch × 3 channels × frames × height × width."""
        shape = self.required[0].shape if len(self.required) == 1 else None
        return shape is not None and len(shape) == 5 and shape[1] == 3

    @property
    def image_shape(self) -> ImageShape | None:
        """The shape of its images, or None if it is not known to take images."""
        if not (self.takes_images and (found := self.required[0]).layout):
            return None
        return ImageShape(found.sizes.get("C", 3), found.sizes.get("H", 0), found.sizes.get("W", 0))

    def choose_preprocessing(
        self, image: ModelInput, preset: str | None, overrides: Preprocess
    ) -> PreprocessingChoice:
        """Choose the preprocessing, keeping that of a continued output, and tell the user of it.

        Raise UsageError, with the candidates, if the range of the pixel values cannot be inferred.
        """
        choice = choose_preprocessing(self.checkpoint, image, preset, overrides)
        if self.defaults.preprocessing:
            choice = choice.with_stored_settings(self.defaults.preprocessing)
        choice.require_range()
        if str(choice) not in self.reported:
            self.reported.add(str(choice))
            choice.log_summary()
        return choice

    def find_fed_inputs(self, given: Collection[str]) -> list[ModelInput]:
        """Return the required inputs, and those start states whose names are `given`."""
        wanted = {*given, *(found.name for found in self.required)}
        return [found for found in self.inputs if found.name in wanted]

    def select_inputs(self, arrays: Arrays) -> Arrays:
        """Return those of the arrays that this cut takes as inputs, in its own order."""
        names = [found.name for found in self.find_fed_inputs(arrays)]
        if missing := [name for name in names if name not in arrays]:
            advice = suggest_constant(missing[0])
            if missing[0] in self.inner_inputs:
                command = f"`mxinspect extract --layer {missing[0]}`"
                advice = f" To compute it, run {command} on the whole model."
            raise InputError(
                f"{abridge(self.outputs)} needs the input {abridge(missing)}, "
                f"but was given {abridge(arrays) or 'none'}.{advice}"
            )
        if unused := [name for name in self._weight_names if name in arrays]:
            self.warn_once(
                f"The values of {abridge(unused)} come from the checkpoint, not from the inputs."
            )
        return {name: arrays[name] for name in names}

    def bind(self, shapes: Mapping[str, Shape] | None = None) -> Network:
        """Return a Network for these input shapes, or else for the inferred ones.

        Recurrent start states that `shapes` leaves out become zeros.
        """
        network = self._build_network(shapes)
        try:
            return self._check_shapes(network)
        except ShapeError as error:
            if fixed := find_fixed_batch(network):
                raise ShapeError(
                    f"The graph fixes the batch size at {fixed.rows}, not {network.rows}. {error}"
                ) from None
            raise

    def bind_rows(self, shapes: Mapping[str, Shape]) -> Network:
        """Bind to these shapes, at the batch size that the graph fixes unless the user gave one."""
        if any(found.origin is Origin.GIVEN for found in self.inputs):
            return self.bind(shapes)
        network = self._build_network(shapes)
        return self._check_shapes(find_fixed_batch(network) or network)

    def accepts(self, shapes: Mapping[str, Shape]) -> bool:
        """Return whether inputs of these shapes fit, at their batch size or at the graph's own."""
        try:
            network = self._build_network(shapes)
            (find_fixed_batch(network) or network).check_shapes()
        except ShapeError:
            return False
        return True

    def _check_shapes(self, network: Network) -> Network:
        """Return the network if its shapes fit. The error says if a shape was only guessed."""
        try:
            return network.check_shapes()
        except ShapeError as error:
            if len(misfits := self._describe_misshapen_weights()) > 1:
                raise ShapeError(
                    "\n  ".join([f"{error} These weights do not fit:", *misfits])
                ) from None
            for found in self.required:
                fed = network.feeds[found.name].shape if found.name in network.feeds else None
                if found.origin is Origin.GUESSED and fed == found.shape:
                    raise ShapeError(
                        f"The shape {fed} of {found.name} was a guess, and does not fit the "
                        f"model.{_suggest_shape(found)} The guess fails as follows. {error}"
                    ) from None
            raise

    def _describe_misshapen_weights(self) -> list[str]:
        with suppress(ShapeError):
            needed = find_misshapen_weights(self.checkpoint, self.inputs)
            stored = self.checkpoint.shapes
            return [describe_misfit(x, stored[x], needed[x]) for x in needed if x in self.weights]
        return []

    def _build_network(self, shapes: Mapping[str, Shape] | None) -> Network:
        feeds = {}
        for found in self.inputs if shapes is None else self.find_fed_inputs(shapes):
            shape = (shapes or {}).get(found.name, found.shape)
            if shape is None:
                raise ShapeError(f"The shape of {found.name} is unknown.{_suggest_shape(found)}")
            if len(shape) <= found.batch_axis:
                raise ShapeError(f"{found.name} has no batch axis in the shape {shape}.")
            flag = self._variables[found.name].attrs.get("__dtype__", "")
            dtype = np.dtype(INTEGER_FLAGS.get(flag, np.float32))
            feeds[found.name] = Feed(shape, found.batch_axis, dtype)
        weights = {
            name: array.astype(get_compute_dtype(array.dtype), copy=False)
            for name, array in self.weights.items()
        }
        graph = detach_loss_labels(self.graph)
        if stale := [name for name in feeds if name in self.checkpoint.weights]:
            self.warn_once(
                f"Ignoring the stored values of {abridge(stale)}, because the inputs supply them."
            )
        if zeroed := [found.name for found in self.inputs if found.name not in feeds]:
            known = self.checkpoint.shapes | {name: feed.shape for name, feed in feeds.items()}
            graph = with_zero_states(graph, zeroed, known)
            self.warn_once(
                f"Starting the recurrent states {abridge(zeroed)} at zero. To set them, pass "
                "arrays with those names, for example in an .npz file."
            )
        return Network(graph, tuple(self.outputs), weights, feeds)

    def warn_once(self, message: str, about: str = "") -> None:
        """Log a warning, unless it or another one `about` the same thing was logged before."""
        if (about or message) not in self.reported:
            self.reported.add(about or message)
            log.warning("%s", message)


def suggest_constant(name: str) -> str:
    """Return a sentence on giving an input fixed values, after a space, if the command can."""
    if not has_option("--constant"):
        return ""
    return f" If the values of {name} never change, pass {option('--constant', {name: ...})}."


def _suggest_shape(found: ModelInput) -> str:
    """Return a sentence on giving an input's shape, after a space, if the command can."""
    if found.layout and has_option("--size"):
        return f" Set the height and width of the images with {option('--size')}."
    if has_option("--shape"):
        return f" Pass {option('--shape', {found.name: ...})}, including the batch axis."
    return ""

"""Finding the network for the tensors that a caller passes to `Extractor.forward`."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mxinspect.checkpoint.view import View
from mxinspect.engines.network import Network
from mxinspect.errors import InputError, ShapeError, UsageError, abridge
from mxinspect.graph.roles import Role
from mxinspect.inputs.sources.memory import as_array
from mxinspect.ndarrays.casting import fits_dtype
from mxinspect.planning.cut import Cut
from mxinspect.planning.starting import start_from
from mxinspect.types import Arrays, Shape, ShapeOption

_SHAPES_KEPT = 4


class TensorBinder:
    """Finds the Network for a caller's inputs or inner values, and caches the latest few."""

    def __init__(self, cut: Cut, shape: ShapeOption) -> None:
        self._cut, self._shape = cut, shape
        self._networks = deque[Network](maxlen=_SHAPES_KEPT)
        self._heads: dict[frozenset[str], Cut] = {}

    def read_tensors(self, inputs: Mapping[str, ArrayLike]) -> Arrays:
        """Return a caller's tensors as arrays, under the full names of their inputs or layers."""
        if not isinstance(inputs, Mapping):
            raise UsageError('Pass the tensors by input name, as in forward({"data": tensor}).')
        given = {
            self._resolve_input_name(name): as_array(x, "numeric arrays")
            for name, x in inputs.items()
        }
        if len(given) < len(inputs):
            raise InputError(f"Two of these names refer to the same value: {abridge(inputs)}.")
        return given

    def bind(self, given: Arrays) -> tuple[Cut, Network]:
        """Return the cut that starts from these tensors, and its network for their shapes."""
        cut = self._choose_cut_for(given)
        shapes = {name: array.shape for name, array in cut.select_inputs(given).items()}
        return cut, self._bind_network(cut, shapes)

    def _resolve_input_name(self, name: str) -> str:
        """Return the full name of an input or a layer of the model, or raise an InputError."""
        roles, graph = self._cut.checkpoint.roles, self._cut.checkpoint.graph
        known = [name for name, role in roles.items() if role is not Role.WEIGHT]
        if name in known:
            return name
        if isinstance(name, str) and name not in roles and graph.find_labels(name):
            return graph.labels[graph.find(name)]
        if (full := f"{name}_output") in known:  # the input of a model from `start_from`
            return full
        what = "a weight, which comes from the checkpoint" if name in roles else "unknown"
        raise InputError(f"{name} is {what}. The model's inputs are {abridge(known)}.")

    def _choose_cut_for(self, names: Iterable[str]) -> Cut:
        """Return the cut that starts from these inputs and layers."""
        checkpoint, starts = self._cut.checkpoint, frozenset(names)
        if starts <= checkpoint.roles.keys():
            return self._cut
        if starts not in self._heads:
            view = View(checkpoint, self._cut.graph.heads)
            self._heads[starts] = Cut(start_from(view, sorted(starts), self._shape), None)
        return self._heads[starts]

    def _bind_network(self, cut: Cut, shapes: Mapping[str, Shape]) -> Network:
        """Return a Network that takes these shapes, reusing a recent one if possible."""
        for network in self._networks:
            if network.feeds.keys() == shapes.keys() and network.accepts(shapes):
                return network
        try:
            network = cut.bind(shapes)
        except ShapeError as error:
            misfits = [
                f"{x.name} has the shape {shapes[x.name]}, but its usual shape is {x.shape}."
                for x in cut.inputs
                if x.shape and shapes.get(x.name, x.shape)[1:] != x.shape[1:]
            ]
            raise ShapeError(" ".join([*misfits, str(error)])) from error
        # A single row can change ranks, through squeeze for instance.
        self._networks.append(replace(network, pinned=True) if network.rows == 1 else network)
        return self._networks[-1]


def cast_for_network(arrays: Arrays, network: Network) -> Arrays:
    """Return the arrays that the network takes, in its types. Raises if a value would change."""
    fed = {}
    for name, feed in network.feeds.items():
        if not fits_dtype(arrays[name], feed.dtype):
            raise InputError(f"{name} has values that {np.dtype(feed.dtype)} cannot hold.")
        fed[name] = np.ascontiguousarray(arrays[name], feed.dtype)
    return fed

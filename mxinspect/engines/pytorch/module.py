"""A Network as a torch.nn.Module."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn

from mxinspect.engines.network import Network
from mxinspect.engines.pytorch import batches
from mxinspect.engines.pytorch.interpreter import fold_constants
from mxinspect.engines.pytorch.layer_modules import (
    Layer,
    get_original_name,
    mark_layers,
    split_by_layer,
)
from mxinspect.engines.pytorch.tensors import to_torch_dtype
from mxinspect.errors import InputError, ShapeError
from mxinspect.graph.node import Node
from mxinspect.program.program import Program


class _Call(NamedTuple):
    """A call of one child module, with the names of the values that it reads and writes."""

    child: str
    reads: Sequence[str]
    writes: Sequence[str]
    unneeded: Sequence[str]
    """The values to free after the call."""


class MxnetModule(nn.Module):
    """An MXNet graph in inference mode: BatchNorm is frozen and Dropout is off, even in `train()`.

    Call it with the inputs in order or by name. It returns a tensor, or a tuple of several.
    Its children are the layers, and it holds their weights itself, under MXNet's names.
    """

    _probe: Tensor

    def __init__(self, network: Network, row_axes: Sequence[int] | None) -> None:
        """Build the layers. With `row_axes`, a graph of fixed batch size takes any, in pieces."""
        super().__init__()
        network = mark_layers(network)
        program = fold_constants(network.program, network.program.weights)
        self._feeds, self._outputs = dict(network.feeds), network.names
        self._results = [program.outputs[name] for name in network.names]
        self._fixed_rows, self._row_axes = network.fixed_rows, row_axes
        self._paths: dict[str, str] = {}
        self._calls: list[_Call] = []
        self.register_buffer("_probe", torch.empty(0, dtype=torch.float32), persistent=False)

        statistics = {node.name for node in network.graph.auxiliary_states}
        held = (x for x in program.constants if x in program.weights or x in self._results)
        for index, name in enumerate(held):
            tensor = torch.from_numpy(np.array(program.constants[name], order="C"))
            is_stored = name in program.weights
            owner, path = self._make_weight_path(name if is_stored else f"_constant{index}")
            if is_stored and name not in statistics:
                owner.register_parameter(path[-1], nn.Parameter(tensor, tensor.is_floating_point()))
            else:
                owner.register_buffer(path[-1], tensor, persistent=is_stored)
            self._paths[name] = ".".join(path)
        self._add_layers({node.name: node for node in network.graph.computed}, program)

    def forward(self, /, *inputs: Any, **named: Tensor) -> Any:
        if isinstance(inputs, fx.Proxy):
            return self._forward_for_tracing([inputs[index] for index in range(len(self._feeds))])
        given = dict(zip(self._feeds, inputs, strict=False)) | named
        if given.keys() != self._feeds.keys() or len(inputs) + len(named) != len(given):
            found = ", ".join([f"{len(inputs)} by position", *named])
            raise InputError(
                f"The module's inputs are {', '.join(self._feeds)}, but it was given {found}."
            )
        self._check_shapes(given)
        tensors = self._cast_inputs([given[name] for name in self._feeds])
        if self._fixed_rows and self._row_axes:
            return self._run_in_batches(tensors, self._fixed_rows, self._row_axes)
        return self._run_layers(*tensors)

    def extra_repr(self) -> str:
        return f"{', '.join(self._feeds)} -> {', '.join(self._outputs)}"

    def _make_weight_path(self, name: str) -> tuple[nn.Module, list[str]]:
        """Return the module that will hold a weight, and the weight's attribute path.

        Dots in the name create submodules. A part that torch would refuse gains underscores.
        """
        owner: nn.Module = self
        path: list[str] = []
        *groups, leaf = name.split(".")
        for group in groups:
            while not group or not isinstance(getattr(owner, group, owner), nn.Module):
                group += "_"
            if not hasattr(owner, group):
                owner.add_module(group, nn.Module())
            owner = owner.get_submodule(group)
            path.append(group)
        while not leaf or hasattr(owner, leaf):
            leaf += "_"
        return owner, [*path, leaf]

    def _add_layers(self, nodes: Mapping[str, Node], program: Program) -> None:
        """Add a child module for each layer. A name that is already taken gains a number."""
        parts, repeats = dict(split_by_layer(program)), Counter[str]()
        last_reader = {value: layer for layer, part in parts.items() for value in part.inputs}
        for layer, part in parts.items():
            name = stem = get_original_name(layer).replace(".", "_") or "layer"
            while hasattr(self, name):
                repeats[stem] += 1
                name = f"{stem}_{repeats[stem] + 1}"
            self.add_module(name, Layer(nodes.get(layer, Node("", "Shape")), part))
            last_read = [x for x in part.inputs if last_reader[x] == layer]
            unneeded = [x for x in last_read if x not in self._results]
            self._calls.append(_Call(name, part.inputs, tuple(part.outputs), unneeded))

    def _forward_for_tracing(self, inputs: Sequence[Any]) -> Any:
        """Run under torch.fx, which cannot trace branches, so a fixed batch size stays fixed."""
        for x, feed in zip(inputs, self._feeds.values(), strict=True):
            sizes = list(feed.shape)
            sizes[feed.batch_axis] = feed.rows if self._fixed_rows else -1
            batches.check_shape(x, sizes)  # torch.fx wraps it only inside its own module
        return self._run_layers(*self._cast_inputs(inputs))

    def _cast_inputs(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [
            x.to(self._probe.dtype if feed.dtype.kind == "f" else to_torch_dtype(feed.dtype))
            for x, feed in zip(inputs, self._feeds.values(), strict=True)
        ]

    def _check_shapes(self, given: Mapping[str, Tensor]) -> None:
        rows = 0
        for name, feed in self._feeds.items():
            if not isinstance(given[name], Tensor):
                raise InputError(f"{name} must be a tensor, not {type(given[name]).__name__}.")
            found = tuple(given[name].shape)
            if not rows and len(found) == len(feed.shape):
                rows = found[feed.batch_axis]
            is_fixed = self._fixed_rows and not self._row_axes
            expected = feed.shape if is_fixed else feed.shape_at(rows or feed.rows)
            if found != expected:
                raise ShapeError(
                    f"{name} has the shape {found}, but this module takes {expected}. "
                    "For another size, make a new module with to_torch(shape=...)."
                )

    def _run_in_batches(self, inputs: Sequence[Tensor], size: int, row_axes: Sequence[int]) -> Any:
        """Run any number of rows through a graph that takes batches of exactly `size`."""
        fed = [(x, feed.batch_axis) for x, feed in zip(inputs, self._feeds.values(), strict=True)]
        rows, found = inputs[0].shape[fed[0][1]], []
        for start in range(0, rows, size):
            result = self._run_layers(*(batches.take_batch(*each, start, size) for each in fed))
            found.append(result if isinstance(result, tuple) else (result,))
        outputs = zip(zip(*found, strict=True), row_axes, strict=True)
        results = tuple(batches.join_batches(list(x), axis, rows, size) for x, axis in outputs)
        return results[0] if len(results) == 1 else results

    def _run_layers(self, *inputs: Tensor) -> Any:
        values = {name: attrgetter(path)(self) for name, path in self._paths.items()}
        values |= zip(self._feeds, inputs, strict=True)
        for child, reads, writes, unneeded in self._calls:
            results = getattr(self, child)(*(values[name] for name in reads))
            for index, name in enumerate(writes):
                values[name] = results[index] if len(writes) > 1 else results
            for name in unneeded:
                del values[name]
        results = tuple(values[name].contiguous() for name in self._results)
        return results[0] if len(results) == 1 else results

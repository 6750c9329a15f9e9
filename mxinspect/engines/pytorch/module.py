"""A Network as a torch.nn.Module."""

from collections.abc import Mapping
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor, nn

from mxinspect.engines.network import Network
from mxinspect.engines.pytorch.interpreter import Interpreter, folded
from mxinspect.engines.pytorch.tensors import torch_dtype
from mxinspect.errors import InputError, ShapeError


class MxnetModule(nn.Module):
    """An MXNet graph in inference mode: BatchNorm is frozen and Dropout is off, even in `train()`.

    Call it with the inputs in order or by name. It returns a tensor, or a tuple of several.
    """

    _probe: Tensor

    def __init__(self, network: Network, row_axes: Mapping[str, int] | None) -> None:
        """With `row_axes`, a graph that is tied to one batch size takes others piece by piece."""
        super().__init__()
        program = folded(network.program, network.program.weights)
        self._interpreter = Interpreter(program, program.weights)
        self._feeds, self._outputs = dict(network.feeds), network.names
        self._fixed_rows, self._row_axes = network.fixed_rows, row_axes
        self._paths: dict[str, str] = {}
        # Follows `.to()`, and so shows the device and precision even where there is no weight.
        self.register_buffer("_probe", torch.empty(0, dtype=torch.float32), persistent=False)

        statistics = {node.name for node in network.graph.auxiliary_states}
        for index, name in enumerate(self._interpreter.needs):
            tensor = torch.from_numpy(np.array(program.constants[name], order="C"))
            is_stored = name in program.weights
            owner, path = self._place(name if is_stored else f"_constant{index}")
            if is_stored and name not in statistics:
                owner.register_parameter(path[-1], nn.Parameter(tensor, tensor.is_floating_point()))
            else:
                owner.register_buffer(path[-1], tensor, persistent=is_stored)
            self._paths[name] = ".".join(path)

    def forward(self, /, *inputs: Tensor, **named: Tensor) -> Tensor | tuple[Tensor, ...]:
        given = dict(zip(self._feeds, inputs, strict=False)) | named
        if given.keys() != self._feeds.keys() or len(inputs) + len(named) != len(given):
            found = ", ".join([f"{len(inputs)} by position", *named])
            raise InputError(f"The inputs are {', '.join(self._feeds)}, but it was given {found}.")
        rows = self._count_rows(given)
        for name, feed in self._feeds.items():
            dtype = self._probe.dtype if feed.dtype.kind == "f" else torch_dtype(feed.dtype)
            given[name] = given[name].to(dtype)

        fixed = self._fixed_rows
        if fixed and self._row_axes and rows != fixed:
            outputs = self._in_pieces(given, rows, fixed, self._row_axes)
        else:
            outputs = self._run(given)
        results = tuple(outputs[name].contiguous() for name in self._outputs)
        return results[0] if len(results) == 1 else results

    def extra_repr(self) -> str:
        return f"{', '.join(self._feeds)} -> {', '.join(self._outputs)}"

    def _place(self, name: str) -> tuple[nn.Module, list[str]]:
        """Dots lead to submodules. A part that torch would refuse gains underscores."""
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

    def _count_rows(self, given: Mapping[str, Tensor]) -> int:
        rows = 0
        for name, feed in self._feeds.items():
            if not isinstance(given[name], Tensor):
                raise InputError(f"{name} must be a tensor, not {type(given[name]).__name__}.")
            found = tuple(given[name].shape)
            if not rows and len(found) == len(feed.shape):
                rows = found[feed.batch_axis]
            is_tied = self._fixed_rows and not self._row_axes
            expected = feed.shape if is_tied else feed.shape_at(rows or feed.rows)
            if found != expected:
                raise ShapeError(
                    f"{name} has the shape {found}, but this module takes {expected}. "
                    "For another size, pass it to to_torch(shape=...)."
                )
        return rows

    def _run(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        held = {name: attrgetter(path)(self) for name, path in self._paths.items()}
        return self._interpreter.run({**held, **inputs}, self._probe.device, self._probe.dtype)

    def _in_pieces(
        self, inputs: Mapping[str, Tensor], rows: int, size: int, axes: Mapping[str, int]
    ) -> dict[str, Tensor]:
        pieces = []
        for start in range(0, rows, size):
            # The last piece is filled up with copies of the last row.
            taken = torch.arange(start, start + size, device=self._probe.device).clamp(max=rows - 1)
            piece = {n: x.index_select(self._feeds[n].batch_axis, taken) for n, x in inputs.items()}
            pieces.append(self._run(piece))
        return {
            name: torch.cat([piece[name] for piece in pieces], axis).narrow(axis, 0, rows)
            for name, axis in axes.items()
        }
